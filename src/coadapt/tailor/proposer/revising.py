"""One request for each child: the harness and its episodes in, a better harness out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from pydantic import Field

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.history import Fault
from coadapt.core.lab import Answer, Attempts, SearchLab
from coadapt.tailor.proposer import prompting
from coadapt.tailor.proposer.author import Author
from coadapt.tailor.proposer.desk import SMOKE_TASKS, Desk, Draft, Order, failures, mean_score
from coadapt.tailor.proposer.forms import FORMS, FormName
from coadapt.tailor.slots import Need, Rival, Workshop, Writer


class Revise(Writer):
    """The proposer is shown `tasks` episodes, and writes each child at once, with no report or brief.

    With more `revisions`, a child is run on those tasks and revised again. Its best version enters.
    """

    needs: ClassVar[tuple[Need, ...]] = ("proposer",)

    form: FormName = "files"
    tasks: int = Field(default=4, ge=1, le=64)
    repairs: int = Field(default=1, ge=0, le=10)
    revisions: int = Field(default=1, ge=1, le=100)

    def open(self, workshop: Workshop) -> Rival:
        return Reviser(self, agent=workshop.agent)


R = TypeVar("R", bound=Revise)


@dataclass
class Reviser(Author, Generic[R]):
    names = ("revision",)

    part: R

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        desk = Desk(self, parent, prompting.sample(attempts, faults), lab, FORMS[self.part.form])
        return await self.revise(desk, places)

    async def revise(self, desk: Desk, places: int) -> list[Candidate]:
        order = self.order(desk, desk.parent.harness, desk.attempts[: self.part.tasks])
        children: list[Candidate] = []
        for _, answer in await desk.requests(order, places):
            if draft := await self._chain(desk, order, answer):
                children += desk.enter([draft])
            if desk.lab.allowance() < SMOKE_TASKS:
                break
        return children

    def order(self, desk: Desk, base: Harness, attempts: Attempts) -> Order:
        """To mend `base`, whose episodes these are."""
        return Order(
            base,
            job="prevent failures like these",
            context=lambda short: f"# What happened\n\n{desk.form.episodes(attempts, short)}\n",
            name=self.names[0],
            reason=f"Revised after reading {len(attempts)} episodes.",
        )

    async def _chain(self, desk: Desk, order: Order, answer: Answer) -> Draft | None:
        part, tasks = self.part, [task for task, _ in desk.attempts[: self.part.tasks]]
        draft = await desk.write(order, part.repairs, answer)
        if part.revisions == 1:
            return draft
        versions: list[tuple[float, Draft]] = []
        for left in reversed(range(part.revisions)):
            if draft:
                ran = await desk.run(draft.child, tasks)
                versions.append((mean_score(ran), draft))
                order = self.order(desk, draft.child.harness, ran)
                if not failures(ran):
                    break
            if not left or desk.lab.allowance() < len(tasks):
                break
            draft = await desk.write(order, part.repairs)
        return max(versions, key=lambda version: version[0])[1] if versions else None
