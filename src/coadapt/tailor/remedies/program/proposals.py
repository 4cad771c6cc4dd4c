"""From a program's faults to edited overlays."""

from collections.abc import Sequence

from coadapt.core.candidate import Candidate
from coadapt.core.history import Fault
from coadapt.core.lab import Attempts, Lab
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.program.library import remedies
from coadapt.tailor.remedies.program.profile import study
from coadapt.tailor.remedies.proposals import Proposal, prescribe


async def overlay_proposals(
    parent: Candidate, attempts: Attempts, faults: Sequence[Fault], lab: Lab
) -> list[Proposal]:
    """Distinct edited harnesses, the most promising first."""
    if not any(episode.model_steps for _, episode in attempts):
        lab.note("The agent never called the model. It must use OPENAI_BASE_URL or ANTHROPIC_BASE_URL.")
        return []
    seen = await study(parent, attempts, lab)
    return prescribe(
        parent.harness, RemedyInput(lab.tasks, seen.tools, lab.abilities, faults, ()), remedies(seen)
    )
