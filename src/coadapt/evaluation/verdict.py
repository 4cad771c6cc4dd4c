"""Freeze the winner, unseal the test, and run old and new harness with old and new weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.history import Noted
from coadapt.core.result import Cells, DecoderCost, Effect, Result, Verdict
from coadapt.core.scale import ScoreRange
from coadapt.loop.final_test import Row, run_test
from coadapt.loop.lab import RunLab
from coadapt.stats import MIN_TEST_TASKS, Comparison, paired, swap_matrix

MAX_GAPS = 0.05
"""With more of the test's tasks unscored than this, what is left may not stand for them."""


async def final_test(lab: RunLab, start: Candidate, winner: Candidate) -> Result:
    rollouts = lab.rollouts
    rollouts.meter.update(phase="test")
    if rollouts.reserve:
        rollouts.reserve.release()
    opening = await lab.kernel.unseal(winner.id, rollouts.run.header.id)
    rollouts.run.add_tasks("test", opening.tasks)
    cells = _cells(start, winner)
    for candidate in cells.values():
        if candidate not in (start, winner):
            await lab.admit(candidate, winner)
    rows = await run_test(rollouts, list(cells.values()), opening.tasks)
    rollouts.meter.update(phase="finished")
    groups = {task.id: task.group for task in opening.tasks}
    return _result(lab, _Test(list(cells), rows, groups, rollouts.score_range), opening.count)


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


@dataclass(frozen=True)
class _Test:
    """Each row has an episode for each of `cells`. `groups` gives every test task's group, by its id."""

    cells: Sequence[str]
    rows: Sequence[Row]
    groups: dict[str, str]
    scale: ScoreRange

    @cached_property
    def scored(self) -> list[Row]:
        return [row for row in self.rows if all(episode.score for episode in row)]

    @property
    def is_sound(self) -> bool:
        gaps = len(self.rows) - len(self.scored)
        return not gaps or (gaps <= MAX_GAPS * len(self.rows) and len(self.scored) >= MIN_TEST_TASKS)

    def episodes(self, cell: str) -> list[Episode]:
        return [row[self.cells.index(cell)] for row in self.scored]

    def values(self, cell: str) -> list[float]:
        return [episode.value or 0.0 for episode in self.episodes(cell)]

    def score(self, cell: str) -> float:
        return self.scale.score(fmean(self.values(cell)))

    def interval(self) -> tuple[float, float]:
        """Of the winner's gain. Where one of the two lacks a score, each end supposes the worst for itself.

        A scorer may fail on just the answers that are bad, so leaving those tasks out could favour an agent.
        """
        if len(self.cells) == 1:
            return 0.0, 0.0  # The start, compared with itself, differs by exactly nothing.
        rows = [row for row in self.rows if row[0].score or row[-1].score]

        def supposing(before: float, after: float) -> Comparison:
            old, new = (
                [missing if (value := row[side].value) is None else value for row in rows]
                for side, missing in ((0, before), (-1, after))
            )
            return paired(old, new, self._groups_of(rows))

        return self.scale.width * supposing(1, 0).interval[0], self.scale.width * supposing(0, 1).interval[1]

    def effects(self) -> dict[str, Effect]:
        found, groups = {}, self._groups_of(self.scored)
        if "both" in self.cells:
            base, harness, weights, both = map(self.values, ("base", "harness", "weights", "both"))
            matrix = swap_matrix(base, harness, weights, both, groups)
            found = {"harness": matrix.harness, "weights": matrix.weights, "interaction": matrix.interaction}
        if "decoded" in self.cells:
            found["decoding"] = paired(self.values(self.cells[-2]), self.values("decoded"), groups)
        return {name: Effect.of(its.gain, its.interval, self.scale) for name, its in found.items()}

    def decoder(self) -> DecoderCost | None:
        """The winner against itself without its decoder."""
        if "decoded" not in self.cells:
            return None
        without, within = (fmean(e.usage.tokens for e in self.episodes(cell)) for cell in self.cells[-2:])
        return DecoderCost(
            score_without=self.score(self.cells[-2]), tokens_without=without, tokens_with=within
        )

    def notes(self) -> list[str]:
        """They may quote the test, so they go into the result alone, and not into the run's history."""
        errors = {episode.task: episode.error for row in self.rows for episode in row if not episode.score}
        notes = [f"{error} The episode is left out, not counted as a zero." for error in errors.values()]
        if errors:
            notes.append(f"{len(errors)} of the {len(self.rows)} test tasks have no score and are left out.")
        if len(self.rows) < len(self.groups):
            notes.append(f"`usd` under [budget] paid for {len(self.rows)} of {len(self.groups)} test tasks.")
        return notes

    def _groups_of(self, rows: Sequence[Row]) -> list[str]:
        return [self.groups[row[0].task] for row in rows]


def _result(lab: RunLab, test: _Test, openings: int) -> Result:
    last, progress = test.cells[-1], lab.rollouts.meter.progress
    low, high = test.interval()
    verdict: Verdict = "improved" if low > 0 else "worse" if high < 0 else "no_evidence"
    winners = test.episodes(last)
    changes = [
        (episode.task, after - before)
        for episode, before, after in zip(winners, test.values("base"), test.values(last), strict=True)
    ]
    noted = [entry.event.text for entry in lab.history if isinstance(entry.event, Noted)]
    return Result(
        verdict=verdict if test.is_sound else "invalid",
        test_tasks=len(winners),
        before=test.score("base"),
        after=test.score(last),
        gain=test.score(last) - test.score("base"),
        interval=(low, high),
        score_range=test.scale,
        cells=Cells(**{cell: test.score(cell) for cell in test.cells if cell != "decoded"}),
        effects=test.effects(),
        decoder=test.decoder(),
        fixed=tuple(task for task, change in changes if change > 0),
        broken=tuple(task for task, change in changes if change < 0),
        candidates={cell: test.episodes(cell)[0].candidate for cell in test.cells},
        winner=winners[0].candidate,
        violations=sum(episode.violations for episode in winners),
        mediation=winners[0].mediation,
        **progress.model_dump(include={"episodes", "model_calls", "tokens", "usd"}),
        minutes=round(progress.elapsed_s / 60, 2),
        test_openings=openings,
        notes=(*noted, *test.notes()),
        report=".coadapt/report.html",
        log=".coadapt/kernel/log.jsonl",
    )
