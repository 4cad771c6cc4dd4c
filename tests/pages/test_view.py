import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stored_run import StoredRun

from coadapt.core.history import Born, Diagnosed, Entry, Evidence, Fault, Trained
from coadapt.pages.charts import axis, thin
from coadapt.pages.curves import training_curves
from coadapt.pages.faults import faults
from coadapt.pages.lineage import MAX_CANDIDATES, lineage
from coadapt.pages.view import View


def tasks(pairs):
    return [pair.after.task for pair in pairs]


def test_an_edit_is_tied_to_the_tasks_that_it_fixed_and_broke(store):
    made = StoredRun(store).search()
    change = View(store, made.run).tally.compare("validation", made.start, made.edited)
    assert change.shared == 4
    assert tasks(change.fixed) == ["validation-1", "validation-2"]
    assert tasks(change.broken) == ["validation-0"]


def test_an_unscored_or_guided_episode_neither_breaks_nor_fixes_a_task(store):
    made = StoredRun(store).search()
    made.trial(made.loser, "validation", 1, 1, guided=True)
    assert View(store, made.run).tally.compare("validation", made.start, made.loser) == (1, [], [])


def test_the_violation_rate_leaves_guided_episodes_out(store):
    made = StoredRun(store).search()
    totals = View(store, made.run).trials.by_round()[1]
    assert (totals.episodes, totals.tokens, totals.violation_rate) == (16, 1600, 1 / 16)


def test_each_candidate_has_its_fate(store):
    made = StoredRun(store).search()
    waiting = made.child(made.winner, "late")
    nodes = View(store, made.run).lineage.nodes
    assert {name: node.fate(finished=False) for name, node in nodes.items()} == {
        made.start: "built on",
        made.edited: "promoted",
        made.loser: "dropped in round 1",
        made.winner: "current agent",
        waiting: "waiting",
    }


def test_a_candidate_that_is_later_dropped_early_keeps_its_fuller_score(store):
    made = StoredRun(store).search()
    made.round = 2
    made.select("harness", {made.winner: [0, 1, 1, 1], made.edited: [0]}, (made.winner,), 30)
    node = View(store, made.run).lineage.nodes[made.edited]
    assert (node.validation.score, node.validation.tasks, node.dropped) == (0.5, 4, 2)


def test_the_learning_curve_follows_the_leader_from_the_start(store):
    made = StoredRun(store).search()
    (line,) = View(store, made.run).validation_curve.lines
    assert [point[:3] for point in line] == [(0, 0.25, "start"), (13, 0.5, "harness"), (20, 0.75, "weights")]


def test_a_missing_figure_is_a_gap_and_each_spell_of_training_has_its_own_line():
    updates = [("a", {"kl": 1}), ("a", {"kl": None}), ("a", {"kl": 3}), ("b", {"kl": 4}), ("b", {"kl": 5})]
    events = [Trained(parent=parent, step=0, reward=0, figures=figures) for parent, figures in updates]
    _, kl = training_curves([Entry(round=1, event=event) for event in events])
    assert [[point[:2] for point in line] for line in kl.lines] == [[(1, 1), (3, 3)], [(4, 4), (5, 5)]]


def test_a_fault_is_a_share_of_the_episodes_diagnosed_in_a_round():
    def diagnosed(round, episodes, seen):
        evidence = (Evidence(episode="e", task="t", step=0, detail=f"round {round}"),) * seen
        found = (Fault(kind="loop", module="planning", evidence=evidence),)
        return Entry(
            round=round, event=Diagnosed(candidate="c", episodes=episodes, failed=seen, faults=found)
        )

    (loop,) = faults([diagnosed(1, 10, 6), diagnosed(2, 10, 1), diagnosed(2, 30, 3)]).modules["planning"]
    assert (loop.first, loop.last, loop.evidence[0].detail) == (0.6, 0.1, "round 2")


def drawn(root):
    """Each candidate with the parent that the page's nesting gives it."""
    above = None
    for node, others in root.line():
        if above:
            yield node.born.candidate, above
        above = node.born.candidate
        for other in others:
            yield other.born.candidate, above
            yield from drawn(other)


@given(st.lists(st.integers(0, 1000), max_size=40), st.integers(0, 1000))
def test_the_tree_draws_every_candidate_once_under_its_parent(picks, current):
    parents = {str(index + 1): str(pick % (index + 1)) for index, pick in enumerate(picks)}
    births = [("0", None), *parents.items(), ("0", str(len(picks)))]
    history = [Entry(round=1, event=Born(candidate=name, parent=parent)) for name, parent in births]
    (root,) = lineage(history, str(current % (len(picks) + 1)), {}).roots
    assert sorted(drawn(root)) == sorted(parents.items())


def test_a_crowded_tree_keeps_the_current_agent():
    births = [("0", None), *((str(index), "0") for index in range(1, 300))]
    tree = lineage([Entry(round=1, event=Born(candidate=c, parent=p)) for c, p in births], "299", {})
    assert ("299", "0") in drawn(tree.roots[0])
    assert tree.left_out == 300 - MAX_CANDIDATES


@given(st.lists(st.floats(-1e9, 1e9), max_size=5))
def test_an_axis_holds_its_values_in_a_few_steps(values):
    scale = axis(values)
    assert all(0 <= scale.at(value) <= 100 for value in values)
    assert 2 <= len(scale.ticks) <= 8


def test_an_axis_has_round_ticks():
    assert axis([0.12, 0.75]).ticks == pytest.approx([0, 0.2, 0.4, 0.6, 0.8])


def test_thinning_keeps_both_ends():
    assert thin(range(101), 5) == [0, 25, 50, 75, 100]
