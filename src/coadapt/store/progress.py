"""How far a run has come, and what it has spent."""

from operator import not_
from typing import NamedTuple

from pydantic import Field

from coadapt.core.account import Role
from coadapt.core.chat import Usage
from coadapt.core.record import Record
from coadapt.core.scale import UNIT, ScoreRange


class Progress(Record):
    """How far a run has come, and what it has spent."""

    current: str
    """The id of the current agent, which is the best so far."""
    score: float | None = None
    """The current agent's mean score on all the validation tasks that it has run, or None if it has none."""
    score_range: ScoreRange = UNIT
    """The project's range of scores."""
    round: int = 0
    """The number of the current round. Round 0 is the set-up."""
    phase: str = "starting"
    """What the run is doing, such as `harness`, `weights`, `selection`, `test` or `finished`."""
    fraction: float = 0.0
    """The share of the search's budget that is spent, from 0 to 1."""
    episodes: int = 0
    """The number of episodes used."""
    model_calls: int = 0
    """The number of requests sent to models."""
    tokens: int = 0
    """The number of tokens in the episodes used, whether or not this run paid for them."""
    usd: float = 0.0
    """The US dollars spent. A request that is under way counts at its highest possible cost."""
    search_usd: float | None = None
    """If the budget has a limit in dollars, the part of it that is not reserved for the test."""
    elapsed_s: float = 0.0
    """The seconds that the run has taken, over all the times that it was resumed."""
    isolation: str = ""
    """One line that says what separates the kernel from the agent on this machine."""
    account: dict[Role, Usage] = Field(default={}, exclude_if=not_)
    """The requests, tokens and dollars of each role: `agent`, `user`, `judge`, `reviewer`, `proposer` and
    `teacher`. What `model_calls` and `usd` hold beyond them went on requests that failed or are under way."""
    reused: int = Field(default=0, exclude_if=not_)
    """How many of `episodes` were in the store already, and so cost this run nothing."""
    reused_usage: Usage = Field(default=Usage(), exclude_if=lambda usage: usage == Usage())
    """What those had cost. It is no part of `account`."""
    tested: int = Field(default=0, exclude_if=not_)
    """How many episodes of the test have a score."""
    to_test: int = Field(default=0, exclude_if=not_)
    """How many episodes the whole test has, once it has begun."""
    retrying: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """For each model whose requests are being retried just now, what it answered."""
    stopped: str = Field(default="", exclude_if=not_)
    """Why the run stopped before its verdict. A run that was killed could not say."""

    @property
    def all_tokens(self) -> int:
        """The tokens of every role."""
        return sum(usage.tokens for usage in self.account.values())


class Spent(NamedTuple):
    """A run's totals at the end of one of its phases."""

    round: int = 0
    phase: str = "starting"
    episodes: int = 0
    requests: int = 0
    tokens: int = 0
    usd: float = 0.0

    @classmethod
    def by(cls, now: Progress) -> "Spent":
        return cls(now.round, now.phase, now.episodes, now.model_calls, now.all_tokens, now.usd)
