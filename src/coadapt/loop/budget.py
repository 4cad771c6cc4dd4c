"""A search's budget, and the meter that tracks its spending."""

import itertools
import math
from collections.abc import Callable
from typing import Self

from pydantic import Field, FiniteFloat, model_validator

from coadapt.core.account import Account
from coadapt.core.chat import Usage
from coadapt.core.episode import Episode
from coadapt.core.record import Record
from coadapt.store.progress import Progress, Spent
from coadapt.store.run import Run

MIN_EPISODES = 24
"""The smallest budget.

Four episodes are for diagnosis, four for examples and smoke tests, and four each for a parent and two
children.
"""
DEFAULT_EPISODES = 2000


class Budget(Record):
    """What a run may spend. The search stops when it reaches any of these limits.

    If none is set, the limit is 2,000 episodes.
    """

    episodes: int | None = Field(default=None, strict=True)
    """The most episodes that the search may run, at least 24. The final test's episodes are extra."""
    minutes: FiniteFloat | None = Field(default=None, gt=0)
    """The most minutes that the search may take. The final test's time is extra."""
    usd: FiniteFloat | None = Field(default=None, gt=0)
    """The most US dollars that the whole run may spend on hosted models, including the final test.

    A model whose prices are not listed needs them in its table.
    """

    @model_validator(mode="after")
    def _is_enough(self) -> Self:
        if self.episodes is not None and self.episodes < MIN_EPISODES:
            raise ValueError(
                f"{self.episodes} episodes are too few to conclude anything. The minimum is {MIN_EPISODES}, "
                "and a few hundred are usual"
            )
        return self

    @property
    def episode_limit(self) -> int | None:
        return DEFAULT_EPISODES if self == Budget() else self.episodes


class BudgetSpent(Exception):
    """The budget has run out, so the search must end with its current agent."""


class Meter:
    """Tracks a run's spending, saves it to the store, and reports it to a callback.

    The search bases decisions on the meter's readings, which depend on the clock. So each reading is stored.
    A resumed run asks for them in the same order, gets the same ones, and makes the same decisions.
    """

    def __init__(
        self,
        run: Run,
        budget: Budget,
        measure: Callable[[], tuple[float, int, float]],
        watch: Callable[[Progress], None],
        account: Account | None = None,
    ) -> None:
        """`measure` returns the seconds, model calls and dollars that this process has spent or reserved."""
        self._account = account or Account()
        self._run, self.budget, self._measure, self._watch = run, budget, measure, watch
        self._before = run.progress()
        self._readings = itertools.count()
        self.progress = self._before.but(episodes=run.count_trials(), tokens=run.count_tokens())

    def count(self, episode: Episode, is_new: bool) -> None:
        now, usage = self.progress, episode.usage + episode.user_usage
        reuse = {} if is_new else {"reused": now.reused + 1, "reused_usage": now.reused_usage + usage}
        tested = now.tested + (now.phase == "test")
        self.update(episodes=now.episodes + 1, tokens=now.tokens + usage.tokens, tested=tested, **reuse)

    def update(self, **changes: object) -> None:
        self.save(**changes)
        self._watch(self.progress)

    def save(self, **changes: object) -> None:
        """Update the stored progress, without calling back."""
        elapsed_s, model_calls, usd = self._measure()
        progress = self.progress.but(
            elapsed_s=self._before.elapsed_s + elapsed_s,
            model_calls=self._before.model_calls + model_calls,
            usd=self._before.usd + usd,
            account=self._account.after(self._before.account),
        )
        if "phase" in changes:
            self._run.end_phase(Spent.by(progress))
        progress = progress.but(**changes)
        self.progress = progress.but(fraction=min(self.used(progress), 1.0))
        self._run.set_progress(self.progress)

    def read(self) -> Progress:
        key = ("reading", next(self._readings))
        if (stored := self._run.recall(key)) is not None:
            return Progress.model_validate(stored)
        self.update()
        return self._keep(key, self.progress)

    def used(self, reading: Progress) -> float:
        """Return the share of the budget that is spent, for the limit that is closest to being reached."""
        return max(spent / limit for spent, limit in self._limits(reading))

    def affordable(self, until: float) -> int:
        """Estimate how many episodes can run before the share `until` of the budget is spent."""
        reading = self.read()
        counts = [
            (until * limit - spent) * reading.episodes / spent
            for spent, limit in self._limits(reading)
            if spent and reading.episodes
        ]
        if limit := self.budget.episode_limit:
            counts.append(until * limit - reading.episodes)
        # Before the first episode the cost is unknown, so assume a small budget.
        return max(math.floor(min(counts, default=48) + 1e-6), 0)

    def permit(self, episodes: int) -> None:
        """Raise `BudgetSpent` unless this many new episodes may start."""
        reading, limit = self.read(), self.budget.episode_limit or math.inf
        if episodes and (self.used(reading) >= 1 or reading.episodes + episodes > limit):
            raise BudgetSpent

    def _keep(self, key: object, progress: Progress) -> Progress:
        """Store a reading, without the parts that no decision depends on."""
        reading = progress.but(account={}, reused_usage=Usage(), retrying=())
        self._run.remember(key, reading.model_dump(mode="json"))
        return reading

    def _limits(self, reading: Progress) -> list[tuple[float, float]]:
        spent = (reading.episodes, reading.elapsed_s / 60, reading.usd)
        limits = (self.budget.episode_limit, self.budget.minutes, reading.search_usd or self.budget.usd)
        return [(amount, limit) for amount, limit in zip(spent, limits, strict=True) if limit is not None]
