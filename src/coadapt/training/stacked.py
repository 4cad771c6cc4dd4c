"""The model below its head, run on a prefix tree in the C stages of `Stack`. `Body` is its slower twin."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from coadapt.models.local.kernels import Kernels
from coadapt.models.local.network import Network
from coadapt.training.attention import Scoring, attend
from coadapt.training.layers import Norm
from coadapt.training.lora import Lora
from coadapt.training.stages import Stages, Widths
from coadapt.training.stem import Stem
from coadapt.training.tree import Indices, Tree

_ENOUGH_FOR_A_THREAD = 128


class StackedBody:
    """Under the adapter in `lora`, or as the base model where that is None."""

    shares_prefixes = True

    def __init__(self, network: Network, kernels: Kernels, lora: Lora | None) -> None:
        self._network, self._kernels, self._lora = network, kernels, lora
        model = network.model.base_model
        self._widths = Widths(network, lora.adapter.rank if lora else 0)
        self._norm = Norm(model.norm.weight.float(), model.config.rms_norm_eps, kernels)
        self.depth: int = len(model.layers)
        self.enough_tokens: float = _ENOUGH_FOR_A_THREAD * kernels.threads()
        self.entry_bytes = 4 * 2 * self._widths.keys * self.depth

    def refresh(self) -> None:
        """Take the adapter as it now is."""
        self._stages = Stages(self._network, self._kernels, self._lora)

    def __call__(self, tree: Tree, nodes: Indices, recompute: int, stem: Stem) -> Tensor:
        """The final hidden state at each of `nodes`. The first `recompute` layers save only their input."""
        wanted, places = map(torch.from_numpy, np.unique(nodes - stem.length, return_inverse=True))
        ids, positions = (torch.from_numpy(x[stem.length :]) for x in (tree.tokens, tree.depth))
        stages = self._stages
        hidden, *angles = stages.stack.embed(ids, positions)

        def layer(index: int, hidden: Tensor) -> Tensor:
            hidden, query, key, value = stages.enter(index, hidden, *angles)
            mixed = attend(tree, query, *stem.joined(index, key, value), Scoring(*stages.stack.sights[index]))
            if index == self.depth - 1:  # After the last attention, nothing reads the other positions.
                hidden, mixed = hidden.index_select(0, wanted), mixed.index_select(0, wanted)
            return stages.leave(index, hidden, mixed)

        # The factors are no leaves of autograd's, so the input has to be one for a backward pass to happen.
        hidden.requires_grad_()
        for index in range(self.depth):
            run = partial(checkpoint, layer, use_reentrant=False) if index < recompute else layer
            hidden = run(index, hidden)
        normalised: Tensor = self._norm(hidden)
        return normalised.index_select(0, places)

    def token_bytes(self, recompute: int) -> int:
        """About how much memory one token holds in a backward pass, two layers' working space included."""
        widths = self._widths
        saved = widths.hidden + widths.entering + 2 * (widths.queries + widths.keys) + widths.leaving
        return 4 * ((self.depth + 2 - recompute) * saved + recompute * widths.hidden)
