"""Decides from users' feedback whether a winner on trial is kept or withdrawn."""

import time
from typing import Literal

from coadapt.core.text import as_text
from coadapt.core.traffic import Rated
from coadapt.stats.sequential import SplitTest
from coadapt.taskset.exchanges import reply_of
from coadapt.taskset.scorers.text import folded
from coadapt.traffic.deliveries import Canary
from coadapt.traffic.log import DAY_S, TrafficLog

LONGEST_DAYS = 7

Ruling = Literal["better", "worse", "undecided"]


class CanaryTest:
    """Each user counts once, by their first feedback, since it is users who are drawn at random."""

    def __init__(self, canary: Canary) -> None:
        self.canary, self.users = canary, set[str]()
        self._test, self._read = SplitTest(canary.share), canary.feedback

    def ruling(self, log: TrafficLog) -> Ruling | None:
        """Take in the new feedback, and return the ruling, or None if the trial goes on."""
        agent, test = self.canary.delivery.agent, self._test
        for number, rated in log.feedback_after(self._read):
            self._read, exchange, value = number, rated.exchange, approval(rated)
            if exchange.canary == agent and exchange.group not in self.users and value is not None:
                self.users.add(exchange.group)
                test.add(exchange.agent == agent, value)
                if test.is_better or test.is_worse:
                    break
        if test.is_better or test.is_worse:
            return "better" if test.is_better else "worse"
        return "undecided" if time.time() > self.canary.delivery.time_s + LONGEST_DAYS * DAY_S else None


def approval(rated: Rated) -> float | None:
    """From -1 to 1: the score, or else whether the right answer is the reply. A comment alone gives none."""
    feedback = rated.feedback
    if feedback.score is not None:
        return 2 * feedback.score - 1
    if feedback.reference is None:
        return None
    return 1 if folded(as_text(feedback.reference)) == folded(as_text(reply_of(rated.exchange))) else -1
