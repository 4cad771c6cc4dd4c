"""The machine's matrix speed, which prefill and training are held against."""

import time
from collections.abc import Callable

from coadapt.models.local.network import Network, native_dtype
from coadapt.models.local.products import Packed

import torch  # isort: skip

SIZE, TRIES = 1536, 6


def matrix_speed(network: Network) -> float:
    """Operations a second on a large square product: torch's best, or our own loop's if that is faster."""
    square = torch.randn(SIZE, SIZE)
    native = square.to(native_dtype(network.device))
    products: list[Callable[[], object]] = [lambda: native @ native.T]
    if network.kernels:
        packed = Packed(network.kernels, square.to(network.dtype))
        products.append(lambda: packed(square))
    return 2 * SIZE**3 / min(_seconds(product) for product in products for _ in range(TRIES))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
