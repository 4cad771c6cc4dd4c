"""Which arguments count as copied, and the expressions that find them."""

import re

import pytest

from coadapt.core.task import Task
from coadapt.tailor.remedies.shapes import copied_shapes

NAMES = ["al", "bea", "cy", "dot", "ed", "flo", "gil", "hugh", "ivy", "jo"]


def tasks(values, request="Use {}, please.", before=()):
    return [
        Task(
            id=str(n),
            input=request.format(value),
            reference=[*before, {"name": "f", "arguments": {"x": value}}],
        )
        for n, value in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("values", "text", "found"),
    [
        (range(1000, 1010), "Refund 45 on 7310, not 123456.", ["7310"]),
        (range(5, 15), "Refund 45 on 7310.", ["45", "7310"]),
        ([f"{name}@mail.org" for name in NAMES], "Ask kim@shop.com or kim@shopxcom.", ["kim@shop.com"]),
        (
            [f"{n} Oak" + " Road" * (n % 2) for n in range(10)],
            "To 12 Elm Lane, or 3 Ash.",
            ["12 Elm Lane", "3 Ash"],
        ),
    ],
)
def test_a_shape_finds_new_values_like_those_that_were_copied(values, text, found):
    assert re.findall(copied_shapes(tasks(values))["x"], text) == found


@pytest.mark.parametrize(
    "evidence",
    [
        tasks(range(1000, 1007)),
        tasks(range(1000, 1010), request="Use the usual one."),
        tasks([" ".join(NAMES[:count]) for count in range(1, 11)]),
        tasks([""] * 10),
        tasks(range(1000, 1010), before=[{"name": "look", "arguments": {}}]),
    ],
    ids=["too few", "not copied", "no shape recurs", "empty", "not a first call"],
)
def test_weak_evidence_gives_no_shape(evidence):
    assert copied_shapes(evidence) == {}
