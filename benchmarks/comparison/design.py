"""What every system is given, and what each hands back."""

from pydantic import Field

from coadapt.core.record import Record
from coadapt.loop.budget import MIN_EPISODES
from coadapt.stats import MIN_TEST_TASKS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLY_TOKENS = 96
PROPOSAL_TOKENS = 256
MODEL_CALLS = 6
"""In one rollout. No task needs more than four."""
THREADS = 64


class Design(Record):
    """The same for every cell. Its hash names the folder of the results."""

    model: str = MODEL
    proposer: str = MODEL
    rollouts: int = Field(default=150, ge=2 * MIN_EPISODES)
    train: int = Field(default=200, ge=16)
    validation: int = Field(default=24, ge=4)
    test: int = Field(default=60, ge=MIN_TEST_TASKS)
    seed: int = 0
    rehearse: bool = False
    """Spare validation tasks stand in for the test, so that a set-up can be tried without opening it."""


class Cell(Record):
    """One system on one task set."""

    scores: dict[str, float]
    """By held-out task."""
    rollouts: int
    """Spent on the search. The test is extra."""
    chosen: str
    """What the search ended with, in words."""
