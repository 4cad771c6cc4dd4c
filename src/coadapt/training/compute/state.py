"""Saves and restores a learner's state, other than its adapter, as one safetensors file."""

import hashlib
import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from coadapt.core.errors import BadInput
from coadapt.training.recipe import TrainRecipe

FORMAT = 1


def write_state(tensors: dict[str, Tensor], recipe: TrainRecipe) -> bytes:
    """Serialise the tensors and the fields of the recipe's parts, where adaptive parts keep their state."""
    about = {"format": FORMAT, "parts": [part.model_dump(mode="json") for part in recipe.parts]}
    text = torch.tensor(list(json.dumps(about).encode()), dtype=torch.uint8)
    return safetensors.torch.save({key: tensor.cpu() for key, tensor in tensors.items()} | {"about": text})


def read_state(path: Path, tensors: dict[str, Tensor], recipe: TrainRecipe) -> TrainRecipe:
    """Fill `tensors` from the file, and return `recipe` with its parts as they were saved."""
    try:
        if hashlib.sha256(data := path.read_bytes()).hexdigest() != path.name:
            raise BadInput(
                f"The optimiser state {path} does not match the hash in its name. Restore the file."
            )
        saved = safetensors.torch.load(data)
    except (OSError, SafetensorError) as error:
        raise BadInput(f"Cannot read the optimiser state {path}: {error}. Restore the file.") from error
    about = json.loads(bytes(saved.pop("about").tolist())) if "about" in saved else {}
    shapes = [{key: tensor.shape for key, tensor in state.items()} for state in (saved, tensors)]
    fields = [set(part.model_dump()) for part in recipe.parts]
    if about.get("format") != FORMAT or shapes[0] != shapes[1] or fields != list(map(set, about["parts"])):
        raise BadInput(f"{path} is the state of another adapter or another coadapt. Start a new run.")
    for key, tensor in tensors.items():
        tensor.copy_(saved[key])
    settings = iter(about["parts"])
    return recipe.with_parts(lambda part: type(part).model_validate(next(settings)))
