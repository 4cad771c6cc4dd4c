"""Sums of adapters, and adapters side by side. This works on weight changes B A, never on A and B apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch.nn import functional

from coadapt.models.local.adapter import Adapter, Factors

Sum = Sequence[tuple[float, Adapter]]
"""A weighted sum of adapters' weight changes."""


def summed(terms: Sum, rank: int | None = None) -> Adapter:
    """The sum. It is exact at the sum of the ranks, and otherwise the best that `rank` allows."""
    whole = sum(adapter.rank for _, adapter in terms)
    names = dict.fromkeys(name for _, adapter in terms for name in adapter.factors)
    having = {name: [(w, adapter) for w, adapter in terms if name in adapter.factors] for name in names}
    exact = Adapter({name: _at_rank(stacked(name, its), whole) for name, its in having.items()}, whole, whole)
    if rank is None or rank == whole:
        return exact
    cut = Adapter({name: _at_rank(pair, rank) for name, pair in exact.factors.items()}, rank, rank)
    for name in names:
        blend(cut, name, [(1.0, exact)])
    return cut


def rescaled(adapter: Adapter, scale: float) -> Adapter:
    """The same weight change, with `alpha / rank` equal to `scale`."""
    factors = {name: Factors(a, b * (adapter.scale / scale)) for name, (a, b) in adapter.factors.items()}
    return replace(adapter, factors=factors, alpha=scale * adapter.rank)


def side_by_side(experts: Mapping[str, Adapter]) -> Adapter:
    """One adapter with these as its experts. It has the scale of the first."""
    rank, scale = max(one.rank for one in experts.values()), next(iter(experts.values())).scale
    padded = [
        Adapter({name: _at_rank(pair, rank) for name, pair in one.factors.items()}, rank, one.scale * rank)
        for one in experts.values()
    ]
    return replace(rescaled(summed([(1.0, one) for one in padded]), scale), experts=tuple(experts))


def blend(into: Adapter, name: str, terms: Sum) -> None:
    """Set the layer `name` of `into` to the best approximation of the sum that its rank allows."""
    a, b = stacked(name, terms)
    (left, left_core), (right, right_core) = torch.linalg.qr(b.cpu()), torch.linalg.qr(a.T.cpu())
    u, values, v = torch.linalg.svd(left_core @ right_core.T, full_matrices=False)
    kept, factors = min(into.rank, len(values)), into.factors[name]
    # As in a new adapter, A's rows have a fixed norm and B holds the scale, so every rank gets a gradient.
    factors.a[:kept] = (v @ right.T)[:kept]
    factors.b.zero_()[:, :kept] = (left @ u * values / into.scale)[:, :kept]


def stacked(name: str, terms: Sum) -> Factors:
    a = torch.cat([adapter.factors[name].a for _, adapter in terms])
    return Factors(a, torch.cat([w * adapter.scale * adapter.factors[name].b for w, adapter in terms], dim=1))


def _at_rank(pair: Factors, rank: int) -> Factors:
    """A copy that is cut to `rank`, or filled up with zeros."""
    more = rank - len(pair.a)
    return Factors(functional.pad(pair.a, (0, 0, 0, more)), functional.pad(pair.b, (0, more)))
