"""Log-probabilities of whole episodes. Prefix trees are built here, and callers never see them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coadapt.models.local.network import Network
from coadapt.models.local.stack import stacks
from coadapt.training.compute.backbone import Backbone, TreeBackbone
from coadapt.training.compute.experts import Gating
from coadapt.training.compute.flat import FlatBackbone
from coadapt.training.compute.head import Draw, Head
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.plan import MemoryPlan, plan
from coadapt.training.compute.prefix import CachedPrefix, PrefixRecorder, SharedPrefix
from coadapt.training.compute.scalar import SCALAR, ScalarHead
from coadapt.training.compute.stacked import StackedBackbone
from coadapt.training.compute.trace import Trace, sides, split, with_rivals
from coadapt.training.compute.trainable import check_trainable
from coadapt.training.compute.tree import Ids, Indices, Tree

AnyHead = Callable[[Tensor, Sequence[Draw], Tensor, Tensor], tuple[Tensor, Tensor]]


class Scores(NamedTuple):
    """The results for some `rows` of a batch. Tensors are [episode, token], and 0 where `mask` is false."""

    rows: list[int]
    logp: Tensor
    entropy: Tensor
    mask: Tensor
    tokens: int
    """How many tokens were computed."""


class Policy:
    """The model under the adapter in `lora`, or the base model where that is None.

    Where the adapter has a scalar head, its outputs stand in place of the log-probabilities.
    """

    def __init__(self, network: Network, lora: Lora | None, memory_bytes: int) -> None:
        self._gating = Gating(lora) if lora and lora.adapter.experts else None
        self._network, self._backbone = (
            network,
            _backbone_for(network, self._gating.gated if self._gating else lora),
        )
        self._head = ScalarHead(lora) if lora and SCALAR in lora.gradients else Head(network)
        self._device, self._memory_bytes = network.device, memory_bytes
        self._short_context = network.short_context or network.context

    def logp(self, traces: Sequence[Trace]) -> Tensor:
        """The log-probabilities, [episode, token], without a gradient."""
        return self.logp_and_entropy(traces)[0]

    def logp_and_entropy(self, traces: Sequence[Trace]) -> tuple[Tensor, Tensor]:
        """The log-probabilities and the entropies, each [episode, token] and without a gradient."""
        return self._without_gradient(traces, self._head)

    def likeliest(self, traces: Sequence[Trace], count: int) -> Tensor:
        """The ids of the likeliest tokens at each choice, [episode, token, count]. A barred one is -1."""
        ranks = [list(range(count))] * width_of(traces)
        ids = self._without_gradient(
            [with_rivals(trace, ranks) for trace in traces], Head(self._network).ranked
        )
        return ids[0].view(len(traces), -1, count + 1)[..., 1:].long()

    def fits(self, traces: Sequence[Trace]) -> bool:
        """Whether all the traces fit in one micro-batch with a gradient."""
        is_alike = not self._gating or len({trace[0].gates for trace in traces}) == 1
        return is_alike and len(self._plan(traces, fewest=True).batches) == 1

    def micro_batches(self, traces: Sequence[Trace], fewest: bool = False) -> Iterator[Scores]:
        """Yield scores with a gradient, within the memory limit.

        Run each backward pass before taking the next item. The gradient is complete only when the iterator
        has ended.
        """
        for rows in self._by_gates(traces):
            for scores in self._micro_batches([traces[row] for row in rows], fewest):
                yield scores._replace(rows=[rows[row] for row in scores.rows])

    def _by_gates(self, traces: Sequence[Trace]) -> Iterator[list[int]]:
        """Yield the rows that see the same weights, with the backbone ready for them."""
        for rows in self._gating.each(traces) if self._gating else [list(range(len(traces)))]:
            self._backbone.refresh()
            yield rows

    @torch.no_grad()
    def _without_gradient(self, traces: Sequence[Trace], head: AnyHead) -> tuple[Tensor, Tensor]:
        logp, entropy = torch.zeros(2, len(traces), width_of(traces), device=self._device)
        max_tokens = self._memory_for(traces) // self._backbone.token_bytes(self._backbone.depth)
        for alike in self._by_gates(traces):
            for some in split([traces[row] for row in alike], max_tokens, self._backbone.shares_prefixes)[0]:
                rows = [alike[row] for row in some]
                scores = self._score(traces, rows, 0, SharedPrefix(), head)
                logp[rows, : scores.logp.shape[1]] = scores.logp
                entropy[rows, : scores.logp.shape[1]] = scores.entropy
        return logp, entropy

    def _micro_batches(self, traces: Sequence[Trace], fewest: bool) -> Iterator[Scores]:
        *_, recompute, prefix_ids, batches = self._plan(traces, fewest)
        # A prefix within the short context is computed in two ways, if any sequence goes beyond it.
        two_ways = len(prefix_ids) <= self._short_context < _longest(traces)
        worthwhile = prefix_ids and len(batches) > 1 and not two_ways
        prefix = self._cached_prefix(prefix_ids, recompute) if worthwhile else SharedPrefix()
        for rows in batches:
            scores = self._score(traces, rows, recompute, prefix, self._head)
            yield scores._replace(tokens=scores.tokens - (0 if rows is batches[0] else prefix.length))
        prefix.backward()

    def _plan(self, traces: Sequence[Trace], fewest: bool) -> MemoryPlan:
        return plan(self._backbone, traces, self._memory_for(traces), fewest)

    def _memory_for(self, traces: Sequence[Trace]) -> int:
        """The memory for one tree. Replies on both sides of the short context make two."""
        earliest = min(reply.choices[0].position for trace in traces for reply in trace)
        return self._memory_bytes // (2 if earliest < self._short_context < _longest(traces) else 1)

    def _cached_prefix(self, tokens: Ids, recompute: int) -> SharedPrefix:
        self._backbone(
            Tree.of([tokens]), np.array([len(tokens) - 1]), recompute, recorder := PrefixRecorder()
        )
        return CachedPrefix(recorder)

    def _score(
        self, traces: Sequence[Trace], rows: list[int], recompute: int, prefix: SharedPrefix, head: AnyHead
    ) -> Scores:
        chosen = [traces[row] for row in rows]
        width, trees = width_of(chosen), list[Tree]()
        token_draws, tokens, flat_indices = [], [], []
        for side in sides(chosen, self._short_context):
            start = sum(map(len, trees))
            trees.append(Tree.of(reply.inputs for _, reply in side))
            for row, reply in side:
                path = trees[-1].paths[reply.inputs]
                for choice in reply.choices:
                    node = start + int(path[choice.position])
                    token_draws.append(Draw(choice.options, node, reply.temperature, choice.allowed))
                    tokens.append(choice.token)
                    flat_indices.append(row * width + choice.column)

        draws = {draw: index for index, draw in enumerate(sorted(set(token_draws)))}
        draw, token, flat_index = torch.tensor(
            [[draws[d] for d in token_draws], tokens, flat_indices], device=self._device
        )
        hidden = self._hidden(trees, np.array([draw.node for draw in draws]), recompute, prefix)
        logp, entropy = head(hidden, list(draws), draw, token)

        def to_rows(values: Tensor) -> Tensor:
            return values.new_zeros(len(rows) * width).index_copy(0, flat_index, values).view(-1, width)

        computed = sum(map(len, trees))
        return Scores(rows, to_rows(logp), to_rows(entropy), to_rows(flat_index >= 0), computed)

    def _hidden(self, trees: list[Tree], nodes: Indices, recompute: int, prefix: SharedPrefix) -> Tensor:
        """The final hidden state at each of `nodes`, which are numbered through one or two trees."""
        if len(trees) == 1:
            return self._backbone(trees[0], nodes, recompute, prefix)
        later = nodes >= len(trees[0])
        short = self._backbone(trees[0], nodes[~later], recompute, prefix)
        long = self._backbone(trees[1], nodes[later] - len(trees[0]), recompute, prefix)
        return torch.cat((short, long))[later.argsort(kind="stable").argsort()]


def _backbone_for(network: Network, lora: Lora | None) -> Backbone | StackedBackbone:
    if network.findings.obstacle:
        check_trainable(network)
        return FlatBackbone(network, lora)
    if network.kernels and stacks(network):
        return StackedBackbone(network, network.kernels, lora)
    return TreeBackbone(network, lora)


def _longest(traces: Sequence[Trace]) -> int:
    return max(len(reply.inputs) for trace in traces for reply in trace)


def width_of(traces: Sequence[Trace]) -> int:
    return max(trace[-1].choices[-1].column for trace in traces) + 1
