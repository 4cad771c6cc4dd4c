"""The trainable factors of an adapter, and Adam over them."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.optim.adam import adam

from coadapt.core.errors import RunFailed
from coadapt.models.local.adapter import Adapter, Factors


class Lora:
    """Every factor is a view of one float32 vector and every gradient of another, so a step is one kernel."""

    def __init__(self, start: Adapter, device: torch.device) -> None:
        factors = [factor for _, pair in sorted(start.factors.items()) for factor in pair]
        self.vector = torch.cat([factor.flatten() for factor in factors]).to(device)
        self.gradient = torch.zeros_like(self.vector)
        self.adapter = replace(start, factors=_views(self.vector, start))
        self.gradients = _views(self.gradient, start)
        self.optimiser = {
            "steps": torch.zeros((), device=device),
            "mean": torch.zeros_like(self.vector),
            "square": torch.zeros_like(self.vector),
        }

    @property
    def steps(self) -> int:
        return int(self.optimiser["steps"])

    def mask(self, of: Callable[[str, Factors], object]) -> Tensor:
        """A vector of ones like `vector`, after `of(name, factors)` has changed each layer's part of it."""
        vector = torch.ones_like(self.vector)
        for name, factors in _views(vector, self.adapter).items():
            of(name, factors)
        return vector

    def checked_norm(self, loss: float) -> float:
        norm: float = self.gradient.norm().item()
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise diverged(f"the loss is {loss:g} and the gradient's norm {norm:g}")
        return norm

    def step(self, loss: float, learning_rate: float, max_norm: float) -> float:
        """One step of Adam along `gradient`, clipped, with no weight decay. Returns the gradient's norm."""
        if (norm := self.checked_norm(loss)) > max_norm:
            self.gradient.mul_(max_norm / norm)
        adam(
            [self.vector],
            [self.gradient],
            [self.optimiser["mean"]],
            [self.optimiser["square"]],
            [],
            [self.optimiser["steps"]],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        return norm


def diverged(sign: str) -> RunFailed:
    return RunFailed(
        f"Training diverged: {sign}. The last good weights are kept. Lower `learning_rate` under [train]."
    )


def _views(vector: Tensor, like: Adapter) -> dict[str, Factors]:
    pairs = sorted(like.factors.items())
    pieces = iter(vector.split([factor.numel() for _, pair in pairs for factor in pair]))
    return {name: Factors(*(next(pieces).view(factor.shape) for factor in pair)) for name, pair in pairs}
