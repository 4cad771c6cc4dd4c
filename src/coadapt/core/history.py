"""What a run did and why, as records. Reports are drawn from these alone."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from coadapt.core.record import JsonObject, Record

Split = Literal["train", "validation", "test"]
Module = Literal["planning", "action", "memory", "wiring"]


class Evidence(Record):
    """The first bad step of one episode, by its index in `Episode.steps`."""

    episode: str
    task: str
    step: int
    detail: str


class Fault(Record):
    """One kind of failure, the module that answers for it, and the episodes that show it."""

    kind: str
    module: Module
    evidence: tuple[Evidence, ...]


class Edit(Record):
    """One change to a harness. `copies` names the training tasks whose text it writes into the harness."""

    name: str
    module: Module
    reason: str
    diff: str
    copies: tuple[str, ...] = ()


class CandidateScore(Record):
    """A candidate's means over the validation tasks that it was given in one selection."""

    candidate: str
    tasks: int
    score: float
    partial: float
    tokens: float
    violations: int


class Diagnosed(Record):
    """`failed` of a candidate's `episodes` on training tasks fell short, for these reasons."""

    kind: Literal["diagnosed"] = "diagnosed"
    candidate: str
    episodes: int
    failed: int
    faults: tuple[Fault, ...]
    tasks: tuple[str, ...] = ()
    """All that were run, failed or not."""


class Born(Record):
    """A candidate entered the search: by `edits` to its parent's harness, trained by `method`, or
    given a `decoder`.
    """

    kind: Literal["born"] = "born"
    candidate: str
    parent: str | None
    edits: tuple[Edit, ...] = ()
    method: str = ""
    decoder: str = ""


class Rejected(Record):
    """A proposal or a training run came to nothing, and why."""

    kind: Literal["rejected"] = "rejected"
    parent: str
    reason: str
    edits: tuple[Edit, ...] = ()


class Trained(Record):
    """One update of the weights of `parent`. `reward` is the mean score of the episodes sampled for it."""

    kind: Literal["trained"] = "trained"
    parent: str
    step: int
    reward: float
    figures: JsonObject


class Selected(Record):
    """One selection. `standings` is best first, and `spent` counts the run's episodes so far."""

    kind: Literal["selected"] = "selected"
    phase: str
    standings: tuple[CandidateScore, ...]
    survivors: tuple[str, ...]
    spent: int


class Gated(Record):
    """Whether the leader of a selection replaced the current agent, `parent`."""

    kind: Literal["gated"] = "gated"
    candidate: str
    parent: str
    promoted: bool
    reason: str


class Pulled(Record):
    """A bandit chose the kind of fault to attack next, or none. `last_reward` is for its choice before."""

    kind: Literal["pulled"] = "pulled"
    number: int
    arm: str
    last_reward: float


class Noted(Record):
    """Something that the user should know."""

    kind: Literal["noted"] = "noted"
    text: str


Event = Annotated[
    Diagnosed | Born | Rejected | Trained | Selected | Gated | Pulled | Noted, Field(discriminator="kind")
]


class Entry(Record):
    """An event, and the round in which it happened. Round 0 is the set-up."""

    round: int
    event: Event


def edits_of(candidate: str, history: Iterable[Entry]) -> tuple[Edit, ...]:
    """The edits that made a candidate out of its parent."""
    births = (entry.event for entry in history if isinstance(entry.event, Born))
    return next((born.edits for born in births if born.candidate == candidate), ())
