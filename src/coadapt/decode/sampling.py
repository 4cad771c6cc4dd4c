"""Decoders that compare whole replies."""

import math
from functools import partial

from pydantic import Field

from coadapt.core.chat import Reply
from coadapt.decode.branches import Branches, together, tokens_of
from coadapt.decode.decoder import Count, Positive, SearchDecoder
from coadapt.decode.picks import Best, Pick, Vote, is_guided


class Sample(SearchDecoder):
    """Samples several whole replies, and picks one.

    It works with any model. The methods `best-of-n` and `majority-vote` use it.

    Example:
        ```toml
        [decoding]
        method = "best-of-n"
        guide = "guide.py:reward"
        n = 4
        ```
    """

    n: Count = 8
    """How many replies are sampled."""
    pick: Pick = Best()
    """How one is picked: `best`, `last`, `vote` or `robust`."""

    @property
    def needs_guide(self) -> bool:
        return is_guided(self.pick)

    async def __call__(self, branches: Branches) -> Reply:
        requests = (self.nth(branches.request, index) for index in range(self.n))
        return await self.pick(branches, await together(partial(branches.ask, each) for each in requests))


class Chain(SearchDecoder):
    """Runs a Metropolis-Hastings chain over replies, whose target is `pi(y) * exp(r(y) / beta)`.

    Each step cuts the reply `y` at a uniformly random token, and samples the rest again. The new reply `y'`
    is accepted with probability `min(1, exp((r(y') - r(y)) / beta) * len(y) / len(y'))`. It needs a local
    model and a guide. The method `qalign` uses it.

    Example:
        ```toml
        [decoding]
        method = "qalign"
        guide = "guide.py:reward"
        steps = 32
        ```
    """

    local = True
    steps: int = Field(default=16, ge=0, le=1024)
    """How many steps the chain takes."""
    beta: Positive = 1.0
    """The temperature of the reward. A smaller value favours high rewards more strongly."""
    pick: Pick = Vote()
    """How a reply is picked from all the chain's states, with repeats: `best`, `last`, `vote` or `robust`."""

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
