"""Docstrings, read from the source so that those of attributes are found too, and turned into Markdown."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import griffe

from tools.reference.markdown import bullets, prose

_SOURCE = Path(__file__).parents[2] / "src"


def find(path: str) -> griffe.Object:
    """The definition of a dotted name, at the end of any chain of imports."""
    found = _packages()[path]
    definition: griffe.Object = found.final_target if found.is_alias else found
    return definition


def definition_of(kind: type) -> griffe.Object:
    return find(f"{kind.__module__}.{kind.__qualname__}")


def describe(definition: griffe.Object) -> str:
    """Its Google-style docstring as Markdown, or nothing if it has none."""
    sections = definition.docstring.parse("google", warnings=False) if definition.docstring else []
    return "\n\n".join(block for section in sections for block in _blocks(section))


def describe_field(kind: type, name: str) -> str:
    """The docstring of a field, from the nearest class that gives it one."""
    classes = [definition_of(base) for base in kind.__mro__ if base.__module__.startswith("coadapt")]
    texts = [describe(find(f"{base.path}.{name}")) for base in classes if name in base.members]
    return next(filter(None, texts), "")


@cache
def _packages() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=[_SOURCE], allow_inspection=False)
    for name in ("coadapt", "coadapt_guest", "coadapt_kernel"):
        loader.load(name)
    return loader.modules_collection


def _blocks(section: griffe.DocstringSection) -> Iterator[str]:
    if isinstance(section, griffe.DocstringSectionText):
        yield prose(section.value)
    elif isinstance(section, griffe.DocstringSectionAdmonition):
        text = section.value.description
        is_bare_code = section.title == "Example" and "```" not in text
        yield f"**{section.title}**"
        yield _fenced(text) if is_bare_code else prose(text)
    elif isinstance(section, griffe.DocstringSectionExamples):
        yield "**Examples**"
        yield from (prose(text) if kind.value == "text" else _fenced(text) for kind, text in section.value)
    elif isinstance(section, griffe.DocstringSectionReturns | griffe.DocstringSectionYields):
        # griffe takes each line for an item of its own, and a word before a colon for that item's name.
        lines = [f"{it.name}: {it.description}" if it.name else it.description for it in section.value]
        yield f"**{section.kind.value.capitalize()}:** {prose(' '.join(lines))}"
    else:
        yield f"**{section.kind.value.capitalize()}**"
        yield bullets(
            f"`{getattr(item, 'name', item.annotation)}`: {prose(item.description)}" for item in section.value
        )


def _fenced(code: str) -> str:
    return f"```{'pycon' if code.startswith('>>>') else 'python'}\n{code}\n```"
