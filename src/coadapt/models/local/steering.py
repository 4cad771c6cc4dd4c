"""Gives decoders the local engine's logits and hidden states."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from coadapt.core.chat import Message, Reply, Request
from coadapt.models.local.anatomy import decoder_of
from coadapt.models.local.branch import Branch, Shifted, Vector, Weights, adapter_in, gated, layers_of
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.forcing import forced
from coadapt.models.local.generation import Generation
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.sampling import Distribution, Ids, Logits

Rescore = Callable[[tuple[int, ...], Ids | None], Awaitable[Logits]]
"""From a reply so far, and the ids that its grammar allows next if it has one, to a logit for every token."""


class States(NamedTuple):
    """`layers` is each layer's output at the last token. `final` is what the head reads at each token."""

    layers: Vector
    final: Vector


class Steering:
    """What a decoder can ask of a `LocalEngine`.

    Logits and branches go through the engine's own queue, so they share its cache and its forward passes.
    """

    def __init__(self, engine: LocalEngine) -> None:
        self.engine = engine
        self.network = network = engine.network
        # A closure over `self` would be a cycle, which holds the model until the collector's next full pass.
        self.twin = lru_cache(maxsize=2)(lambda path: plain_twin(network, adapter_in(path, network)))
        self._look = Request(messages=(Message(role="user"),), max_tokens=1, temperature=1)

    @property
    def shape(self) -> tuple[int, int]:
        """How many layers the model has, and how wide a hidden state is."""
        return self.network.config.num_hidden_layers, self.network.config.hidden_size

    def prompt(self, request: Request) -> tuple[int, ...]:
        return tuple(self.network.chat.encode(request))

    async def branch(self, weights: Path | None, request: Request, **how: Any) -> Reply:
        """Generate a reply with `Branch(**how)`.

        The reply includes the `begun` tokens, but its usage does not.
        """
        return await self.engine.answer(weights, request, Branch(**how))

    async def shifted(self, weights: Path | None, request: Request, vectors: Mapping[int, Vector]) -> Reply:
        """A reply with each vector added to the output of its layer, at every token."""
        packed = tuple((layer, vector.astype("float32").tobytes()) for layer, vector in vectors.items())
        return await self.engine.answer(Shifted(gated(weights, request), packed), request)

    async def logits(self, weights: Weights, ids: Sequence[int]) -> Logits:
        """The logits of the token after `ids`, less their maximum."""
        seen: list[Logits] = []

        def look(length: int, logits: Logits) -> bool:
            seen.append(logits)
            return True

        await self.engine.generate(weights, ids, self._look, Branch(pause=look))
        return seen[0]

    async def steer(self, request: Request, rescore: Rescore) -> Reply:
        """A reply drawn as usual, with the same random numbers, but from the logits that `rescore` gives."""
        request = self.engine.accepted(request)
        self.engine.requests += 1
        prompt = self.prompt(request)
        reply = Generation(self.network, None, prompt, self.engine.constrained(request))
        await self.network.run(reply.begin)
        while not reply.done:
            allowed = reply.guide.choices() if reply.guide else None
            logits = await rescore(tuple(reply.ids[len(prompt) :]), allowed)
            logits = logits if allowed is None else logits[allowed]
            await self.network.run(
                reply.advance, Distribution(logits, allowed, request.temperature, request.top_p)
            )
        if reply.error:
            raise reply.error
        return self.engine.reply(reply, request)

    async def along(self, weights: Weights, prompt: Sequence[int], reply: Sequence[int]) -> Vector:
        """The log-probability of every token at each place of `reply`, from one plain pass."""

        @torch.inference_mode()
        def compute() -> Vector:
            return forced(self.network, self.twin(weights), prompt, reply).numpy(force=True)

        return await self.network.run(compute)

    async def states(self, weights: Weights, ids: Sequence[int]) -> States:
        """The hidden states along `ids`, from one plain pass: the cache keeps none of the inner ones."""
        return await self.network.run(self._states, weights, ids)

    @torch.inference_mode()
    def _states(self, weights: Weights, ids: Sequence[int]) -> States:
        model, outputs = self.twin(weights), []

        def keep(module: Any, inputs: Any, output: Any) -> None:
            outputs.append((output[0] if isinstance(output, tuple) else output)[0, -1].float())

        hooks = [layer.register_forward_hook(keep) for layer in layers_of(model)]
        try:
            result = decoder_of(model)(torch.tensor([ids], device=self.network.device), use_cache=False)
        finally:
            for hook in hooks:
                hook.remove()
        final = result.last_hidden_state[0].float()
        return States(torch.stack(outputs).numpy(force=True), final.numpy(force=True))
