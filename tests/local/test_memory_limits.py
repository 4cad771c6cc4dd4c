import pytest
import torch

from coadapt.models.local.limits import MemoryLimits


@pytest.mark.parametrize(
    ("device", "free", "given", "cache", "activations"),
    [
        ("cpu", 70e9, None, 0.75 * 2**30, 1.5e9),
        ("cuda", 70e9, None, 14e9, 21e9),
        ("cuda", 2e9, None, 0.75 * 2**30, 1.5e9),
        ("cuda", 70e9, 0.5, 2**29, 0.5e9),
    ],
)
def test_a_limit_that_is_not_given_follows_the_device(monkeypatch, device, free, given, cache, activations):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 80e9))

    memory = MemoryLimits(torch.device(device))

    assert (memory.for_cache(given), memory.for_activations(given)) == pytest.approx((cache, activations))
