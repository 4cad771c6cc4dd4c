"""How a step's episodes are fitted into memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from coadapt.training.compute.backbone import Backbone
from coadapt.training.compute.stacked import StackedBackbone
from coadapt.training.compute.trace import Trace, common_prefix, split
from coadapt.training.compute.tree import Ids

# Holding this many fewer tokens in memory at once is worth computing one more token.
_HELD_TOKENS_PER_COMPUTED = 8
# The prefix's keys and values are also held detached, as a gradient, and joined to a batch's own.
_ENTRY_COPIES = 3


class MemoryPlan(NamedTuple):
    """`prefix` is computed once for all the `batches`. The first `recompute` layers are computed twice."""

    excess_bytes: int
    cost: float
    recompute: int
    prefix: Ids
    batches: list[list[int]]


def plan(
    backbone: Backbone | StackedBackbone, traces: Sequence[Trace], memory_bytes: int, fewest: bool
) -> MemoryPlan:
    """Find the cheapest plan that fits in memory.

    Splitting a step repeats shared prefixes, and recomputing a layer adds a forward pass through it. Unless
    the `fewest` micro-batches are wanted, the step is also split wherever that costs almost nothing.
    """
    enough, depth = math.inf if fewest else backbone.enough_tokens, backbone.depth

    def planned(recompute: int, prefix: Ids, split_at: float) -> MemoryPlan:
        token_bytes = backbone.token_bytes(recompute)
        free_bytes = memory_bytes - len(prefix) * (token_bytes + _ENTRY_COPIES * backbone.entry_bytes)
        batches, sizes = split(
            traces, free_bytes // token_bytes, backbone.shares_prefixes, len(prefix), split_at
        )
        held = 0 if math.isinf(enough) else (len(prefix) + max(sizes)) / _HELD_TOKENS_PER_COMPUTED
        cost = (len(prefix) + sum(sizes) + held) * (2 * depth + recompute)
        return MemoryPlan(max(max(sizes) * token_bytes - free_bytes, 0), cost, recompute, prefix, batches)

    prefix, plans = common_prefix(traces) if backbone.shares_prefixes else (), list[MemoryPlan]()
    (least,) = split(traces, math.inf, backbone.shares_prefixes)[1]
    for recompute in sorted({depth * eighths // 8 for eighths in range(9)}):
        if plans and min(plans)[:2] <= (0, least * (2 * depth + recompute)):
            break
        plans += [planned(recompute, (), math.inf), planned(recompute, prefix, enough)]
    return min(plans)
