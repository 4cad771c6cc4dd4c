"""The progress advantage: what training did to the probability of each reply."""

from collections.abc import Sequence
from pathlib import Path

from coadapt.core.episode import ModelStep
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.network import Network
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.trace import Tracer


def log_ratios(network: Network, weights: Path, steps: Sequence[ModelStep]) -> list[float]:
    """`log(pi / base)` of each reply. It is 0 for another model's, and for one with no choice in it."""
    tracer, memory_bytes = Tracer(network), network.memory.for_activations(None)
    trained, base = (
        Policy(network, lora, memory_bytes) for lora in (Lora(Adapter.read(weights), network.device), None)
    )
    traces = [tracer([step.reply.tokens] if step.reply.tokens else [], step.request.gates) for step in steps]
    return [(trained.logp([trace]) - base.logp([trace])).sum().item() if trace else 0.0 for trace in traces]
