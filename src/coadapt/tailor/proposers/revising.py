"""One request for each child: the harness and its episodes in, a better harness out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from pydantic import Field

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.history import Fault
from coadapt.core.lab import Answer, Attempts, SearchLab
from coadapt.tailor.proposers import prompting
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.forms import FORMS, FormName
from coadapt.tailor.proposers.pipeline import SMOKE_TASKS, Draft, EditPipeline, EditSpec, failures, mean_score
from coadapt.tailor.slots import ChildWriter, Need, ProposerContext, Writer


class Revising(Writer):
    """The proposer is shown `tasks` episodes, and writes each child at once, with no report or brief.

    With more `revisions`, a child is run on those tasks and revised again. Its best version enters.
    """

    needs: ClassVar[tuple[Need, ...]] = ("proposer",)

    form: FormName = "files"
    tasks: int = Field(default=4, ge=1, le=64)
    repairs: int = Field(default=1, ge=0, le=10)
    revisions: int = Field(default=1, ge=1, le=100)

    def open(self, context: ProposerContext) -> ChildWriter:
        return Reviser(self, agent=context.agent)


R = TypeVar("R", bound=Revising)


@dataclass
class Reviser(BaseWriter, Generic[R]):
    names = ("revision",)

    part: R

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        pipeline = EditPipeline(self, parent, prompting.sample(attempts, faults), lab, FORMS[self.part.form])
        return await self.revise(pipeline, places)

    async def revise(self, pipeline: EditPipeline, places: int) -> list[Candidate]:
        order = self.order(pipeline, pipeline.parent.harness, pipeline.attempts[: self.part.tasks])
        children: list[Candidate] = []
        for _, answer in await pipeline.requests(order, places):
            if draft := await self._chain(pipeline, order, answer):
                children += pipeline.enter([draft])
            if pipeline.lab.allowance() < SMOKE_TASKS:
                break
        return children

    def order(self, pipeline: EditPipeline, base: Harness, attempts: Attempts) -> EditSpec:
        """To mend `base`, whose episodes these are."""
        return EditSpec(
            base,
            job="prevent failures like these",
            context=lambda short: f"# What happened\n\n{pipeline.form.episodes(attempts, short)}\n",
            name=self.names[0],
            reason=f"Revised after reading {len(attempts)} episodes.",
        )

    async def _chain(self, pipeline: EditPipeline, order: EditSpec, answer: Answer) -> Draft | None:
        part, tasks = self.part, [task for task, _ in pipeline.attempts[: self.part.tasks]]
        draft = await pipeline.write(order, part.repairs, answer)
        if part.revisions == 1:
            return draft
        versions: list[tuple[float, Draft]] = []
        for left in reversed(range(part.revisions)):
            if draft:
                ran = await pipeline.run(draft.child, tasks)
                versions.append((mean_score(ran), draft))
                order = self.order(pipeline, draft.child.harness, ran)
                if not failures(ran):
                    break
            if not left or pipeline.lab.allowance() < len(tasks):
                break
            draft = await pipeline.write(order, part.repairs)
        return max(versions, key=lambda version: version[0])[1] if versions else None
