"""Decoders that grow replies a block of tokens at a time, under a guide that scores unfinished text."""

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
    """One reply. Its block `i` is picked from `n decay^i` samples, and at least one."""

    local = True
    n: Count = 8
    block: Count = 16
    decay: float = Field(default=1.0, gt=0, le=1)
    pick: Pick = Best()

    async def __call__(self, branches: Branches) -> Reply:
        begun: Ids = ()
        step = 0
        while True:
            width = max(round(self.n * self.decay**step), 1)
            requests = (self.nth(branches.request, index, step) for index in range(width))
            drafts = await together(partial(branches.extend, each, begun, self.block) for each in requests)
            draft = await self.pick(branches, drafts)
            if branches.finished(draft):
                return draft
            begun, step = tokens_of(draft).reply, step + 1


class Population(SearchDecoder):
    """`n` replies grow side by side. After each block, the worst share `drop` of the unfinished ones stop.

    With `doubling`, each block doubles their length. With `refill`, copies of the best take the places of
    those that stop. With `reword`, each place but the first has its own rewording of the request.
    """

    local = True
    n: Count = 16
    block: Count = 8
    drop: float = Field(default=0.5, ge=0, lt=1)
    doubling: bool = False
    refill: bool = False
    reword: bool = False

    async def __call__(self, branches: Branches) -> Reply:
        requests = await together(partial(self._request, branches, place) for place in range(self.n))
        growing: dict[int, Ids] = dict.fromkeys(range(self.n), ())
        finished: list[Reply] = []
        while growing:
            more = max(self.block, *(len(begun) * self.doubling for begun in growing.values()))
            jobs = (
                partial(branches.extend, requests[place], begun, more) for place, begun in growing.items()
            )
            drafts = dict(zip(growing, await together(jobs), strict=True))
            finished += [drafts.pop(place) for place in growing if branches.finished(drafts[place])]
            growing = await self._survivors(branches, drafts)
        return await Best()(branches, finished)

    async def _survivors(self, branches: Branches, drafts: dict[int, Reply]) -> dict[int, Ids]:
        places, kept = list(drafts), math.ceil(len(drafts) * (1 - self.drop))
        if kept < len(places):
            order = np.argsort(-await branches.rewards(list(drafts.values())), kind="stable")
            places = [places[index] for index in order]
        sources = zip(places if self.refill else places[:kept], itertools.cycle(places[:kept]))
        return {place: tokens_of(drafts[source]).reply for place, source in sorted(sources)}

    async def _request(self, branches: Branches, place: int) -> Request:
        request = self.nth(branches.request, place)
        if not (self.reword and place):
            return request
        other = await branches.ask(aside(request, _REWORD.format(request=asked(request)), _REWORDING_TOKENS))
        return followed_by(request, f"In other words: {other.message.content.strip()}")


class Segments(SearchDecoder):
    """A segment ends where the next token's entropy reaches `entropy`, once it has `shortest` tokens.

    It is accepted with probability `min(1, exp((r - tau) / beta))`; after `tries` failures the best is taken.
    `tau` climbs with the length, from `(1 - ambition) r(empty reply) + ambition goal` to `goal`. With no
    `goal`, that is the best reward among a few whole samples.
    """

    local = True
    tries: Count = 20
    goal: FiniteFloat | None = None
    ambition: float = Field(default=0.5, ge=0, le=1)
    beta: Positive = 0.7
    entropy: Weight = 3.0
    shortest: Count = 4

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
