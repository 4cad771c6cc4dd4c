"""Checks that a server samples from the trainer's weights, by scoring its samples again locally.

A server that holds another model, ignores an adapter or reports another kind of log-probability still answers
fluently. Only its log-probabilities show the fault.
"""

import logging
from collections.abc import Sequence
from statistics import fmean

import torch

from coadapt.core.chat import Message, Request, Tokens
from coadapt.core.concurrency import in_parallel
from coadapt.core.errors import BadInput, BadRequest
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.grammar import masks
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.network import Network
from coadapt.models.served.settings import Server
from coadapt.models.served.wire import Dialect, ServerRefusal, ServerSampler

logger = logging.getLogger(__name__)

MAX_GAP = 0.15
"""The largest mean difference in log-probability allowed, in nats a token. 8-bit weights stay under it."""

# Far from a temperature of 1, so that log-probabilities from before the temperature stand out.
_PROBE = Request(messages=(Message(role="user"),), max_tokens=16, temperature=1.5)
_PROBE_GRAMMAR = 'start: "Days: " %json {"type": "array", "items": {"type": "integer"}, "minItems": 3}'
_PROBES, _MAX_ROUNDS, _ENOUGH_TOKENS_EACH = 4, 4, 10
_CANARY_RANK, _CANARY_SIZE = 8, 0.2


class Auditor:
    """Compares a server's log-probabilities with the local network's, on a few short samples."""

    def __init__(self, server: Server, dialect: Dialect, network: Network) -> None:
        self._server, self._dialect, self._network = server, dialect, network
        self._base_gap = 0.0

    async def check(self, sampler: ServerSampler, adapter: Adapter | None) -> None:
        """Raise `BadInput` unless `sampler` samples from the model with `adapter` applied.

        Check the base model first. Its gap is the rounding error that adapters are then allowed.
        """
        try:
            samples = await self._probe(sampler, _PROBE)
        except ServerRefusal as refusal:
            raise BadInput(f"{self._server} refused a plain request ({refusal}). Check `kind`.") from None
        gap = await self._gap(samples, adapter)
        if adapter is None:
            self._base_gap = gap
            if gap > MAX_GAP:
                raise BadInput(
                    f"{self._server} does not sample as {self._network.name!r} does: its log-probabilities "
                    f"are off by {gap:.2f} a token. It must hold the same model, {self._dialect.advice}."
                )
            return
        # An adapter that has barely moved is within rounding of the base, and either may be the nearer.
        is_base = 2 * max(await self._gap(samples, None), self._base_gap) < gap
        if gap > MAX_GAP + self._base_gap or (is_base and gap > 4 * self._base_gap + 0.005):
            raise BadInput(
                f"{self._server} took an adapter, but answers {'without' if is_base else 'unlike'} it: its "
                f"log-probabilities are off by {gap:.2f} a token. Check that it can adapt every linear "
                "layer of this model, and that one replica answers at this address."
            )

    async def follows_grammars(self, sampler: ServerSampler) -> bool:
        """Whether the server masks tokens as the trainer will, and gives log-probabilities after that."""
        if self._dialect.grammar_flag is None:
            return False
        try:
            if (
                await self._gap(await self._probe(sampler, _PROBE.but(grammar=_PROBE_GRAMMAR)), None)
                <= MAX_GAP
            ):
                return True
        except (ServerRefusal, BadRequest):
            pass
        logger.warning(
            "%s follows no grammars. To use them, start it with %s.", self._server, self._dialect.grammar_flag
        )
        return False

    async def _probe(self, sampler: ServerSampler, request: Request) -> list[Tokens]:
        """Draw a few samples. Each is cut at its first id that is no token or has no log-probability."""
        network = self._network

        async def sample(seed: int) -> Tokens:
            asked = Message(role="user", content=f"Tell me a story about {seed + 2} cats.")
            prompt = tuple(network.chat.encode(request.but(messages=(asked,))))
            drawn = await sampler.draw(prompt, request.but(seed=seed))
            end = min(len(drawn.within(network.vocabulary)), len(drawn.logp))
            return Tokens(
                prompt=prompt,
                reply=drawn.ids[:end],
                logp_sampled=drawn.logp[:end],
                temperature=request.temperature,
                grammar=request.grammar,
            )

        # A trained model may end its replies at once, and a mean over a few tokens is too noisy to judge by.
        samples: list[Tokens] = []
        for first in range(0, _MAX_ROUNDS * _PROBES, _PROBES):
            samples += await in_parallel(sample, range(first, first + _PROBES), _PROBES)
            if sum(len(tokens.reply) for tokens in samples) >= _PROBES * _ENOUGH_TOKENS_EACH:
                break
        if not any(tokens.reply for tokens in samples):
            raise BadInput(
                f"{self._server} gives no log-probabilities for {network.name!r}'s tokens. Check its model."
            )
        return [tokens for tokens in samples if tokens.reply]

    async def _gap(self, samples: Sequence[Tokens], adapter: Adapter | None) -> float:
        gaps = []
        for tokens in samples:
            ours = await self._network.run(score, self._network, adapter, tokens)
            gaps += [abs(a - b) for a, b in zip(ours, tokens.logp_sampled, strict=True)]
        return fmean(gaps)


@torch.inference_mode()
def score(network: Network, adapter: Adapter | None, tokens: Tokens) -> list[float]:
    """Compute what `tokens.logp_sampled` should be. Call it on the thread that owns the device."""
    ids = torch.tensor([tokens.prompt + tokens.reply[:-1]], device=network.device)
    logits = plain_twin(network, adapter)(ids, use_cache=False, logits_to_keep=len(tokens.reply)).logits
    logits = logits[0, -len(tokens.reply) :, : network.vocabulary].float().cpu()
    if tokens.grammar is not None:
        logits = logits.masked_fill(~masks(network, tokens.grammar, tokens.reply), -torch.inf)
    logp: torch.Tensor = (logits / (tokens.temperature or 1)).log_softmax(-1)
    return logp[torch.arange(len(tokens.reply)), torch.tensor(tokens.reply)].tolist()


def canary(network: Network) -> Adapter:
    """Make a test adapter that changes every layer by a set share of its norm, so that ignoring it shows."""
    adapter = Adapter.fresh(network, _CANARY_RANK, alpha=2 * _CANARY_RANK, seed=0)
    generator = torch.Generator().manual_seed(1)
    for name, (a, b) in adapter.factors.items():
        b.normal_(generator=generator)
        size = ((b.T @ b) * (a @ a.T)).sum().sqrt() * adapter.scale  # The Frobenius norm of the change.
        b *= _CANARY_SIZE * network.linears[name].weight.float().norm().cpu() / size
    return adapter
