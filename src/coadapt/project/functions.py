"""What a Python function depends on, so that editing it starts a new run and a restarted notebook resumes.

It follows the function's code, defaults, closure and the globals that it names, through all of the user's
own functions, classes and modules. Of a library's object, such as a client, it takes the plain settings.
"""

import dataclasses
import dis
import functools
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from coadapt_kernel.redaction import secret_values

MAX_DEPTH = 24
MAX_ITEMS = 64
"""A larger collection of plain data is hashed as one value, and its text is not searched for file names."""

_SCALARS = (str, bytes, int, float, complex, type(None), PurePath, range)
_COLLECTIONS = (list, tuple, set, frozenset, dict)
_IDENTITY = ("base_url", "name_or_path")
"""Properties that say which model a library's object stands for."""
_INSTALLED = (
    *(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,
    "<frozen",
)


class Dependencies:
    """Everything that one function reaches, as it is now.

    Attributes:
        hashes: The hash of each value, by the route to it. A route holds hashes, and no name or key.
        files: The files that it names or imports.
    """

    def __init__(self, function: object) -> None:
        self.hashes: dict[str, str] = {}
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()
        self._folders = {Path()}
        self._visit("", "", function)
        paths = (folder / name for folder in self._folders for name in self._names)
        self.files = sorted({path.resolve() for path in paths if _has_content(path)})

    def _visit(self, above: str, name: object, value: object) -> None:
        route = f"{above}/{_hash(_canonical(name))[:12]}"
        if isinstance(value, _SCALARS):
            self.hashes[route] = _hash(self._scalar(str(name), value))
        elif id(value) not in self._seen and route.count("/") <= MAX_DEPTH:
            if not isinstance(value, tuple | frozenset):  # Python may or may not share equal ones.
                self._seen[id(value)] = value
            summary, parts = self._open(value)
            self.hashes[route] = _hash(summary)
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
        for secret in secret_values({name: text}):  # A new key starts no new run.
            text = text.replace(secret, "") if len(secret) >= 16 else text
        return repr(text)

    def _open(self, value: Any) -> tuple[str, Mapping[Any, object]]:
        """What identifies a value itself, and the values that it holds."""
        kind = type(value).__qualname__
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return kind, {"function": value.__func__, "self": value.__self__}
        if isinstance(value, functools.partial):
            return kind, {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        if isinstance(value, property | staticmethod | classmethod):
            return kind, {"function": getattr(value, "fget", None) or getattr(value, "__func__", None)}
        if isinstance(value, ModuleType):
            return value.__name__, {}
        if isinstance(value, type):
            return value.__qualname__, _members(value)
        if isinstance(value, _COLLECTIONS):
            if len(value) > MAX_ITEMS and _is_plain(value):
                return _canonical(value), {}
            if isinstance(value, dict):
                return kind, dict(value)
            items = sorted(value, key=_canonical) if isinstance(value, set | frozenset) else list(value)
            return f"{kind} of {len(items)}", dict(enumerate(items))
        if table := getattr(type(value), "to_csv", None) or getattr(type(value), "tolist", None):
            return repr(table(value)), {}
        return kind, _attributes(value)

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
        self._names.update(*(_source_of(step.argval) for step in steps if step.opname == "IMPORT_NAME"))
        constants = [one for each in codes for one in each.co_consts if not isinstance(one, CodeType)]
        texts = [one for one in constants if isinstance(one, str) and one.isidentifier()]
        parts["<environment>"] = {name: os.environ[name] for name in texts if name in os.environ}
        parts["<constants>"] = {index: one for index, one in enumerate(constants) if isinstance(one, str)}
        parts["<defaults>"] = function.__defaults__, function.__kwdefaults__
        return _canonical([[(each.co_code, each.co_names) for each in codes], constants]), parts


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
        if isinstance(member, FunctionType | property | staticmethod | classmethod) or name[0] != "_"
    }


def _attributes(value: object) -> dict[str, object]:
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("_")}
    found |= getattr(value, "__dict__", {})
    if _is_users_class(type(value)):
        return {"<class>": type(value), **found}
    public = {k: v for k, v in found.items() if (k[0] != "_" or k == "__wrapped__") and _is_setting(v)}
    return public | {name: str(getattr(value, name, "")) for name in _IDENTITY if hasattr(type(value), name)}


def _is_setting(value: object) -> bool:
    """Whether a library's object holds this as it was configured, and not as a connection or a cache."""
    is_record = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    return is_record or isinstance(value, (*_SCALARS, *_COLLECTIONS, FunctionType, MethodType))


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


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
