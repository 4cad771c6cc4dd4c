"""Imitation first, then reinforcement: a reward teaches nothing that is never sampled."""

from dataclasses import dataclass

from coadapt.core.candidate import Candidate
from coadapt.core.history import Born
from coadapt.loop.lab import RunLab
from coadapt.loop.slots import Improve

WARM_UP_SHARE = 0.4


@dataclass(frozen=True)
class WarmedUp:
    """Weights that have not yet been trained under their harness get `warm_up` before `training`."""

    warm_up: Improve
    training: Improve

    async def __call__(self, parent: Candidate, lab: RunLab, /) -> list[Candidate]:
        births = (entry.event for entry in lab.history if isinstance(entry.event, Born))
        if any(born.candidate == parent.id and born.method for born in births):
            return await self.training(parent, lab)
        warmed = await self.warm_up(parent, lab.with_share(WARM_UP_SHARE))
        return warmed + await self.training(warmed[-1] if warmed else parent, lab)
