"""A back end that tokenises and trains locally, and has an inference server sample the tokens."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from coadapt.core.chat import Reply, Request, Usage
from coadapt.core.errors import ContextOverflow
from coadapt.core.record import derive_seed
from coadapt.models.hosted.retry import RetryPolicy
from coadapt.models.local.adapter import experts_in
from coadapt.models.local.branch import PLAIN, Branch, Gated, Shifted, Weights, adapter_in
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.generation import Generation
from coadapt.models.local.network import Network
from coadapt.models.served.adapters import AdapterCache
from coadapt.models.served.audit import Auditor, canary, score
from coadapt.models.served.settings import Server
from coadapt.models.served.wire import Dialect, Drawn, ServerRefusal, ServerSampler

logger = logging.getLogger(__name__)

# Servers keep the last token or two of their context for themselves.
_RESERVED_TOKENS = 2


class ServedEngine(LocalEngine):
    """Samples on an inference server. Call `start` before any request.

    The local engine answers any request that the server cannot answer exactly, and logs a warning. A
    server's reply is not streamed, because it may yet be drawn again or replaced by the local engine's.
    """

    def __init__(self, network: Network, memory_bytes: int, server: Server, dialect: Dialect) -> None:
        super().__init__(network, memory_bytes)
        self._server, self._dialect = server, dialect
        self._auditor = Auditor(server, dialect, network)
        self._retries = RetryPolicy(str(server), server.patience_s, server.concurrency)
        self._adapters = AdapterCache(self._audited)
        self._warned: set[str] = set()

    @property
    def retrying(self) -> list[str]:
        return self._retries.retrying

    async def start(self) -> None:
        """Check the server's model and its adapters, and learn whether it follows grammars."""

        async def attempt() -> bool:
            async with self._adapters.use(None) as sampler:
                follows_grammars = await self._auditor.follows_grammars(sampler)
            adapter = await self.network.run(canary, self.network)
            async with self._dialect.serve(adapter) as sampler:
                await self._auditor.check(sampler, adapter)
            return follows_grammars

        if not await self._retries.call(attempt):
            self.abilities -= {"grammar"}

    async def aclose(self) -> None:
        await self._adapters.aclose()
        await super().aclose()

    async def answer(self, weights: Weights, request: Request, branch: Branch = PLAIN) -> Reply:
        request = self.accepted(request)
        constrained = self.constrained(request)
        if branch != PLAIN or isinstance(weights, Shifted) or request.top_logprobs is not None:
            self._warn_of_fallback("gives no logits, states or alternative tokens")
        elif isinstance(weights, Gated) or (weights and experts_in(weights)):
            self._warn_of_fallback("cannot choose among an adapter's experts")
        elif constrained.grammar is not None and "grammar" not in self.abilities:
            self._warn_of_fallback("follows no grammars, JSON schemas or required calls")
        elif any(message.media for message in request.messages):
            self._warn_of_fallback("is sent token ids, which cannot carry images")
        elif reply := await self._from_server(weights, request, constrained):
            return reply
        return await super().answer(weights, request, branch)

    async def _from_server(
        self, weights: Path | None, request: Request, constrained: Request
    ) -> Reply | None:
        prompt = self.network.chat.encode(request)
        attempts: list[Request] = []
        try:
            drawn = await self._retries.call(partial(self._draw, weights, prompt, constrained, attempts))
        except ServerRefusal as refusal:
            self._warn_of_fallback("refuses some requests", f" ({refusal})")
            return None
        sent = attempts[-1]
        generation = await self.network.run(self._replay, weights, prompt, sent, drawn)
        if generation is None:
            self._warn_of_fallback("drew a token that the trainer would not allow, or stopped early")
            return None
        tokens = generation.tokens().but(shaped=sent.top_p < 1 and sent.temperature > 0)
        # A token that the grammar forces after the server's last has a log-probability of 0.
        logp = [*drawn.logp, *[0.0] * (len(tokens.reply) - len(drawn.ids))][: len(tokens.reply)]
        if len(logp) < len(tokens.reply):
            adapter = await self.network.run(adapter_in, weights, self.network)
            logp = await self.network.run(score, self.network, adapter, tokens)
        usage = Usage(prompt_tokens=len(prompt), reply_tokens=len(tokens.reply), requests=len(attempts))
        return self.reply(generation, request).but(tokens=tokens.but(logp_sampled=tuple(logp)), usage=usage)

    async def _draw(
        self, weights: Path | None, prompt: Sequence[int], request: Request, attempts: list[Request]
    ) -> Drawn:
        """Sample one reply on the server, and append the request to `attempts` as it was sent."""
        async with self._adapters.use(weights) as sampler:
            context = min(sampler.context - _RESERVED_TOKENS, self.network.context)
            if len(prompt) >= context:
                raise ContextOverflow(
                    f"This model's maximum context length is {context} tokens, and the prompt has "
                    f"{len(prompt)}, which leaves no room for a reply. Shorten the messages."
                )
            sent = request.but(
                max_tokens=min(request.max_tokens, context - len(prompt)),
                stop=tuple(filter(None, request.stop)),
                # The prompt's length gives each turn its own seed, even if an episode keeps one.
                seed=derive_seed(request.seed, len(prompt)),
            )
            attempts.append(sent)
            self.requests += 1
            return await sampler.draw(prompt, sent)

    def _replay(
        self, weights: Path | None, prompt: Sequence[int], request: Request, drawn: Drawn
    ) -> Generation | None:
        """Apply the local stop rules to a reply. Return None if the local engine could not have drawn it."""
        branch = Branch(begun=drawn.within(self.network.vocabulary))
        generation = Generation(self.network, weights, prompt, request, branch)
        generation.begin()
        agrees = all(
            ours == theirs for ours, theirs in zip(generation.ids[len(prompt) :], drawn.ids, strict=False)
        )
        return generation if generation.finish and agrees else None

    @asynccontextmanager
    async def _audited(self, weights: Path | None) -> AsyncIterator[ServerSampler]:
        adapter = await self.network.run(adapter_in, weights, self.network)
        async with self._dialect.serve(adapter) as sampler:
            await self._auditor.check(sampler, adapter)
            yield sampler

    def _warn_of_fallback(self, limitation: str, detail: str = "") -> None:
        if limitation not in self._warned:
            self._warned.add(limitation)
            logger.warning("%s %s%s, so the local engine answers those.", self._server, limitation, detail)
