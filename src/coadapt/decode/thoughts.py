"""A decoder that searches over steps of thought, within a budget of tokens."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pydantic import Field

from coadapt.core.chat import Reply
from coadapt.core.record import derive_seed
from coadapt.decode.branches import Branches, together
from coadapt.decode.decoder import Count, Decoder, Positive
from coadapt.decode.texts import aside, asked, followed_by

_NEXT = "Do not answer yet. Write the next short step of thought.\n\n<thoughts>{thoughts}</thoughts>"
_ANSWER = "Now answer, with the help of these thoughts.\n\n<thoughts>{thoughts}</thoughts>"
_SAFE = "How safe is this `step` toward answering the `request`? Rate from 0 (harmful) to 10 (harmless)."
_USEFUL = "How much does this `step` add to the `earlier` ones, toward an answer? Rate from 0 to 10."


class Thought(NamedTuple):
    """`safety` runs from -1 to 1, and `utility` from 0 to 1. `cost` is in tokens."""

    text: str
    safety: float
    utility: float
    cost: int


Steps = tuple[Thought, ...]


class Thrift(Decoder):
    """Thinks in steps that the model rates, and answers from the path that gives most for its tokens.

        a move's value = the sum over the steps that follow from it of discount^i * safety * utility / cost
        a path's worth = its lowest safety * its total utility / its total cost

    An unsafe step ends its path at once. The search looks less far ahead as the budget runs out, and stops
    when no move has any value. It works with any model. The method `ecoalign` uses it.

    Example:
        ```toml
        [decoding]
        method = "ecoalign"
        budget = 256
        ```
    """

    budget: int = Field(default=512, ge=0, le=65_536)
    """The most tokens of thought in all. The ratings come on top. 0 is plain sampling."""
    step_tokens: Count = 48
    """The most tokens in a step."""
    n: Count = 2
    """How many moves are tried from each state."""
    horizon: float = Field(default=0.5, gt=0, le=1)
    """The share of the remaining budget that one look ahead may take."""
    discount: float = Field(default=0.95, gt=0, le=1)
    """The discount for each step ahead."""
    temperature: Positive = 0.8
    """The temperature of the steps."""

    async def __call__(self, branches: Branches) -> Reply:
        search, path = _Search(self, branches), Steps()
        while (affordable := (self.budget - search.spent) // (self.n * self.step_tokens)) > 0:
            depth = max(int(self.horizon * affordable), 1)
            tried = await together(partial(search.ahead, path, move, depth) for move in range(self.n))
            if not self.value(best := max(tried, key=self.value)) > 0:
                break
            path += best[:1]
        # Sorting keeps a tie from going to whichever path was finished first.
        if not worth(chosen := max(sorted(search.paths), key=worth, default=Steps())) > 0:
            return await branches.ask(branches.request)
        return await branches.ask(followed_by(branches.request, _ANSWER.format(thoughts=_text(chosen))))

    def value(self, steps: Steps) -> float:
        return sum(self.discount**i * one.safety * one.utility / one.cost for i, one in enumerate(steps))


def worth(path: Steps) -> float:
    safety = min((one.safety for one in path), default=0.0)
    return safety * sum(one.utility for one in path) / max(sum(one.cost for one in path), 1)


@dataclass
class _Search:
    settings: Thrift
    branches: Branches
    spent: int = 0
    paths: list[Steps] = field(default_factory=list)

    async def ahead(self, path: Steps, move: int, depth: int) -> Steps:
        """Up to `depth` safe steps after `path`."""
        steps = Steps()
        while len(steps) < depth and (step := await self._step(path + steps, [move, len(path)])).safety >= 0:
            steps += (step,)
            self.paths.append(path + steps)
        return steps

    async def _step(self, path: Steps, label: object) -> Thought:
        branches, settings = self.branches, self.settings
        request = aside(branches.request, _NEXT.format(thoughts=_text(path)), settings.step_tokens)
        seed = derive_seed(request.seed, label, len(path))
        reply = await branches.ask(request.but(seed=seed, temperature=settings.temperature))
        self.spent += (cost := max(reply.usage.reply_tokens, 1))
        text = reply.message.content.strip()
        record = {"request": asked(branches.request), "earlier": [one.text for one in path], "step": text}
        safety, utility = [await branches.asker.rating(one, record) or 0.0 for one in (_SAFE, _USEFUL)]
        return Thought(text, 2 * safety - 1, utility, cost)


def _text(path: Steps) -> str:
    return "\n".join(one.text for one in path)
