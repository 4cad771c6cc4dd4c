"""Parts for the `step` slot, which changes the weights in place of Adam."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field, FiniteFloat

from coadapt.training.parts.penalties import kl_estimate
from coadapt.training.slots import OptimiserStep, StepRule

if TYPE_CHECKING:
    from torch import Tensor

BACKTRACKS = 10


class NaturalGradient(StepRule):
    """TRPO's step: along the natural gradient, as far as a bound on the KL divergence allows.

        change = -sqrt(2 * bound / (d' F d)) * d,  where (F + damping) d = gradient

    F is the Fisher matrix of the sampled tokens, and d is found by conjugate gradient. The change is halved
    until the loss falls and the mean KL per token is within `bound`. Each iteration costs three passes.

    Example:
        ```toml
        [train]
        method = "trpo"
        step = { use = "natural_gradient", bound = 0.02 }
        ```
    """

    uses_old = True
    bound: FiniteFloat = Field(default=0.01, gt=0)
    """The largest mean KL per token from the policy before the step."""
    iterations: int = Field(default=10, ge=1, le=100)
    """The number of iterations of conjugate gradient."""
    damping: FiniteFloat = Field(default=0.1, gt=0)
    """What is added to the diagonal of F."""

    def __call__(self, step: OptimiserStep) -> None:
        if not (gradient := step.gradient()).any():
            return
        direction = conjugate_gradient(
            lambda v: _fisher(step, v) + self.damping * v, gradient, self.iterations
        )
        curvature = float(direction @ _fisher(step, direction))
        change = -direction * math.sqrt(2 * self.bound / max(curvature, 1e-30))
        before = step.trying(0 * change)[1]
        for halvings in range(BACKTRACKS):
            after, loss = step.trying(change / 2**halvings)
            if loss < before and kl_estimate(step.batch.logp - after.logp)[after.mask].mean() <= self.bound:
                step.move(change / 2**halvings)
                return


class Decoupled(StepRule):
    """Lets the names of actions and their arguments each change only the MLP units that they excite most.

        gradient = units(names) * gradient(names) + units(arguments) * gradient(arguments)

    The units are chosen in each step, on the episodes with a positive advantage. This is after CAPO.

    Example:
        ```toml
        [train]
        method = "grpo"
        step = { use = "decoupled", share = 0.3, names = '^(\\w+)' }
        ```
    """

    share: float = Field(default=0.5, gt=0, le=1)
    """The share of each layer's units that each kind of token may change."""
    names: re.Pattern[str] = re.compile(r'"name":\s*"([^"]+)|(\w+)\(|^\s*(\w+)')
    """Finds the names in a reply. By default they are those of calls, and the first word."""

    def __call__(self, step: OptimiserStep) -> None:
        names, good = step.batch.matching(self.names), step.batch.advantage > 0
        kinds = [names, step.batch.mask & ~names]
        units = [step.active(kind & good, self.share) for kind in kinds]
        first, second = (its * step.gradient(kind) for its, kind in zip(units, kinds, strict=True))
        step.adam(first + second, only=units[0] + units[1])


def conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor, iterations: int) -> Tensor:
    """Solve `product(x) = target`, for a symmetric and positive `product`."""
    x, residual, direction = 0 * target, target, target
    for _ in range(iterations):
        moved, size = product(direction), residual @ residual
        if size < 1e-12 * (target @ target) or direction @ moved <= 0:
            break
        length = size / (direction @ moved)
        x, residual = x + length * direction, residual - length * moved
        direction = residual + (residual @ residual) / size * direction
    return x


def _fisher(step: OptimiserStep, vector: Tensor) -> Tensor:
    """`J' J vector / tokens`, where J is the Jacobian of `logp`. `J vector` is a central difference."""
    small = 0.02 / float(vector.norm())
    slopes = (step.trying(small * vector)[0].logp - step.trying(-small * vector)[0].logp) / (2 * small)
    return step.pull(slopes / step.batch.mask.sum())
