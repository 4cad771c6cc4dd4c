"""Unbiased estimates, from repeated runs of one task, of what k runs would do."""

from math import comb


def pass_at_k(runs: int, successes: int, k: int) -> float:
    """The chance that at least one of k runs succeeds: 1 - C(runs - successes, k) / C(runs, k)."""
    return 1 - pass_hat_k(runs, runs - successes, k)


def pass_hat_k(runs: int, successes: int, k: int) -> float:
    """The chance that all of k runs succeed: C(successes, k) / C(runs, k)."""
    if not (0 <= successes <= runs and 1 <= k <= runs):
        raise ValueError(f"With {runs} runs, successes must be from 0 to {runs} and k from 1 to {runs}.")
    return comb(successes, k) / comb(runs, k)
