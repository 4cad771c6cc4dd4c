"""Parts for the `credit` slot that give each turn of an episode its own advantage."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import takewhile
from statistics import fmean

from pydantic import Field, FiniteFloat

from coadapt.training.batch import AnnotatedEpisode, Role
from coadapt.training.parts.numbers import generalised_advantages, returns, standardised, z_scores
from coadapt.training.slots import Attempt, Batch, Credit, Group

Table = list[list[float]]
"""One number for each turn of each attempt, [attempt, turn]."""


class TurnCredit(Credit):
    """Base class for parts that compute the advantages of turns one group at a time."""

    compares = True

    @abstractmethod
    def advantages(self, group: Group) -> Table: ...

    def __call__(self, batch: Batch) -> Batch:
        tables = [self.advantages([batch.attempts[row] for row in rows]) for rows in batch.groups]
        return batch.but(advantage=batch.from_turns([row for table in tables for row in table]))


class RewardToGo(TurnCredit):
    """Gives each turn its discounted return, as REINFORCE does. Follow it with `whiten` for a baseline.

        A[t] = r[t] + gamma * A[t+1]

    r[t] is the turn's own reward: that of its steps in a stepped environment, and in the last turn also the
    rest of the episode's. The advantage that earlier parts gave is replaced.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "reward_to_go", gamma = 0.9 }, "whiten"]
        ```
    """

    compares = False

    gamma: float = Field(default=0.95, gt=0, le=1)
    """The discount for each turn."""

    def advantages(self, group: Group) -> Table:
        return [_returns(attempt, self.gamma) for attempt in group]


class Hierarchy(TurnCredit):
    """Compares each turn with the turns of its group that followed the same recent observations, as in HGPO.

        A = sum_k w_k z_k / sum_k w_k,  w_k = (k + 1)^alpha,  k = 1 .. depth

    `z_k` is the turn's discounted return, standardised among the turns that share its last k observations.
    The population deviation is used. A level whose `z_k` is 0 is left out of both sums.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "hierarchy", depth = 2 }]
        ```
    """

    gamma: float = Field(default=0.95, gt=0, le=1)
    """The discount for each turn between this one and a reward."""
    depth: int = Field(default=3, ge=1)
    """The longest history of observations by which turns are matched."""
    alpha: FiniteFloat = 1.0
    """The exponent of the weights. A larger value gives longer histories more weight."""

    def advantages(self, group: Group) -> Table:
        seen, gained = [observations(a) for a in group], [_returns(a, self.gamma) for a in group]
        levels = [
            _standardised_by_key(
                gained,
                [[row[t + 1 - k : t + 1] if t + 1 >= k else None for t in range(len(row))] for row in seen],
                z_scores,
            )
            for k in range(1, self.depth + 1)
        ]
        return [
            [self._weighted_mean(turn) for turn in zip(*rows, strict=True)]
            for rows in zip(*levels, strict=True)
        ]

    def _weighted_mean(self, levels: Sequence[float]) -> float:
        weights = [(k + 1) ** self.alpha * bool(level) for k, level in enumerate(levels, 1)]
        return fmean(levels, weights) if any(weights) else 0.0


class GroupedValues(TurnCredit):
    """Generalised advantage estimation over turns, with values from the group in place of a critic.

    The value of an observation is the mean discounted return of all the group's visits to it. The resulting
    advantages are standardised over all the turns of the group.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "grouped_values", decay = 0.9 }]
        ```
    """

    gamma: float = Field(default=0.95, gt=0, le=1)
    """The discount for each turn."""
    decay: float = Field(default=0.8, ge=0, le=1)
    """GAE's lambda. At 0 an advantage looks one turn ahead, and at 1 to the end of the episode."""

    def advantages(self, group: Group) -> Table:
        visits, table = defaultdict(list), []
        for attempt in group:
            for state, gained in zip(observations(attempt), _returns(attempt, self.gamma), strict=True):
                visits[state].append(gained)
        for attempt in group:
            values = [fmean(visits[state]) for state in observations(attempt)]
            table.append(generalised_advantages(attempt.turn_rewards, values, self.gamma, self.decay))
        return _standardised_by_key(table, [[0] * len(row) for row in table])


class Blocks(TurnCredit):
    """Credits each turn with its own part of the score.

    Turn k gets the k-th of `parts`, standardised among the attempts whose earlier parts were equal to its
    own. Turns beyond the last of `parts` get the same advantage as the last.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "blocks", parts = ["plan", "answer"] }]
        ```
    """

    parts: tuple[str, ...] = Field(min_length=1)
    """The names of the parts of the score, in the order of the turns that are responsible for them."""

    def advantages(self, group: Group) -> Table:
        scores = [[attempt.part(name) for name in self.parts] for attempt in group]
        blocks = _standardised_by_key(scores, [[tuple(row[:k]) for k in range(len(row))] for row in scores])
        last = len(self.parts) - 1
        return [
            [row[min(t, last)] for t in range(len(a.turns))] for a, row in zip(group, blocks, strict=True)
        ]


class Roles(Credit):
    """Adds a bonus to each turn's advantage for the role that the judge gave that turn.

        A += weight * bonuses[role]

    The roles come from the `label_turns` revision. A turn without a role gets no bonus.

    Example:
        ```toml
        [train]
        method = "grpo"
        revise = ["label_turns"]
        credit = [{ use = "roles", weight = 0.1 }]
        ```
    """

    weight: FiniteFloat = 0.2
    """The scale of all the bonuses."""
    bonuses: dict[Role, FiniteFloat] = Field(
        default={"decisive": 1.0, "exploratory": 0.5, "idle": -0.1, "regressive": -0.5}
    )
    """The bonus for each role: `decisive`, `exploratory`, `idle` or `regressive`. One left out gets 0."""

    def __call__(self, batch: Batch) -> Batch:
        return batch.but(advantage=batch.advantage + batch.from_turns([*map(self._bonuses, batch.attempts)]))

    def _bonuses(self, attempt: Attempt) -> list[float]:
        episode = attempt.episode
        roles = episode.roles if isinstance(episode, AnnotatedEpisode) else ()
        bonuses = {id(s): self.bonuses.get(r, 0.0) for s, r in zip(episode.model_steps, roles, strict=False)}
        return [self.weight * bonuses.get(id(step), 0.0) for step in attempt.steps]


def observations(attempt: Attempt) -> tuple[Hashable, ...]:
    """For each turn, the messages that the model received since its previous reply."""
    latest = (takewhile(lambda m: m.role != "assistant", s.request.messages[::-1]) for s in attempt.steps)
    return tuple(tuple(message.content for message in messages) for messages in latest)


def _returns(attempt: Attempt, gamma: float) -> list[float]:
    return returns(attempt.turn_rewards, gamma)


def _standardised_by_key(
    table: Table,
    keys: Sequence[Sequence[Hashable]],
    standardise: Callable[[Sequence[float]], list[float]] = standardised,
) -> Table:
    """Standardise each number among those with the same key. A number whose key is None becomes 0."""
    clusters, result = defaultdict(list), [[0.0] * len(row) for row in table]
    for row, row_keys in enumerate(keys):
        for turn, key in enumerate(row_keys):
            if key is not None:
                clusters[key].append((row, turn))
    for positions in clusters.values():
        for (row, turn), score in zip(
            positions, standardise([table[r][t] for r, t in positions]), strict=True
        ):
            result[row][turn] = score
    return result
