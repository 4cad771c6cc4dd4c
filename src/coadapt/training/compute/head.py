"""Log-probabilities from hidden states, without ever holding the logits of a whole batch.

The gradient of a token's log-probability with respect to its hidden state is (W[token] - E[W]) / T, which is
no larger than the state. It is worked out while a chunk of logits is at hand, so none is saved or redone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coadapt.models.local.network import Network
from coadapt.models.local.rows import soften
from coadapt.training.compute.thinned import thinned

CHUNK_LOGITS = 2**23 - 2**10
"""Just under 32 MiB, the largest block that the allocator reuses."""

ACCELERATOR_CHUNK_LOGITS = 2**27

_FLOOR = -60.0
"""A log-probability that counts as impossible. Far lower ones lead to denormal numbers, which are slow."""


class Draw(NamedTuple):
    """A distribution that a token was sampled from. `options` and `allowed` are as in `TokenChoice`."""

    options: int
    node: int
    temperature: float
    allowed: bytes


class Head:
    def __init__(self, network: Network) -> None:
        self._output, self._kernels = network.output, network.kernels
        self._weight = self._output.weight[: network.vocabulary]
        self._thins = bool(self._kernels) and self._weight.dtype == torch.bfloat16
        self._product = network.matrices.product(self._output.weight, "sample" if self._thins else "forward")

    def __call__(
        self, hidden: Tensor, draws: Sequence[Draw], draw: Tensor, token: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of each `token` under its `draw`, and that draw's entropy. All are [token].

        `hidden` is [draw, channel]. Draws sorted by `options` cost least, as narrow ones then share chunks.
        """
        logp, entropy = torch.empty(2, len(token), device=hidden.device)
        slope = hidden.new_empty(len(token), hidden.shape[1]) if hidden.requires_grad else None
        for rows in self._chunks(draws):
            here = ((rows.start <= draw) & (draw < rows.stop)).nonzero().squeeze(1)
            picks = (draw[here] - rows.start, token[here])
            logp[here], entropy[here], slopes = self._chunk(
                hidden[rows].detach(), draws[rows], picks, slope is not None
            )
            if slope is not None:
                slope[here] = slopes
        if slope is not None:
            # Zero in value, and with exactly the gradient that was worked out.
            logp = logp + ((hidden - hidden.detach()).index_select(0, draw) * slope).sum(-1)
        return logp, entropy

    def ranked(
        self, hidden: Tensor, draws: Sequence[Draw], draw: Tensor, rank: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Like a call, but it gives the id of the token of each `rank`, or -1 if too few are allowed."""
        count, found = min(int(rank.max()) + 1, len(self._weight)), []
        for rows in self._chunks(draws):
            tokens = slice(len(self._weight))
            logits = self._output.finish(self._product(hidden[rows])[0][:, tokens], tokens)
            if (allowed := self._allowed(draws[rows])) is not None:
                logits.masked_fill_(~allowed, -torch.inf)
            top = logits.topk(count)
            found.append(top.indices.where(top.values.isfinite(), -1))
        ids = torch.cat(found)[draw, rank.clamp(max=count - 1)].where(rank < count, -1).float()
        return ids, torch.zeros_like(ids)

    def _chunks(self, draws: Sequence[Draw]) -> list[slice]:
        """Split the draws into even chunks, keeping those with few allowed tokens apart from the rest."""
        narrow = sum(draw.options < len(self._weight) // 16 for draw in draws)
        most = max(
            (CHUNK_LOGITS if self._weight.is_cpu else ACCELERATOR_CHUNK_LOGITS) // len(self._weight), 1
        )
        chunks: list[slice] = []
        for start, stop in ((0, narrow), (narrow, len(draws))):
            cuts = np.linspace(start, stop, -((start - stop) // most) + 1).round().astype(int).tolist()
            chunks += map(slice, cuts, cuts[1:])
        return chunks

    def _chunk(
        self, hidden: Tensor, draws: Sequence[Draw], picks: tuple[Tensor, Tensor], slopes: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        (row, token), output, allowed = picks, self._output, self._allowed(draws)
        temperature = torch.tensor([[draw.temperature] for draw in draws], device=hidden.device)
        used = None if allowed is None else allowed.any(0).nonzero().squeeze(1)
        narrow = used is not None and len(used) < len(self._weight) // 16
        tokens = used if used is not None and narrow else slice(len(self._weight))
        weight = self._weight[tokens].to(hidden) if narrow else self._weight
        logits = output.finish(hidden @ weight.T if narrow else self._product(hidden)[0][:, tokens], tokens)
        if allowed is not None:
            logits.masked_fill_(~allowed[:, tokens], -torch.inf)

        toward = self._weight[token].float()
        if self._kernels and self._thins and not narrow:
            picked = output.finish((hidden[row] * toward).sum(1), token)
            log_total, entropy, mean = thinned(self._kernels, output, hidden, logits, temperature, slopes)
        else:
            picked = logits[row, torch.searchsorted(tokens, token) if isinstance(tokens, Tensor) else token]
            cap_slope = self._cap_slope(logits)
            p, log_total, entropy = self._softened(logits, temperature)
            mean = (p.mul_(cap_slope) if output.cap else p).to(weight.dtype) @ weight if slopes else hidden
        slope = (toward * self._cap_slope(picked[:, None]) - mean[row]) * (output.scale / temperature[row])
        return picked / temperature[row, 0] - log_total[row], entropy[row], slope.to(hidden.dtype)

    def _cap_slope(self, logits: Tensor) -> Tensor | float:
        """The slope of the soft cap where it gave these logits."""
        return 1 if self._output.cap is None else (1 - (logits / self._output.cap).square()).clamp_(min=0)

    def _softened(self, logits: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The probabilities, in the memory of `logits`, and each row's log-normaliser and entropy."""
        if self._kernels:
            return logits, *soften(self._kernels, logits, temperature)
        log_total = logits.div_(temperature).logsumexp(-1)
        logp = (logits - log_total[:, None]).clamp_(min=_FLOOR)
        p = torch.exp(logp, out=logits)
        return p, log_total, -logp.mul_(p).sum(-1)

    def _allowed(self, draws: Sequence[Draw]) -> Tensor | None:
        if not any(draw.allowed for draw in draws):
            return None
        everything = b"\xff" * -(-len(self._weight) // 8)
        bits = np.stack([np.frombuffer(draw.allowed or everything, dtype=np.uint8) for draw in draws])
        allowed = np.unpackbits(bits, axis=1, count=len(self._weight)).view(np.bool_)
        return torch.from_numpy(allowed).to(self._weight.device)
