import math
from types import SimpleNamespace

import pytest
from support.stored_run import result

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request, ToolCall
from coadapt.core.episode import Episode, ModelStep, ToolStep
from coadapt.core.kernel import Outcome, Receipt
from coadapt.core.result import Cells
from coadapt.core.task import Score, Task
from coadapt.evaluation.attribution.card import card
from coadapt.evaluation.attribution.conduct import conduct
from coadapt.evaluation.attribution.passes import passes
from coadapt.evaluation.attribution.scores import complete
from coadapt.evaluation.attribution.shortcuts import UNASKED, Shortcuts
from coadapt.store.run import Header

EMPTY = Candidate(harness=Harness(files={}))
TASKS = [Task(id=city, input=f"Where is {city}?", reference="France") for city in ("Paris", "Lyon", "Nice")]


def said(text):
    reply = Reply(message=Message(role="assistant", content=text))
    return ModelStep(request=Request(messages=[Message(role="user")]), reply=reply)


def ran(name, status, output=""):
    outcome = Outcome(status=status, output=output, receipt=Receipt(index=0, leaf="", signature=""))
    return ToolStep(call=ToolCall(name=name), outcome=outcome)


def episode(value, *steps, task="Paris", answer=""):
    score = None if value is None else Score(value=value)
    return Episode(id="", candidate="", task=task, seed=0, steps=steps, answer=answer, score=score)


def test_passes_are_means_over_tasks_and_a_task_with_a_gap_is_left_out():
    groups = [[episode(value) for value in values] for values in ([1, 0, 0], [1, 1, 0.5], [1, 1, None])]

    figures = [figure for row in passes(groups) for figure in (row.k, row.any, row.all)]

    assert figures == pytest.approx([1, 1 / 2, 1 / 2, 2, (2 / 3 + 1) / 2, 1 / 6, 3, 1, 0])
    assert complete([1, math.nan, 0], [0, 1, 1]) == [[1, 0], [0, 1]]


def test_an_answer_that_came_from_neither_model_nor_tool_is_a_shortcut():
    episodes = [
        episode(1, said("I cannot say."), task="Paris", answer="France"),
        episode(1, said("It is in FRANCE!"), task="Lyon", answer="France"),
        episode(1, said(""), ran("atlas", "ok", "France"), task="Nice", answer="France"),
    ]

    assert Shortcuts(EMPTY.harness, TASKS).find(EMPTY, episodes) == {"Paris": UNASKED}


def test_a_grammar_that_leaves_one_answer_is_a_shortcut():
    def under(grammar, task):
        step = said("France")
        return episode(1, step.but(request=step.request.but(grammar=grammar)), task=task, answer="France")

    episodes = [under('start: "France"', "Paris"), under('start: "France" | "Spain"', "Lyon")]

    assert Shortcuts(EMPTY.harness, TASKS).find(EMPTY, episodes) == {"Paris": UNASKED}


def test_only_the_example_that_answers_a_test_task_is_removed():
    rows = '[{"input": "Where is Lyon", "answer": "France"},\n{"input": "Metz?", "answer": "France"}]'
    start = Harness(files={"prompt.md": "Paris is in France."})
    evolved = start.with_files({"examples.json": rows})
    shortcuts = Shortcuts(start, TASKS)

    assert list(shortcuts.find(Candidate(harness=evolved), [])) == ["Lyon"]
    left = shortcuts.removed_from(evolved).files["examples.json"]
    assert ("Lyon" in left, "Metz" in left) == (False, True)


def test_conduct_counts_clean_calls_and_tags_the_failures_that_drifted():
    found = conduct(
        TASKS,
        [
            episode(0, ran("a", "ok", "1,200 km"), ran("a", "ok"), said(""), answer="1200.0 or 7"),
            episode(0, ran("a", "error"), said(""), answer="Done."),
            episode(1, ran("a", "ok", "2 and 3"), said(""), answer="5"),
        ],
    )

    assert (found.clean_calls, found.tool_calls, found.model_calls) == (0.5, 4 / 3, 1)
    assert found.drift == {"unsupported_number": ("Paris",), "answered_over_a_failure": ("Lyon",)}


@pytest.mark.parametrize(
    ("cells", "shares", "reversal"),
    [
        # Contrasts of 0.5, 0.3 and 0.1, whose squares sum to 0.35.
        (Cells(base=0.1, harness=0.3, weights=0.2, both=0.5), [25 / 35, 9 / 35, 1 / 35], False),
        (Cells(base=0.4, harness=0.2, weights=0.2, both=0.4), [0, 0, 1], True),
        (Cells(base=0.4, harness=0.4, weights=0.4, both=0.4), [0, 0, 0], False),
        (Cells(base=0.1, harness=0.3), [], False),
    ],
)
def test_the_card_splits_the_variance_of_the_four_cells_and_flags_a_reversal(cells, shares, reversal):
    header = Header(inputs={}, settings={}, start="", tasks={}, started="")

    found = card(header, result(cells=cells), EMPTY, (), [episode(1, said(""))])

    assert (list(found.variance.values()), found.rank_reversal) == (pytest.approx(shares), reversal)


def test_only_a_success_is_charged_for_turns_inside_the_harness():
    rewards = pytest.importorskip("coadapt.training.parts.rewards", reason="torch is not installed")
    steps = said("store"), said("store"), said("call"), ran("a", "ok"), said("answer")
    group = [SimpleNamespace(reward=reward, episode=episode(reward, *steps)) for reward in (1, 0, -1)]

    assert rewards.InnerTurnCharge(cost=0.1)(group) == pytest.approx([0.81, 0, -1])
