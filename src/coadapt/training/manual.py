"""The tables of training methods and parts, written from the recipes and the parts themselves."""

import inspect
import json
import tomllib
from collections.abc import Iterator
from typing import Any

from coadapt.core.method import CATALOGUE, methods
from coadapt.core.part import load
from coadapt.training.recipe import SLOTS

_OPENING = """# Training methods and parts

`python -m coadapt.training.manual > docs/training-methods.md` writes this page.
[training.md](training.md) says how to use and choose them.

## Methods

A recipe is shown as its difference from the method that it extends.
A method is refused until it has what it needs.

| Method | Paper | Recipe | Needs | Departures |
|---|---|---|---|---|"""


def page() -> str:
    return "\n".join([_OPENING, *_methods(), "\n## Parts", *_parts()])


def _methods() -> Iterator[str]:
    for method in sorted(methods(), key=lambda method: method.id):
        if method.area in ("training", "safety") and "reduce" in method.recipe:
            own = tomllib.loads((CATALOGUE / method.area / f"{method.id}.toml").read_text(encoding="utf-8"))
            recipe = [
                f"`{key} = {_toml(own[key])}`" for key in own if key in method.recipe and key != "needs"
            ]
            parent = [f"Extends `{own['extends']}`"] if "extends" in own else []
            needs: Any = method.recipe.get("needs", {})
            wanted = " ".join(f"`{path}`: {what}" for path, what in needs.items())
            yield _row(f"`{method.id}`", method.paper, ", ".join(parent + recipe), wanted, method.departs)


def _parts() -> Iterator[str]:
    for slot, its in SLOTS.items():
        yield f"\n### `{slot}`\n\n| Part | Settings | What it does |\n|---|---|---|"
        for name, target in its.parts.items():
            part = load(target)
            settings = [
                f"`{key}`"
                if field.is_required() or field.default is None
                else f"`{key} = {_toml(field.default)}`"
                for key, field in part.model_fields.items()
                if field.repr and key != "refill"
            ]
            yield _row(f"`{name}`", ", ".join(settings), inspect.getdoc(part) or "")


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    print(page())
