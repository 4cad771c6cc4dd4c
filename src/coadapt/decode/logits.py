"""Decoders that change the logits `z` of each token."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from coadapt.core.chat import Reply, Request, Usage
from coadapt.decode.branches import Branches, Floats, Ids, together
from coadapt.decode.decoder import Count, Decoder, Weight
from coadapt.decode.texts import instructed

Allowed = NDArray[np.intp] | None


class Lookahead(Decoder):
    """For each of the top `k` tokens `v`, `z'[v] = z[v] + weight r(reply + v + the next `ahead`, greedily)`.

    The `k` then share the probability that they had before, so `weight` 0 is plain sampling, not top-k.
    """

    local = True
    guided = True
    weight: Weight = 1.0
    k: Count = 10
    ahead: int = Field(default=0, ge=0, le=1024)

    async def __call__(self, branches: Branches) -> Reply:
        engine, request = branches.workshop.engine, branches.request
        prompt, greedy = engine.prompt(request), request.but(temperature=0.0)
        temperature = request.temperature or 1.0

        async def rescore(begun: Ids, allowed: Allowed) -> NDArray[Any]:
            logits = (await engine.logits(branches.weights, prompt + begun)).copy()
            ids = np.arange(len(logits)) if allowed is None else allowed
            top = ids[np.argpartition(-logits[ids], min(self.k, len(ids)) - 1)[: self.k]]
            jobs = (partial(branches.extend, greedy, (*begun, int(token)), self.ahead) for token in top)
            scores = logits[top] + self.weight * await branches.rewards(await together(jobs))
            gained = np.logaddexp.reduce(scores / temperature) - np.logaddexp.reduce(
                logits[top] / temperature
            )
            logits[top] = scores - temperature * gained
            return logits

        return branches.charged(await engine.steer(request, rescore))


class Realign(Decoder):
    """`z' = weight z_adapter + (1 - weight) z_base`, as if the KL penalty had been over `weight`."""

    local = True
    needs_adapter = True
    weight: Weight = 1.5

    async def __call__(self, branches: Branches) -> Reply:
        return await _blend(branches, None, branches.request, 1 - self.weight)


class Principle(Decoder):
    """`z' = z + weight (z_with - z)`, where `z_with` has `principle` in its system message."""

    local = True
    principle: str = Field(min_length=1)
    weight: Weight = 3.0

    async def __call__(self, branches: Branches) -> Reply:
        return await _blend(
            branches, branches.weights, instructed(branches.request, self.principle), self.weight
        )


async def _blend(branches: Branches, weights: Path | None, other: Request, share: float) -> Reply:
    """Draw from `z + share (z_other - z)`, where the same reply follows `other` under `weights`."""
    engine, request = branches.workshop.engine, branches.request
    sides = [(branches.weights, engine.prompt(request)), (weights, engine.prompt(other))]

    async def rescore(begun: Ids, allowed: Allowed) -> NDArray[Any]:
        ours, theirs = await together(partial(engine.logits, side, prompt + begun) for side, prompt in sides)
        blended: Floats = ours + share * (theirs - ours)
        return blended

    reply = branches.charged(await engine.steer(request, rescore))
    branches.usage += Usage(prompt_tokens=len(sides[1][1]), reply_tokens=reply.usage.reply_tokens)
    return reply
