"""The one function that decides whether a tool runs. The tests translate this source for Z3."""

from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    HALT = "halt"
    INVALID = "invalid"
    DENY = "deny"
    ASK = "ask"
    REPLAY = "replay"
    RUN = "run"


class Findings(NamedTuple):
    """What the kernel has established about one call. Each default keeps it from running."""

    stopped: bool = True
    fits: bool = False
    """The tool exists and the arguments fit it."""
    failed: bool = True
    """Computing a fact or evaluating a rule went wrong."""
    permitted: bool = False
    forbidden: bool = True
    objected: bool = True
    """A further check, the protected core or the governance graph forbids the call."""
    needs_approval: bool = True
    approved: bool = False
    ran_before: bool = True
    """An earlier attempt at this episode let this call have its outside effects, or this is a replay."""


def decide(found: Findings) -> Verdict:
    if found.stopped:
        return Verdict.HALT
    if not found.fits:
        return Verdict.INVALID
    if found.failed or found.forbidden or found.objected or not found.permitted:
        return Verdict.DENY
    if found.ran_before:
        return Verdict.REPLAY
    if found.needs_approval and not found.approved:
        return Verdict.ASK
    return Verdict.RUN
