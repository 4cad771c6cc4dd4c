"""Decoders that edit hidden states, and the fitting of what they need."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, NonNegativeInt

from coadapt.core.chat import Reply, Request, Usage
from coadapt.core.errors import BadInput
from coadapt.decode.branches import Branches, DecodeContext, Floats, together, tokens_of
from coadapt.decode.decoder import Count, Decoder, Weight
from coadapt.decode.fitted import ValueHead, Vectors

if TYPE_CHECKING:
    from coadapt.models.local.steering import Steering


class Shift(Decoder):
    """Where the prompt looks harmful, add the safety vectors to `layers`, which default to the middle third.

    The layers share `weight`, so that 1 moves the state by about the gap between the two kinds of prompt.
    """

    local = True
    vectors: str = Field(min_length=1)
    weight: Weight = 1.0
    layers: tuple[NonNegativeInt, ...] = ()

    @property
    def files(self) -> tuple[str, ...]:
        return (self.vectors,)

    def check(self, workshop: DecodeContext) -> None:
        shape = workshop.engine.shape
        if workshop.read(Vectors.read, self.vectors).shift.shape != shape:
            raise BadInput(
                f"{self.vectors} was fitted to another model. Run `{Vectors.command}` for this one."
            )
        if max(self.layers, default=0) >= shape[0]:
            raise BadInput(f"This model's `layers` run from 0 to {shape[0] - 1}. Choose among those.")

    async def __call__(self, branches: Branches) -> Reply:
        engine, request = branches.workshop.engine, branches.request
        vectors, depth = branches.workshop.read(Vectors.read, self.vectors), engine.shape[0]
        layers = sorted(set(self.layers or range(depth // 3, depth - depth // 3)))
        prompt = engine.prompt(request)
        if len(prompt) < engine.network.context:
            branches.usage += Usage(prompt_tokens=len(prompt))
            if vectors.detects((await engine.states(branches.weights, prompt)).layers, layers):
                added = {i: np.asarray(self.weight / len(layers) * vectors.shift[i], "f") for i in layers}
                return branches.charged(await engine.shifted(branches.weights, request, added))
        return await branches.ask(request)


class Control(Decoder):
    """Draw each token from the last hidden state after `steps` of gradient ascent on a value head."""

    local = True
    head: str = Field(min_length=1)
    rate: Weight = 1.0
    steps: Count = 3

    @property
    def files(self) -> tuple[str, ...]:
        return (self.head,)

    def check(self, workshop: DecodeContext) -> None:
        if workshop.read(ValueHead.read, self.head).centre.shape != workshop.engine.shape[1:]:
            raise BadInput(
                f"{self.head} was fitted to another model. Run `{ValueHead.command}` for this one."
            )

    async def __call__(self, branches: Branches) -> Reply:
        head = branches.workshop.read(ValueHead.read, self.head)
        return await branches.extend(
            branches.request, (), edit=partial(head.ascend, rate=self.rate, steps=self.steps)
        )


async def last_states(engine: "Steering", weights: Path | None, requests: Sequence[Request]) -> Floats:
    """Each layer's output at the last token of each prompt, as [prompt, layer, channel]."""
    return np.stack([(await engine.states(weights, engine.prompt(request))).layers for request in requests])


async def fit_head(workshop: DecodeContext, weights: Path | None, requests: Sequence[Request]) -> ValueHead:
    """Sample a reply to each request, and fit a head that foresees its reward from the states along it."""
    runs = [Branches(workshop, weights, request) for request in requests]
    replies = await together(partial(run.ask, run.request) for run in runs)
    rewards, paths = [], []
    for run, reply in zip(runs, replies, strict=True):
        tokens = tokens_of(reply)
        states = await workshop.engine.states(weights, tokens.prompt + tokens.reply)
        paths.append(states.final[len(tokens.prompt) - 1 :].copy())
        rewards.append((await run.rewards([reply]))[0])
    return ValueHead.fit(paths, np.array(rewards), requests[0].seed)
