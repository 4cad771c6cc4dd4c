"""What the cluster has to offer, and what to ask Ray for."""

import math
from dataclasses import dataclass
from typing import Self

import ray

from coadapt.core.errors import Outage

CPU = 0.01
"""Workers and trainers take turns on a node's cores, so neither reserves them."""
REPLICA_GPU, TRAINER_GPU = 0.51, 0.49
"""Two replicas never fit on one GPU, and a replica and a trainer do."""


@dataclass(frozen=True)
class ClusterResources:
    """`cpus` are those of the smallest node. `gpus` is 0 where the model has no use for any."""

    nodes: int
    cpus: int
    gpus: int

    @classmethod
    def now(cls, wants_gpus: bool) -> Self:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise Outage("No node of the cluster has a CPU. Start one, and run the same command again.")
        if wants_gpus:
            nodes = [node for node in nodes if node.get("GPU")] or nodes
        gpus = sum(int(node.get("GPU", 0)) for node in nodes) if wants_gpus else 0
        return cls(len(nodes), int(min(node["CPU"] for node in nodes)), gpus)

    def __len__(self) -> int:
        return self.gpus or self.nodes

    def threads(self, processes: int) -> int:
        """For each of this many processes, spread over the nodes."""
        return max(self.cpus // math.ceil(processes / self.nodes), 1)

    def resources(self, gpu: float) -> dict[str, float]:
        return {"CPU": CPU} | ({"GPU": gpu} if self.gpus else {})
