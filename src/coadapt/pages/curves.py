"""The charts of a run: validation scores, training, and spend."""

import math
from collections.abc import Sequence
from itertools import groupby

from coadapt.core.history import CandidateScore, Entry, Selected, Trained
from coadapt.core.scale import UNIT, ScoreRange
from coadapt.pages.charts import Chart, Point, chart, thin
from coadapt.pages.tally import Spent
from coadapt.pages.words import compact, count, dollars

TRAINING = {"reward": "Training reward", "kl": "KL divergence", "entropy": "Entropy"}


def validation_curve(history: Sequence[Entry], start: str, scale: ScoreRange) -> Chart | None:
    """The leader of each selection against the episodes spent by then, with the rest as faint dots."""
    selections = [e.event for e in history if isinstance(e.event, Selected) and e.event.standings]
    if not selections:
        return None
    leaders = [_point(s.standings[0], s.spent, s.phase, scale) for s in selections]
    others = [_point(scored, s.spent, "faint", scale) for s in selections for scored in s.standings[1:]]
    origin = [_point(s, 0, "start", scale) for s in selections[0].standings if s.candidate == start]
    line = thin(origin + leaders)
    return chart("Validation score", "episodes spent", [line], [*thin(others), *line], scale.show)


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


def spend_curve(spending: Sequence[Spent]) -> Chart | None:
    """Dollars as the episodes went by, or tokens where the model has no price."""
    if not spending[-1].episodes:
        return None
    priced = spending[-1].usd > 0
    line = [Point(spent.episodes, spent.usd if priced else spent.tokens) for spent in spending]
    title = "Dollars spent" if priced else "Tokens spent"
    return chart(title, "episodes", [line], label=dollars if priced else compact)


def _point(scored: CandidateScore, spent: int, tone: str, scale: ScoreRange) -> Point:
    tip = f"{scored.candidate[:8]}: {scale.show(scored.score)} on {count(scored.tasks, 'task')}"
    return Point(spent, scored.score, tone, tip)
