"""What a side is asked to do, and how it answers."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

RANK, TEMPERATURE = 16, 0.8
LEARNING_RATE = 1e-7
"""It is tiny, or random rewards would change the replies, and the two sides would not do the same work."""

Chat = list[dict[str, str]]
Figures = dict[str, float]
Report = Callable[[Figures], None]
"""Hands in a step's figures, and returns when it is this side's turn again."""


class Setup(NamedTuple):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    device: str = "cpu"
    float32: bool = False


class Step(NamedTuple):
    """Each chat gets `samples` episodes of `turns` replies, and then comes one update."""

    name: str
    chats: list[Chat]
    samples: int
    new_tokens: int
    turns: int = 1


Side = Callable[[Setup, Sequence[Step], Path, Report], None]


def observation(turn: int) -> str:
    return f'Result {turn}: {{"status": "packed", "total": 171.6}}'


def now(device: str) -> float:
    """The time in seconds, once the device has done all that it was given."""
    if device != "cpu":
        import torch  # coadapt's side must set up its threads before this is first imported.

        torch.accelerator.synchronize()
    return time.perf_counter()


def rounded(figures: Figures) -> Figures:
    return {key: float(f"{value:.4g}") for key, value in figures.items()}
