"""The local back end. It batches concurrent requests into shared forward passes of the model."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from coadapt.core.chat import Ability, Model, Reply, Request, Usage
from coadapt.core.errors import RunFailed, Unsupported
from coadapt.models.local.branch import PLAIN, Branch, Shifted, Weights, gated
from coadapt.models.local.constraints import grammar_for, options_taken, with_room_to_think
from coadapt.models.local.generation import Generation
from coadapt.models.local.network import Network
from coadapt.models.local.trial import AnyScheduler, new_scheduler
from coadapt.models.relay import COUNTING_ROUTES, SideReply, SideRequest

# Requests come in bursts. A pass waits for the rest of one until it pauses, but never for long.
_PAUSE_S, _LONGEST_WAIT_S = 0.004, 0.05

Watcher = Callable[[Generation], None]
"""Called on the event loop after each pass of the model, while the device's thread is idle."""


class LocalEngine:
    """Generates replies with a model on this machine. It implements `Backend`.

    Requests that are sent concurrently are batched, and share the cache of any prefix that they have in
    common.

    Args:
        network: The loaded model.
        memory_bytes: The most memory for the key-value cache. It is exceeded only if one sequence needs more.
            The default is that of `cache_gb`.

    Example:
        ```python
        import asyncio

        from coadapt.core.chat import Message, Request
        from coadapt.models.local.engine import LocalEngine
        from coadapt.models.local.network import Network


        async def main():
            engine = LocalEngine(Network.load("HuggingFaceTB/SmolLM2-135M-Instruct"))
            question = Message(role="user", content="What is the capital of France?")
            reply = await engine.model()(Request(messages=(question,), max_tokens=10))
            print(reply.message.content)
            await engine.aclose()


        asyncio.run(main())
        ```
    """

    abilities: frozenset[Ability] = frozenset({"grammar", "continue", "train"})

    def __init__(self, network: Network, memory_bytes: int | None = None) -> None:
        self.network = network
        self.requests = 0
        self._memory_bytes = network.memory.for_cache(None) if memory_bytes is None else memory_bytes
        self._scheduler: AnyScheduler | None = None
        self._pending: dict[Generation, asyncio.Future[None]] = {}
        self._watchers: dict[Generation, Watcher] = {}
        self._arrived: list[Generation] = []
        self._driver: asyncio.Task[None] | None = None

    @property
    def computed_tokens(self) -> int:
        """How many tokens have gone through the model."""
        return self._scheduler.computed_tokens if self._scheduler else 0

    def model(self, weights: Path | None = None) -> Model:
        """Return the model, with an adapter applied if one is given.

        Args:
            weights: An adapter file that is named by its SHA-256, or None for the base model.
        """
        return _EngineModel(self, weights)

    async def relay(self, request: SideRequest, /) -> SideReply:
        """Count the tokens of a prompt exactly, without running the model.

        Raises:
            Unsupported: For any other side request, such as one for embeddings.
        """
        if request.route not in COUNTING_ROUTES or request.counted is None:
            raise Unsupported(
                f"{self.network.name} has no {request.route}. A hosted model under [models.NAME] can answer "
                "embeddings and other such requests, if they ask for the model NAME."
            )
        prompt = await self.prompt(self.accepted(request.counted))
        return SideReply({"input_tokens": len(prompt)}, Usage())

    async def generate(
        self,
        weights: Weights,
        prompt: Sequence[int],
        request: Request,
        branch: Branch = PLAIN,
        watcher: Watcher | None = None,
    ) -> Generation:
        """Continue the token ids in `prompt`, with the grammar and sampling settings of `request`."""
        generation = Generation(self.network, weights, prompt, request, branch)
        # Outside the batch's pass, an image that fails takes no other request with it.
        for key in self.network.images.uncomputed(prompt):
            await self.network.run(self.network.images.features, key)
        self._pending[generation] = asyncio.get_running_loop().create_future()
        self._arrived.append(generation)
        if watcher:
            self._watchers[generation] = watcher
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        try:
            await self._pending[generation]
        finally:
            self._pending.pop(generation, None)
            self._watchers.pop(generation, None)
        if generation.error:
            raise generation.error
        return generation

    async def aclose(self) -> None:
        """Free the cache. Unfinished requests raise `RunFailed`, and a later request starts afresh."""
        if self._driver and not self._driver.done():
            self._driver.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._driver
        self._fail_all(RunFailed("The engine was closed before it had finished a reply."))
        await self.network.run(setattr, self, "_scheduler", None)

    async def answer(self, weights: Weights, request: Request, branch: Branch = PLAIN) -> Reply:
        """Render the request's chat, generate a reply with `weights`, and parse its tool calls."""
        request = self.accepted(request)
        self.requests += 1
        weights = weights if isinstance(weights, Shifted) else gated(weights, request)
        constrained, prompt = self.constrained(request), await self.prompt(request)
        watcher = self._streaming(request, len(prompt), request.on_text) if request.on_text else None
        return self.reply(await self.generate(weights, prompt, constrained, branch, watcher), request)

    def accepted(self, request: Request) -> Request:
        """Return `request` as the engine reads it, or raise `Unsupported` for what it would have to drop."""
        request = request.translated()
        request.require_options(options_taken(request, self.network.chat), self.network.name)
        for message in request.messages:
            for item in message.media:
                self.network.images.require(item)
        return with_room_to_think(request, self.network)

    async def prompt(self, request: Request) -> list[int]:
        """The ids of an accepted request's prompt. New images are processed off the event loop."""
        images = self.network.images
        for item in (item for message in request.messages for item in message.media):
            if not images.has_ids(item):
                await self.network.run(images.ids, item)
        return self.network.chat.encode(request)

    def constrained(self, request: Request) -> Request:
        """Return `request` with its JSON schema, or its required tool call, expressed as a grammar."""
        return request.but(grammar=grammar_for(request, self.network.chat))

    def reply(self, generation: Generation, request: Request) -> Reply:
        """Turn a finished generation into a `Reply`.

        If the generation continues another one, its usage counts only the tokens that it added.
        """
        chat, tokens, begun = self.network.chat, generation.tokens(), len(generation.branch.begun)
        read, added = 0 if begun else len(tokens.prompt), max(len(tokens.reply) - begun, 0)
        text = chat.decode(tokens.reply[:-1] if tokens.reply[-1] in self.network.stop_ids else tokens.reply)
        message = chat.parse(
            text.partition(generation.stop_string)[0] if generation.stop_string else text, request
        )
        return Reply(
            message=message,
            finish="calls" if message.calls and generation.finish == "end" else generation.finish or "end",
            stop_string=generation.stop_string,
            usage=Usage(prompt_tokens=read, reply_tokens=added, requests=1),
            tokens=tokens,
            pieces=tuple(generation.pieces),
        )

    def _streaming(self, request: Request, seen: int, on_text: Callable[[str], None]) -> Watcher:
        """A watcher that gives `on_text` the content of the ids after the first `seen`."""
        stream, stop_ids = self.network.chat.stream(request), self.network.stop_ids

        def watch(generation: Generation) -> None:
            nonlocal seen
            new, seen = generation.ids[seen:], len(generation.ids)
            if piece := stream.add(id for id in new if id not in stop_ids):
                on_text(piece)

        return watch

    async def _drive(self) -> None:
        await self._wait_for_more(expected=None)
        while self._pending:
            arrived, self._arrived = self._arrived, []
            try:
                await self.network.run(self._step, arrived, list(self._pending))
            except Exception as error:
                # The cache may name tokens that the failed pass never computed.
                self._scheduler = None
                self._fail_all(error)
            self._call_watchers()
            finished = [generation for generation in self._pending if generation.done]
            for generation in finished:
                self._resolve(generation)
            if finished:
                await self._wait_for_more(expected=len(finished) if self._pending else None)

    def _call_watchers(self) -> None:
        for generation, watcher in self._watchers.items():
            if generation.error is None:
                try:
                    watcher(generation)
                except Exception as error:  # The caller's own code fails its request, and no other.
                    generation.error = error

    async def _wait_for_more(self, expected: int | None) -> None:
        """Wait briefly for the rest of a burst of requests, or for `expected` episodes' next requests."""
        clock = asyncio.get_running_loop().time
        deadline, seen = clock() + _LONGEST_WAIT_S, -1
        while seen < len(self._arrived) and clock() < deadline:
            seen = len(self._arrived)
            if expected is not None and seen >= expected:
                return
            await asyncio.sleep(_PAUSE_S)

    @torch.inference_mode()
    def _step(self, arrived: Sequence[Generation], pending: Sequence[Generation]) -> None:
        for generation in arrived:
            generation.begin()
        if unfinished := [generation for generation in pending if not generation.done]:
            scheduler = self._scheduler = self._scheduler or new_scheduler(self.network, self._memory_bytes)
            scheduler.step(unfinished)

    def _fail_all(self, error: Exception) -> None:
        self._arrived.clear()
        for generation in list(self._pending):
            generation.error = error
            self._resolve(generation)

    def _resolve(self, generation: Generation) -> None:
        future = self._pending.pop(generation)
        if not future.done():
            future.set_result(None)


@dataclass(frozen=True)
class _EngineModel:
    """An engine with one set of weights. It implements `Model` and `Relaying`."""

    engine: LocalEngine
    weights: Path | None

    async def __call__(self, request: Request, /) -> Reply:
        return await self.engine.answer(self.weights, request)

    async def relay(self, request: SideRequest, /) -> SideReply:
        return await self.engine.relay(request)
