"""pass@k and pass^k. Training often improves the first try, but reduces the variety that later tries need."""

from collections.abc import Sequence
from statistics import fmean

from coadapt.core.episode import Episode
from coadapt.core.explanation import Passes
from coadapt.evaluation.attribution.scores import complete, values
from coadapt.stats import pass_at_k, pass_hat_k


def passes(groups: Sequence[Sequence[Episode]]) -> tuple[Passes, ...]:
    """Estimate both from n episodes of each task, for k = 1, 2, 4 and so on, and for k = n."""
    runs = len(groups[0])
    samples = complete(*zip(*map(values, groups), strict=True))
    successes = [sum(value >= 1 for value in scores) for scores in zip(*samples, strict=True)]
    return tuple(
        Passes(
            k=k,
            any=fmean(pass_at_k(runs, count, k) for count in successes),
            all=fmean(pass_hat_k(runs, count, k) for count in successes),
        )
        for k in sorted({2**power for power in range(runs.bit_length())} | {runs})
    )
