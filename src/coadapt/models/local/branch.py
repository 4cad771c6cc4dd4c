"""Hooks through which a decoder changes how the engine generates a reply."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from coadapt.core.chat import Gates, Request
from coadapt.core.errors import BadInput
from coadapt.models.local.adapter import Adapter, experts_in
from coadapt.models.local.anatomy import decoder_of
from coadapt.models.local.network import Network

Vector = NDArray[np.float32]
LogitEdit = Callable[[Vector], Vector]


class Branch(NamedTuple):
    """A decoder's changes to one generation. The defaults change nothing.

    Its functions run on the thread that owns the device.
    """

    begun: tuple[int, ...] = ()
    """The reply's first tokens. They pass through its grammar and stop strings as if they had been drawn."""
    pause: Callable[[int, Vector], bool] | None = None
    """Called before each token with the reply's length and the logits less their maximum.

    True ends the reply.
    """
    edit: LogitEdit | None = None
    """Changes the last hidden state before the head reads it. The cache keeps the state as it was."""
    until: Callable[[bytes], object] | None = None
    """Called with the bytes of each drawn token and of any that it forces. A true result ends the reply."""


@dataclass(frozen=True)
class Gated:
    """An adapter with experts, as one request turns them on."""

    path: Path
    gates: Gates


@dataclass(frozen=True)
class Shifted:
    """The weights of `adapter`, with a float32 vector added to the output of some layers, by their index."""

    adapter: Path | Gated | None
    vectors: tuple[tuple[int, bytes], ...]


Weights = Path | Gated | Shifted | None
PLAIN = Branch()


def gated(weights: Path | Gated | None, request: Request) -> Path | Gated | None:
    """The weights for this request. Requests that differ only in experts which it lacks get equal ones."""
    if not (isinstance(weights, Path) and (experts := experts_in(weights))):
        return weights
    return Gated(weights, tuple(gate for gate in request.gates if gate[0] in experts))


def adapter_in(weights: Weights, network: Network) -> Adapter | None:
    """Raises `BadInput` for a file that is damaged, or does not fit."""
    source = weights.adapter if isinstance(weights, Shifted) else weights
    if source is None:
        return None
    path, gates = (source.path, source.gates) if isinstance(source, Gated) else (source, ())
    (adapter := Adapter.read(path)).check_fits(network)
    return adapter.gated(gates) if adapter.experts else adapter


def with_shifts(twin: Any, weights: Weights, network: Network) -> Any:
    """Add the steering vectors of `weights` to `twin`, a private copy of the model's modules."""
    for index, data in weights.vectors if isinstance(weights, Shifted) else ():
        vector = torch.frombuffer(bytearray(data), dtype=torch.float32).to(network.device)
        layers_of(twin)[index].register_forward_hook(adding(vector))
    return twin


def layers_of(model: Any) -> nn.ModuleList:
    decoder = decoder_of(model)
    for module in decoder.modules():
        if isinstance(module, nn.ModuleList) and len(module) == decoder.config.num_hidden_layers:
            return module
    raise BadInput("This model has no plain stack of layers to steer. Choose another decoding method.")


def edited(state: Tensor, edit: LogitEdit) -> Tensor:
    return torch.from_numpy(edit(state.float().numpy(force=True))).to(state)


def adding(vector: Tensor) -> Callable[..., Any]:
    def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
        if isinstance(output, tuple):
            return output[0] + vector.to(output[0]), *output[1:]
        return output + vector.to(output)

    return hook
