"""A separate value network: an adapter of its own on the same frozen weights, with a scalar head."""

from collections.abc import Sequence

from torch import Tensor

from coadapt.models.local.adapter import Adapter
from coadapt.models.local.network import Network
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.scalar import with_head
from coadapt.training.compute.trace import Trace
from coadapt.training.settings import TrainSettings


class ValueNetwork:
    def __init__(self, network: Network, recipe: TrainSettings, seed: int) -> None:
        start = with_head(Adapter.fresh(network, recipe.rank, recipe.alpha, seed), network, seed)
        self._lora = Lora(start, network.device)
        self.tensors = {
            f"critic.{k}": v for k, v in {"vector": self._lora.vector, **self._lora.optimiser}.items()
        }
        self._model = Policy(network, self._lora, network.memory.for_activations(recipe.memory_gb))
        self._learning_rate, self._max_norm = recipe.critic_learning_rate, recipe.max_grad_norm

    def values(self, traces: Sequence[Trace]) -> Tensor:
        """The value of the state before each token, [episode, token]."""
        return self._model.logp(traces)

    def step(self, traces: Sequence[Trace], target: Tensor, calibration: float) -> float:
        """One step on mean (V - target)^2 / 2, wherever the target is a number. Returns that loss."""
        count, total = max(int(target.isfinite().sum()), 1), 0.0
        self._lora.gradient.zero_()
        for values in self._model.micro_batches(traces):
            wanted = target[values.rows, : values.logp.shape[1]]
            loss = (values.logp - wanted)[~wanted.isnan()].square().sum() / (2 * count)
            loss.backward()
            total += loss.item()
        self._lora.step(total, calibration * self._learning_rate, self._max_norm)
        return total
