"""The slow, general way to sample: one reply at a time, through the model's own forward pass."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from coadapt.core.errors import CoadaptError
from coadapt.models.local.branch import LogitEdit, Weights, adapter_in, edited, with_shifts
from coadapt.models.local.generation import Generation
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.network import Network
from coadapt.models.local.sampling import Distribution


class PlainScheduler:
    """Serves any causal language model, with the model's own cache where it returns one."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._weights: Weights = None
        self._model = network.model
        self._current: Generation | None = None
        self._cache: Any = None
        self._cached = 0
        self.computed_tokens = 0

    def step(self, pending: Sequence[Generation]) -> None:
        """Draw one token for the oldest of `pending`."""
        generation, request = pending[0], pending[0].request
        try:
            self._switch_to(generation)
        except CoadaptError as error:
            generation.error = error
            return
        ids = torch.tensor([generation.ids[self._cached :]], device=self._network.device)
        with self._editing(generation.branch.edit):
            result = self._model(ids, use_cache=True, **({"cache": self._cache} if self._cached else {}))
        self.computed_tokens += ids.shape[1]
        self._cache = getattr(result, "cache", None)
        self._cached = 0 if self._cache is None else len(generation.ids)
        logits = result.logits[0, -1, : self._network.vocabulary].float().numpy(force=True)
        choices = generation.guide.choices() if generation.guide else None
        logits = logits if choices is None else logits[choices]
        generation.advance(Distribution(logits, choices, request.temperature, request.top_p))

    def _editing(self, edit: LogitEdit | None) -> AbstractContextManager[Any]:
        if edit is None:
            return nullcontext()
        hook: AbstractContextManager[Any] = self._model.get_output_embeddings().register_forward_pre_hook(
            lambda head, inputs: edited(inputs[0][0, -1], edit)[None, None]
        )
        return hook

    def _switch_to(self, generation: Generation) -> None:
        if generation.weights != self._weights:
            twin = plain_twin(self._network, adapter_in(generation.weights, self._network))
            self._weights, self._model = (
                generation.weights,
                with_shifts(twin, generation.weights, self._network),
            )
        if generation is not self._current:
            self._current, self._cached = generation, 0
