"""The events that record what a run did and why. Reports are built from them."""

from collections.abc import Iterable, Sequence
from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from coadapt.core.record import JsonObject, Record

Split = Literal["train", "validation", "test"]
Module = Literal["planning", "action", "memory", "wiring"]
"""The part of a harness that a fault is blamed on, or that an edit changes."""


class Evidence(Record):
    """Where a fault showed in one episode."""

    episode: str
    """The episode's id."""
    task: str
    """The task's id."""
    step: int
    """The index in `Episode.steps` of the first step that went wrong."""
    detail: str
    """What went wrong, in words."""
    pattern: str = Field(default="", exclude_if=not_)
    """The proposer's name for this way of failing, if it was asked for one."""


class Fault(Record):
    """One kind of failure, and the episodes in which it was seen."""

    kind: str
    """The name of the kind of failure."""
    module: Module
    """The part of the harness that is responsible for it."""
    evidence: tuple[Evidence, ...]
    """Where it was seen."""


class Edit(Record):
    """One change to a harness."""

    name: str
    """A short name for the change, such as that of the remedy that made it."""
    module: Module
    """The part of the harness that it changes."""
    reason: str
    """Why it was proposed."""
    diff: str
    """The change, as a unified diff."""
    copies: tuple[str, ...] = ()
    """The ids of the training tasks whose text it writes into the harness."""
    mended: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The ids of the training tasks that it was seen to mend, in a test that also looked for harm."""
    gain: float = Field(default=0.0, exclude_if=not_)
    """What that test says it adds to the mean score on training tasks, as a share of the range of scores."""


class CandidateScore(Record):
    """How one candidate did on the validation tasks that it was given in one selection."""

    candidate: str
    """The candidate's id."""
    tasks: int
    """The number of tasks."""
    score: float
    """Its mean score."""
    partial: float
    """The mean of its scores' `parts`."""
    tokens: float
    """The mean number of tokens in an episode."""
    violations: int
    """The number of its tool calls that the kernel denied."""
    gain: float = Field(default=0.0, exclude_if=not_)
    """Its mean lead over the current agent on the tasks that both ran, as a share of the range of scores."""
    on_front: bool = Field(default=False, exclude_if=not_)
    """Whether it is on the Pareto front: no other candidate is better in score, tokens or latency, and as
    good in the rest."""


class Diagnosed(Record):
    """A candidate ran `episodes` episodes on training tasks, and `failed` of them failed with `faults`."""

    kind: Literal["diagnosed"] = "diagnosed"
    candidate: str
    episodes: int
    failed: int
    faults: tuple[Fault, ...]
    tasks: tuple[str, ...] = ()
    """The ids of all the tasks that were run, whether they failed or not."""


class Born(Record):
    """A new candidate entered the search.

    It was made from `parent` by `edits` to the harness, by training with `method`, by adding a `decoder`, or
    by a move to another `model`. The start has no parent.
    """

    kind: Literal["born"] = "born"
    """The name of this kind of event."""
    candidate: str
    """The new candidate's id."""
    parent: str | None
    """The id of the candidate that it was made from, or None for the start."""
    edits: tuple[Edit, ...] = ()
    """The edits that were made to the parent's harness, if any."""
    method: str = ""
    """The method that trained its weights, if they changed."""
    decoder: str = ""
    """The decoding method that was added, if any."""
    model: str = Field(default="", exclude_if=not_)
    """If it was moved to another model, the models of `[models]` that it now runs on, in words."""


class Rejected(Record):
    """A proposal or a training run produced no candidate, for this `reason`."""

    kind: Literal["rejected"] = "rejected"
    parent: str
    reason: str
    edits: tuple[Edit, ...] = ()


class Tried(Record):
    """An `edit` of `parent` was tested on the training tasks that it should mend, and on `others` more.

    If it is `kept`, the next edit builds on it. Only the last of such a line of edits is `Born`.
    """

    kind: Literal["tried"] = "tried"
    candidate: str
    parent: str
    edit: Edit
    targets: tuple[str, ...]
    others: int
    mended: tuple[str, ...]
    broken: tuple[str, ...]
    kept: bool


class Trained(Record):
    """One update of the weights of `parent`. `reward` is the mean score of the episodes sampled for it."""

    kind: Literal["trained"] = "trained"
    parent: str
    step: int
    reward: float
    figures: JsonObject


class Selected(Record):
    """Candidates were compared on validation tasks, and the `survivors` stay in the search.

    `standings` lists their scores, best first. `spent` is the number of episodes that the run had used.
    """

    kind: Literal["selected"] = "selected"
    phase: str
    standings: tuple[CandidateScore, ...]
    survivors: tuple[str, ...]
    spent: int


class Gated(Record):
    """The gate decided whether the best candidate of a selection replaces the current agent, `parent`."""

    kind: Literal["gated"] = "gated"
    candidate: str
    parent: str
    promoted: bool
    reason: str


class EditShare(Record):
    """What one of the winner's edits is worth, as found by leaving it out on validation tasks."""

    name: str
    """The edit's name."""
    reason: str
    """Why it was proposed."""
    gain: float | None = None
    """The score with it, less the score without. None if it could not be left out alone, or was not tried."""
    share: float | None = None
    """Its part of the sum of all the gains that are above zero."""
    saving: float | None = Field(default=None, exclude_if=lambda saving: saving is None)
    """With an objective of `tokens` or `usd`, the share of the agent's cost that it takes away."""
    tasks: int = 0
    """The number of validation tasks behind `gain`."""
    dropped: bool = False
    """Whether it added nothing, and was taken out before the test."""


class Ablated(Record):
    """The winner, `candidate`, ran with each edit left out. `pruned` replaced it, if any were dropped."""

    kind: Literal["ablated"] = "ablated"
    candidate: str
    pruned: str | None
    edits: tuple[EditShare, ...]


class Refitted(Record):
    """A learned reward got a new version. `agreement` is with the `held_out` labels, if there are any."""

    kind: Literal["refitted"] = "refitted"
    version: int
    labels: int
    held_out: int
    agreement: float | None
    labelled: tuple[tuple[str, str], ...] = ()
    """The labels that were new to it, each as the ids of the chosen episode and of the rejected one."""
    state: JsonObject = Field(default={})

    def __str__(self) -> str:
        fitted = f"Training followed a learned reward. Its version {self.version} had {self.labels:,} labels"
        if self.agreement is None:
            return f"{fitted}, and none is held out to measure it."
        return f"{fitted}, and agrees with {self.agreement:.0%} of {self.held_out} that are held out."


class Pulled(Record):
    """A bandit chose the kind of fault to work on next, or none. `last_reward` is for its previous choice."""

    kind: Literal["pulled"] = "pulled"
    number: int
    arm: str
    last_reward: float


class Noted(Record):
    """Something that the user should know."""

    kind: Literal["noted"] = "noted"
    text: str


Event = Annotated[
    Diagnosed | Born | Rejected | Tried | Trained | Selected | Gated | Ablated | Refitted | Pulled | Noted,
    Field(discriminator="kind"),
]


class Entry(Record):
    """An event, and the round in which it happened. Round 0 is the set-up."""

    round: int
    event: Event


def edits_of(candidate: str, history: Iterable[Entry]) -> tuple[Edit, ...]:
    """The edits that made a candidate out of its parent."""
    births = (entry.event for entry in history if isinstance(entry.event, Born))
    return next((born.edits for born in births if born.candidate == candidate), ())


def tasks_copied(edits: Iterable[Edit]) -> set[str]:
    """The ids of the training tasks whose text these edits wrote into a harness."""
    return {task for edit in edits for task in edit.copies}


def is_born(candidate: str, history: Iterable[Entry]) -> bool:
    return any(isinstance(entry.event, Born) and entry.event.candidate == candidate for entry in history)


def notes_in(history: Iterable[Entry]) -> list[str]:
    events = [entry.event for entry in history]
    fits = [str(event) for event in events if isinstance(event, Refitted)]
    return [event.text for event in events if isinstance(event, Noted)] + fits[-1:]


def ancestry(candidate: str, history: Sequence[Entry]) -> list[str]:
    """The candidate, its parent, and so on back to the start. It includes versions that were only `Tried`."""
    events = [entry.event for entry in reversed(history)]
    parents = {event.candidate: event.parent for event in events if isinstance(event, Born)}
    parents |= {event.candidate: event.parent for event in events if isinstance(event, Tried)}
    line = [candidate]
    while (parent := parents.get(line[-1])) and parent not in line:
        line.append(parent)
    return line


def training_gain(candidate: str, other: str, history: Sequence[Entry]) -> float:
    """The sum of the `gain` of the edits that lead from `other` to `candidate`, or 0 if none do."""
    line = ancestry(candidate, history)
    later = line[: line.index(other)] if other in line else []
    return sum(edit.gain for name in later for edit in edits_of(name, history))
