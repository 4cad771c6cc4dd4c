"""Makes room for new answers before training, since no weights can give one that the harness forbids."""

from dataclasses import dataclass

from coadapt.core.candidate import Candidate
from coadapt.core.errors import Refused
from coadapt.core.history import Born, Edit, is_born
from coadapt.loop.lab import RunLab
from coadapt.loop.slots import Improve
from coadapt.tailor.remedies.answers import with_new_answers

_REASON = "The training tasks have answers that the harness did not allow."


@dataclass(frozen=True)
class WithNewAnswers:
    """Selection would never pick this edit: it gains nothing until the weights have learned the answers."""

    training: Improve

    async def __call__(self, parent: Candidate, lab: RunLab, /) -> list[Candidate]:
        return await self.training(await _widened(parent, lab), lab)


async def _widened(parent: Candidate, lab: RunLab) -> Candidate:
    if (child := parent.but(harness=with_new_answers(parent.harness, lab.tasks))) == parent:
        return parent
    try:
        await lab.admit(child, parent)
    except Refused:
        return parent
    if not is_born(child.id, lab.history):
        edit = Edit(
            name="new-answers", module="action", reason=_REASON, diff=parent.harness.diff(child.harness)
        )
        lab.record(Born(candidate=child.id, parent=parent.id, edits=(edit,)))
    return child
