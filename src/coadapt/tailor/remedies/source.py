"""The remedy library as a source of children."""

from collections.abc import Sequence
from functools import partial

from pydantic import field_validator

from coadapt.core.candidate import Candidate
from coadapt.core.errors import BadInput
from coadapt.core.history import Fault
from coadapt.core.lab import Attempts, Lab
from coadapt.core.part import suggest
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.components import COMPONENTS
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.library import REMEDIES
from coadapt.tailor.remedies.proposals import Proposal, prescribe
from coadapt.tailor.slots import Drafter, Propose, ProposerContext


async def harness_proposals(
    parent: Candidate, attempts: Attempts, faults: Sequence[Fault], lab: Lab, also: Sequence[str] = ()
) -> list[Proposal]:
    """The remedy library's edits to a harness of ours. `also` names the components that are asked for."""
    solved = await examples.collect(parent, attempts, lab)
    library = (*REMEDIES, *(component for component in COMPONENTS if component.name in also))
    return prescribe(
        parent.harness, RemedyInput(lab.tasks, lab.tools, lab.abilities, faults, solved, attempts), library
    )


class Remedies(Drafter):
    """Tested edits, each tied to kinds of fault. It needs no second model."""

    also: tuple[str, ...] = ()
    """Components to try, beside the usual remedies."""

    @field_validator("also")
    @classmethod
    def _are_known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        known = [component.name for component in COMPONENTS]
        for name in names:
            if name not in known:
                raise ValueError(f"there is no component {name!r}. {suggest(name, known)}")
        return names

    def open(self, context: ProposerContext) -> Propose:
        if not self.also:
            return context.library
        if "harness" not in context.has:
            raise BadInput(
                f"[search]: {self.also[0]} is code for a harness of ours, and this project has an [agent]. "
                "Leave it out."
            )
        return partial(harness_proposals, also=self.also)
