"""Counts the cluster's nodes, CPUs and GPUs, and says what to request from Ray."""

import math
from dataclasses import dataclass
from typing import Self

import ray

from coadapt.core.errors import Outage

CPU = 0.01
"""The CPU that a worker or trainer requests. It is tiny, because they take turns on a node's cores."""
REPLICA_GPU, TRAINER_GPU = 0.51, 0.49
"""The shares of a GPU to request. A model replica and a trainer fit on one, and two replicas do not."""


@dataclass(frozen=True)
class ClusterResources:
    """The cluster's size. `cpus` is that of the smallest node, and `gpus` is 0 if the model needs none.

    Its length is the number of GPUs, or else the number of nodes.
    """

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
        """Return the threads that each process may use, if this many are spread over the nodes."""
        return max(self.cpus // math.ceil(processes / self.nodes), 1)

    def resources(self, gpu: float) -> dict[str, float]:
        return {"CPU": CPU} | ({"GPU": gpu} if self.gpus else {})
