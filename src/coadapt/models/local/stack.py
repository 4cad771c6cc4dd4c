"""All of a pass in one call to C, for the families whose layers are laid out as Llama's are.

It runs the loops that `fast_twin` does, on the same weights. With a few tokens to a pass, stepping through
the layers in Python would take a third of the time, and leave every core but one idle.
"""

import ctypes
import struct
from typing import Any

from torch import Tensor, nn

from coadapt.models.local import rows
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.attention import KERNEL_STRIP, Batch
from coadapt.models.local.kernels import Kernels
from coadapt.models.local.layers import gates_by_silu, side_of
from coadapt.models.local.network import Network

_FAMILIES = {"llama", "mistral", "qwen2", "qwen3"}
_PASS, _POINTER = struct.Struct("11P 2l f 0P"), struct.Struct("P")  # As in `stack.c`, field for field.
_ROOMS = 8


def stacks(network: Network, kernels: Kernels) -> bool:
    """Whether `Stack` can run this model. The outputs of its layers must need no padding."""
    if network.model.config.model_type not in _FAMILIES:
        return False
    layer, panel = network.model.base_model.layers[0], 2 * kernels.lanes()
    return (
        gates_by_silu(layer.mlp)
        and layer.self_attn.head_dim % KERNEL_STRIP == 0
        and all(linear.out_features % panel == 0 for linear in network.linears.values())
    )


class Stack:
    """The model up to its head, under `adapter`."""

    def __init__(self, network: Network, kernels: Kernels, adapter: Adapter | None) -> None:
        self._network, self._kernels, self._adapter = network, kernels, adapter
        self._model, self._config = network.model.base_model, network.model.config
        self._names = {linear: name for name, linear in network.linears.items()}
        self._held: list[Tensor] = []
        self._layers = b"".join(self._layer(layer) for layer in self._model.layers)
        self._sights = [(layer.self_attn.scaling, _window(layer.self_attn)) for layer in self._model.layers]
        self._gain = self._model.norm.weight.float()
        ranks = adapter.rank + kernels.lanes() if adapter else 0
        self._widest = max(ranks, *(linear.out_features for linear in self._names))

    def __call__(self, batch: Batch) -> Tensor:
        """The last hidden states, as [token, channel]."""
        hidden = self._model.embed_tokens(batch.ids).float()
        angles = [angle.contiguous() for angle in self._model.rotary_emb(hidden, batch.positions[None])]
        rooms = [hidden.new_empty(len(hidden), self._widest) for _ in range(_ROOMS)]
        heads, epsilon = self._config.num_attention_heads, self._config.rms_norm_eps
        self._kernels.run_layers(
            _PASS.pack(*(x.data_ptr() for x in (hidden, *angles, *rooms)), *hidden.shape, epsilon),
            self._layers,
            b"".join(batch.task(index, heads, *sight) for index, sight in enumerate(self._sights)),
            ctypes.c_long(len(self._sights)),
        )
        return rows.normalise(self._kernels, hidden, self._gain, epsilon)

    def _layer(self, layer: Any) -> bytes:
        attention, mlp = layer.self_attn, layer.mlp
        linears = [attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj]
        linears += [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
        of_heads = [getattr(attention, name, None) for name in ("q_norm", "k_norm")]
        norms = [layer.input_layernorm, *of_heads, layer.post_attention_layernorm]
        gains = [self._pointer(norm.weight if norm else None) for norm in norms]
        return b"".join([*map(self._linear, linears), *gains])

    def _linear(self, linear: nn.Linear) -> bytes:
        product = self._network.packed(self._kernels, linear.weight)
        side = side_of(product, self._adapter, self._names[linear])
        self._held += side or ()
        return product.task(side) + self._pointer(linear.bias)

    def _pointer(self, vector: Tensor | None) -> bytes:
        """To the vector in float32, which lives as long as this stack does."""
        if vector is None:
            return _POINTER.pack(0)
        self._held.append(vector.float())
        return _POINTER.pack(self._held[-1].data_ptr())


def _window(attention: Any) -> int | None:
    """Mistral has one for the whole model, and Qwen one for each layer."""
    owner = attention.config if attention.config.model_type == "mistral" else attention
    return getattr(owner, "sliding_window", None)
