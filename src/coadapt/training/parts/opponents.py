"""Credit for a role that plays a repeated game with others."""

from itertools import accumulate
from statistics import fmean

from pydantic import Field, FiniteFloat

from coadapt.training.parts.numbers import returns
from coadapt.training.parts.turns import Table, TurnCredit
from coadapt.training.slots import Attempt, Group


class OpponentShaping(TurnCredit):
    """Advantage alignment: a role favours what helps the others, after turns that went well for itself.

        A[t] += weight * gamma * sum over k < t of gamma^(t - k) * A[k] * others' A[t]

    Each A is a discounted return, less the mean of the other episodes' at the same step. It needs an
    environment that pays each role a reward of its own.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "opponent_shaping", weight = 1.0 }]
        ```
    """

    needs_team = True
    weight: FiniteFloat = Field(default=0.5, ge=0)
    """The weight of the added term."""
    gamma: float = Field(default=0.9, gt=0, le=1)
    """The discount for each turn."""

    def advantages(self, group: Group) -> Table:
        role = group[0].episode.model_steps[0].request.role
        paid = [
            [
                (turn.reward, sum(turn.rewards.values()) - turn.rewards.get(role, 0))
                for turn in a.episode.turns
            ]
            for a in group
        ]
        own, others = (
            _leave_one_out([returns([both[side] for both in row], self.gamma) for row in paid])
            for side in (0, 1)
        )
        table = []
        for attempt, ours, theirs in zip(group, own, others, strict=True):
            past = accumulate(ours, lambda total, new: self.gamma * (total + new), initial=0.0)
            shaped = [
                a + self.weight * self.gamma * before * b
                for a, before, b in zip(ours, past, theirs, strict=False)
            ]
            table.append([shaped[step] if step < len(shaped) else 0.0 for step in _steps_of_turns(attempt)])
        return table


def _leave_one_out(table: Table) -> Table:
    def others(row: int, t: int) -> list[float]:
        return [its[t] for n, its in enumerate(table) if n != row and t < len(its)]

    return [[x - fmean(others(row, t) or [x]) for t, x in enumerate(its)] for row, its in enumerate(table)]


def _steps_of_turns(attempt: Attempt) -> list[int]:
    """For each of its replies, how many steps the environment had taken before."""
    steps, own = attempt.episode.steps, set(map(id, attempt.steps))
    taken = accumulate(step.kind == "turn" for step in steps)
    return [count for step, count in zip(steps, taken, strict=True) if id(step) in own]
