"""Turn proposals into children, by admitting and smoke-testing them."""

from collections.abc import Sequence

from coadapt.core.candidate import Candidate
from coadapt.core.errors import Refused
from coadapt.core.history import Born, Rejected
from coadapt.core.lab import Lab, Trial
from coadapt.core.task import Task
from coadapt.tailor.remedies.proposals import Proposal


async def smoke_test(
    proposals: Sequence[Proposal], parent: Candidate, task: Task, lab: Lab
) -> list[Candidate]:
    """The children that the kernel admits and that run `task` without a crash. Each outcome is recorded."""
    admitted = []
    for harness, edits in proposals:
        child = parent.but(harness=harness)
        try:
            await lab.admit(child, parent)
            admitted.append((child, edits))
        except Refused as refusal:
            lab.record(Rejected(parent=parent.id, reason=str(refusal), edits=edits))
    episodes = await lab.run([Trial(candidate=child, task=task) for child, _ in admitted])
    children = []
    for (child, edits), episode in zip(admitted, episodes, strict=True):
        if episode.stop in ("crashed", "time_limit"):
            lab.record(Rejected(parent=parent.id, reason=f"Smoke test: {episode.error}", edits=edits))
        else:
            lab.record(Born(candidate=child.id, parent=parent.id, edits=edits))
            children.append(child)
    return children
