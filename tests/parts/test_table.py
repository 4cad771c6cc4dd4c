"""`methods/parts.toml` lists every built-in part, and each part documents itself for the reference."""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap
import tomllib
from itertools import pairwise
from typing import get_args

import pytest
from support.projects import write_example

import coadapt
from coadapt.core.method import CATALOGUE
from coadapt.core.part import Part, build, built_in_parts, load
from coadapt.decode.decoder import Decoder
from coadapt.decode.guides import Guide
from coadapt.decode.picks import Pick
from coadapt.decode.recipe import read_decoder, recipe
from coadapt.fitting.job import Fit
from coadapt.guard.checks import Check
from coadapt.labelling.rules import AskRule
from coadapt.loop import recipe as search
from coadapt.making import settings as making
from coadapt.probes.base import Probe
from coadapt.project.settings import read_settings
from coadapt.training import recipe as training

TABLE = tomllib.loads((CATALOGUE / "parts.toml").read_text(encoding="utf-8"))
ENTRIES = [
    pytest.param(f"{area}.{key}", name, target, id=f"{area}.{key}.{name}")
    for area, slots in TABLE.items()
    for key, parts in slots.items()
    for name, target in parts.items()
]
BASES = {
    slot.name: slot.kind
    for slot in (*search.SLOTS.values(), *training.SLOTS.values(), *making.SLOTS.values())
} | {
    "decoding.decoder": Decoder,
    "decoding.guide": Guide,
    "decoding.fit": Fit,
    "kernel.checks": Check,
    "labels.ask": AskRule,
    "probes.probe": Probe,
}
# A pick is a setting of a decoder, which its type lists. It fills no slot of the table.
PICKS = get_args(get_args(Pick)[0])
DOCUMENTED = [
    *(pytest.param(*entry.values[1:], id=entry.id) for entry in ENTRIES),
    *(pytest.param(pick().use, f"{pick.__module__}:{pick.__name__}", id=pick.__name__) for pick in PICKS),
]


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


def is_base(kind):
    """Whether it is there only to be subclassed. A public class that can fill a slot is not."""
    fills_a_slot = any(issubclass(kind, base) and kind is not base for base in BASES.values())
    is_usable = fills_a_slot and not kind.__name__.startswith("_")
    return inspect.isabstract(kind) or (bool(kind.__subclasses__()) and not is_usable)


def test_every_built_in_part_is_listed():
    for module in pkgutil.walk_packages(coadapt.__path__, "coadapt."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    parts = {
        kind for kind in subclasses(Part) if kind.__module__.startswith("coadapt.") and not is_base(kind)
    }

    assert parts - {load(entry.values[2]) for entry in ENTRIES} == set(PICKS)


def test_the_table_has_a_heading_for_each_slot_and_no_other():
    assert {entry.values[0] for entry in ENTRIES} == BASES.keys()


@pytest.mark.parametrize(("slot", "name", "target"), ENTRIES)
def test_each_entry_loads_and_fits_its_slot(slot, name, target):
    assert issubclass(load(built_in_parts(slot)[name]), BASES[slot])


def documented_fields(kind):
    """The names that have an attribute docstring in this class."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    return {
        field.target.id
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(following, ast.Expr)
        and isinstance(following.value, ast.Constant)
        and isinstance(following.value.value, str)
    }


@pytest.mark.parametrize(("name", "target"), DOCUMENTED)
def test_each_field_of_a_part_has_a_docstring(name, target):
    kind = load(target)
    documented = {
        field for owner in kind.__mro__ if issubclass(owner, Part) for field in documented_fields(owner)
    }

    assert kind.model_fields.keys() - documented == set()


def write_project(text, kind, folder):
    """`text` as a project file, with the keys that every project needs, and the files that it names."""
    write_example(text, folder)
    for file, name in re.findall(r'"(\w+\.py):([A-Z]\w*)"', text):
        methods = "".join(f"    def {method}(self, *_): ...\n" for method in kind.__abstractmethods__)
        imports = f"from {kind.__module__} import {kind.__name__} as Base\n"
        (folder / file).write_text(f"{imports}class {name}(Base):\n{methods}")


def parts_of(folder):
    """Every part that the project builds. Raises `BadInput` unless the project file is valid."""
    settings = read_settings(folder)
    settings.decoding.check(folder, local=True)
    recipes = (
        search.load_recipe(settings.search, folder),
        training.load_recipe(settings.train.method, settings.train.model_extra, folder, acts=False),
        settings.make.recipe(folder),
    )
    values = [value for each in recipes for _, value in each]
    decoders = [read_decoder(decoding, folder, local=True) for decoding in settings.decoding.named]
    return [
        *(part for value in values for part in (value if isinstance(value, tuple) else [value])),
        *decoders,
        *(decoder.pick for decoder in decoders if hasattr(decoder, "pick")),
        *settings.decoding.guides(folder),
        settings.labels.rule(folder),
        *(probe.part for probe in settings.probes.probes(folder)),
        *(build(spec, Check, built_in_parts("kernel.checks"), "checks") for spec in settings.kernel.checks),
    ]


@pytest.mark.parametrize(("name", "target"), DOCUMENTED)
def test_each_part_ends_with_an_example_that_is_a_valid_project_file_and_uses_it(name, target, tmp_path):
    kind = load(target)
    found = re.search(r"(?s)\S\n\nExample:\n +```toml\n(.*)\n +```$", inspect.cleandoc(kind.__doc__ or ""))
    assert found, f"{target} has no docstring that ends with a TOML example"
    text = textwrap.dedent(found[1]) + "\n"

    write_project(text, kind, tmp_path)
    parts = parts_of(tmp_path)

    if inspect.isabstract(kind):
        assert any(isinstance(part, kind) for part in parts)
    elif issubclass(kind, Fit):
        assert recipe(tomllib.loads(text)["decoding"]["method"]).fit["use"] == name
    else:
        assert kind in map(type, parts)
        # A project file names a decoder through its method.
        method = tomllib.loads(text)["decoding"]["method"] if issubclass(kind, Decoder) else None
        assert recipe(method).decoder["use"] == name if method else re.search(rf"\b{name}\b", text)
