"""The comparison with GEPA and DSPy: what the peers are given, and the arithmetic. Neither is needed here."""

import sqlite3
import sys
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal

from coadapt.core.chat import Message, Reply, Request, Tool
from coadapt.core.errors import BadInput, RunFailed
from coadapt.project.value import Project

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from comparison.arena import open_arena
from comparison.calls import read_call, signature
from comparison.design import Cell, Design
from comparison.programs import right_outputs
from comparison.serving import Remembered
from comparison.sets import write_project
from comparison.table import HALF, OURS, PEERS, summarise

SMALL = Design(train=16, validation=6, test=8)
AREA = Tool(
    name="shape.area",
    description="Find an area.",
    parameters={
        "properties": {"base": {"type": "integer"}, "unit": {"type": "string", "enum": ["m", "cm"]}},
        "required": ["base"],
    },
)


def arena_of(name, data, folder):
    write_project(name, data, folder, SMALL)
    with start_blocking_portal() as portal, open_arena(folder, portal) as arena:
        yield arena


@pytest.fixture
def desk(tmp_path):
    yield from arena_of("support-desk", tmp_path, tmp_path)


@pytest.fixture(params=["bfcl", "banking77"])
def public(request, shared_data, tmp_path):
    yield from arena_of(request.param, shared_data, tmp_path)


def saying(*outputs):
    rest = iter(outputs)
    return lambda inputs: next(rest)


def cell(right, rollouts=160):
    return Cell(scores={f"t{n}": float(n in right) for n in range(10)}, rollouts=rollouts, chosen="")


def test_a_signature_shows_choices_and_what_is_optional():
    assert signature(AREA) == "shape.area(base: int, unit: 'm' | 'cm' = None)  # Find an area."


@pytest.mark.parametrize(
    ("reply", "arguments"),
    [
        ("Sure:\n```python\nx = shape.area(base=3, unit='a)b')\n```", {"base": 3, "unit": "a)b"}),
        ("shape.area(3, cm) -> ok", {"base": 3, "unit": "cm"}),
        ("shape.area(base=(1, true), unit=null, colour='red')", {"base": [1, True]}),
        ("shape.area(base: int) is called as shape.area(base=-2)", {"base": -2}),
        ("shape.area(base=3", None),
        ("area(base=3)", None),
    ],
)
def test_the_peers_calls_are_read_forgivingly(reply, arguments):
    call = read_call(reply, [AREA])

    assert (call and call.arguments) == arguments


def test_a_peer_that_says_the_reference_scores_one_and_one_that_does_not_scores_zero(public):
    for task in public.splits.validation:
        assert public.rollout(task, saying(*right_outputs(task))).score == 1
        assert public.rollout(task, saying("I cannot say.")).score == 0

    assert public.spent == 12


def test_a_peer_at_the_desk_sees_real_results_and_is_held_to_the_same_rules(desk):
    task = next(task for task in desk.splits.train if right_outputs(task)[0].startswith("find_order"))
    right, order = right_outputs(task), task.reference["order"]

    solved = desk.rollout(task, saying(*right))
    repeating = desk.rollout(task, saying(*right[:-1], right[-2]))
    denied = desk.rollout(task, saying(f"refund({order}, 500)", *right))

    assert solved.moves[1].inputs["calls_so_far"] == f"{right[0]} -> order {order}"
    assert desk.worked[task.id] == solved.moves
    assert (solved.score, repeating.score, denied.score) == (1, 1, 0)
    assert "supervisor" in denied.feedback
    assert desk.spent == 3


def test_an_error_that_an_optimiser_swallows_is_not_the_peers_zero(desk):
    with pytest.raises(ZeroDivisionError):
        desk.rollout(desk.splits.train[0], lambda inputs: 1 / 0)

    with pytest.raises(RunFailed, match="no result"):
        desk.finish(lambda inputs: "done", "")


def test_a_rehearsal_holds_out_no_test_task(tmp_path):
    for name, design in (("real", SMALL.but(test=1000)), ("rehearsal", SMALL.but(rehearse=True))):
        write_project("support-desk", tmp_path, tmp_path / name, design)
    real, rehearsal = (Project.read(tmp_path / name).splits() for name in ("real", "rehearsal"))

    assert (real.train, real.validation, len(rehearsal.test)) == (rehearsal.train, rehearsal.validation, 8)
    assert not {task.id for task in rehearsal.test} & {task.id for task in real.tasks}


def test_a_missing_data_set_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"no banking77_test\.csv under"):
        write_project("banking77", tmp_path, tmp_path / "project", SMALL)


async def test_replies_are_capped_and_only_a_sampled_one_depends_on_its_seed():
    asked = []

    async def model(request):
        asked.append((request.max_tokens, request.temperature))
        return Reply(message=Message(role="assistant", content=str(len(asked))))

    replies = sqlite3.connect(":memory:")
    replies.execute("CREATE TABLE replies (key TEXT PRIMARY KEY, body TEXT)")
    served, request = Remembered(model, "m", 96, replies), Request(messages=(Message(role="user"),))
    said = [
        (await served(request.but(temperature=temperature, seed=seed))).message.content
        for temperature, seed in [(0, 1), (0, 2), (1, 1), (1, 2), (1, 1)]
    ]

    assert said == ["1", "1", "2", "3", "2"]
    assert asked == [(96, 0), (96, 1), (96, 1)]


def test_the_lead_is_over_each_sets_best_peer_and_needs_them_all():
    weak = dict.fromkeys(PEERS, cell({0}))
    summary = summarise(
        {
            "won": weak | {"mipro": cell({0, 1, 2}, 170), HALF: cell({3, 4, 5}, 80), OURS: cell(range(7))},
            "lost": weak | {"knn": cell(range(5), 0), OURS: cell(range(3))},
            "unfinished": {"gepa": cell({0}), OURS: cell(range(9))},
        }
    )

    assert summary["lead"] == pytest.approx({"won": 0.4, "lost": -0.2})
    assert summary["mean_lead"]["gain"] == pytest.approx(0.1)
    assert summary["best_peer"] == {"won": "mipro", "lost": "knn"}
    assert summary["rollouts_to_match"] == {
        "won": {"coadapt": 80, "peer": 170},
        "lost": {"coadapt": None, "peer": 0},
    }
