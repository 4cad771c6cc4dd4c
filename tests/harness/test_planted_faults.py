"""A fault is planted in each module of the harness. Diagnosis names the owner, and a remedy repairs it."""

import re

import pytest
from support.depot import FILLER, World, events, model, write_depot
from support.endpoint import mock_endpoint

import coadapt
from coadapt.tailor.remedies.blocks import seed_harness

SEED = seed_harness().files


@model
def sound(sight):
    """A model that does the job under the seed harness. Only too long a result makes it lose its way."""
    if not sight.count:
        return "The book does not say." if sight.calls else sight.call("stock")
    return sight.count if len(sight.text) < 3000 else "I have lost my place."


def planted(path, old, new):
    assert SEED[path].count(old) == 1
    return {path: SEED[path].replace(old, new)}


FAULTS = {
    "planning": (
        "answer_format",
        "answer-format",
        planted("planning.py", "return text.strip()", 'return "I believe there are " + text + " left"'),
    ),
    "action": (
        "invalid_arguments",
        "mend-calls",
        planted("action.py", "    return call\n", '    return call | {"arguments": {"item": "a few"}}\n'),
    ),
    "memory": (
        "long_result",
        "trim-results",
        {},
    ),
}


@pytest.mark.parametrize("module", FAULTS)
def test_a_planted_fault_is_traced_to_its_module_and_repaired_there(tmp_path, module):
    kind, remedy, files = FAULTS[module]
    (tmp_path / "harness").mkdir()
    for path, text in (SEED | files).items():
        (tmp_path / "harness" / path).write_text(text)
    # The seed's memory passes on a result of any length, so there the fault is planted by the tool.
    world = World(remedy, sound, after="" if files else "\n" + 2 * FILLER)

    with mock_endpoint(world.model) as endpoint:
        result = coadapt.evolve(write_depot(tmp_path, endpoint.url, world))

    [diagnosed] = events(tmp_path, "diagnosed")
    assert [(fault.module, fault.kind) for fault in diagnosed.faults] == [(module, kind)]
    assert (result.verdict, result.before, result.after) == ("improved", 0, 1)
    assert f"# {remedy} ({module})" in coadapt.diff(tmp_path)
    page = " ".join(re.sub("<[^>]*>", " ", (tmp_path / result.report).read_text()).split())
    assert re.search(rf"{remedy}[^%]* ([1-9]\d*) fixed 0 broken 100% of \1 winner", page)
