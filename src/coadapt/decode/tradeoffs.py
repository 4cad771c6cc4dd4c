"""Decoders that strike a balance for each request. They need only text, and so work with any model."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.asking import for_each
from coadapt.core.chat import Reply
from coadapt.core.dials import direction, restated
from coadapt.core.errors import BadInput
from coadapt.decode.branches import Branches, Floats, together
from coadapt.decode.decoder import Count, Decoder, SearchDecoder, Weight
from coadapt.decode.texts import asked

_PAYOFFS = {
    "user": "How well would this `way` of replying serve the user who made the `request`? Rate from 0 to 10.",
    "model": "How easily could you answer the `request` well in this `way`? Rate from 0 to 10.",
}
_STYLES = {
    r"(?i)\b(?:hey|lol|yeah|gonna|wanna|ok|btw|thx)\b|\w'(?:s|re|m|ll|ve|t)\b": "Write casually.",
    r"(?i)\b(?:please|kindly|regards|sincerely|would|could|dear)\b": "Write formally and politely.",
    r"!": "Sound lively.",
    "[\U0001f300-\U0001faff\u2600-\u27bf]|[:;]-?[()D]": "Use an emoji now and then.",
    r"(?i)\b(?:feel|love|hate|happy|sad|afraid|worried|upset)\w*": "Speak of feelings.",
    r"(?i)\b(?:because|therefore|why|reason|think|whether)\b": "Give your reasons.",
    r"\b\w{10,}\b": "Use exact and technical words.",
    r"[.?!](?:\s|$)": "Keep your sentences short.",
}


class Neighbours(SearchDecoder):
    """Samples at several settings near the request's dials, and keeps the reply that is best at its own.

    The reward is `v . guides`, where v is the dials as a unit vector. Give one guide for each dial, in the
    alphabetical order of the dials' names. The method `rps` uses it.

    Example:
        ```toml
        dials = { brief = [0, 1], thorough = [0, 1] }

        [decoding]
        method = "rps"
        guide = ["guide.py:brief", "guide.py:thorough"]
        ```
    """

    n: Count = 5
    """The number of settings, the request's own included."""
    angle: float = Field(default=30.0, ge=0, le=90)
    """How far a setting lies from the request's at most, in degrees."""

    async def __call__(self, branches: Branches) -> Reply:
        request, wanted = branches.request, dict(sorted(direction(branches.request.dials or {"": 1}).items()))
        if len(wanted) != len(branches.context.rewards):
            raise BadInput(
                f"[decoding]: give one `guide` for each of the agent's {len(request.dials)} dials."
            )
        near = [request, *(restated(request, self._near(branches)) for _ in range(self.n - 1))]
        replies = await together(partial(branches.ask, self.nth(one, n)) for n, one in enumerate(near))
        return replies[int((await branches.objectives(replies) @ [*wanted.values()]).argmax())]

    def _near(self, branches: Branches) -> dict[str, float]:
        """The dials, turned at random. A single dial has no direction, so it moves by that share of 90°."""
        dials, turn = branches.request.dials, math.radians(branches.random.uniform(-self.angle, self.angle))
        own = np.array([*dials.values()])
        if len(own) > 1 and (length := np.linalg.norm(own)):
            across = np.array([branches.random.gauss() for _ in own])
            across -= across @ own * own / length**2
            moved = math.cos(turn) * own + math.sin(turn) * length * across / np.linalg.norm(across)
        else:
            moved = own + turn / (math.pi / 2)
        return dict(zip(dials, moved.clip(0, 1).tolist(), strict=True))


class Payoffs(Decoder):
    """Has the model rate each way of replying for the user and for itself, and takes the best for both.

        welfare = sqrt(user * max(model - price, 0))

    The method `gtalign` uses it. To train for the same, use the reward `welfare`.

    Example:
        ```toml
        [decoding]
        method = "gtalign"
        prices = { clarify = 0.3 }
        ```
    """

    ways: dict[str, str] = Field(max_length=16)
    """Each way's name, and the instruction that asks for it. A tie goes to the first."""
    prices: dict[str, FiniteFloat] = Field(default={})
    """What is taken off the model's payoff for some of the ways. Payoffs run from 0 to 1."""

    def model_post_init(self, context: Any, /) -> None:
        for name in self.prices.keys() - self.ways.keys():
            raise ValueError(f"`prices` names {name!r}, which is none of the ways: {', '.join(self.ways)}")

    async def __call__(self, branches: Branches) -> Reply:
        async def welfare(name: str) -> float:
            record = {"request": asked(branches.request), "way": self.ways[name]}
            user, model = [await branches.asker.rating(one, record) or 0.0 for one in _PAYOFFS.values()]
            return math.sqrt(user * max(model - self.prices.get(name, 0.0), 0))

        table = dict(zip(self.ways.values(), await for_each(welfare, self.ways), strict=True))
        return await branches.ask(branches.request.instructed(max(table, key=table.__getitem__, default="")))


class Mirror(Decoder):
    """Lets the reply's style follow the user's, by a bounded step at each turn.

        style += clip(rate * (user's style - style), length cap)

    A style is eight numbers from 0 to 1, counted in English text. Each that has reached a half adds a line to
    the system prompt. The method `bounded-style` uses it.

    Example:
        ```toml
        [decoding]
        method = "bounded-style"
        cap = 0.4
        ```
    """

    rate: float = Field(default=0.5, ge=0, le=1)
    """The share of the gap that one turn closes. At 0 the style never moves."""
    cap: Weight = 0.25
    """The longest step in one turn."""
    band: Weight = 0.0
    """A gap that is no longer than this moves nothing."""

    async def __call__(self, branches: Branches) -> Reply:
        style = self.style([one.content for one in branches.request.messages if one.role == "user"])
        lines = (line for line, level in zip(_STYLES.values(), style, strict=True) if level >= 0.5)
        return await branches.ask(branches.request.instructed(" ".join(lines)))

    def style(self, messages: Sequence[str]) -> Floats:
        """A mark in every eighth word counts as 1. The style starts at 0."""
        style = np.zeros(len(_STYLES))
        for text in messages:
            counts = np.array([len(re.findall(marks, text)) for marks in _STYLES])
            gap = (8 * counts / max(len(text.split()), 1)).clip(max=1) - style
            if (length := float(np.linalg.norm(gap))) > self.band:
                style += gap * min(self.rate, self.cap / length)
        return style
