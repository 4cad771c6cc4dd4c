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
    """Picks the reply with the highest reward.

    Example:
        ```toml
        [decoding]
        method = "qalign"
        guide = "guide.py:reward"
        pick = "best"
        ```
    """

    use: Literal["best"] = "best"
    """The name of this pick."""

    async def __call__(self, branches: Branches, replies: Sequence[Reply]) -> Reply:
        return replies[int((await branches.rewards(replies)).argmax()) if len(replies) > 1 else 0]


class Last(Part):
    """Picks the last reply. For a Markov chain, that is a sample from its target distribution.

    Example:
        ```toml
        [decoding]
        method = "qalign"
        guide = "guide.py:reward"
        pick = "last"
        ```
    """

    use: Literal["last"] = "last"
    """The name of this pick."""

    async def __call__(self, branches: Branches, replies: Sequence[Reply]) -> Reply:
        return replies[-1]


class Vote(Part):
    """Picks the most frequent answer or tool call.

    A tie goes to the reply that shares most words with the rest.

    Example:
        ```toml
        [decoding]
        method = "majority-vote"
        pick = { use = "vote", answer = 'Answer: (.+)' }
        ```
    """

    use: Literal["vote"] = "vote"
    """The name of this pick."""
    beta: Positive | None = None
    """If set, each vote has the weight `exp(reward / beta)`, which needs a guide."""
    answer: re.Pattern[str] | None = None
    """A regular expression whose last match, or that match's last group, is the answer to vote on.

    A reply with no match abstains. By default the whole reply is the answer.
    """

    async def __call__(self, branches: Branches, replies: Sequence[Reply]) -> Reply:
        weights = softmax(await branches.rewards(replies) / self.beta) if self.beta else np.ones(len(replies))
        answers = [self._answer(reply.message) for reply in replies]
        texts = [words(written(reply.message)) for reply in replies]

        def support(index: int) -> tuple[float, float]:
            votes = weights @ [answer is not None and answer == answers[index] for answer in answers]
            similarity = weights @ [overlap(texts[index], text) for text in texts]
            return round(float(votes), 9), round(float(similarity), 9)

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
    """Picks the reply that is best under the least favourable weighting of several guides.

    With `V[k]` the guides' rewards for reply `k`, it picks `argmax_k w·V[k]`, where `w` is the point on the
    simplex that minimises `log sum_k exp(sharpness * w·V[k])`.

    Example:
        ```toml
        [decoding]
        method = "rmod"
        guide = ["guide.py:helpful", "guide.py:harmless"]
        pick = { use = "robust", sharpness = 2.0 }
        ```
    """

    use: Literal["robust"] = "robust"
    """The name of this pick."""
    sharpness: Positive = 1.0
    """How much the best replies count in choosing the weighting. Near 0, all replies count equally."""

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
    """Whether the pick uses a guide's rewards."""
    return pick.beta is not None if isinstance(pick, Vote) else not isinstance(pick, Last)
