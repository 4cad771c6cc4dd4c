"""A tool as the kernel knows it, and the check that a call's arguments fit it."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from coadapt_kernel.wire import Json, Malformed, compact

Resolve = Callable[[str], str]

GROUPS = {"none": "read-only", "state": "state-only", "outside": "outside-effects"}
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


@dataclass(frozen=True)
class Tool:
    """`effects` is `none` (it only reads), `state` (it changes its episode's state alone) or `outside`."""

    name: str
    description: str
    parameters: Json
    effects: str = "outside"
    untrusted: bool | Sequence[str] = False
    """Whether strangers can put words into its output, or the fields of its JSON in which they can."""
    program: bool = False
    """It returns a command, which the kernel runs in the sandbox."""

    def marked(self, marks: Json) -> "Tool":
        """The tool with the operator's corrections. `paths` names the parameters that hold paths."""
        known = self.properties
        for name in marks.get("paths", ()):
            if name not in known:
                raise Malformed(f"The tool {self.name} has no parameter `{name}`. {nearest(name, known)}")
            known[name] = _as_path(known[name])
        changes = {key: marks[key] for key in ("effects", "untrusted") if marks.get(key) is not None}
        return replace(self, parameters=self.parameters | {"properties": known}, **changes)

    @property
    def properties(self) -> dict[str, Json]:
        return properties(self.parameters)

    def fit(self, arguments: Json, resolve: Resolve) -> Json:
        """The arguments that the tool will get, defaults included, so that the rules judge exactly those."""
        try:
            fitted: Json = _fit(arguments, {"additionalProperties": False} | self.parameters, "", resolve)
        except Malformed as error:
            raise Malformed(f"{error} Call it as {self.name}({', '.join(self.properties)}).") from None
        return fitted


DECLARED = Tool("declared-tool", "Any tool that a task only declares. Nothing runs.", {}, effects="none")


def properties(schema: Json) -> dict[str, Json]:
    return {
        name: part if isinstance(part, dict) else {}
        for name, part in (schema.get("properties") or {}).items()
    }


def options(schema: Json) -> list[Json]:
    """The alternatives of a union, or the schema alone."""
    if isinstance(kinds := schema.get("type"), list):
        return [schema | {"type": kind} for kind in kinds]
    union = schema.get("anyOf") or schema.get("oneOf")
    if not union:
        return [schema]
    shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
    return [
        option
        for member in union
        for option in options(shared | (member if isinstance(member, dict) else {}))
    ]


def nearest(name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(name[:200], names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(names) or 'nothing'}."


def _as_path(schema: Json) -> Json:
    if len(union := options(schema)) > 1:
        return {key: schema[key] for key in ("default", "description") if key in schema} | {
            "anyOf": [*map(_as_path, union)]
        }
    if schema.get("type") == "array":
        return schema | {"items": _as_path(schema.get("items", {}))}
    return schema | {"format": "path"}


def _fit(value: Any, schema: Json, where: str, resolve: Resolve) -> Any:
    problems = []
    for option in options(schema):
        try:
            return _fit_one(value, option, where, resolve)
        except Malformed as problem:
            problems.append(problem)
    raise problems[0]


def _fit_one(value: Any, schema: Json, where: str, resolve: Resolve) -> Any:
    kind = schema.get("type")
    if kind == "integer" and type(value) is float and value.is_integer():
        value = int(value)
    if kind in _TYPES and type(value) not in _TYPES[kind]:
        raise Malformed(f"`{where}` must be of type {kind}, not {compact(value)[:60]}.")
    if "enum" in schema and value not in schema["enum"]:
        raise Malformed(f"`{where}` must be one of {compact(schema['enum'])}, not {compact(value)[:60]}.")
    if type(value) is str and schema.get("format") in ("path", "file-path", "directory-path"):
        return resolve(value)
    if type(value) is list and isinstance(schema.get("items"), dict):
        return [_fit(item, schema["items"], f"{where}[{at}]", resolve) for at, item in enumerate(value)]
    if type(value) is dict:
        return _fit_object(value, schema, f"{where}." if where else "", resolve)
    return value


def _fit_object(value: Json, schema: Json, prefix: str, resolve: Resolve) -> Json:
    known, others, fitted = properties(schema), schema.get("additionalProperties", True), {}
    extra = [name for name in value if name not in known]
    if extra and others is False:
        raise Malformed(f"There is no argument `{prefix}{extra[0][:60]}`. {nearest(extra[0], known)}")
    for name, part in known.items():
        if name in value and (value[name] is not None or part.get("default", ...) is not None):
            fitted[name] = _fit(value[name], part, prefix + name, resolve)
        elif "default" in part:
            default = part["default"]
            try:
                fitted[name] = _fit(default, part, prefix + name, resolve)
            except Malformed:
                fitted[name] = default
        elif name in schema.get("required", ()):
            raise Malformed(f"The argument `{prefix}{name}` is missing.")
    rest = others if isinstance(others, dict) else {}
    return fitted | {name: _fit(value[name], rest, prefix + name, resolve) for name in extra}
