"""The part that proposes edits from the remedy library."""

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
from coadapt.tailor.remedies.proposals import Proposal, propose_edits
from coadapt.tailor.slots import Drafter, Propose, ProposerContext


async def harness_proposals(
    parent: Candidate, attempts: Attempts, faults: Sequence[Fault], lab: Lab, also: Sequence[str] = ()
) -> list[Proposal]:
    """The remedy library's edits of a coadapt harness. `also` names the optional remedies to include."""
    solved = await examples.collect(parent, attempts, lab)
    library = (*REMEDIES, *(component for component in COMPONENTS if component.name in also))
    return propose_edits(
        parent.harness, RemedyInput(lab.tasks, lab.tools, lab.abilities, faults, solved, attempts), library
    )


class Remedies(Drafter):
    """Proposes edits from a library of tested remedies, each for certain kinds of fault. Needs no proposer.

    It first proposes all the relevant remedies together, and then variations of that set and single remedies.

    Example:
        ```toml
        [search]
        proposers = [{ use = "remedies", also = ["explain-failures"] }, "forge"]
        ```
    """

    also: tuple[str, ...] = ()
    """Optional remedies to try, before the usual ones. They do not work with an `[agent]`.

    They are `explain-failures`, `recall-lessons`, `state-stores`, `evidence-board`, `bridge` and `rivals`.
    """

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
