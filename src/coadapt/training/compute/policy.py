"""Log-probabilities of whole episodes. The prefix tree begins and ends here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coadapt.models.local.network import Network
from coadapt.models.local.stack import stacks
from coadapt.training.compute.backbone import Backbone
from coadapt.training.compute.head import Draw, Head
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.plan import MemoryPlan, plan
from coadapt.training.compute.prefix import Growing, Grown, SharedPrefix
from coadapt.training.compute.scalar import SCALAR, ScalarHead
from coadapt.training.compute.stacked import StackedBackbone
from coadapt.training.compute.trace import Trace, split
from coadapt.training.compute.tree import Ids, Tree


class Scores(NamedTuple):
    """Some episodes of a batch, by their `rows` in it. Tensors are [episode, token], and 0 off `mask`."""

    rows: list[int]
    logp: Tensor
    entropy: Tensor
    mask: Tensor
    gap: float
    """The largest distance from a log-probability that the sampler recorded."""
    tokens: int
    """How many tokens were computed."""


class Policy:
    """The model under the adapter in `lora`, or the base model where that is None.

    Where the adapter has a scalar head, its outputs stand in place of the log-probabilities.
    """

    def __init__(self, network: Network, lora: Lora | None, memory_bytes: int) -> None:
        kernels = network.kernels
        stacked = StackedBackbone(network, kernels, lora) if kernels and stacks(network) else None
        self._body = stacked or Backbone(network, lora)
        self._head = ScalarHead(lora) if lora and SCALAR in lora.gradients else Head(network)
        self._device, self._memory_bytes = network.device, memory_bytes
        if not self._body.shares_prefixes and isinstance(self._head, Head):
            self._head.check_matches(network)

    def logp(self, traces: Sequence[Trace]) -> Tensor:
        """[episode, token], without a gradient."""
        return self.look(traces)[0]

    @torch.no_grad()
    def look(self, traces: Sequence[Trace]) -> tuple[Tensor, Tensor]:
        """The log-probabilities and the entropies, each [episode, token] and without a gradient."""
        logp, entropy = torch.zeros(2, len(traces), width_of(traces), device=self._device)
        self._body.refresh()
        most_tokens = self._memory_bytes // self._body.token_bytes(self._body.depth)
        for rows in split(traces, most_tokens, self._body.shares_prefixes)[0]:
            scores = self._score(traces, rows, 0, SharedPrefix())
            logp[rows, : scores.logp.shape[1]] = scores.logp
            entropy[rows, : scores.logp.shape[1]] = scores.entropy
        return logp, entropy

    def fits(self, traces: Sequence[Trace]) -> bool:
        """Whether the `fewest` micro-batches are just one."""
        return len(self._plan(traces, fewest=True).batches) == 1

    def micro_batches(self, traces: Sequence[Trace], fewest: bool = False) -> Iterator[Scores]:
        """Scores with a gradient, within the memory cap. Finish each backward pass before taking the next.

        The gradient is whole only when the iterator has ended.
        """
        self._body.refresh()
        *_, recompute, shared, batches = self._plan(traces, fewest)
        stem = self._grown(shared, recompute) if shared and len(batches) > 1 else SharedPrefix()
        for rows in batches:
            scores = self._score(traces, rows, recompute, stem)
            yield scores._replace(tokens=scores.tokens - (0 if rows is batches[0] else stem.length))
        stem.backward()

    def _plan(self, traces: Sequence[Trace], fewest: bool) -> MemoryPlan:
        return plan(self._body, traces, self._memory_bytes, fewest)

    def _grown(self, tokens: Ids, recompute: int) -> SharedPrefix:
        self._body(Tree.of([tokens]), np.array([len(tokens) - 1]), recompute, growing := Growing())
        return Grown(growing)

    def _score(self, traces: Sequence[Trace], rows: list[int], recompute: int, stem: SharedPrefix) -> Scores:
        chosen = [traces[row] for row in rows]
        tree, width = Tree.of(line.inputs for trace in chosen for line in trace), width_of(chosen)
        taken, tokens, places, sampled = [], [], [], []
        for row, trace in enumerate(chosen):
            for line in trace:
                path = tree.paths[line.inputs]
                for choice in line.choices:
                    node = int(path[choice.position])
                    taken.append(Draw(choice.options, node, line.temperature, choice.allowed))
                    tokens.append(choice.token)
                    places.append(row * width + choice.column)
                    sampled.append(np.nan if line.shaped else choice.logp_sampled)

        draws = {draw: index for index, draw in enumerate(sorted(set(taken)))}
        draw, token, place = torch.tensor([[draws[d] for d in taken], tokens, places], device=self._device)
        hidden = self._body(tree, np.array([draw.node for draw in draws]), recompute, stem)
        logp, entropy = self._head(hidden, list(draws), draw, token)

        def spread(values: Tensor) -> Tensor:
            return values.new_zeros(len(rows) * width).index_copy(0, place, values).view(-1, width)

        gap = (logp.detach().cpu() - torch.tensor(sampled)).nan_to_num().abs().max().item()
        computed = len(tree) if self._body.shares_prefixes else sum(map(len, tree.leaves))
        return Scores(rows, spread(logp), spread(entropy), spread(place >= 0), gap, computed)


def width_of(traces: Sequence[Trace]) -> int:
    return max(trace[-1].choices[-1].column for trace in traces) + 1
