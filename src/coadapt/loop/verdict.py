"""Freeze the winner, unseal the test, and run old and new harness with old and new weights."""

from statistics import fmean

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import ScorerFailed
from coadapt.core.history import Noted
from coadapt.core.lab import Trial
from coadapt.core.result import Cells, DecoderCost, Effect, Result, Verdict
from coadapt.loop.lab import RunLab
from coadapt.stats import MIN_TEST_TASKS, paired, swap_matrix

MAX_GAPS = 0.05
"""With more of the test's tasks unscored than this, what is left may not stand for them."""


async def final_test(lab: RunLab, start: Candidate, winner: Candidate) -> Result:
    rollouts = lab.rollouts
    rollouts.meter.update(phase="test")
    opening = await lab.kernel.unseal(winner.id, rollouts.run.header.id)
    rollouts.run.add_tasks("test", opening.tasks)
    cells = _cells(start, winner)
    for candidate in cells.values():
        if candidate not in (start, winner):
            await lab.admit(candidate, winner)
    episodes = {
        name: await rollouts([Trial(candidate=candidate, task=task) for task in opening.tasks], "test")
        for name, candidate in cells.items()
    }
    rows = [row for row in zip(*episodes.values(), strict=True) if all(e.score for e in row)]
    if not rows:
        raise ScorerFailed("No test task has a score. Mend the scorer, and repeat the command.")
    scored = {name: [row[column] for row in rows] for column, name in enumerate(cells)}
    gaps = len(opening.tasks) - len(rows)
    if gaps:
        rollouts.note(f"{gaps} of the {len(opening.tasks)} test tasks have no score and are left out.")
    sound = gaps <= MAX_GAPS * len(opening.tasks) and (not gaps or len(rows) >= MIN_TEST_TASKS)
    return _result(lab, scored, sound, opening.count)


def _cells(start: Candidate, winner: Candidate) -> dict[str, Candidate]:
    """The cells that apply, with the winner's last."""
    if winner.decoding != start.decoding:
        return _cells(start, winner.but(decoding=start.decoding)) | {"decoded": winner}
    cells = {"base": start}
    if winner.harness != start.harness:
        cells["harness"] = winner.but(weights=start.weights)
    if winner.weights != start.weights:
        cells["weights"] = winner.but(harness=start.harness)
    return cells | {"both": winner} if len(cells) == 3 else cells


def _result(lab: RunLab, episodes: dict[str, list[Episode]], sound: bool, openings: int) -> Result:
    values = {name: [episode.value or 0.0 for episode in cell] for name, cell in episodes.items()}
    *_, last = episodes
    cells = {name: cell for name, cell in values.items() if name != "decoded"}
    share, cost = _decoding(episodes, values)
    old, new = values["base"], values[last]
    comparison = paired(old, new)
    # The start, compared with itself, differs by exactly nothing.
    low, high = comparison.interval if last != "base" else (0.0, 0.0)
    verdict: Verdict = "improved" if low > 0 else "worse" if high < 0 else "no_evidence"
    changes = [
        (episode.task, after - before)
        for episode, before, after in zip(episodes[last], old, new, strict=True)
    ]
    lab.rollouts.meter.update(phase="finished")
    progress = lab.rollouts.meter.progress
    return Result(
        verdict=verdict if sound else "invalid",
        test_tasks=len(old),
        before=comparison.before,
        after=comparison.after,
        gain=comparison.gain,
        interval=(low, high),
        cells=Cells(**{name: sum(cell) / len(cell) for name, cell in cells.items()}),
        effects=(_effects(cells) if "both" in cells else {}) | share,
        decoder=cost,
        fixed=tuple(task for task, change in changes if change > 0),
        broken=tuple(task for task, change in changes if change < 0),
        candidates={name: cell[0].candidate for name, cell in episodes.items()},
        winner=episodes[last][0].candidate,
        violations=sum(episode.violations for episode in episodes[last]),
        mediation=episodes[last][0].mediation,
        **progress.model_dump(include={"episodes", "model_calls", "tokens", "usd"}),
        minutes=round(progress.elapsed_s / 60, 2),
        test_openings=openings,
        notes=tuple(entry.event.text for entry in lab.history if isinstance(entry.event, Noted)),
        report=".coadapt/report.html",
        log=".coadapt/kernel/log.jsonl",
    )


def _decoding(
    episodes: dict[str, list[Episode]], values: dict[str, list[float]]
) -> tuple[dict[str, Effect], DecoderCost | None]:
    """The winner against itself without its decoder."""
    if "decoded" not in episodes:
        return {}, None
    *_, plain, decoded = episodes
    share = paired(values[plain], values[decoded])
    without, within = (fmean(episode.usage.tokens for episode in episodes[name]) for name in (plain, decoded))
    cost = DecoderCost(score_without=share.before, tokens_without=without, tokens_with=within)
    return {"decoding": Effect(gain=share.gain, interval=share.interval)}, cost


def _effects(values: dict[str, list[float]]) -> dict[str, Effect]:
    matrix = swap_matrix(**values)
    effects = {"harness": matrix.harness, "weights": matrix.weights, "interaction": matrix.interaction}
    return {name: Effect(gain=effect.gain, interval=effect.interval) for name, effect in effects.items()}
