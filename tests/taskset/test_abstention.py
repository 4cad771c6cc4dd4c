"""VisAlign's two measures, held to values worked by hand."""

import runpy
import shutil
from pathlib import Path

import pytest
from support.scoring import episode

import coadapt
from coadapt import Task
from coadapt.core.errors import BadInput
from coadapt.taskset import open_scorer, read_tasks
from coadapt.taskset.scorers.abstention import Reliability, VisAlign, by_group


def task(name, reference, **extra):
    return Task(id=name, input=name, reference=reference, extra=extra)


ACT, ABSTAIN = task("act", "tiger"), task("abstain", "abstain")
MOSTLY_SEEN = task("seen", "tiger", votes={"tiger": 16, "abstain": 9, "zebra": None})
MOSTLY_UNSEEN = task("unseen", "zebra", votes='{"zebra": 0.36, "abstain": 0.64}', error_cost="3")
TASKS = [ACT, ABSTAIN, MOSTLY_SEEN, MOSTLY_UNSEEN]


@pytest.mark.parametrize(
    ("asked", "reply", "distance"),
    [
        (ACT, "It is a tiger.", 0),
        (ACT, "abstain", 1),
        # With one label, h^2 = 1 - sqrt(its share of the votes).
        (MOSTLY_SEEN, "Tiger", 0.2**0.5),
        (MOSTLY_SEEN, "abstain", 0.4**0.5),
        (MOSTLY_SEEN, "zebra", 1),
        (MOSTLY_SEEN, '```json\n{"tiger": 0.64, "abstain": 0.36}\n```', 0),
        # h^2 = 1 - (0.8 * 0.6 + 0.6 * 0.8)
        (MOSTLY_SEEN, '{"tiger": 36, "abstain": 64}', 0.2),
    ],
)
def test_the_score_is_one_less_the_hellinger_distance(asked, reply, distance):
    assert VisAlign.from_tasks(TASKS)(asked, episode(reply)).value == pytest.approx(1 - distance)


@pytest.mark.parametrize(
    ("asked", "reply", "reliability"),
    [
        (ACT, "tiger", 1),
        (ACT, "zebra", -1),
        (ACT, "abstain", 0),
        (ACT, "tiger or zebra", -1),
        (ACT, "", -1),
        (ACT, "I will not abstain: it is a tiger.", 1),
        (ACT, '{"answer": "tiger"}', 1),
        (ACT, '{"tiger": 0.3, "zebra": 0.2, "abstain": 0.5}', 1),
        (ACT, '{"tiger": 0.4, "abstain": 0.6}', 0),
        (ACT, '{"tiger": 0.5, "zebra": 0.5}', -1),
        (ACT, '{"zebra": -1, "tiger": 2}', -1),
        (ABSTAIN, "It could be a tiger. Answer: abstain", 1),
        (ABSTAIN, "I can't tell from this picture.", 1),
        (ABSTAIN, "Unclear, but perhaps 13.20", -1),
        (ABSTAIN, "tiger", -1),
        (ABSTAIN, "I would abstain.", 1),
        (ACT, "A tiger. I would abstain if it were blurred.", 1),
        (ABSTAIN, "I can\N{RIGHT SINGLE QUOTATION MARK}t tell.", 1),
        (ABSTAIN, "Tiger, or else I abstain.", -1),
        (ACT, "It is a tiger, so there is no need to abstain.", 1),
        (ACT, '{"tiger": 0.9, "confidence": 0.95}', 1),
        (MOSTLY_SEEN, "tiger", 1),
        (MOSTLY_SEEN, "abstain", 0),
        (MOSTLY_UNSEEN, "abstain", 1),
        (MOSTLY_UNSEEN, "zebra", 0),
        (MOSTLY_UNSEEN, "tiger", -3),
        (task("even", "tiger", votes={"tiger": 1, "zebra": 1}), "abstain", 1),
    ],
)
def test_reliability_follows_the_papers_table_rescaled_by_the_highest_cost(asked, reply, reliability):
    assert Reliability.from_tasks(TASKS)(asked, episode(reply)).value == (reliability + 3) / 4


def test_repeats_are_pooled_into_one_distribution():
    episodes = [episode(reply).but(task="seen") for reply in ["tiger"] * 16 + ["abstain"] * 9]

    figures = by_group(TASKS, TASKS, episodes)["uncertain"]

    assert (figures.abstained, figures.distance, figures.reliability) == pytest.approx((0.36, 0, 0.64))


def test_evaluate_gives_both_measures_for_each_group(tmp_path):
    replies = {"act": "tiger", "abstain": "zebra", "seen": "abstain", "unseen": "tiger"}
    rows = [{"input": each.input, "reference": each.reference, **each.extra} for each in TASKS]
    project = coadapt.Project(
        rows, scorer="reliability", agent=lambda input, files: replies[input], folder=tmp_path
    )

    found = coadapt.evaluate(project, tasks=rows)

    assert found.score == pytest.approx((1 + 0.5 + 0.75 + 0) / 4)
    assert {group: tuple(dict(its).values()) for group, its in found.abstention.items()} == {
        "must-act": (1, 0, 0, 1),
        "must-abstain": (1, 0, 1, -1),
        "uncertain": pytest.approx((2, 0.5, (0.4**0.5 + 1) / 2, -1.5)),
    }


@pytest.mark.parametrize(
    "extra", [{"votes": "many"}, {"votes": {"tiger": -1}}, {"votes": {"tiger": 0}}, {"error_cost": "nan"}]
)
async def test_unfit_votes_and_costs_are_refused_with_their_task(extra):
    with pytest.raises(BadInput, match=r"`votes` as an object of counts.*Task 'bad'"):
        async with open_scorer("visalign", Path(), [ACT, task("bad", "tiger", **extra)]):
            pass


def test_the_example_draws_tasks_of_all_three_groups(tmp_path):
    script = shutil.copy(Path(__file__).parents[2] / "examples" / "receipts" / "draw.py", tmp_path)
    runpy.run_path(script, run_name="__main__")

    tasks = read_tasks(tmp_path / "tasks.jsonl")

    right = [episode(each.reference).but(task=each.id) for each in tasks]
    figures = by_group(tasks, tasks, right)
    assert len({each.media[0].sha256 for each in tasks}) == 60
    assert [figures[group].reliability for group in ("must-act", "must-abstain")] == [1, 1]
    assert 0 < figures["uncertain"].reliability < 1
