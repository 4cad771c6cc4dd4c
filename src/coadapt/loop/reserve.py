"""Under a cap in dollars, the money that the search leaves for the final test."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from coadapt.core.episode import Episode
from coadapt.core.record import Record
from coadapt.loop.budget import Meter
from coadapt.models.hosted import CostLimit
from coadapt.store.run import Run

MARGIN = 1.5
"""For test tasks that cost more than those seen, and for a kill during the test."""
FIRST_SHARE, MOST_SHARE = 0.5, 0.8
"""Of the cap: what is kept before any episode has a price, and the most that ever is."""

_KEY = "reserve for the test"


class _Prices(Record):
    usd: dict[str, float] = Field(default={})
    """By candidate, the mean cost of an episode in its latest batch, with its scoring."""
    request_usd: float = 0.0
    """The largest reservation. The test's last request must still find room for its own."""
    search_is_over: bool = False


class Reserve:
    """Keeps back enough to test the start beside the dearest candidate so far, in up to `cells` cells."""

    def __init__(self, run: Run, meter: Meter, cost_limit: CostLimit, limit_usd: float, cells: int) -> None:
        self._run, self._meter, self._cost_limit = run, meter, cost_limit
        self._limit_usd, self._cells, self._is_testing = limit_usd, cells, False
        self._set(_Prices.model_validate(run.recall(_KEY) or {}))

    @property
    def spent_usd(self) -> float:
        return self._cost_limit.spent_usd

    def observe(self, episodes: Sequence[Episode], spent_usd: float) -> None:
        """Learn from new episodes, which cost `spent_usd` in all. What the agent did not use, a judge did."""
        scoring_usd = max(spent_usd / len(episodes) - fmean(episode.usage.usd for episode in episodes), 0)
        costs = defaultdict(list)
        for episode in episodes:
            costs[episode.candidate].append(episode.usage.usd + scoring_usd)
        usd = self._prices.usd | {candidate: fmean(its) for candidate, its in costs.items()}
        request_usd = max(self._prices.request_usd, self._cost_limit.dearest_usd)
        self._set(self._prices.but(usd=usd, request_usd=request_usd))

    def release(self) -> None:
        """Hand the reserve to the test."""
        self._is_testing = True
        self._set(self._prices.but(search_is_over=True))

    def affordable(self, candidates: Sequence[str], tasks: int) -> int:
        """How many of so many tasks all these candidates can safely run with what is left. At least one."""
        dearest = max(self._prices.usd.values(), default=0.0)
        task_usd = MARGIN * sum(self._prices.usd.get(name, dearest) for name in candidates)
        left_usd = self._limit_usd - self.spent_usd - self._prices.request_usd
        return max(math.floor(min(left_usd / task_usd, tasks)), 1) if task_usd else tasks

    def _set(self, prices: _Prices) -> None:
        self._prices, header = prices, self._run.header
        self._run.remember(_KEY, prices.model_dump())
        if self._is_testing:
            self._cost_limit.kept_usd = 0.0
            return
        if prices.search_is_over:
            # A resumed search may spend nothing, so it ends where it did, even if the cap has been raised.
            kept_usd = self._limit_usd
        elif prices.usd:
            dearest = max(prices.usd.values())
            task_usd = prices.usd.get(header.start, dearest) + (self._cells - 1) * dearest
            need_usd = MARGIN * header.tasks["test"] * task_usd + prices.request_usd
            kept_usd = min(need_usd, MOST_SHARE * self._limit_usd)
        else:
            kept_usd = FIRST_SHARE * self._limit_usd
        self._cost_limit.kept_usd = kept_usd
        self._meter.update(search_usd=self._limit_usd - kept_usd)
