"""The charts of a run: validation scores, training, and score against cost."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from coadapt.core.history import Entry, Selected, Trained
from coadapt.core.scale import UNIT, ScoreRange
from coadapt.pages.charts import Chart, Point, axis, chart, thin
from coadapt.pages.lineage import Node
from coadapt.pages.words import clip, compact, count, dollars
from coadapt.store.trials import Standing

TRAINING = {"reward": "Training reward", "kl": "KL divergence", "entropy": "Entropy"}


def validation_curve(history: Sequence[Entry], nodes: Mapping[str, Node], scale: ScoreRange) -> Chart | None:
    """The leader of each selection against the episodes spent by then, with the rest as faint dots."""
    selections = [e.event for e in history if isinstance(e.event, Selected) and e.event.standings]

    def points(names: Iterable[str], spent: int, tone: str) -> Iterator[Point]:
        for node in filter(None, map(nodes.get, names)):
            if node.validation:
                yield Point(spent, node.validation.score, tone, _tip(node, node.validation, scale))

    if not selections:
        return None
    line = list(points([name for name, node in nodes.items() if node.phase == "start"], 0, "start"))
    others: list[Point] = []
    for selection in selections:
        leader, *rest = (scored.candidate for scored in selection.standings)
        line += points([leader], selection.spent, selection.phase)
        others += points(rest, selection.spent, "faint")
    leaders = thin(line)
    return chart("Validation score", "episodes spent", [leaders], [*thin(others), *leaders], scale.show)


def training_curves(history: Sequence[Entry], scale: ScoreRange = UNIT) -> list[Chart]:
    """Updates are numbered through the whole run, and each candidate's round is a separate line."""
    updates = [(entry.round, entry.event) for entry in history if isinstance(entry.event, Trained)]
    charts = []
    for key, title in TRAINING.items():
        points = []
        for number, (round, update) in enumerate(updates, 1):
            value = scale.score(update.reward) if key == "reward" else update.figures.get(key)
            if isinstance(value, int | float) and math.isfinite(value):
                points.append(((round, update.parent), Point(number, value, "weights")))
        lines = [[point for _, point in line] for _, line in groupby(thin(points), lambda item: item[0])]
        if lines:
            charts.append(chart(title, "updates", lines, label=scale.show if key == "reward" else compact))
    return charts


class Front(NamedTuple):
    """`members` are the candidates that no other beats on both cost and score, the cheapest first."""

    chart: Chart
    members: list[tuple[Node, Standing]]
    least_tasks: int


def front(nodes: Iterable[Node], scale: ScoreRange) -> Front | None:
    """Score against the cost of an episode, in dollars if every candidate has a price, and else in tokens."""
    scored = [(node, node.validation) for node in nodes if node.validation]
    if len(scored) < 2 or not any(its.tokens for _, its in scored):
        return None
    is_priced = all(its.usd for _, its in scored)
    cost: Callable[[Standing], float] = attrgetter("usd" if is_priced else "tokens")
    # A candidate that was dropped after a few lucky tasks would otherwise hold the front.
    least = min(
        [(max(its.tasks for _, its in scored) + 1) // 2, *(its.tasks for n, its in scored if n.current)]
    )
    members: list[tuple[Node, Standing]] = []
    for node, its in sorted(scored, key=lambda pair: (cost(pair[1]), -pair[1].score)):
        if its.tasks >= least and (not members or its.score > members[-1][1].score):
            members.append((node, its))
    tones = {node: "harness" for node, _ in members} | {
        node: "start" for node, _ in scored if not node.parent
    }
    tones |= {node: "current" for node, _ in scored if node.current}
    dots = [
        Point(cost(its), its.score, tones.get(node, "faint"), _tip(node, its, scale)) for node, its in scored
    ]
    line = [Point(cost(its), its.score, "harness") for _, its in members]
    x = axis([dot.x for dot in dots], dollars if is_priced else compact)
    y = axis([dot.y for dot in dots], scale.show)
    dots = [
        *thin([dot for dot in dots if dot.tone == "faint"]),
        *(dot for dot in dots if dot.tone != "faint"),
    ]
    unit = f"{'dollars' if is_priced else 'tokens'} an episode"
    return Front(Chart("Validation score", unit, x, y, [line], dots), members, least)


def _tip(node: Node, standing: Standing, scale: ScoreRange) -> str:
    return f"{clip(node.title, 100)}: {scale.show(standing.score)} on {count(standing.tasks, 'task')}"
