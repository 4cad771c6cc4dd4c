"""After HARBOR: Bayesian optimisation of a harness's flags and numbers. It needs no second model."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Fault, is_born
from coadapt.core.lab import Attempts, SearchLab
from coadapt.core.record import JsonObject, Record
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.bayes.solver import Suggestion
from coadapt.tailor.proposers.bayes.study import Study
from coadapt.tailor.proposers.pipeline import Draft, EditPipeline
from coadapt.tailor.proposers.space import Bounds, Configuration, Space, Value
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer


class Tune(Writer):
    """Tunes the harness's `settings.json`, and which remedies are on, by Bayesian optimisation.

    It needs no proposer. It maximises `score - cost * t / (t + t_0)`, where `t` is a point's mean tokens once
    the provider's cache is warm, and `t_0` is that of the starting point. Each trial runs the point, and the
    number of training tasks, that should teach most for the tokens. The best safe points become children.

    Example:
        ```toml
        [search]
        proposers = [{ use = "tune", trials = 40, settings = { max_turns = { low = 2, high = 12 } } }]
        ```
    """

    needs = ("harness", "scores")

    settings: dict[str, Bounds | Annotated[tuple[Value, ...], Field(min_length=2)]] = Field(default={})
    """The keys of `settings.json` to tune, each with bounds (`low`, `high`, `log`) or a list of choices.

    By default these are every flag, and every positive number from a quarter to four times its value.
    """
    remedies: bool = True
    """Whether each remedy that applies to the harness is also tuned, as on or off."""
    trials: int = Field(default=24, ge=1, le=1000)
    """What each parent may spend, in trials of full size. Smaller trials leave room for more points."""
    tasks: int = Field(default=8, ge=1, le=64)
    """How many training tasks a trial of full size runs. Others run a half or a quarter as many."""
    cost: float = Field(default=0.05, ge=0, le=1)
    """The weight of the penalty for tokens. At 0 only the score counts."""
    confidence: float = Field(default=0.9, gt=0, lt=1)
    """How probable it must be that a point is safe, for it to be tried or handed on.

    Safe means that its share of episodes with a crash or a denied call is at most 0.05 above the start's.
    """

    def open(self, context: ProposerContext) -> ChildWriter:
        return Tuner(self)


class Decision(Record):
    """What the solver said. It is stored, since a fit can differ in its last digits on another machine."""

    trials: tuple[Suggestion, ...] = ()
    ranking: tuple[Configuration, ...] = ()


@dataclass
class Tuner(BaseWriter):
    """Makes the children of the `tune` part during one run."""

    names = ("tuning",)

    part: Tune
    studies: list[Study] = field(default_factory=list)

    async def prepare(self, lab: SearchLab) -> None:
        """Skip the connection check, since no proposer is used."""

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        pipeline = EditPipeline(self, parent, attempts, lab)
        study = next((s for s in self.studies if s.holds(parent)), None) or await self._open(pipeline, faults)
        if not study.space.axes:
            lab.note("There is nothing to tune: settings.json holds no flag and no positive number.")
            return []
        await self._explore(study, pipeline)
        size = math.ceil(self.part.tasks / 2)
        finalists = await _decide(
            "finalists", study, lab, lambda seed: Decision(trials=study.finalists(size, seed))
        )
        for trial in finalists.trials:
            await study.run(trial, pipeline)
        ranked = await _decide(
            "ranking", study, lab, lambda seed: Decision(ranking=study.ranking(finalists.trials))
        )
        best: dict[str, Draft] = {}
        for point in ranked.ranking:
            child, edit = study.draft(point, parent)
            if len(best) < quota and not is_born(child.id, lab.history):
                best.setdefault(child.id, Draft(child, pipeline.describe(child.harness, edit)))
        return pipeline.record_children(list(best.values()))

    async def _explore(self, study: Study, pipeline: EditPipeline) -> None:
        """Run trials until only one of full size is left, for the finalists. The first is always run."""
        lab, full = pipeline.lab, self.part.tasks
        left = max(self.part.trials - 1, 1) * full
        sizes = sorted({math.ceil(full / share) for share in (4, 2, 1)})
        while sizes:
            decision = await _decide(
                "next", study, lab, lambda seed: Decision(trials=study.next(sizes, seed))
            )
            if not decision.trials:
                return
            await study.run(trial := decision.trials[0], pipeline)
            left = min(left - len(trial.tasks), lab.allowance() - full)
            sizes[:] = [size for size in sizes if size <= left]

    async def _open(self, pipeline: EditPipeline, faults: Sequence[Fault]) -> Study:
        parent, lab, part = pipeline.parent, pipeline.lab, self.part
        solved = await examples.collect(parent, pipeline.attempts, lab) if part.remedies else []
        inputs = RemedyInput(lab.tasks, lab.tools, lab.abilities, faults, solved, pipeline.attempts)
        space = Space.of(parent.harness, inputs, part.settings, part.remedies)
        self.studies.append(Study(space, parent, pipeline.attempts, part.cost, part.confidence))
        return self.studies[-1]


async def _decide(step: str, study: Study, lab: SearchLab, solve: Callable[[int], Decision]) -> Decision:
    key = ("tuning", step, study.root.id, len(study.trials))

    async def work() -> JsonObject:
        return (await asyncio.to_thread(solve, lab.seed(*key))).model_dump(mode="json")

    return Decision.model_validate(await lab.once(key, work))
