"""A map that forgets its oldest entries, so that a server that runs for months stays small."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

_MOST_ENTRIES = 2048
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Recent(Generic[_Key, _Value]):
    """Holds the `most_entries` that were put last, or as many as fit in `most_bytes`, but at least one."""

    def __init__(self, most_bytes: int = 0, most_entries: float = _MOST_ENTRIES) -> None:
        self._entries: OrderedDict[_Key, tuple[_Value, int]] = OrderedDict()
        self._free_bytes, self._most_entries = most_bytes, most_entries

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._entries)

    def get(self, key: _Key) -> _Value | None:
        return self._entries[key][0] if key in self._entries else None

    def put(self, key: _Key, value: _Value, size_bytes: int = 0) -> None:
        if key in self._entries:
            self._free_bytes += self._entries.pop(key)[1]
        self._entries[key] = (value, size_bytes)
        self._free_bytes -= size_bytes
        while len(self._entries) > self._most_entries or (self._free_bytes < 0 and len(self._entries) > 1):
            _, (_, freed) = self._entries.popitem(last=False)
            self._free_bytes += freed
