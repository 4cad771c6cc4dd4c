"""Credit and advantages for long episodes: how far ahead a turn looks, and at which level it is judged."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field

from coadapt.core.embedding import Vectors
from coadapt.training.batch import AnnotatedEpisode, required
from coadapt.training.parts.numbers import generalised_advantages, returns, standardised
from coadapt.training.parts.turns import Table, TurnCredit, observations
from coadapt.training.slots import Advantage, Batch, Credit, Group


class RewardSubset(TurnCredit):
    """Credits each turn with only the next few rewards. That is biased, and less noisy than the whole return.

        A[t] = r[t] + ... + r[t + turns - 1]

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "reward_subset", turns = 3, segments = true }, "whiten"]
        ```
    """

    compares = False
    turns: int = Field(default=2, ge=1)
    """How many turns' rewards count, the turn's own included. 1 is greedy."""
    segments: bool = False
    """Whether the episode is cut into segments of that many turns, and a turn looks to the end of its own."""

    def advantages(self, group: Group) -> Table:
        return [
            [sum(rewards[t : t + self.turns - self.segments * (t % self.turns)]) for t in range(len(rewards))]
            for rewards in (attempt.turn_rewards for attempt in group)
        ]


class Staged(Advantage):
    """Gives each fork a baseline of its own: the mean score through the state at which it starts.

        A = r - weight * V - the group's mean of that

    The revision `tree` makes the forks and their values V.

    Example:
        ```toml
        [train]
        method = "tree-opo"
        advantage = { use = "staged", weight = 1.0 }
        ```
    """

    compares = True
    weight: float = Field(default=0.5, ge=0, le=1)
    """How much of the state's value is taken off."""

    def __call__(self, group: Group) -> list[float]:
        values = [
            (a.episode.start_value if isinstance(a.episode, AnnotatedEpisode) else 0) or 0 for a in group
        ]
        return standardised(
            [a.reward - self.weight * v for a, v in zip(group, values, strict=True)], scale=False
        )


class Subgoals(Credit):
    """Judges subgoals among subgoals and actions within their subgoal, by GAE at two levels, as in HiPER.

    A turn that states a subgoal starts a segment. The critic gives `H`, the value before a turn, and `L`, the
    value after its subgoal. A segment's actions get GAE over `L`, which ends on the next segment's `H`. Its
    subgoal gets GAE over `H`, with the segment's summed reward. Each level is then standardised apart.

    Example:
        ```toml
        [train]
        method = "hiper"
        credit = [{ use = "subgoals", pattern = '<plan>.*?</plan>' }]
        ```
    """

    uses_values = True
    pattern: re.Pattern[str] = re.compile(r"(?i)^\s*subgoal:.*\n")
    """Finds a subgoal at the start of a reply. The prompt has to ask for this form."""
    decay: float = Field(default=0.95, ge=0, le=1)
    """GAE's lambda among subgoals. Within a segment it is 1."""

    def __call__(self, batch: Batch) -> Batch:
        value, turn = required(batch.value, "uses_values"), required(batch.turn, "turn")
        is_goal = batch.matching(self.pattern)
        advantage, target = 0 * value, math.nan * value
        for row, attempt in enumerate(batch.attempts):
            rewards = attempt.turn_rewards
            goals, actions = (
                [(kind[row] & (turn[row] == t)).nonzero()[:, 0].tolist() for t in range(len(rewards))]
                for kind in (is_goal, batch.mask & ~is_goal)
            )
            segments = list(pairwise([0, *(t for t in range(1, len(rewards)) if goals[t]), len(rewards)]))
            firsts = [(goals[start] + actions[start])[:1] for start, _ in segments]
            high = [float(value[row, first].sum()) for first in firsts]
            gains = generalised_advantages([sum(rewards[a:b]) for a, b in segments], high, 1, self.decay)
            for at, (start, stop) in enumerate(segments):
                advantage[row, goals[start]], target[row, firsts[at]] = gains[at], gains[at] + high[at]
                for t in range(start, stop):
                    gained = sum(rewards[t:stop]) + sum(high[at + 1 : at + 2])
                    advantage[row, actions[t]] = gained - value[row, actions[t][:1]].sum()
                    target[row, actions[t][:1]] = gained
        for kind in (is_goal, batch.mask & ~is_goal):
            if kind.any():
                advantage[kind] = advantage.new_tensor(standardised(advantage[kind].tolist()))
        return batch.but(advantage=advantage, target=target)


class SkillAndLuck(Credit):
    """Fits each return as a state's value, plus what the actions caused, plus what chance did.

        G[t] = V(s[t]) + sum over later turns of A(s, a) + B(s, a, s')

    A sums to 0 under the present policy, and B under the frequencies of what followed. The fit is by least
    squares within each group. So old episodes count too, with no importance weights, and luck is no credit.

    Example:
        ```toml
        [train]
        method = "off-policy-dae"
        credit = [{ use = "skill_and_luck", ridge = 0.1 }]
        ```
    """

    compares = True
    ridge: float = Field(default=0.01, gt=0)
    """The weight of a penalty on the squares of A and B."""

    def __call__(self, batch: Batch) -> Batch:
        logp, turn = batch.logp.where(batch.mask, 0), required(batch.turn, "turn")
        chances = logp.new_zeros(len(logp), max(len(a.turns) for a in batch.attempts)).scatter_add(
            1, turn, logp
        )
        tables = [
            self.fitted([batch.attempts[n] for n in rows], chances[rows].tolist()) for rows in batch.groups
        ]
        return batch.but(advantage=batch.from_turns([row for table in tables for row in table]))

    def fitted(self, group: Group, logp: Table) -> Table:
        """A for each turn, given the log-probability of each turn's reply under the present policy."""
        moves = [
            list(
                zip(seen := observations(a), (turn.reply for turn in a.turns), (*seen[1:], None), strict=True)
            )
            for a in group
        ]
        flat = [move for row in moves for move in row]
        chance = [x for row, its in zip(moves, logp, strict=True) for x in its[: len(row)]]
        policy = dict(zip((move[:2] for move in flat), chance, strict=True))
        skill = _centred([move[:2] for move in flat], policy)
        luck = _centred(flat, {move: math.log(count) for move, count in Counter(flat).items()})
        episode = np.repeat(range(len(moves)), [len(row) for row in moves])
        later = np.triu(episode[:, None] == episode)
        states = np.array(
            [[move[0] == state for state in dict.fromkeys(m[0] for m in flat)] for move in flat]
        )
        design = np.hstack([later @ skill, later @ luck, states])
        penalty = np.diag([self.ridge] * (skill.shape[1] + luck.shape[1]) + [0.0] * states.shape[1])
        gained = [total for attempt in group for total in returns(attempt.turn_rewards, 1.0)]
        fit = np.linalg.solve(design.T @ design + penalty, design.T @ gained)
        found = iter((skill @ fit[: skill.shape[1]]).round(9).tolist())
        return [[next(found) for _ in row] for row in moves]


def _centred(events: Sequence[tuple[Hashable, ...]], log_weights: dict[Any, float]) -> Vectors:
    """One-hot rows for `events`, less the weighted mean of those that differ only in their last item."""
    columns, siblings = {event: n for n, event in enumerate(log_weights)}, defaultdict(list)
    for event in log_weights:
        siblings[event[:-1]].append(event)
    rows = np.zeros((len(events), len(columns)))
    for row, event in zip(rows, events, strict=True):
        weights = np.array([log_weights[other] for other in siblings[event[:-1]]])
        row[[columns[other] for other in siblings[event[:-1]]]] = -np.exp(
            weights - np.logaddexp.reduce(weights)
        )
        row[columns[event]] += 1
    return rows
