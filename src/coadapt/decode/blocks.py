"""Decoders that build replies one block of tokens at a time, with a guide that scores unfinished text."""

import itertools
import math
from functools import partial

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.chat import Message, Reply, Request
from coadapt.decode.branches import Branches, Floats, Ids, together, tokens_of
from coadapt.decode.decoder import Count, Positive, SearchDecoder, Weight
from coadapt.decode.picks import Best, Pick, softmax
from coadapt.decode.texts import aside, asked, followed_by

_REWORD = "Do not answer yet. Say this request again in other words, and keep every fact in it:\n\n{request}"
_REWORDING_TOKENS = 96
_GOAL_SAMPLES = 4


class Blocks(SearchDecoder):
    """Builds one reply block by block, and picks each block from several samples.

    Block `i` is picked from `n * decay ^ i` samples, and from at least one. It needs a local model and a
    guide that can score unfinished text. The methods `adasearch` and `rmod` use it.

    Example:
        ```toml
        [decoding]
        method = "adasearch"
        guide = "guide.py:reward"
        n = 8
        ```
    """

    local = True
    n: Count = 8
    """How many samples the first block is picked from."""
    block: Count = 16
    """The number of tokens in a block."""
    decay: float = Field(default=1.0, gt=0, le=1)
    """The factor by which the number of samples shrinks with each block."""
    pick: Pick = Best()
    """How a block is picked from its samples: `best`, `last`, `vote` or `robust`."""
    beams: Count = 1
    """How many beginnings are kept after each block. They share the next block's samples."""

    async def __call__(self, branches: Branches) -> Reply:
        beams, finished, step = [Ids()], list[Reply](), 0
        while beams:
            width = max(round(self.n * self.decay**step), 1)
            requests = (self.nth(branches.request, index, step) for index in range(width))
            starts = zip(requests, itertools.cycle(beams))
            drafts = await together(partial(branches.extend, *start, self.block) for start in starts)
            kept = await self._picked(branches, drafts, self.beams - len(finished))
            finished += filter(branches.finished, kept)
            beams, step = [tokens_of(one).reply for one in kept if not branches.finished(one)], step + 1
        return await self.pick(branches, finished)

    async def _picked(self, branches: Branches, drafts: list[Reply], count: int) -> list[Reply]:
        """Up to `count` different drafts, the best first."""
        kept = list[Reply]()
        while drafts and len(kept) < count:
            kept.append(await self.pick(branches, drafts))
            drafts = [one for one in drafts if tokens_of(one).reply != tokens_of(kept[-1]).reply]
        return kept


class Population(SearchDecoder):
    """Grows several replies at once, and stops the worst of them after each block.

    The finished reply with the highest reward is returned. It needs a local model and a guide that can score
    unfinished text. The methods `speculative-rejection` and `darwin` use it.

    Example:
        ```toml
        [decoding]
        method = "speculative-rejection"
        guide = "guide.py:reward"
        n = 16
        ```
    """

    local = True
    n: Count = 16
    """How many replies are started."""
    block: Count = 8
    """The number of tokens in a block."""
    drop: float = Field(default=0.5, ge=0, lt=1)
    """The share of the unfinished replies that is stopped after each block."""
    doubling: bool = False
    """Whether each block after the first doubles the length of the replies."""
    refill: bool = False
    """Whether the stopped replies are replaced with copies of the best ones."""
    reword: bool = False
    """Whether each reply but the first is also given its own rewording of the request, by the model."""

    async def __call__(self, branches: Branches) -> Reply:
        requests = await together(partial(self._request, branches, index) for index in range(self.n))
        growing: dict[int, Ids] = dict.fromkeys(range(self.n), ())
        finished: list[Reply] = []
        while growing:
            more = max(self.block, *(len(begun) * self.doubling for begun in growing.values()))
            jobs = (
                partial(branches.extend, requests[index], begun, more) for index, begun in growing.items()
            )
            drafts = dict(zip(growing, await together(jobs), strict=True))
            finished += [drafts.pop(index) for index in growing if branches.finished(drafts[index])]
            growing = await self._survivors(branches, drafts)
        return await Best()(branches, finished)

    async def _survivors(self, branches: Branches, drafts: dict[int, Reply]) -> dict[int, Ids]:
        indices, kept = list(drafts), math.ceil(len(drafts) * (1 - self.drop))
        if kept < len(indices):
            order = np.argsort(-await branches.rewards(list(drafts.values())), kind="stable")
            indices = [indices[rank] for rank in order]
        sources = zip(indices if self.refill else indices[:kept], itertools.cycle(indices[:kept]))
        return {index: tokens_of(drafts[source]).reply for index, source in sorted(sources)}

    async def _request(self, branches: Branches, index: int) -> Request:
        request = self.nth(branches.request, index)
        if not (self.reword and index):
            return request
        other = await branches.ask(aside(request, _REWORD.format(request=asked(request)), _REWORDING_TOKENS))
        return followed_by(request, f"In other words: {other.message.content.strip()}")


class Segments(SearchDecoder):
    """Builds a reply segment by segment, and resamples each segment until its reward is high enough.

    A segment ends where the model is uncertain of the next token. With `r` the reward of the reply so far, it
    is accepted with probability `min(1, exp((r - tau) / beta))`. The threshold `tau` rises with the length,
    from `(1 - ambition) * r(empty reply) + ambition * goal` to `goal` at the request's token limit. It needs
    a local model and a guide that can score unfinished text. The method `cards` uses it.

    Example:
        ```toml
        [decoding]
        method = "cards"
        guide = "guide.py:reward"
        tries = 5
        ```
    """

    local = True
    tries: Count = 20
    """The most samples of one segment. If none is accepted, the best is taken."""
    goal: FiniteFloat | None = None
    """The reward to aim for. By default it is the best reward among four whole samples."""
    ambition: float = Field(default=0.5, ge=0, le=1)
    """Where the threshold starts, between the reward of an empty reply (0) and `goal` (1)."""
    beta: Positive = 0.7
    """How softly the threshold applies. A larger value accepts more segments that fall short of it."""
    entropy: Weight = 3.0
    """A segment ends where the entropy of the next token, in nats, reaches this."""
    shortest: Count = 4
    """The fewest tokens in a segment."""

    async def __call__(self, branches: Branches) -> Reply:
        goal = await self._goal(branches)
        empty = float((await branches.rewards([Reply(message=Message(role="assistant"))]))[0])
        start = (1 - self.ambition) * empty + self.ambition * goal
        draft = await self._segment(branches, (), start, goal)
        while not branches.finished(draft):
            draft = await self._segment(branches, tokens_of(draft).reply, start, goal)
        return draft

    async def _goal(self, branches: Branches) -> float:
        if self.goal is not None:
            return self.goal
        requests = (self.nth(branches.request, index, "goal") for index in range(_GOAL_SAMPLES))
        return float(
            (await branches.rewards(await together(partial(branches.ask, r) for r in requests))).max()
        )

    async def _segment(self, branches: Branches, begun: Ids, start: float, goal: float) -> Reply:
        def pause(length: int, logits: Floats) -> bool:
            return length - len(begun) >= self.shortest and _entropy(logits) >= self.entropy

        failed = []
        for attempt in range(self.tries):
            draft = await branches.extend(self.nth(branches.request, attempt, len(begun)), begun, pause=pause)
            tau = start + (goal - start) * len(tokens_of(draft).reply) / branches.request.max_tokens
            reward = (await branches.rewards([draft]))[0]
            if branches.random.random() < math.exp(min((reward - tau) / self.beta, 0)):
                return draft
            failed.append(draft)
        return await Best()(branches, failed)


def _entropy(logits: Floats) -> float:
    shares = softmax(logits)
    shares = shares[shares > 0]
    return float(-(shares * np.log(shares)).sum())
