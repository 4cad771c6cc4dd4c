"""Plain passes over a given reply, which keep their gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coadapt.models.local.network import Network


def forced(network: Network, model: Any, prompt: Sequence[int], reply: Sequence[int]) -> Tensor:
    """The log-probability of every token at each place of `reply`, under a twin of the network."""
    ids = torch.tensor([[*prompt, *reply[:-1]]], device=network.device)
    logits: Tensor = model(ids, use_cache=False).logits[0, len(prompt) - 1 :, : network.vocabulary]
    return logits.float().log_softmax(-1)


def chosen(logp: Tensor, reply: Sequence[int]) -> Tensor:
    """Of what `forced` gives, the entries of the reply's own tokens."""
    return logp[range(len(reply)), list(reply)]


def padded(network: Network, reply: Sequence[int], length: int) -> tuple[int, ...]:
    """`reply`, cut to `length` or filled up with a token that ends a reply."""
    return (*reply, *[min(network.stop_ids)] * length)[:length]
