"""Where a model's files come from."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from huggingface_hub import try_to_load_from_cache

T = TypeVar("T")


def from_disk_or_hub(name: str, read: Callable[[str], T]) -> T:
    """`read` of a folder or a hub name. What is on disk comes first, so a resumed run keeps its revision.

    A downloaded model is read by its folder. By its name, transformers would still wait for the network.
    """
    if not Path(name).exists() and isinstance(config := try_to_load_from_cache(name, "config.json"), str):
        with suppress(OSError):  # The download may have been cut short.
            return read(str(Path(config).parent))
    return read(name)
