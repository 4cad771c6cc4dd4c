"""Ways to pick one of several replies. A tie goes to the earliest."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from coadapt.core.chat import Message, Reply
from coadapt.core.part import Part
from coadapt.decode.branches import Branches, Floats
from coadapt.decode.decoder import Positive
from coadapt.decode.texts import overlap, words, written


class Best(Part):
    """The highest reward."""

    use: Literal["best"] = "best"

    async def __call__(self, branches: Branches, replies: Sequence[Reply]) -> Reply:
        return replies[int((await branches.rewards(replies)).argmax()) if len(replies) > 1 else 0]


class Last(Part):
    """Of a Markov chain, this is a sample of its target."""

    use: Literal["last"] = "last"

    async def __call__(self, branches: Branches, replies: Sequence[Reply]) -> Reply:
        return replies[-1]


class Vote(Part):
    """The most frequent answer. Among equals, the reply that shares most words with the rest.

    With `beta`, a vote weighs `exp(reward / beta)`. With `answer`, the last match of that pattern is the
    answer, and a reply that has none abstains.
    """

    use: Literal["vote"] = "vote"
    beta: Positive | None = None
    answer: re.Pattern[str] | None = None

    async def __call__(self, branches: Branches, replies: Sequence[Reply]) -> Reply:
        weights = softmax(await branches.rewards(replies) / self.beta) if self.beta else np.ones(len(replies))
        answers = [self._answer(reply.message) for reply in replies]
        texts = [words(written(reply.message)) for reply in replies]

        def support(index: int) -> tuple[float, float]:
            votes = weights @ [answer is not None and answer == answers[index] for answer in answers]
            likeness = weights @ [overlap(texts[index], text) for text in texts]
            return round(float(votes), 9), round(float(likeness), 9)

        return replies[max(range(len(replies)), key=support)]

    def _answer(self, message: Message) -> str | None:
        if message.calls:
            return json.dumps([[call.name, call.arguments] for call in message.calls], sort_keys=True)
        text = message.content
        if self.answer:
            if not (found := list(self.answer.finditer(text))):
                return None
            text = found[-1][found[-1].lastindex or 0]
        return " ".join(words(text)) or text.strip()


class Robust(Part):
    """The best under the worst mix of the guides: `argmax_k w·V[k]`, with `w` from `worst_mix`."""

    use: Literal["robust"] = "robust"
    sharpness: Positive = 1.0

    async def __call__(self, branches: Branches, replies: Sequence[Reply]) -> Reply:
        values = await branches.objectives(replies)
        return replies[int((values @ worst_mix(values, self.sharpness)).argmax())]


Pick = Annotated[Best | Last | Vote | Robust, Field(discriminator="use")]


def worst_mix(values: Floats, sharpness: float) -> Floats:
    """The `w` on the simplex that minimises `log sum_k exp(sharpness w·V[k])`, for `V` as [reply, guide]."""
    from scipy.optimize import minimize

    def loss(mix: Floats) -> tuple[float, Floats]:
        scores = sharpness * values @ mix
        return np.logaddexp.reduce(scores) / sharpness, softmax(scores) @ values

    guides = values.shape[1]
    simplex = {"bounds": [(0, 1)] * guides, "constraints": {"type": "eq", "fun": lambda mix: mix.sum() - 1}}
    mix: Floats = minimize(loss, np.full(guides, 1 / guides), jac=True, tol=1e-10, **simplex).x
    return mix


def softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max())
    shares: Floats = weights / weights.sum()
    return shares


def is_guided(pick: Pick) -> bool:
    return pick.beta is not None if isinstance(pick, Vote) else not isinstance(pick, Last)
