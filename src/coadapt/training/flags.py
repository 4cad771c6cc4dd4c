"""What the parts of a recipe ask of the trainer, taken together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from coadapt.training.slots import Penalty, Revise, Stage, Term


@dataclass(frozen=True)
class RecipeFlags:
    """Each flag is true if any part of the recipe sets it. The classes in `slots` say what each one means."""

    compares: bool
    needs_demonstrations: bool
    needs_labels: bool
    needs_policy: bool
    needs_dials: bool
    needs_team: bool
    uses_baseline: bool
    uses_old: bool
    uses_reference: bool
    uses_teacher: bool
    uses_gain: bool
    uses_values: bool

    adds_replies: bool
    attacks: bool
    asks_proposer: bool
    asks_teacher: bool
    instructs_teacher: bool
    strips_harness: bool

    uses_pairs: bool
    takes_labels: bool
    uses_mismatched: bool
    enforces: bool

    @classmethod
    def of(cls, parts: Sequence[Stage]) -> Self:
        revisions = [part for part in parts if isinstance(part, Revise)]
        terms = [part for part in parts if isinstance(part, Term)]
        return cls(
            compares=any(part.compares for part in parts),
            needs_demonstrations=any(part.needs_demonstrations for part in parts),
            needs_labels=any(part.needs_labels for part in parts),
            needs_policy=any(part.needs_policy for part in parts),
            needs_dials=any(part.needs_dials for part in parts),
            needs_team=any(part.needs_team for part in parts),
            uses_baseline=any(part.uses_baseline for part in parts),
            uses_old=any(part.uses_old for part in parts),
            uses_reference=any(part.uses_reference for part in parts),
            uses_teacher=any(part.uses_teacher for part in parts),
            uses_gain=any(part.uses_gain for part in parts),
            uses_values=any(part.uses_values for part in parts),
            adds_replies=any(part.adds_replies for part in revisions),
            attacks=any(part.attacks for part in revisions),
            asks_proposer=any(part.asks_proposer for part in revisions),
            asks_teacher=any(part.asks_teacher for part in revisions),
            instructs_teacher=any(part.instructs_teacher for part in revisions),
            strips_harness=any(part.strips_harness for part in revisions),
            uses_pairs=any(term.uses_pairs for term in terms),
            takes_labels=any(term.takes_labels for term in terms),
            uses_mismatched=any(term.uses_mismatched for term in terms),
            enforces=any(term.enforces for term in terms if isinstance(term, Penalty)),
        )
