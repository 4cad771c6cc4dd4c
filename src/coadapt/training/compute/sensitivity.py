"""How far an optimiser step moves a model's probabilities. Models differ in this tenfold and more.

Adam's first step changes every factor of the adapter by the learning rate. So it changes a text's
log-probability by that rate times the sum of the gradient's magnitudes.
"""

import math
from weakref import WeakKeyDictionary

import torch

from coadapt.core.chat import Tokens
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.network import Network
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.trace import Tracer

USUAL = 850.0
"""The sensitivity of SmolLM2-135M, on which the methods' learning rates were chosen."""

_MEMORY_BYTES = 10**9
_PROMPT = "A customer asks where her order is. It left the warehouse on Monday. Write her a short reply.\n"
_REPLY = (
    "Thank you for writing to us. Your order left our warehouse on Monday, and should reach you within three "
    'working days. You can follow it with {"order": 4417, "status": "shipped"}. If it has not come by '
    "Friday, please tell us, and we will send another or pay you back."
)

_measured: WeakKeyDictionary[Network, float] = WeakKeyDictionary()


def sensitivity(network: Network) -> float:
    """The change in a fixed text's mean log-probability for each unit of a new adapter's learning rate."""
    encoded = network.tokenizer.encode(_PROMPT), network.tokenizer.encode(_REPLY, add_special_tokens=False)
    prompt, reply = (tuple(id for id in ids if id < network.vocabulary) for ids in encoded)
    trace = Tracer(network)([Tokens(prompt=prompt, reply=reply, logp_sampled=(), temperature=1)])
    lora = Lora(Adapter.fresh(network, rank=16, alpha=32, seed=0), network.device)
    with torch.enable_grad():
        for scores in Policy(network, lora, _MEMORY_BYTES).micro_batches([trace]):
            scores.logp.mean().backward()
    return float(lora.gradient.norm(1))


def calibration(network: Network) -> float:
    """The factor for a learning rate. It is a power of two, so that rounding rarely changes it."""
    if network not in _measured:
        _measured[network] = sensitivity(network)
    return float(2.0 ** -round(math.log2(max(1.0, _measured[network] / USUAL))))
