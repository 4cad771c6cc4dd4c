"""How much memory the key-value cache and the trainer's activations may take."""

import torch

CACHE_GIB, ACTIVATIONS_GB = 0.75, 1.5
"""The defaults on a CPU, and the least on any device."""
CACHE_SHARE, ACTIVATIONS_SHARE = 0.2, 0.3
"""The defaults on CUDA, as shares of what the weights leave free. The rest is for adapters and a teacher."""


class MemoryLimits:
    """Turns a setting into bytes. Make it once the weights are on `device`."""

    def __init__(self, device: torch.device) -> None:
        self._free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0

    def for_cache(self, gib: float | None) -> int:
        return int(gib * 2**30 if gib else max(CACHE_GIB * 2**30, CACHE_SHARE * self._free))

    def for_activations(self, gb: float | None) -> int:
        return int(gb * 1e9 if gb else max(ACTIVATIONS_GB * 1e9, ACTIVATIONS_SHARE * self._free))
