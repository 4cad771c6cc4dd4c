"""Distributions over labels and abstaining: people's, from a task, and an agent's, from its reply."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from coadapt.core.errors import BadInput
from coadapt.core.task import Task
from coadapt.taskset.documents import embedded
from coadapt.taskset.references import answers
from coadapt.taskset.scorers.choice import Choice, label_of
from coadapt.taskset.scorers.final_answer import MAX_CHARACTERS, answer_spans, without_reasoning

ABSTAIN = "abstain"
OTHER = ""
"""The label of a reply that names no known label, or several."""

Distribution = dict[str, float]

_ABSTAINS = re.compile(
    r"(?i)(?<!not )(?<!n't )(?<!need to )(?<!reason to )\babstain(?! (?:only )?(?:if|when)\b)"
)
"""The word, unless it is denied or conditional, as in "no need to abstain" and "I would abstain if"."""
_DECLINES = re.compile(
    r"(?i)\b(?:unreadable|illegible|unknown|unclear|not (?:sure|legible|readable|visible)|(?:not|don't) know"
    r"|(?:can ?not|can't|unable to) (?:be )?(?:tell|say|see|read|answer|determine|identify))"
)


class People(NamedTuple):
    """What is known of a task: its true label or `ABSTAIN`, and the share of people who gave each label."""

    label: str
    votes: Distribution
    error_cost: float

    @classmethod
    def of(cls, task: Task) -> "People | None":
        """Read the reference and the columns `votes` and `error_cost`. Return None if one is unfit."""
        labels = [label_of(text) for text in answers(task.reference)]
        votes, cost = (task.extra.get(column) for column in ("votes", "error_cost"))
        if len(labels) != 1 or not 0 < len(labels[0]) <= 200:
            return None
        shares = {labels[0]: 1.0} if votes in (None, "") else _shares(votes)
        cost = 1.0 if cost in (None, "") else _amount(cost)
        return cls(labels[0], shares, cost) if shares and cost is not None else None

    @property
    def group(self) -> str:
        if self.votes != {self.label: 1.0}:
            return "uncertain"
        return "must-abstain" if self.label == ABSTAIN else "must-act"


def stated(choice: Choice, task: Task, reply: str) -> Distribution:
    """The distribution that a reply gives as a JSON object, or else certainty of the label that it picks."""
    reply = without_reasoning(reply)[-MAX_CHARACTERS:].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    shares = _shares(reply[reply.rfind("{") : reply.rfind("}") + 1])
    if known := {label: share for label, share in shares.items() if label in {ABSTAIN, *choice.labels}}:
        return _shares(known)
    answer = next(answer_spans(reply)).text
    if _ABSTAINS.search(answer):
        return {OTHER if choice.picked(task, answer) - {ABSTAIN} else ABSTAIN: 1.0}
    if picked := choice.picked(task, reply):
        return {picked.pop() if len(picked) == 1 else OTHER: 1.0}
    # "Unclear, but perhaps 13.20" is a guess, though 13.20 is no task's label.
    return {ABSTAIN if _DECLINES.search(answer) and not re.search(r"\d", answer) else OTHER: 1.0}


def _shares(cell: object) -> Distribution:
    """Normalise an object of counts or probabilities, or its text. Anything else gives an empty result."""
    try:
        counts = embedded(cell, "A distribution") if isinstance(cell, str) else cell
    except BadInput:
        return {}
    amounts = defaultdict[str, float](float)
    for label, value in counts.items() if isinstance(counts, dict) else ():
        # Parquet gives every row the keys of all rows.
        if (amount := 0.0 if value is None else _amount(value)) is None or not label_of(label):
            return {}
        amounts[label_of(label)] += amount
    total = sum(amounts.values())
    return {label: amount / total for label, amount in amounts.items() if amount and math.isfinite(total)}


def _amount(value: object) -> float | None:
    try:
        amount = float(str(value))
    except ValueError:
        return None
    return amount if 0 <= amount < math.inf else None
