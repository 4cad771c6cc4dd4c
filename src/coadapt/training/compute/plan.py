"""How a step's episodes are fitted into memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from coadapt.training.compute.backbone import Backbone
from coadapt.training.compute.stacked import StackedBackbone
from coadapt.training.compute.trace import Trace, split, stem_of
from coadapt.training.compute.tree import Ids

# To hold this many tokens fewer at once is worth computing one more.
_HELD_FOR_ONE = 8
# A stem's keys and values are also held cut from their graph, as a gradient, and joined to a batch's own.
_ENTRY_COPIES = 3


class MemoryPlan(NamedTuple):
    """`stem` is computed once for all the `batches`, and the first `recompute` layers twice."""

    excess_bytes: int
    cost: float
    recompute: int
    stem: Ids
    batches: list[list[int]]


def plan(
    body: Backbone | StackedBackbone, traces: Sequence[Trace], memory_bytes: int, fewest: bool
) -> MemoryPlan:
    """The cheapest way to fit: splitting repeats shared prefixes, and recomputing a layer adds a pass.

    Unless the `fewest` batches are wanted, episodes are also parted wherever that costs next to nothing.
    """
    enough, depth = math.inf if fewest else body.enough_tokens, body.depth

    def planned(recompute: int, stem: Ids, parted_at: float) -> MemoryPlan:
        each = body.token_bytes(recompute)
        left = memory_bytes - len(stem) * (each + _ENTRY_COPIES * body.entry_bytes)
        batches, sizes = split(traces, left // each, body.shares_prefixes, len(stem), parted_at)
        held = 0 if math.isinf(enough) else (len(stem) + max(sizes)) / _HELD_FOR_ONE
        cost = (len(stem) + sum(sizes) + held) * (2 * depth + recompute)
        return MemoryPlan(max(max(sizes) * each - left, 0), cost, recompute, stem, batches)

    stem, plans = stem_of(traces) if body.shares_prefixes else (), list[MemoryPlan]()
    (least,) = split(traces, math.inf, body.shares_prefixes)[1]
    for recompute in sorted({depth * eighths // 8 for eighths in range(9)}):
        if plans and min(plans)[:2] <= (0, least * (2 * depth + recompute)):
            break
        plans += [planned(recompute, (), math.inf), planned(recompute, stem, enough)]
    return min(plans)
