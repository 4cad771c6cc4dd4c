"""What a side is asked to do, and how it answers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

RANK, TEMPERATURE, LEARNING_RATE = 16, 0.8, 1e-5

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


def rounded(figures: Figures) -> Figures:
    return {key: float(f"{value:.4g}") for key, value in figures.items()}
