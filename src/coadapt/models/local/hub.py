"""Where a model's files come from."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import transformers
from huggingface_hub import try_to_load_from_cache

T = TypeVar("T")


def from_disk_or_hub(name: str, read_model: Callable[[str], T]) -> tuple[T, Any]:
    """The model and the tokenizer in a folder or under a hub name.

    What is on disk comes first, so a resumed run keeps its revision. A downloaded model is read by its
    folder. By its name, transformers would still wait for the network.
    """
    if not Path(name).exists() and isinstance(config := try_to_load_from_cache(name, "config.json"), str):
        with suppress(OSError, ValueError):  # The download may have been cut short.
            return _read(str(Path(config).parent), read_model)
    return _read(name, read_model)


def _read(place: str, read_model: Callable[[str], T]) -> tuple[T, Any]:
    """The weights are fetched last, so a download that has them is whole."""
    transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)  # Its errors are the clearest.
    tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    # Without its files, transformers makes up a tokenizer that has special tokens alone.
    if tokenizer.get_vocab().keys() <= tokenizer.get_added_vocab().keys():
        raise ValueError("the files of its tokenizer are missing")
    return read_model(place), tokenizer
