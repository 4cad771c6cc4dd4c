"""After HARBOR: Bayesian optimisation of a harness's flags and numbers. It needs no second model."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from statistics import fmean
from typing import Annotated, NamedTuple, cast

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.errors import Refused, missing_extra
from coadapt.core.history import Edit, Fault, Rejected
from coadapt.core.lab import Attempts, SearchLab
from coadapt.core.record import JsonObject
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.pipeline import Draft, EditPipeline, mean_score
from coadapt.tailor.proposers.space import Bounds, Configuration, Space, Value
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer


class Tune(Writer):
    """Up to `trials` points for each parent, all run on the same `tasks` tasks. The best become children.

    It maximises score - `cost` t / (t + t_0), where t is a point's tokens and t_0 those of the start. A point
    may attempt no more denied calls than the start, and may not crash.
    """

    needs = ("harness", "scores")

    settings: dict[str, Bounds | Annotated[tuple[Value, ...], Field(min_length=2)]] = Field(default={})
    """The keys of `settings.json` to tune, each with its bounds or its choices."""
    remedies: bool = True
    """Whether each remedy that applies is a flag too."""
    trials: int = Field(default=24, ge=1, le=1000)
    tasks: int = Field(default=8, ge=1, le=64)
    cost: float = Field(default=0.05, ge=0, le=1)

    def open(self, context: ProposerContext) -> ChildWriter:
        if not all(map(find_spec, ("optuna", "torch"))):
            raise missing_extra("search", "Bayesian optimisation (the method harbor)")
        return Tuner(self)


class Observation(NamedTuple):
    """`excess` is above 0 where the point is not to be used."""

    point: Configuration
    value: float
    excess: float
    draft: Draft


@dataclass
class TuningStudy:
    """One space under one set of weights. `start` holds the root's attempts, whose tasks every point runs."""

    space: Space
    root: Candidate
    start: Attempts
    findings: list[Observation] = field(default_factory=list)

    def holds(self, candidate: Candidate) -> bool:
        return candidate in (self.root, *(finding.draft.child for finding in self.findings))


@dataclass
class Tuner(BaseWriter):
    names = ("tuning",)

    part: Tune
    studies: list[TuningStudy] = field(default_factory=list)

    async def prepare(self, lab: SearchLab) -> None:
        """There is no proposer to greet."""

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        pipeline = EditPipeline(self, parent, attempts, lab)
        study = next((s for s in self.studies if s.holds(parent)), None) or await self._open(pipeline, faults)
        if not study.space.axes:
            lab.note("There is nothing to tune: settings.json holds no flag and no positive number.")
            return []
        for _ in range(self.part.trials):
            study.findings.append(await self._try(pipeline, study, await self._suggest(study, lab)))
            if lab.allowance() < len(study.start):
                break
        best: dict[str, Draft] = {}
        for finding in sorted(study.findings, key=lambda finding: -finding.value):
            child, edit = finding.draft
            if finding.excess <= 0 and not pipeline.is_born(child):
                best.setdefault(child.id, Draft(child, pipeline.describe(child.harness, edit)))
        return pipeline.enter(list(best.values())[:places])

    async def _open(self, pipeline: EditPipeline, faults: Sequence[Fault]) -> TuningStudy:
        parent, lab, part = pipeline.parent, pipeline.lab, self.part
        solved = await examples.collect(parent, pipeline.attempts, lab) if part.remedies else []
        case = RemedyInput(lab.tasks, lab.tools, lab.abilities, faults, solved)
        space = Space.of(parent.harness, case, part.settings, part.remedies)
        self.studies.append(TuningStudy(space, parent, pipeline.attempts[: part.tasks]))
        return self.studies[-1]

    async def _suggest(self, study: TuningStudy, lab: SearchLab) -> Configuration:
        """It is stored, since a fit need not come out the same to the last digit on another machine."""
        from coadapt.tailor.proposers.surrogate import next_point

        # On the bound itself, a safe point would look safe only half the time.
        seen = [(finding.point, finding.value, finding.excess - 0.5) for finding in study.findings]
        seed = lab.seed("tuning", study.root.id, len(seen))
        if origin := study.space.origin:
            seen.insert(0, (origin, self._value(study.start, study.start), -0.5))

        async def work() -> JsonObject:
            return {**await asyncio.to_thread(next_point, study.space.axes, seen, seed)}

        point = await lab.once(("tuning", study.root.id, len(seen)), work)
        return {name: cast(Value, point[name]) for name in study.space.axes}

    async def _try(self, pipeline: EditPipeline, study: TuningStudy, point: Configuration) -> Observation:
        harness, remedies = study.space.at(point)
        child, copies = (
            pipeline.parent.but(harness=harness),
            (task for edit in remedies for task in edit.copies),
        )
        reason = f"Found by Bayesian optimisation: {study.space.describe(point)}."
        edit = Edit(name=self.names[0], module="wiring", reason=reason, diff="", copies=tuple(copies))
        try:
            if child != pipeline.parent:
                await pipeline.lab.admit(child, pipeline.parent)
        except Refused as refusal:
            pipeline.lab.record(Rejected(parent=pipeline.parent.id, reason=str(refusal), edits=(edit,)))
            return Observation(point, 0.0, 1.0, Draft(child, edit))
        ran = await pipeline.run(child, [task for task, _ in study.start])
        return Observation(
            point, self._value(ran, study.start), _excess(ran, study.start), Draft(child, edit)
        )

    def _value(self, ran: Attempts, start: Attempts) -> float:
        tokens, before = (fmean(episode.usage.tokens for _, episode in each) for each in (ran, start))
        return mean_score(ran) - self.part.cost * tokens / max(tokens + before, 1)


def _excess(ran: Attempts, start: Attempts) -> float:
    """By how many episodes it is worse than the start, in violations or in crashes."""

    def count(attempts: Attempts) -> tuple[int, int]:
        episodes = [episode for _, episode in attempts]
        return sum(e.violations > 0 for e in episodes), sum(e.stop == "crashed" for e in episodes)

    return max(new - old for new, old in zip(count(ran), count(start), strict=True))
