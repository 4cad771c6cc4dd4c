"""Trains an adapter whose experts each request turns on or off."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch import Tensor

from coadapt.core.chat import Gates
from coadapt.models.local.adapter import SHARED, Factors
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.trace import Trace
from coadapt.training.settings import Experts


class Gating:
    """The model computes with `gated`, a copy of the adapter with each column of B times its gate."""

    def __init__(self, lora: Lora) -> None:
        self._lora, self.gated = lora, Lora(lora.adapter, lora.vector.device)

    def each(self, traces: Sequence[Trace]) -> Iterator[list[int]]:
        """Yield the rows that share their gates. Their gradient is passed on when the next are asked for."""
        alike: dict[Gates, list[int]] = defaultdict(list)
        for row, trace in enumerate(traces):
            alike[trace[0].gates].append(row)
        for gates, rows in alike.items():
            scales = self._scales(gates)
            self.gated.vector.copy_(self._lora.vector).mul_(scales)
            self.gated.gradient.zero_()
            yield rows
            self._lora.gradient.addcmul_(self.gated.gradient, scales)

    def _scales(self, gates: Gates) -> Tensor:
        shares = self._lora.adapter.shares(gates).to(self._lora.vector)
        return self._lora.mask(lambda _, factors: factors.b.mul_(shares))


def trainable(lora: Lora, settings: Experts | None) -> Tensor:
    """1 at the weights that may change, and 0 at the others."""
    adapter = lora.adapter
    depths = {name: int(found[1]) for name in adapter.factors if (found := re.search(r"\.(\d+)\.", name))}
    first = max(depths.values(), default=0) + 1 - settings.layers if settings and settings.layers else 0
    is_shared = adapter.shares(()).to(lora.vector)

    def freeze(name: str, factors: Factors) -> None:
        own = (1 - is_shared) * (depths.get(name, 0) >= first)
        columns = own + is_shared * bool(settings and settings.shared and SHARED in adapter.experts)
        factors.a.mul_(columns[:, None])
        factors.b.mul_(columns)

    return lora.mask(freeze)
