"""The optimiser step that a recipe's `step` part is given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from coadapt.core.errors import BadInput
from coadapt.models.local.adapter import Factors
from coadapt.models.local.anatomy import decoder_of
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.network import Network
from coadapt.training.batch import Batch
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.objective import Rows, total_loss
from coadapt.training.compute.policy import Policy
from coadapt.training.parts.losses import Likelihood
from coadapt.training.slots import Term


@dataclass
class RuledStep:
    """It implements `OptimiserStep`. `lora.gradient` has the loss's gradient when it is made."""

    network: Network
    lora: Lora
    policy: Policy
    rows: Rows
    terms: Sequence[Term]
    weight: Tensor
    backward: Callable[[Sequence[Term], Rows, Tensor], object]
    """Leaves the gradient of some terms in `lora.gradient`."""
    descend: Callable[[], object]
    """Takes a step of Adam along `lora.gradient`."""

    def __post_init__(self) -> None:
        self._whole = self.lora.gradient.clone()

    @property
    def batch(self) -> Batch:
        return self._scored.batch

    def gradient(self, tokens: Tensor | None = None) -> Tensor:
        return self._whole if tokens is None else self._gradient(self.terms, self.rows, self.weight * tokens)

    def pull(self, weights: Tensor) -> Tensor:
        return self._gradient([Likelihood()], self.rows.but(advantage=-weights), torch.ones_like(self.weight))

    def trying(self, change: Tensor) -> tuple[Batch, float]:
        rows, before = self._scored, self.lora.vector.clone()
        self.lora.vector.add_(change)
        batch = rows.scored_by(self.policy).batch
        self.lora.vector.copy_(before)
        return batch, total_loss(self.terms, batch, self.weight).item()

    def active(self, tokens: Tensor, share: float) -> Tensor:
        strongest = {
            mlp: torch.zeros_like(total).index_fill(0, total.topk(math.ceil(share * len(total))).indices, 1)
            for mlp, total in self._activations(tokens).items()
        }

        def keep(name: str, factors: Factors) -> None:
            mlp, _, layer = name.rpartition(".")
            units = strongest.get(mlp, factors.a.new_zeros(1))
            factors.a.mul_(units if layer == "down_proj" else 0)
            factors.b.mul_(units[:, None] if layer in ("gate_proj", "up_proj") else 0)

        # At first B is 0, so that no A has a gradient. The units' own rows of B are where learning starts.
        return self.lora.mask(keep)

    def move(self, change: Tensor) -> None:
        self.lora.vector.add_(change)
        self.lora.optimiser["steps"].add_(1)

    def adam(self, gradient: Tensor, only: Tensor) -> None:
        before = self.lora.vector.clone()
        self.lora.gradient.copy_(gradient)
        self.descend()
        self.lora.vector.copy_(self.lora.vector.where(only != 0, before))

    @cached_property
    def _scored(self) -> Rows:
        return self.rows.scored_by(self.policy)

    def _gradient(self, terms: Sequence[Term], rows: Rows, weight: Tensor) -> Tensor:
        self.backward(terms, rows, weight)
        return self.lora.gradient.clone()

    @torch.no_grad()
    def _activations(self, tokens: Tensor) -> dict[str, Tensor]:
        """For each MLP, every unit's positive activation, summed over the states that chose `tokens`."""
        adapter, totals, positions = self.lora.adapter, dict[str, Tensor](), list[int]()
        if not (mlps := [name.rpartition(".")[0] for name in adapter.factors if name.endswith(".down_proj")]):
            raise BadInput(f"{self.network.name!r} has no gated MLPs to choose units in. Use another method.")
        model = plain_twin(
            self.network, adapter.gated(self.rows.traces[0][0].gates) if adapter.experts else adapter
        )

        def add(mlp: str, module: object, inputs: Any) -> None:
            totals[mlp] = inputs[0][0, positions].float().relu().sum(0) + totals.get(mlp, 0)

        for mlp in mlps:
            model.get_submodule(f"{mlp}.down_proj").register_forward_pre_hook(partial(add, mlp))
        for trace, wanted in zip(self.rows.traces, tokens.tolist(), strict=True):
            for reply in trace:
                positions[:] = [choice.position for choice in reply.choices if wanted[choice.column]]
                if positions:
                    decoder_of(model)(
                        torch.tensor([reply.inputs], device=self.network.device), use_cache=False
                    )
        return totals
