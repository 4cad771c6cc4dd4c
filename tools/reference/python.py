"""The pages of the Python API, and of the other modules that the manual shows."""

import ast
import importlib
import re
from collections.abc import Iterable, Iterator

import griffe
from pydantic import BaseModel

import coadapt
from tools.reference.docstrings import describe, find
from tools.reference.keys import records_in
from tools.reference.markdown import bullets, link

MODULES: dict[str, tuple[str, ...]] = {
    "coadapt.guard": (),
    "coadapt.guard.standalone": ("Guarded",),
    "coadapt.guard.checks": ("Check", "Trail"),
    "coadapt_guest.toolhost": (),
    "coadapt.core.chat": (),
    "coadapt.models.hosted": ("Endpoint", "HostedModel"),
    "coadapt.models.local.engine": ("LocalEngine",),
    "coadapt.models.local.network": ("Network",),
    "coadapt.models.local.adapter": ("Adapter", "export_peft", "export_merged"),
    "coadapt.models.http": (),
    "coadapt.loop.slots": (),
    "coadapt.tailor.slots": (),
    "coadapt.core.lab": ("Lab", "Trial"),
    "coadapt.training.slots": (),
    "coadapt.training.batch": ("Attempt", "Batch"),
    "coadapt.training.revisions.context": ("RolloutContext",),
}
"""The names to show of each module. With no names, it is its `__all__`, or else all that it defines."""

_ONLY = {"coadapt.project.value.Project": ("read",)}
"""For a class whose other members are internal, the members to show beside its constructor."""

_EXAMPLE = re.compile(r"(?ms)(?<=^```python\n).*?(?=^```$)")
_WIDTH = 100


def api_page() -> Iterator[str]:
    values = {name: getattr(coadapt, name) for name in sorted(_public_names("coadapt"))}
    public = {name: find(f"{value.__module__}.{value.__qualname__}") for name, value in values.items()}
    held = sorted(_held_by(values.values()) - set(values.values()), key=lambda kind: kind.__qualname__)
    groups = {
        "Functions": {f"coadapt.{name}": each for name, each in public.items() if each.is_function},
        "Classes": {f"coadapt.{name}": each for name, each in public.items() if not each.is_function},
        "Types of their fields": {kind.__name__: find(f"{kind.__module__}.{kind.__name__}") for kind in held},
    }
    yield "# Python API"
    yield "This page has every name that `import coadapt` gives. [Other modules](modules.md) have their own."
    for title, group in groups.items():
        yield f"## {title}"
        yield ", ".join(link(f"`{name}`") for name in group)
        for name, definition in group.items():
            yield from map(_with_coadapt, _entry(f"### `{name}`", definition))


def modules_page() -> Iterator[str]:
    yield "# Other Python modules"
    yield "Import these to guard tools, to call models directly, or to write a part of your own."
    yield bullets(link(f"`{module}`") for module in MODULES)
    for module, names in MODULES.items():
        yield f"## `{module}`"
        yield describe(find(module))
        for name in names or _public_names(module):
            blocks = _entry(f"### `{name}`", find(f"{module}.{name}"))
            yield from (_with_imports(block, module) for block in blocks)


def _with_coadapt(block: str) -> str:
    """Add `import coadapt` to each example that uses the package without importing it."""

    def complete(example: re.Match[str]) -> str:
        code = example[0]
        if "coadapt." not in code or re.search(r"(?m)^(import|from) coadapt\b", code):
            return code
        imports, gap, rest = (
            code.partition("\n\n") if code.startswith(("from ", "import ")) else ("", "", code)
        )
        return f"{imports}{gap}import coadapt\n\n{rest}"

    return _EXAMPLE.sub(complete, block)


def _with_imports(block: str, module: str) -> str:
    """A docstring's example may take its own module's names for granted. A reader has to import them."""

    def complete(example: re.Match[str]) -> str:
        code = example[0]
        nodes = list(ast.walk(ast.parse(code)))
        used = {node.id for node in nodes if isinstance(node, ast.Name)}
        bound = {node.name for node in nodes if isinstance(node, ast.alias | ast.ClassDef | ast.FunctionDef)}
        if not (missing := sorted(used.intersection(_public_names(module)) - bound)):
            return code
        gap = "\n" if code.startswith(("from ", "import ")) else "\n\n\n"
        return f"from {module} import {', '.join(missing)}{gap}{code}"

    return _EXAMPLE.sub(complete, block)


def _public_names(module: str) -> list[str]:
    defined = [
        name
        for name, member in find(module).members.items()
        if not member.is_alias and not name.startswith("_") and (member.docstring or not member.is_attribute)
    ]
    return list(getattr(importlib.import_module(module), "__all__", defined))


def _held_by(values: Iterable[object]) -> set[type[BaseModel]]:
    """The records that the fields of these classes hold, at any depth."""
    found: set[type[BaseModel]] = set()
    waiting = [kind for value in values for kind in records_in(value)]
    while waiting:
        if (kind := waiting.pop()) not in found:
            found.add(kind)
            waiting += [held for field in kind.model_fields.values() for held in records_in(field.annotation)]
    return found


def _entry(heading: str, definition: griffe.Object) -> Iterator[str]:
    yield heading
    yield f"```pyi\n{_declaration(definition)}\n```"
    yield describe(definition)
    if not isinstance(definition, griffe.Class):
        return
    if constructor := _constructor(definition):
        yield describe(constructor)
    shown = _ONLY.get(definition.path) or filter(_is_shown, definition.members)
    members = [find(f"{definition.path}.{name}") for name in shown]
    yield bullets(_attribute(each) for each in members if isinstance(each, griffe.Attribute))
    for method in (each for each in members if isinstance(each, griffe.Function)):
        yield from _entry(f"#### `{definition.name}.{method.name}`", method)


def _is_shown(name: str) -> bool:
    return name == "__call__" or not (name.startswith("_") or name == "model_config")


def _attribute(attribute: griffe.Attribute) -> str:
    # griffe drops `ClassVar`, which is what tells a part's flags from its settings.
    is_flag = attribute.labels == {"class-attribute"}
    annotation = f"ClassVar[{attribute.annotation}]" if is_flag else attribute.annotation
    declared = f"{attribute.name}: {annotation}" if attribute.annotation else attribute.name
    default = _default(attribute.value) if "class-attribute" in attribute.labels else None
    shown = f"`{declared} = {default}`" if default else f"`{declared}`"
    return f"{shown}: {text}" if (text := describe(attribute)) else shown


def _default(value: str | griffe.Expr | None) -> str | griffe.Expr | None:
    """The value itself, without the `Field(...)` or `field(...)` around it."""
    if not (isinstance(value, griffe.ExprCall) and str(value.function).lower() == "field"):
        return value
    keywords = {each.name: each.value for each in value.arguments if isinstance(each, griffe.ExprKeyword)}
    return keywords.get("default")


def _declaration(definition: griffe.Object) -> str:
    if isinstance(definition, griffe.Function):
        return _signature(definition)
    if isinstance(definition, griffe.Attribute):
        return f"{definition.name} = {definition.value}"
    bases = ", ".join(map(str, definition.bases)) if isinstance(definition, griffe.Class) else ""
    header = f"class {definition.name}({bases}):" if bases else f"class {definition.name}:"
    if constructor := _constructor(definition):
        return "\n    ".join([header, *_signature(constructor).splitlines()])
    return f"{header} ..."


def _constructor(definition: griffe.Object) -> griffe.Function | None:
    """A class's own or inherited `__init__`, but not the one that griffe makes up for a dataclass."""
    member = definition.all_members.get("__init__")
    found = member.final_target if isinstance(member, griffe.Alias) else member
    return found if isinstance(found, griffe.Function) and found.lineno else None


def _signature(function: griffe.Function) -> str:
    kinds, words = griffe.ParameterKind, list[str]()
    for parameter in function.parameters:
        if parameter.kind is kinds.keyword_only and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = "*" * (parameter.kind is kinds.var_positional) + "**" * (parameter.kind is kinds.var_keyword)
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default and not stars else ""
        words.append(f"{stars}{parameter.name}{annotation}{default}")
    start = "".join(f"@{decorator.value}\n" for decorator in function.decorators)
    start += f"{'async ' * ('async' in function.labels)}def {function.name}("
    end = f") -> {function.returns}: ..."
    if len(short := f"{start}{', '.join(words)}{end}") <= _WIDTH:
        return short
    return "\n".join([start, *(f"    {word}," for word in words), end])
