"""The two C stages of a layer, with their backward passes, as autograd functions."""

import struct
from ctypes import c_long
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from coadapt.models.local.kernels import Kernels
from coadapt.models.local.memory import floats
from coadapt.models.local.network import Network
from coadapt.models.local.stack import Stack, keeps_halves
from coadapt.training.layers import apply
from coadapt.training.lora import Lora

# As in `layer_back.c`: its structures, and the order in which each stage writes its gradients.
_FACTOR, _SHARES = struct.Struct("P 5l"), struct.Struct("2P 3l")
_LEARNED = {
    "enter_back": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "leave_back": ("mlp.down_proj", "mlp.up_proj", "mlp.gate_proj", "self_attn.o_proj"),
}


class Widths:
    """How many floats a token has in each of a layer's tensors. `entering` and `leaving` are what is kept."""

    def __init__(self, network: Network, rank: int) -> None:
        layer = network.model.base_model.layers[0]
        attention = layer.self_attn
        self.hidden: int = attention.q_proj.in_features
        self.queries: int = attention.q_proj.out_features
        self.keys: int = attention.k_proj.out_features
        self.channels: int = attention.head_dim
        gated: int = layer.mlp.gate_proj.out_features * (1 if keeps_halves(network) else 2)
        self.entering: int = 3 * rank + (self.queries + self.keys if hasattr(attention, "q_norm") else 0)
        self.leaving: int = 4 * rank + self.hidden + gated


class Stages:
    """Under the adapter in `lora` as it now is. Its gradients go straight into their buffers."""

    def __init__(self, network: Network, kernels: Kernels, lora: Lora | None) -> None:
        self._kernels, adapter = kernels, lora.adapter if lora else None
        self.stack = Stack(network, kernels, adapter)
        self.widths = Widths(network, self.stack.rank)
        if lora and torch.is_grad_enabled():
            self._transposed = Stack(network, kernels, adapter, transposed=True)
            self._factors = {
                (stage, layer): _described(
                    lora, [f"model.layers.{layer}.{x}" for x in names], self.stack.rank
                )
                for stage, names in _LEARNED.items()
                for layer in range(len(self.stack.sights))
            }

    def enter(self, layer: int, hidden: Tensor, cosine: Tensor, sine: Tensor) -> tuple[Tensor, ...]:
        """`hidden` again, for `leave`, and then the queries, keys and values as [token, head, channel]."""
        return tuple(apply(_Enter, self, layer, hidden, cosine, sine))

    def leave(self, layer: int, hidden: Tensor, mixed: Tensor) -> Tensor:
        return apply(_Leave, self, layer, hidden, mixed.contiguous())

    def learn(self, stage: str, layer: int, *given: Tensor) -> None:
        """Run a backward stage, and add what its blocks of tokens have found to the factors' gradients."""
        factors, width = self._factors[stage, layer]
        sums = floats(self._kernels.blocks_of(c_long(given[0].size(0))), width)
        self._transposed.run(stage, layer, *given, sums=sums)
        count = 2 * len(_LEARNED[stage])
        self._kernels.add_shares(_SHARES.pack(factors.data_ptr(), sums.data_ptr(), count, *sums.shape))


def _described(lora: Lora, names: list[str], rank: int) -> tuple[Tensor, int]:
    """A `Factor` for A and for B' of each layer, and how many floats a block's shares of them all take."""
    gradients = [
        gradient for name in names for gradient in (lora.gradients[name].a, lora.gradients[name].b.T)
    ]
    *starts, width = accumulate((rank * gradient.size(1) for gradient in gradients), initial=0)
    factors = bytearray().join(
        _FACTOR.pack(x.data_ptr(), start, *x.shape, *x.stride())
        for x, start in zip(gradients, starts, strict=True)
    )
    return torch.frombuffer(factors, dtype=torch.uint8), width


class _Enter(torch.autograd.Function):
    """It hands its input on, so that the backward stage can add the two gradients of it."""

    @staticmethod
    def forward(ctx: Any, stages: Stages, layer: int, hidden: Tensor, *angles: Tensor) -> tuple[Tensor, ...]:
        widths, count = stages.widths, hidden.size(0)
        saved = floats(count, widths.entering), hidden, *angles
        heads = [
            floats(count, x // widths.channels, widths.channels) for x in (widths.queries, *[widths.keys] * 2)
        ]
        stages.stack.run("enter", layer, *saved, *heads)
        ctx.place = stages, layer
        ctx.save_for_backward(*saved)
        return hidden, *heads

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *to_heads: Tensor) -> tuple[Tensor | None, ...]:
        (stages, layer), to_hidden = ctx.place, floats(*grad.shape)
        grads = [x.contiguous() for x in (*to_heads, grad)]
        stages.learn("enter_back", layer, *ctx.saved_tensors, *grads, to_hidden)
        return None, None, to_hidden, None, None


class _Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stages: Stages, layer: int, hidden: Tensor, mixed: Tensor) -> Tensor:
        kept, output = floats(hidden.size(0), stages.widths.leaving), floats(*hidden.shape)
        stages.stack.run("leave", layer, kept, hidden, mixed, output)
        ctx.place = stages, layer
        ctx.save_for_backward(kept, mixed)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (stages, layer), (kept, mixed) = ctx.place, ctx.saved_tensors
        to_inputs = floats(*grad.shape), floats(*mixed.shape)
        stages.learn("leave_back", layer, kept, mixed, grad.contiguous(), *to_inputs)
        return None, None, *to_inputs
