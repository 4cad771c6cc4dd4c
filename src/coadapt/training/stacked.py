"""The model below its head, run on a prefix tree in the C stages of `Stack`. `Body` is its slower twin."""

from collections.abc import Sequence
from ctypes import c_long
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from coadapt.models.local.kernels import Kernels
from coadapt.models.local.network import Network
from coadapt.models.local.memory import floats
from coadapt.models.local.stack import Stack
from coadapt.training.attention import Scoring, attend
from coadapt.training.layers import Norm, apply
from coadapt.training.lora import Lora
from coadapt.training.stem import Stem
from coadapt.training.tree import Indices, Tree

# The order in which each backward stage writes its gradients.
_LEARNED = {
    "enter_back": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "leave_back": ("mlp.down_proj", "mlp.up_proj", "mlp.gate_proj", "self_attn.o_proj"),
}
_ENOUGH_FOR_A_THREAD = 128


class StackedBody:
    """Under the adapter in `lora`, or as the base model where that is None."""

    shares_prefixes = True

    def __init__(self, network: Network, kernels: Kernels, lora: Lora | None) -> None:
        self._network, self._kernels, self._lora = network, kernels, lora
        model = network.model.base_model
        self._shape = _Shape(model.layers[0])
        self._norm = Norm(model.norm.weight.float(), model.config.rms_norm_eps, kernels)
        self.depth = len(model.layers)
        self.enough_tokens: float = _ENOUGH_FOR_A_THREAD * kernels.threads()
        self.entry_bytes = 4 * 2 * self._shape.keys * self.depth

    def refresh(self) -> None:
        """Take the adapter as it now is."""
        self._stages = _Stages(self._network, self._kernels, self._lora, self._shape)

    def __call__(self, tree: Tree, nodes: Indices, recompute: int, stem: Stem) -> Tensor:
        """The final hidden state at each of `nodes`. The first `recompute` layers save only their input."""
        wanted, places = map(torch.from_numpy, np.unique(nodes - stem.length, return_inverse=True))
        ids, positions = (torch.from_numpy(x[stem.length :]) for x in (tree.tokens, tree.depth))
        stages = self._stages
        hidden, *angles = stages.forward.embed(ids, positions)

        def layer(index: int, hidden: Tensor) -> Tensor:
            hidden, query, key, value = _Enter.apply(stages, index, hidden, *angles)  # type: ignore[no-untyped-call]
            scoring = Scoring(*stages.forward.sights[index])
            mixed = attend(tree, query, *stem.joined(index, key, value), scoring).flatten(1)
            if index == self.depth - 1:  # After the last attention, nothing reads the other positions.
                hidden, mixed = hidden.index_select(0, wanted), mixed.index_select(0, wanted)
            return apply(_Leave, stages, index, hidden, mixed.contiguous())

        # The factors are no leaves of autograd's, so the input has to be one for a backward pass to happen.
        hidden.requires_grad_()
        for index in range(self.depth):
            run = partial(checkpoint, layer, use_reentrant=False) if index < recompute else layer
            hidden = run(index, hidden)
        normalised: Tensor = self._norm(hidden)
        return normalised.index_select(0, places)

    def token_bytes(self, recompute: int) -> int:
        """About how much memory one token holds in a backward pass, two layers' working space included."""
        shape, rank = self._shape, self._lora.adapter.rank if self._lora else 0
        saved = 2 * (shape.hidden + shape.queries + shape.keys + shape.inner) + sum(shape.raw) + 7 * rank
        return 4 * ((self.depth + 2 - recompute) * saved + recompute * shape.hidden)


class _Shape:
    """How many floats a token has in each of a layer's tensors."""

    def __init__(self, layer: Any) -> None:
        attention = layer.self_attn
        self.hidden: int = attention.q_proj.in_features
        self.queries: int = attention.q_proj.out_features
        self.keys: int = attention.k_proj.out_features
        self.inner: int = layer.mlp.gate_proj.out_features
        self.channels: int = attention.head_dim
        self.raw = (self.queries, self.keys) if hasattr(attention, "q_norm") else (0, 0)


class _Stages:
    def __init__(self, network: Network, kernels: Kernels, lora: Lora | None, shape: _Shape) -> None:
        self._kernels, self._lora, self.shape = kernels, lora, shape
        self._prefix, adapter = network.model.base_model_prefix, lora.adapter if lora else None
        self.forward = Stack(network, kernels, adapter)
        learns = lora and torch.is_grad_enabled()
        self._backward = Stack(network, kernels, adapter, transposed=True) if learns else None

    def learn(self, stage: str, layer: int, *given: Tensor) -> None:
        """Run a backward stage, and add what its blocks of tokens have found to the factors' gradients."""
        if not (self._lora and self._backward):
            raise RuntimeError("the base model has no backward pass")
        pairs = [self._lora.gradients[f"{self._prefix}.layers.{layer}.{name}"] for name in _LEARNED[stage]]
        gradients, rank = [gradient for a, b in pairs for gradient in (a, b.T)], self.forward.rank
        sizes = [rank * gradient.shape[1] for gradient in gradients]
        sums = floats(self._kernels.blocks_of(c_long(len(given[0]))), sum(sizes))
        self._backward.run(stage, layer, *given, sums=sums)
        for gradient, total in zip(gradients, sums.sum(0).split(sizes), strict=True):
            gradient.add_(total.view(rank, -1)[: len(gradient)])


def _like(tokens: Tensor, *widths: int) -> Sequence[Tensor]:
    return [floats(len(tokens), width) for width in widths]


class _Enter(torch.autograd.Function):
    """It hands its input on, so that the backward stage can add the two gradients of it."""

    @staticmethod
    def forward(ctx: Any, stages: _Stages, layer: int, hidden: Tensor, *angles: Tensor) -> tuple[Tensor, ...]:
        shape = stages.shape
        saved = hidden, *angles, *_like(hidden, 3 * stages.forward.rank, *shape.raw)
        heads = _like(hidden, shape.queries, shape.keys, shape.keys)
        stages.forward.run("enter", layer, *saved, *heads)
        ctx.place = stages, layer
        ctx.save_for_backward(*saved)
        return hidden, *(x.view(len(x), -1, shape.channels) for x in heads)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *to_heads: Tensor) -> tuple[Tensor | None, ...]:
        (stages, layer), to_hidden = ctx.place, floats(*grad.shape)
        grads = [x.flatten(1).contiguous() for x in (*to_heads, grad)]
        stages.learn("enter_back", layer, *ctx.saved_tensors, *grads, to_hidden)
        return None, None, to_hidden, None, None


class _Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stages: _Stages, layer: int, hidden: Tensor, mixed: Tensor) -> Tensor:
        shape = stages.shape
        *saved, output = _like(
            hidden, 4 * stages.forward.rank, shape.hidden, shape.inner, shape.inner, shape.hidden
        )
        stages.forward.run("leave", layer, hidden, mixed, *saved, output)
        ctx.place = stages, layer
        ctx.save_for_backward(mixed, *saved)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        stages, layer = ctx.place
        to_inputs = _like(grad, stages.shape.hidden, stages.shape.queries)
        stages.learn("leave_back", layer, *ctx.saved_tensors, grad.contiguous(), *to_inputs)
        return None, None, *to_inputs
