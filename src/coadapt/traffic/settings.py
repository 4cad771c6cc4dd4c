"""The `[traffic]` table."""

from pydantic import Field, FiniteFloat, StrictBool

from coadapt.core.record import Record


class TrafficSettings(Record):
    """`[traffic]`: what `serve --record` keeps, and how runs learn from it."""

    keep_days: FiniteFloat = Field(default=30, gt=0)
    """How long an exchange and its feedback are kept, from when the exchange was recorded or imported."""
    max_mb: FiniteFloat = Field(default=1024, ge=1)
    """The most that the traffic log holds. Past that old exchanges go, first those with no feedback."""
    examples: StrictBool = False
    """Whether a harness may show one user's request to the model while it answers another's.

    A request with a name, a number or an address in it, or with earlier turns, is never shown.
    """
    forgetting: float = Field(default=0.1, ge=0, le=1)
    """How many fewer earlier tasks a winner may solve, as a share of those that the agent in use solves."""
    learn_after: int = Field(default=200, ge=20, strict=True)
    """`serve --learn` starts a run once this many more replies have feedback."""
    daily_runs: int = Field(default=4, ge=1, strict=True)
    """The most runs that `serve --learn` starts in any 24 hours. Each has the project's `[budget]`."""
    daily_usd: FiniteFloat | None = Field(default=None, gt=0)
    """The most US dollars that those runs spend in any 24 hours. What serving costs is not counted."""
