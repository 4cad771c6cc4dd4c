"""The tensor side of the engine: runs new tokens through the model, and computes logits for cached ones."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from coadapt.models.local import kernels
from coadapt.models.local.attention import StepBatch, TokenRun, cached_attention
from coadapt.models.local.branch import LogitEdit, Shifted, Weights, adapter_in, edited, with_shifts
from coadapt.models.local.layers import fast_twin
from coadapt.models.local.network import Network
from coadapt.models.local.sampling import Ids, Logits
from coadapt.models.local.stack import Stack, stacks

Forward = Callable[[StepBatch], Tensor]

_ATTENTION = "coadapt_cached"
# Up to this many tokens to choose from, picking their rows out of the head beats reading all of it.
_MAX_GATHERED_ROWS = 1024


class Unsupported(Exception):
    """The model cannot run on a tree of cached tokens, for the reason given."""


class Stepper:
    """Keeps each slot's keys, values and last hidden state, so a cached token never runs again."""

    def __init__(self, network: Network, memory_bytes: int) -> None:
        transformers.AttentionInterface.register(_ATTENTION, cached_attention)
        config = network.model.config
        self._network = network
        self._kernels = network.kernels
        head = network.model.get_output_embeddings()
        self._head_weight, self._head_bias = head.weight, head.bias
        self._head = network.product(head.weight)
        self._threads = kernels.torch_on_one_thread if self._kernels else nullcontext
        self._cap = getattr(config, "final_logit_softcapping", None)
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        channels = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._hidden = head.weight.new_empty((1, head.in_features), dtype=network.precision)
        self._store = self._hidden.new_empty((config.num_hidden_layers, heads, 1, 2, channels))
        self.enlarge(memory_bytes // (self._store.nbytes + self._hidden.nbytes))

    @property
    def capacity(self) -> int:
        return len(self._hidden)

    def enlarge(self, capacity: int) -> None:
        """Make room for `capacity` tokens. On a processor, a slot takes no memory until it is first used."""
        layers, heads, held, *entry = self._store.shape
        if capacity <= held:
            return
        store = self._store.new_empty((layers, heads, capacity, *entry))
        hidden = self._hidden.new_empty((capacity, self._hidden.shape[1]))
        store[:, :, :held], hidden[:held] = self._store, self._hidden
        self._store, self._hidden = store, hidden

    def backbone(self, weights: Weights) -> Forward:
        """Return the forward pass of the model without its head, with `weights` applied, for `compute`."""
        network, adapter = self._network, adapter_in(weights, self._network)
        if self._kernels and stacks(network) and not isinstance(weights, Shifted):
            return Stack(network, self._kernels, adapter)
        twin = with_shifts(fast_twin(network, adapter), weights, network)
        twin.config._attn_implementation = _ATTENTION
        return partial(_forward, twin)

    def compute(self, backbone: Forward, runs: Sequence[TokenRun]) -> None:
        """Fill the slots of the runs' tokens, all in one pass."""
        with self._threads():
            batch = StepBatch(runs, self._store, self._kernels)
            self._hidden[batch.slots] = backbone(batch)

    def logits(
        self, wanted: Sequence[tuple[int, Ids | None]], edits: Sequence[LogitEdit | None] = ()
    ) -> list[Logits]:
        """For each slot and choice of ids, the logits of those ids, or of all, as the token after it."""
        with self._threads():
            return self._logits(wanted, edits)

    def _logits(
        self, wanted: Sequence[tuple[int, Ids | None]], edits: Sequence[LogitEdit | None]
    ) -> list[Logits]:
        few = {
            row: ids
            for row, (_, ids) in enumerate(wanted)
            if ids is not None and len(ids) <= _MAX_GATHERED_ROWS
        }
        many = [row for row in range(len(wanted)) if row not in few]
        hidden, logits = self._hidden[[slot for slot, _ in wanted]], {}
        for row, edit in enumerate(edits):
            if edit:
                hidden[row] = edited(hidden[row], edit)
        if few:
            columns = np.unique(np.concatenate(list(few.values())))
            scores = self._finish(hidden[list(few)] @ self._head_weight[columns].to(hidden).T, columns)
            logits = {
                row: score[columns.searchsorted(few[row])] for row, score in zip(few, scores, strict=True)
            }
        if many:
            tokens = slice(self._network.vocabulary)
            scores = self._finish(self._head(hidden[many])[0][:, tokens], tokens)
            for row, score in zip(many, scores, strict=True):
                logits[row] = score if (ids := wanted[row][1]) is None else score.take(ids)
        return [logits[row] for row in range(len(wanted))]

    def _finish(self, scores: Tensor, columns: Ids | slice) -> Logits:
        if self._head_bias is not None:
            scores = scores + self._head_bias[columns]
        if self._cap:
            scores = (scores / self._cap).tanh() * self._cap
        return scores.float().numpy(force=True)


def _forward(twin: Any, batch: StepBatch) -> Tensor:
    result = twin(input_ids=batch.ids[None], position_ids=batch.positions[None], use_cache=False, batch=batch)
    hidden: Tensor = result.last_hidden_state[0]
    return hidden


def checked_stepper(network: Network, memory_bytes: int) -> tuple[Stepper, Forward]:
    """Return a stepper and its backbone for the base weights, once their logits match the model's."""
    config = network.model.config
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise Unsupported("not all its layers are plain attention")
    if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
        raise Unsupported("its position encoding depends on the length of the sequence")
    ids = [token % network.vocabulary for token in (11, 97, 203, 54, 310, 76)]
    logits = network.model(torch.tensor([ids], device=network.device)).logits
    expected = logits[0, -1, : network.vocabulary].float().cpu()
    try:
        stepper = Stepper(network, memory_bytes)
        stepper.enlarge(len(ids))
        backbone = stepper.backbone(None)
        stepper.compute(backbone, [TokenRun(range(4), ids[:4])])
        stepper.compute(backbone, [TokenRun(range(6), ids[4:])])
        error = torch.from_numpy(stepper.logits([(5, None)])[0]) - expected
    except (AttributeError, TypeError, ValueError, RuntimeError) as failure:
        raise Unsupported(f"its layers are of an unknown kind ({failure})") from failure
    tolerance = 1e-3 if network.dtype == torch.float32 else 0.1
    if not error.norm() <= tolerance * expected.norm():
        raise Unsupported("it computes something that the fast path does not")
    return stepper, backbone
