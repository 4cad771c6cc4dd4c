"""Decoders over whole samples."""

import math
from functools import partial

from pydantic import Field

from coadapt.core.chat import Reply
from coadapt.decode.branches import Branches, together, tokens_of
from coadapt.decode.decoder import Count, Positive, SearchDecoder
from coadapt.decode.picks import Best, Pick, Vote, is_guided


class Sample(SearchDecoder):
    """Draw `n` replies, and pick one."""

    n: Count = 8
    pick: Pick = Best()

    @property
    def needs_guide(self) -> bool:
        return is_guided(self.pick)

    async def __call__(self, branches: Branches) -> Reply:
        requests = (self.nth(branches.request, index) for index in range(self.n))
        return await self.pick(branches, await together(partial(branches.ask, each) for each in requests))


class Chain(SearchDecoder):
    """Metropolis-Hastings towards `pi(y) exp(r(y) / beta)`.

    A step cuts `y` at a uniformly random token and draws the rest again. The new `y'` is accepted with
    probability `min(1, exp((r(y') - r(y)) / beta) len(y) / len(y'))`. `pick` sees every state, with repeats.
    """

    local = True
    steps: int = Field(default=16, ge=0, le=1024)
    beta: Positive = 1.0
    pick: Pick = Vote()

    async def __call__(self, branches: Branches) -> Reply:
        chain = [await branches.ask(branches.request)]
        for step in range(1, self.steps + 1):
            ids = tokens_of(chain[-1]).reply
            kept = ids[: branches.random.randrange(len(ids))]
            proposal = await branches.extend(self.nth(branches.request, step), kept)
            old, new = await branches.rewards([chain[-1], proposal])
            log_ratio = (new - old) / self.beta + math.log(len(ids) / len(tokens_of(proposal).reply))
            chain.append(proposal if branches.random.random() < math.exp(min(log_ratio, 0)) else chain[-1])
        return await self.pick(branches, chain)
