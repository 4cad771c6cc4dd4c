"""Multiplies by a frozen matrix and a LoRA adapter: y = x W' + (x down) up, where ' is the transpose.

The backward pass is the same product with everything transposed, so the sampler and the trainer share it.
"""

import struct
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from coadapt.models.local.kernels import Kernels
from coadapt.models.local.memory import mapped

# The structures and formats of `loops.h`, field for field.
_PRODUCT, _OUTER = struct.Struct("6P l 4P 5l f 0P"), struct.Struct("3P 3l")
_FLOATS, _HALVES, _PAIRS = range(3)
# Euclidean lengths of rounded rows. Their product is below 2^31, so by Cauchy-Schwarz no sum overflows.
_INPUT_LENGTH, _WEIGHT_LENGTH = 32760, 65000
_PACKED_AT_ONCE = 2**18


class AdapterFactors(NamedTuple):
    """`down` is [input, rank] and `up` is [rank, output]. Either may be padded with zeros."""

    down: Tensor
    up: Tensor


class Product(Protocol):
    def side(self, down: Tensor, up: Tensor) -> AdapterFactors:
        """The factors in the form that this product reads."""
        ...

    def __call__(
        self, x: Tensor, side: AdapterFactors | None = None, onto: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """y [..., output], summed into `onto` if there is one, and x down [row, rank]."""
        ...

    def outer(self, low: Tensor, x: Tensor) -> Tensor:
        """low' x, as [rank, column]."""
        ...


class Plain:
    """The product in torch, on any device."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight

    def side(self, down: Tensor, up: Tensor) -> AdapterFactors:
        return AdapterFactors(down.to(self._weight), up.to(self._weight))

    def __call__(
        self, x: Tensor, side: AdapterFactors | None = None, onto: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        rows = x.reshape(-1, x.shape[-1])
        y = rows @ self._weight.T if onto is None else onto.addmm_(rows, self._weight.T)
        low = rows @ side.down if side else rows[:, :0]
        return (y.addmm_(low, side.up) if side else y).view(*x.shape[:-1], -1), low

    def outer(self, low: Tensor, x: Tensor) -> Tensor:
        return low.T @ x


class Packed:
    """The product in C, for float32 inputs. A float32 matrix is multiplied in float32.

    So is a bfloat16 matrix, unless the processor multiplies 16-bit integers twice as fast. Then each row of
    the matrix and of the input is rounded to 16-bit integers, which is about ten times finer than bfloat16's
    own rounding. With `rough`, a float32 matrix is rounded in that way too.
    """

    def __init__(self, kernels: Kernels, weight: Tensor, rough: bool = False) -> None:
        self._kernels, self._lanes = kernels, kernels.lanes()
        self._outputs, self._inputs = weight.shape
        self._width = self._outputs + -self._outputs % (2 * self._lanes)
        halves = weight.dtype == torch.bfloat16
        if (halves or rough) and kernels.multiplies_pairs() and self._inputs % 2 == 0:
            self._format, self._steps = _PAIRS, self._inputs // 2
        else:
            self._format, self._steps = _HALVES if halves else _FLOATS, self._inputs
        count, panel_bytes = self._width // (2 * self._lanes), 4 * self._lanes * self._steps
        self._panels = mapped(count * panel_bytes * (1 if self._format == _HALVES else 2)).view(count, -1)
        self._scales = torch.empty(count, 2, self._lanes)
        at_once = max(_PACKED_AT_ONCE // (2 * self._lanes * self._inputs), 1)
        for part in zip(
            weight.split(2 * self._lanes * at_once),
            self._panels.split(at_once),
            self._scales.split(at_once),
            strict=True,
        ):
            self._pack(*part)
        self._alone = AdapterFactors(torch.empty(0, 0), torch.empty(0, 0))

    def side(self, down: Tensor, up: Tensor) -> AdapterFactors:
        ranks = -len(up) % self._lanes
        return AdapterFactors(_padded(down, 0, ranks), _padded(up, ranks, self._width - self._outputs))

    def __call__(
        self, x: Tensor, side: AdapterFactors | None = None, onto: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if x.shape[-1] != self._inputs or x.dtype != torch.float32:
            raise ValueError("the input does not fit the weights")
        x, rows, whole = x.contiguous(), x.numel() // self._inputs, self._width == self._outputs
        adds = onto is not None and whole and onto.is_contiguous()
        y = onto if onto is not None and adds else x.new_empty((*x.shape[:-1], self._width))
        low = x.new_empty((rows, len(side.up) if side else 0))
        words = x.new_empty(rows * (self._steps + 1)) if self._format == _PAIRS else x
        row_scales = words.data_ptr() + 4 * rows * self._steps
        places = x.data_ptr(), y.data_ptr() if adds else 0, words.data_ptr(), row_scales
        self._kernels.multiply(self.task(side, (*places, low.data_ptr(), y.data_ptr(), rows)))
        y = y if whole else y[..., : self._outputs]
        return y if onto is None or adds else onto.add_(y), low

    def task(self, side: AdapterFactors | None, rows: tuple[int, ...] = (0,) * 7) -> bytes:
        """Pack the C struct `Product`. If `rows` is left out, the C code fills in those fields itself."""
        down, up = side or self._alone
        places = [each.data_ptr() for each in (down, up, self._panels, self._scales)]
        sizes = self._inputs, self._steps, self._width, len(up)
        return _PRODUCT.pack(*rows, *places, *sizes, self._format, _INPUT_LENGTH)

    def outer(self, low: Tensor, x: Tensor) -> Tensor:
        (rows, rank), width = low.shape, x.shape[1]
        if width % (2 * self._lanes) or not x.is_contiguous():
            return low.T @ x
        total = x.new_zeros(rank, width)
        self._kernels.outer(_OUTER.pack(low.data_ptr(), x.data_ptr(), total.data_ptr(), rows, rank, width))
        return total

    def _pack(self, weight: Tensor, panels: Tensor, scales: Tensor) -> None:
        """Fill the panels of some rows of the matrix, and the rows' scales where they are rounded."""
        sides = _padded(weight, -len(weight) % (2 * self._lanes), 0).view(-1, 2, self._lanes, self._inputs)
        if self._format == _HALVES:
            words = sides.bfloat16().permute(0, 3, 2, 1)
        elif self._format == _FLOATS:
            words = sides.permute(0, 3, 1, 2)
        else:
            largest = torch.maximum(sides.amax(dim=3), -sides.amin(dim=3))
            scales.copy_(torch.maximum(sides.norm(dim=3) / _WEIGHT_LENGTH, largest / _INPUT_LENGTH) + 1e-20)
            words = (sides / scales[..., None]).round_().to(torch.int16).view(torch.int32).permute(0, 3, 1, 2)
        panels.view(words.dtype).view(words.shape).copy_(words)


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    padded = functional.pad(matrix, (0, columns, 0, rows)) if rows or columns else matrix
    return padded.contiguous().float()
