"""Parts: small frozen objects that fill the slots of a recipe, and are their own configuration."""

import difflib
import importlib
import importlib.util
import sys
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from pydantic import BaseModel, ValidationError

from coadapt.core.errors import BadInput
from coadapt.core.record import Record, digest

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_TABLE = Path(__file__).parent.parent / "methods" / "parts.toml"
_UNQUOTED = ("int_type", "float_type", "bool_type")


class Part(Record):
    """The base class of all parts. A subclass declares its settings as fields, and implements `__call__`."""


@cache
def built_in_parts(slot: str) -> Mapping[str, str]:
    """The built-in parts of a slot, such as `"train.loss"`: each one's name, and its `"module:Class"`."""
    area, key = slot.split(".")
    return dict(tomllib.loads(_TABLE.read_text(encoding="utf-8"))[area][key])


def build(spec: object, slot: type[T], table: Mapping[str, str], where: str, root: Path = Path()) -> T:
    """Make the part that `spec` names, as `"name"` or `{"use": "name", **settings}`.

    Args:
        spec: The name is a key of `table`, or the user's own `"module:attr"` or `"file.py:attr"`.
        slot: The class that the part must subclass.
        table: The slot's `built_in_parts`.
        where: The place in the user's settings, for error messages.
        root: The folder that the user's files are under.
    """
    settings = dict(spec) if isinstance(spec, Mapping) else {"use": spec}
    name = settings.pop("use", None)
    if not isinstance(name, str):
        raise BadInput(f"{where}: name the part with `use`. Known parts: {', '.join(table)}.")
    if name not in table and ":" not in name:
        raise BadInput(f"{where}: there is no part {name!r}. {suggest(name, table)}")
    found = load(table.get(name, name), root)
    if not (isinstance(found, type) and issubclass(found, slot) and issubclass(found, Part)):
        raise BadInput(f"{where}: {name!r} does not fit this slot. It must subclass {slot.__name__}.")
    return cast(T, validate(found, settings, where))


def load(target: str, root: Path = Path()) -> Any:
    """The object at `"module:attr"`, or at `"file.py:attr"` under `root`."""
    source, _, attribute = target.rpartition(":")
    try:
        module = _import_file(root / source) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:  # The user's module may raise anything as it loads.
        raise BadInput(f"Cannot import {source!r} for {target!r}: {error!r}. Mend it or its name.") from error
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise BadInput(f"{source} has no {attribute!r}. {suggest(attribute, public)}")
    return getattr(module, attribute)


def validate(model: type[M], data: object, where: str) -> M:
    """Validate `data` as a `model`. The error names each bad key, and suggests the nearest known one."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            path = [str(key) for key in problem["loc"] if _is_key(key)]
            key = ".".join(path)
            if problem["type"] == "extra_forbidden":
                problems.append(f"unknown key `{key}`. {suggest(path[-1], _keys(model, path[:-1]))}")
            elif problem["type"] == "missing":
                problems.append(f"`{key}` is missing.")
            else:
                message = problem["msg"].removeprefix("Value error, ").rstrip(".")
                if problem["type"] in _UNQUOTED and isinstance(problem["input"], str):
                    message += ", with no quotes around it"
                problems.append(f"`{key}`: {message}." if key else f"{message}.")
        raise BadInput(f"{where}: {' '.join(dict.fromkeys(problems))}") from None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(names) or 'nothing'}."


def _is_key(key: str | int) -> bool:
    """Tell a real key from the name of a union's member, which pydantic also puts in an error's path."""
    return isinstance(key, int) or not (key[:1].isupper() or "[" in key or key in {"str", "int", "float"})


def _keys(model: type[BaseModel], path: list[str]) -> Iterable[str]:
    for key in path:
        if field := model.model_fields.get(key):
            options = (field.annotation, *get_args(field.annotation))
            model = next((o for o in options if isinstance(o, type) and issubclass(o, BaseModel)), model)
    return model.model_fields


def _import_file(path: Path) -> object:
    name = f"coadapt_user_{digest([str(path.resolve()), path.read_text(encoding='utf-8-sig')])[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError(f"{path} is not a Python file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
