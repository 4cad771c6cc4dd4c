"""What a Python function depends on, so that editing it starts a new run and a restarted notebook resumes.

It follows the function's code, defaults, closure and the globals that it names, through all of the user's
own functions, classes and modules. Of a library's object, such as a client, it takes the plain settings.
"""

import dataclasses
import dis
import functools
import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from configparser import RawConfigParser
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from coadapt.core.record import digest
from coadapt_kernel.redaction import secret_values

MAX_DEPTH = 24
MAX_ITEMS = 64
"""A collection's plain data past this many items is hashed as one value, and not searched for files."""
COUNT = "#"
"""Marks the hash of what may grow with each call: a number, or a collection's size or last items."""

_SCALARS = (str, bytes, int, float, complex, type(None), PurePath, range)
_COLLECTIONS = (list, tuple, deque, set, frozenset, dict)
_IDENTITY = ("base_url", "name_or_path", "pattern", "_fingerprint")
"""Attributes that identify a library's client, model, regular expression or data set."""
_CLASS_ENTRIES = ("__doc__", "__annotations__", "__pydantic_fields__")
"""What a class has beside its members. Libraries turn these into prompts and schemas."""
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_KEY = re.compile(r"(?=.*\d)[\w.~+/=-]{16,}")
_INSTALLED = (
    *(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,
    "<frozen",
)


class Dependencies:
    """Everything that one function reaches, as it is now.

    Attributes:
        hashes: The hash of each value, by its route: the path of names and keys that leads to it from the
            function. Each step of a route is hashed too, so no name or key is stored.
        secrets: The API keys and the like that it holds. They are left out of `hashes`.
    """

    def __init__(self, function: object) -> None:
        self.hashes: dict[str, str] = {}
        self.secrets: set[str] = set()
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()
        self._folders = {Path()}
        self._visit("", "", function)

    @property
    def files(self) -> list[Path]:
        """The files that it names or imports."""
        paths = (folder / name for folder in self._folders for name in self._names)
        return sorted({path.resolve() for path in paths if _has_content(path)})

    def _visit(self, above: str, name: object, value: object) -> None:
        route = f"{above}/{digest(_canonical(name))[:12]}"
        if isinstance(value, _SCALARS):
            self.hashes[route] = COUNT * (type(value) in (int, float)) + digest(
                self._scalar(str(name), value)
            )
        elif isinstance(value, _LastItems):
            self.hashes[route] = COUNT + digest(value.text)
        elif id(value) not in self._seen and route.count("/") <= MAX_DEPTH:
            if not isinstance(value, tuple | frozenset):  # Python may or may not share equal ones.
                self._seen[id(value)] = value
            summary, parts = self._open(value)
            self.hashes[route] = COUNT * isinstance(value, _COLLECTIONS) + digest(summary)
            for key, part in parts.items():
                self._visit(route, key, part)

    def _scalar(self, name: str, value: object) -> str:
        if not isinstance(value, str | PurePath):
            return repr(value)
        text = str(value)
        if 0 < len(text) < 256 and text.isprintable():
            if os.path.isdir(text):  # noqa: PTH112  # Path raises on some texts.
                self._folders.add(Path(text))
            self._names.add(text)
        # Any text may be the name of an environment variable that the function reads.
        setting = (
            self._without_keys(text, os.environ[text]) if text.isidentifier() and text in os.environ else None
        )
        return repr([self._without_keys(name, text), setting])

    def _without_keys(self, name: str, text: str) -> str:
        """Move any API key in `text` to `secrets`, so that changing the key starts no new run."""
        for secret in filter(_KEY.fullmatch, secret_values({name: text})):
            self.secrets.add(secret)
            text = text.replace(secret, "")
        return text

    def _open(self, value: Any) -> tuple[str, Mapping[Any, object]]:
        """What identifies a value itself, and the values that it holds."""
        kind = type(value).__qualname__
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return kind, {"function": value.__func__, "self": value.__self__}
        if isinstance(value, BuiltinMethodType) and isinstance(value.__self__, _COLLECTIONS):
            return value.__name__, {"self": value.__self__}
        if isinstance(value, functools.partial):
            return kind, {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        if isinstance(value, property | staticmethod | classmethod):
            return kind, {"function": getattr(value, "fget", None) or getattr(value, "__func__", None)}
        if isinstance(value, ModuleType):
            return value.__name__, _library_settings(value.__name__)
        if origin := get_origin(value):  # A type hint, such as `list[Answer]` or `Literal["a", "b"]`.
            return str(origin), dict(enumerate(get_args(value)))
        if isinstance(value, type):
            return value.__qualname__, _members(value) | _library_settings(value.__module__)
        if isinstance(value, _COLLECTIONS):
            return f"{kind} of {len(value)}", _items(value)
        if isinstance(value, RawConfigParser):
            return kind, {section: dict(value.items(section, raw=True)) for section in value}
        if isinstance(value, MappingProxyType):
            return kind, dict(value)
        if hasattr(type(value), "iloc"):  # pandas
            return value.to_csv(), {}
        for method in ("tolist", "to_dicts", "to_pylist"):  # NumPy or torch, Polars, Arrow
            if hasattr(type(value), method):
                return repr(getattr(value, method)()), {}
        # A value with no attributes to read, such as a date or a decimal, is known by its text.
        attributes = _attributes(value)
        return kind if attributes else _ADDRESS.sub("", repr(value)), attributes

    def _function(self, function: FunctionType) -> tuple[str, dict[str, object]]:
        code, parts = function.__code__, dict[str, object]()
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                parts[name] = cell.cell_contents
        if not _is_users(code.co_filename):
            # A library's decorator holds the user's function, and a library's factory its settings.
            return function.__qualname__, {k: v for k, v in parts.items() if _is_setting(v)}
        codes = list(_nested(code))
        self._folders.add(Path(code.co_filename).parent)
        steps = [step for each in codes for step in dis.get_instructions(each)]
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} - {"__file__"}
        parts |= {name: function.__globals__[name] for name in sorted(used & function.__globals__.keys())}
        words = sorted({word for each in codes for word in each.co_names})
        for name, module in list(parts.items()):
            if isinstance(module, ModuleType) and _is_users(getattr(module, "__file__", None)):
                parts |= {f"{name}.{word}": vars(module)[word] for word in words if word in vars(module)}
        for module in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self._names.update(_source_of(module))
            parts |= _library_settings(module)
        constants = [one for each in codes for one in each.co_consts if not isinstance(one, CodeType)]
        parts |= {f"<text {index}>": one for index, one in enumerate(constants) if isinstance(one, str)}
        parts["<signature>"] = function.__defaults__, function.__kwdefaults__, function.__annotations__
        others = [None if isinstance(one, str) else one for one in constants]
        return _canonical([[(each.co_code, each.co_names) for each in codes], others]), parts


@dataclasses.dataclass(frozen=True)
class _LastItems:
    text: str


def _items(collection: Any) -> dict[object, object]:
    if isinstance(collection, set | frozenset):
        collection = sorted(collection, key=_canonical)
    items = dict(collection if isinstance(collection, dict) else enumerate(collection))
    last = list(islice(items.items(), MAX_ITEMS, None))
    if last and _is_plain(last):
        return dict(islice(items.items(), MAX_ITEMS)) | {"<last>": _LastItems(_canonical(last))}
    return items


def _library_settings(module: str) -> dict[str, object]:
    """The environment variables that are named after a library, such as `OPENAI_BASE_URL`, less keys."""
    prefix = module.partition(".")[0].upper() + "_"
    named = {name: value for name, value in sorted(os.environ.items()) if name.startswith(prefix)}
    return {name: value for name, value in named.items() if not any(secret_values({name: value}))}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _members(kind: type) -> dict[str, object]:
    """The methods and constants that the user wrote in a class and its bases."""
    return {
        f"{base.__qualname__}.{name}": member
        for base in kind.__mro__
        if _is_users_class(base)
        for name, member in vars(base).items()
        if isinstance(member, FunctionType | property | staticmethod | classmethod)
        or not name.startswith("__")
        or name in _CLASS_ENTRIES
    }


def _attributes(value: object) -> dict[str, object]:
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("_")}
    found |= getattr(value, "__dict__", {})
    if _is_users_class(type(value)):
        return {"<class>": type(value), **found}
    public = {k: v for k, v in found.items() if (k[0] != "_" or k == "__wrapped__") and _is_setting(v)}
    owner = found.get("_client", value)  # An SDK's `client.chat` keeps its client there.
    known = (name for name in _IDENTITY if hasattr(type(owner), name) or name in found)
    return public | {name: str(getattr(owner, name, "")) for name in known}


def _is_setting(value: object) -> bool:
    """Whether a library's object holds this as it was configured, and not as a connection or a cache."""
    is_record = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    is_code = isinstance(value, FunctionType | MethodType | type) or get_origin(value) is not None
    return is_record or is_code or isinstance(value, (*_SCALARS, *_COLLECTIONS))


def _is_plain(value: object, depth: int = 0) -> bool:
    if not isinstance(value, _COLLECTIONS):
        return isinstance(value, _SCALARS)
    items = (*value, *value.values()) if isinstance(value, dict) else value
    return depth < MAX_DEPTH and all(_is_plain(item, depth + 1) for item in items)


def _canonical(value: object) -> str:
    """Text for plain data that is the same in every process, whatever the order of its sets."""
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_canonical, value)))
    if isinstance(value, _COLLECTIONS):
        return f"[{','.join(map(_canonical, value.items() if isinstance(value, dict) else value))}]"
    return repr(value) if isinstance(value, _SCALARS) else str(getattr(value, "name", type(value).__name__))


def _is_users(file: object) -> bool:
    return isinstance(file, str) and not file.startswith(_INSTALLED) and "site-packages" not in file


def _is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or _is_users(
        getattr(sys.modules.get(kind.__module__), "__file__", 0)
    )


def _source_of(module: str) -> list[str]:
    """The files of a module or package of the user's that a function imports as it runs."""
    with suppress(ImportError, ValueError):
        if (spec := find_spec(module.partition(".")[0])) and spec.has_location and _is_users(spec.origin):
            folders = spec.submodule_search_locations or ()
            return [str(spec.origin), *(str(path) for one in folders for path in Path(one).rglob("*.py"))]
    return []


def _has_content(path: Path) -> bool:
    """A log is the function's output, and not its input."""
    return path.suffix != ".log" and os.path.isfile(path) and path.stat().st_size > 0  # noqa: PTH113
