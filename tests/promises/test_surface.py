"""Whatever was public stays as it was. `record.py` adds what is new to `surface.txt`."""

from typing import Literal

import pytest
from pydantic import create_model
from support.samples import PROMISES
from support.surface import python_facts, schema_facts, surface


def test_nothing_public_is_removed_or_changed():
    promised = (PROMISES / "surface.txt").read_text().splitlines()

    assert {line.split()[0] for line in promised} == {"command", "http", "key", "method", "python"}
    assert sorted(set(promised) - set(surface())) == []


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        (lambda folder, seed=0, more=None, *, only=None, ray=None: 0, True),
        (lambda folder, seed=1, *, only=None: 0, False),
        (lambda folder, more=None, seed=0, *, only=None: 0, False),
        (lambda folder, seed=0, *, only=None, ray: 0, False),
        (lambda root, seed=0, *, only=None: 0, False),
        (lambda folder, seed=0: 0, False),
    ],
)
def test_a_function_may_only_gain_optional_arguments(later, is_kept):
    promised = python_facts("f", lambda folder, seed=0, *, only=None: 0)

    assert (set(promised) <= set(python_facts("f", later))) == is_kept


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        ({"kind": (Literal["a", "b", "c"] | int, "a"), "more": (int, 0)}, True),
        ({"kind": (Literal["a", "b"], "b")}, False),
        ({"kind": (Literal["a"], "a")}, False),
        ({"kind": (Literal["a", "b"], "a"), "more": (int, ...)}, False),
    ],
)
def test_a_table_may_only_gain_optional_keys_and_values(later, is_kept):
    before, after = (
        set(schema_facts("t", create_model("Table", **keys).model_json_schema(), written=True))
        for keys in ({"kind": (Literal["a", "b"], "a")}, later)
    )

    assert (before <= after) == is_kept
