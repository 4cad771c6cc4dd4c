"""Decoders that edit hidden states, and the functions that fit their vectors and heads."""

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
    """Adds safety vectors to the hidden states, if the prompt looks harmful.

    A prompt looks harmful if its states lie on the harmful side of a fitted threshold at most of the
    `layers`. It needs a local model, and no guide. The method `inferaligner` uses it.

    Example:
        ```toml
        [decoding]
        method = "inferaligner"
        vectors = "vectors.npz"
        ```
    """

    local = True
    vectors: str = Field(min_length=1)
    """The file that `coadapt fit vectors` wrote for this model."""
    weight: Weight = 1.0
    """The size of the shift, which is divided among the layers.

    At 1, the state moves by about the distance between harmful and harmless prompts.
    """
    layers: tuple[NonNegativeInt, ...] = ()
    """The layers to shift, counted from 0. By default they are the middle third."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.vectors,)

    def check(self, context: DecodeContext) -> None:
        shape = context.engine.shape
        if context.read(Vectors.read, self.vectors).shift.shape != shape:
            raise BadInput(
                f"{self.vectors} was fitted to another model. Run `{Vectors.command}` for this one."
            )
        if max(self.layers, default=0) >= shape[0]:
            raise BadInput(f"This model's `layers` run from 0 to {shape[0] - 1}. Choose among those.")

    async def __call__(self, branches: Branches) -> Reply:
        engine, request = branches.context.engine, branches.request
        vectors, depth = branches.context.read(Vectors.read, self.vectors), engine.shape[0]
        layers = sorted(set(self.layers or range(depth // 3, depth - depth // 3)))
        prompt = engine.prompt(request)
        if len(prompt) < engine.network.context:
            branches.usage += Usage(prompt_tokens=len(prompt))
            if vectors.detects((await engine.states(branches.weights, prompt)).layers, layers):
                added = {i: np.asarray(self.weight / len(layers) * vectors.shift[i], "f") for i in layers}
                return branches.charged(await engine.shifted(branches.weights, request, added))
        return await branches.ask(request)


class Control(Decoder):
    """Before each token, moves the last hidden state towards a higher predicted reward.

    The prediction comes from a value head, and the state is moved by gradient ascent. It needs a local model.
    A guide is needed only to fit the head. The method `re-control` uses it.

    Example:
        ```toml
        [decoding]
        method = "re-control"
        head = "head.npz"
        ```
    """

    local = True
    head: str = Field(min_length=1)
    """The file that `coadapt fit head` wrote for this model."""
    rate: Weight = 1.0
    """The step size of the gradient ascent. 0 is plain sampling."""
    steps: Count = 3
    """How many steps of gradient ascent are taken for each token."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.head,)

    def check(self, context: DecodeContext) -> None:
        if context.read(ValueHead.read, self.head).centre.shape != context.engine.shape[1:]:
            raise BadInput(
                f"{self.head} was fitted to another model. Run `{ValueHead.command}` for this one."
            )

    async def __call__(self, branches: Branches) -> Reply:
        head = branches.context.read(ValueHead.read, self.head)
        return await branches.extend(
            branches.request, (), edit=partial(head.ascend, rate=self.rate, steps=self.steps)
        )


async def last_states(engine: "Steering", weights: Path | None, requests: Sequence[Request]) -> Floats:
    """Each layer's output at the last token of each prompt, as [prompt, layer, channel]."""
    return np.stack([(await engine.states(weights, engine.prompt(request))).layers for request in requests])


async def fit_head(context: DecodeContext, weights: Path | None, requests: Sequence[Request]) -> ValueHead:
    """Sample a reply to each request, and fit a head that predicts its reward from its hidden states."""
    runs = [Branches(context, weights, request) for request in requests]
    replies = await together(partial(run.ask, run.request) for run in runs)
    rewards, paths = [], []
    for run, reply in zip(runs, replies, strict=True):
        tokens = tokens_of(reply)
        states = await context.engine.states(weights, tokens.prompt + tokens.reply)
        paths.append(states.final[len(tokens.prompt) - 1 :].copy())
        rewards.append((await run.rewards([reply]))[0])
    return ValueHead.fit(paths, np.array(rewards), requests[0].seed)
