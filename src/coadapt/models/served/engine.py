"""A back end that renders and trains here, and has an inference server draw the tokens."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from coadapt.core.chat import Reply, Request, Usage
from coadapt.core.errors import ContextOverflow
from coadapt.core.record import derive_seed
from coadapt.models.hosted.retry import RetryPolicy
from coadapt.models.local.branch import PLAIN, Branch, Shifted, Weights, adapter_in
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.generation import Generation
from coadapt.models.local.network import Network
from coadapt.models.served.adapters import AdapterCache
from coadapt.models.served.audit import Auditor, canary, score
from coadapt.models.served.settings import Server
from coadapt.models.served.wire import Dialect, Drawn, ServerRefusal, ServerSampler

logger = logging.getLogger(__name__)

# Servers keep the last place or two of their context for themselves.
_RESERVED_TOKENS = 2


class ServedEngine(LocalEngine):
    """Call `start` first. What the server cannot give exactly, the local engine answers, with a notice."""

    def __init__(self, network: Network, memory_bytes: int, server: Server, dialect: Dialect) -> None:
        super().__init__(network, memory_bytes)
        self._server, self._dialect = server, dialect
        self._auditor = Auditor(server, dialect, network)
        self._patience = RetryPolicy(str(server), server.patience_s, server.concurrency)
        self._shelf = AdapterCache(self._audited)
        self._noticed: set[str] = set()

    async def start(self) -> None:
        """Check the server's model and its adapters, and learn whether it follows grammars."""

        async def attempt() -> bool:
            async with self._shelf.use(None) as sampler:
                follows_grammars = await self._auditor.follows_grammars(sampler)
            adapter = await self.network.run(canary, self.network)
            async with self._dialect.serve(adapter) as sampler:
                await self._auditor.check(sampler, adapter)
            return follows_grammars

        if not await self._patience.persist(attempt):
            self.abilities -= {"grammar"}

    async def aclose(self) -> None:
        await self._shelf.aclose()
        await super().aclose()

    async def answer(self, weights: Weights, request: Request, branch: Branch = PLAIN) -> Reply:
        constrained = self.constrained(request)
        if branch != PLAIN or isinstance(weights, Shifted) or request.top_logprobs is not None:
            self._notice("gives no logits, states or alternative tokens")
        elif constrained.grammar is not None and "grammar" not in self.abilities:
            self._notice("follows no grammars, JSON schemas or required calls")
        elif reply := await self._from_server(weights, request, constrained):
            return reply
        return await super().answer(weights, request, branch)

    async def _from_server(
        self, weights: Path | None, request: Request, constrained: Request
    ) -> Reply | None:
        prompt = self.network.chat.encode(request)
        attempts: list[Request] = []
        try:
            drawn = await self._patience.persist(partial(self._draw, weights, prompt, constrained, attempts))
        except ServerRefusal as refusal:
            self._notice("refuses some requests", f" ({refusal})")
            return None
        sent = attempts[-1]
        generation = await self.network.run(self._retrace, weights, prompt, sent, drawn)
        if generation is None:
            self._notice("drew a token that the trainer would not allow, or stopped early")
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
        """Add the request, as it is sent, to `attempts`."""
        async with self._shelf.use(weights) as sampler:
            context = min(sampler.context - _RESERVED_TOKENS, self.network.context)
            if len(prompt) >= context:
                raise ContextOverflow(
                    f"This model's maximum context length is {context} tokens, and the prompt has "
                    f"{len(prompt)}, which leaves no room for a reply. Shorten the messages."
                )
            sent = request.but(
                max_tokens=min(request.max_tokens, context - len(prompt)),
                stop=tuple(filter(None, request.stop)),
                # The length sets apart the turns of an episode that keeps one seed.
                seed=derive_seed(request.seed, len(prompt)),
            )
            attempts.append(sent)
            self.requests += 1
            return await sampler.draw(prompt, sent)

    def _retrace(
        self, weights: Path | None, prompt: Sequence[int], request: Request, drawn: Drawn
    ) -> Generation | None:
        """The reply, ended by our own rules. None if the local engine could not have drawn it."""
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

    def _notice(self, lack: str, detail: str = "") -> None:
        if lack not in self._noticed:
            self._noticed.add(lack)
            logger.warning("%s %s%s, so the local engine answers those.", self._server, lack, detail)
