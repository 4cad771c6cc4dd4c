"""Published methods are data: `methods/<area>/<id>.toml`, each naming the parts that fill its slots."""

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import Field

from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.record import JsonObject, Record

CATALOGUE = Path(__file__).parent.parent / "methods"

Area = Literal["harness", "training", "decoding", "safety", "evaluation"]


class Method(Record):
    """`slot` is the stage that the method is known for, and `departs` says how ours differs from `paper`."""

    id: str
    area: Area
    slot: str
    paper: str
    departs: str = ""
    recipe: JsonObject = Field(default={}, exclude=True)
    """Every other key of the file, laid over the recipe of the method that it `extends`."""


def methods() -> list[Method]:
    """Every method that is built."""
    return [_read(path) for path in sorted(CATALOGUE.glob("*/*.toml"))]


def method(name: str, *areas: Area) -> Method:
    """The method with this id, from one of `areas`."""
    paths = {path.stem: path for area in areas for path in (CATALOGUE / area).glob("*.toml")}
    if name not in paths:
        raise BadInput(f"There is no {areas[0]} method {name!r}. {suggest(name, paths)}")
    return _read(paths[name])


def _read(path: Path) -> Method:
    recipe = tomllib.loads(path.read_text(encoding="utf-8"))
    about = {key: recipe.pop(key) for key in ("slot", "paper", "departs") if key in recipe}
    if parent := recipe.pop("extends", None):
        recipe = _read(next(CATALOGUE.glob(f"*/{parent}.toml"))).recipe | recipe
    return Method.model_validate({"id": path.stem, "area": path.parent.name, "recipe": recipe, **about})
