"""Langevin dynamics on a reply's logits, through a model and a reward model that share a vocabulary."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from coadapt.core.errors import BadInput
from coadapt.models.local.classifier import read_classifier
from coadapt.models.local.forcing import forced
from coadapt.models.local.network import Network


class SoftReward:
    """A reward model with one output, which reads mixtures of tokens."""

    def __init__(self, name: str, network: Network) -> None:
        model, tokenizer = read_classifier(name)
        if model.config.num_labels != 1 or tokenizer.get_vocab() != network.tokenizer.get_vocab():
            raise BadInput(
                f"{name!r} is no reward model with the vocabulary of {network.name!r}. Train one on that "
                "model, with `coadapt train --method bradley-terry`."
            )
        self._model, self._network = model.to(network.device).eval().requires_grad_(False), network

    def value(self, model: Any, prompt: Sequence[int], tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood under `model` and the reward of a reply, as [place, vocabulary] mixtures."""
        network, ids = self._network, torch.tensor(prompt, device=tokens.device)

        def embedded(of: Any) -> Tensor:
            rows = of.get_input_embeddings()(torch.arange(network.vocabulary, device=tokens.device)).float()
            return torch.cat([rows[ids], tokens @ rows])[None]

        read = model(inputs_embeds=embedded(network.model)[:, :-1].to(network.precision), use_cache=False)
        logp = read.logits[0, len(prompt) - 1 :, : network.vocabulary].float().log_softmax(-1)
        return (tokens * logp).sum(), self._model(inputs_embeds=embedded(self._model)).logits[0, 0]

    def climb(
        self, model: Any, prompt: Sequence[int], reply: Sequence[int], alpha: float, **how: Any
    ) -> tuple[tuple[int, ...], float]:
        """The best reply that `langevin` meets on its way from this one, and its value."""

        def value(tokens: Tensor) -> Tensor:
            logp, reward = self.value(model, prompt, tokens)
            return logp + alpha * reward

        with torch.no_grad():
            logits = forced(self._network, model, prompt, reply)
            logits[range(len(reply)), list(reply)] = logits.amax(-1) + 0.5
        return langevin(value, logits, **how)


def langevin(
    value: Callable[[Tensor], Tensor], logits: Tensor, steps: int, rate: float, noise: float, seed: int
) -> tuple[tuple[int, ...], float]:
    """Climb `value` by noisy steps. It sees the likeliest tokens, and its gradient is a softmax's."""
    generator, met = torch.Generator().manual_seed(seed % 2**63), {}
    for _ in range(steps + 1):
        soft = (logits := logits.detach().requires_grad_()).softmax(-1)
        hard = torch.zeros_like(soft).scatter(1, ids := soft.argmax(-1, keepdim=True), 1)
        reached = value(hard + soft - soft.detach())
        met[tuple(ids[:, 0].tolist())] = reached.item()
        (slope,) = torch.autograd.grad(reached, logits)
        logits = logits + rate * slope + noise * torch.randn(logits.shape, generator=generator).to(logits)
    return max(met.items(), key=lambda pair: pair[1])
