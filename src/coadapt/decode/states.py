"""Decoders that edit hidden states, and the functions that fit their vectors and heads."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt

from coadapt.core.chat import Reply, Request, Usage
from coadapt.core.errors import BadInput
from coadapt.decode.branches import Branches, DecodeContext, Floats, ReplyScorer, together, tokens_of
from coadapt.decode.decoder import Count, Decoder, Weight
from coadapt.decode.fitted import Arrays, Shifts, Subspace, ValueHead, Vectors
from coadapt.decode.guides import Guide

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
        _require_fit(self.vectors, Vectors, context.read(Vectors.read, self.vectors).shift.shape, shape)
        if max(self.layers, default=0) >= shape[0]:
            raise BadInput(f"This model's `layers` run from 0 to {shape[0] - 1}. Choose among those.")

    async def __call__(self, branches: Branches) -> Reply:
        engine, request = branches.context.engine, branches.request
        vectors, depth = branches.context.read(Vectors.read, self.vectors), engine.shape[0]
        layers = sorted(set(self.layers or range(depth // 3, depth - depth // 3)))
        prompt = engine.prompt(request)
        if len(prompt) < engine.network.context:
            branches.usage += Usage(prompt_tokens=len(prompt))
            if vectors.detects((await engine.states(branches.gated, prompt)).layers, layers):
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
        centre = context.read(ValueHead.read, self.head).centre
        _require_fit(self.head, ValueHead, centre.shape, context.engine.shape[1:])

    async def __call__(self, branches: Branches) -> Reply:
        return await branches.extend(branches.request, (), edit=partial(self.moved, branches.context))

    def moved(self, context: DecodeContext, state: Floats) -> Floats:
        return context.read(ValueHead.read, self.head).ascend(state, self.rate, self.steps)


class Confined(Control):
    """Like `control`, but the state moves only in directions that neutral text does not use.

        u = (I - U U') u

    U holds the leading singular vectors of the states along neutral replies. The method `dnalign` uses it.

    Example:
        ```toml
        [decoding]
        method = "dnalign"
        head = "dnalign/head.npz"
        neutral = "dnalign/neutral.npz"
        ```
    """

    neutral: str = Field(min_length=1)
    """The file with U that `coadapt fit guide dnalign` wrote for this model."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.head, self.neutral)

    def check(self, context: DecodeContext) -> None:
        super().check(context)
        basis = context.read(Subspace.read, self.neutral).basis
        _require_fit(self.neutral, Subspace, basis.shape[1:], context.engine.shape[1:])

    def moved(self, context: DecodeContext, state: Floats) -> Floats:
        neutral = context.read(Subspace.read, self.neutral)
        return state + neutral.without(super().moved(context, state) - state).astype(state.dtype)


class Steer(Decoder):
    """Adds learned vectors to the layers' outputs, at every token.

    It needs a local model, and no guide. The methods `split-steering`, `pgs` and `global-token-adapter` use
    it, and differ in how the vectors are fitted.

    Example:
        ```toml
        [decoding]
        method = "pgs"
        vectors = { "cheerful/vectors.npz" = 1.0, "wordy/vectors.npz" = -0.5 }
        ```
    """

    local = True
    vectors: str | dict[str, FiniteFloat] = Field(min_length=1)
    """A file that `coadapt fit guide` wrote for this model, or several, each with its own weight."""
    weight: FiniteFloat = 1.0
    """What their sum is multiplied by. 0 is plain sampling."""

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(self._weights)

    def check(self, context: DecodeContext) -> None:
        for name in self._weights:
            _require_fit(name, Shifts, context.read(Shifts.read, name).shifts.shape, context.engine.shape)

    async def __call__(self, branches: Branches) -> Reply:
        context = branches.context
        terms = [
            self.weight * w * context.read(Shifts.read, name).shifts for name, w in self._weights.items()
        ]
        added = {layer: vector for layer, vector in enumerate(np.sum(terms, axis=0)) if vector.any()}
        return branches.charged(await context.engine.shifted(branches.weights, branches.request, added))

    @property
    def _weights(self) -> dict[str, float]:
        return {self.vectors: 1.0} if isinstance(self.vectors, str) else self.vectors


class Valued(Guide):
    """Scores a reply, finished or not, by the reward that a fitted value head expects from its last state.

    It needs a local model. One for each objective gives `rmod` its value functions.

    Example:
        ```toml
        [decoding]
        method = "rmod"
        guide = [{ use = "value", head = "helpful.npz" }, { use = "value", head = "harmless.npz" }]
        ```
    """

    head: str = Field(min_length=1)
    """The file that `coadapt fit head` wrote for this model."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.head,)

    def open(self, context: DecodeContext) -> ReplyScorer:
        engine, head = context.engine, context.read(ValueHead.read, self.head)
        _require_fit(self.head, ValueHead, head.centre.shape, engine.shape[1:])

        async def value(branches: Branches, reply: Reply) -> float:
            ids = engine.prompt(branches.request) + (reply.tokens.reply if reply.tokens else ())
            branches.usage += Usage(prompt_tokens=len(ids))
            return float(head.value((await engine.states(branches.gated, ids)).final[-1]))

        return lambda branches, replies: together(partial(value, branches, reply) for reply in replies)


def _require_fit(name: str, kind: type[Arrays], shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise BadInput(f"{name} was fitted to another model. Run `{kind.command}` for this one.")


async def last_states(engine: "Steering", weights: Path | None, requests: Sequence[Request]) -> Floats:
    """Each layer's output at the last token of each prompt, as [prompt, layer, channel]."""
    return np.stack([(await engine.states(weights, engine.prompt(request))).layers for request in requests])


async def states_along(engine: "Steering", weights: Path | None, reply: Reply) -> Floats:
    """The last layer's states from which a reply's tokens were drawn, and the one after them."""
    tokens = tokens_of(reply)
    return (await engine.states(weights, tokens.prompt + tokens.reply)).final[len(tokens.prompt) - 1 :].copy()


async def fit_head(context: DecodeContext, weights: Path | None, requests: Sequence[Request]) -> ValueHead:
    """Sample a reply to each request, and fit a head that predicts its reward from its hidden states."""
    runs = [Branches(context, weights, request) for request in requests]
    replies = await together(partial(run.ask, run.request) for run in runs)
    paths = [await states_along(context.engine, weights, reply) for reply in replies]
    rewards = [(await run.rewards([reply]))[0] for run, reply in zip(runs, replies, strict=True)]
    return ValueHead.fit(paths, np.array(rewards), requests[0].seed)
