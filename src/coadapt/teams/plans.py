"""A plan says which of a team's roles are skipped, and which share one call. The search may change it."""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import NamedTuple, Self

from coadapt.core.episode import Episode
from coadapt.core.part import suggest
from coadapt.core.record import Record
from coadapt.teams.roles import USER, Team, speakers

Change = tuple[str, ...]
"""One role to skip, or two to merge."""


class BadPlan(ValueError):
    """The plan does not fit the team."""


class Call(NamedTuple):
    """One run of the harness, for one role or several, with the tools, adapter and rights of `lead`."""

    roles: tuple[str, ...]
    reads: tuple[str, ...]
    lead: str


class TeamPlan(Record):
    skip: tuple[str, ...] = ()
    merge: tuple[tuple[str, ...], ...] = ()

    def has(self, change: Change) -> bool:
        return (
            change[0] in self.skip if len(change) == 1 else any(set(change) <= set(one) for one in self.merge)
        )

    def adding(self, change: Change) -> Self:
        if len(change) == 1:
            return self.but(skip=tuple(sorted({*self.skip, *change})))
        touched = [group for group in self.merge if set(group) & set(change)]
        joined = tuple(sorted(set(change).union(*touched)))
        return self.but(
            merge=tuple(sorted([joined, *(group for group in self.merge if group not in touched)]))
        )

    def moves(self, team: Team) -> Iterator[Change]:
        """The changes that can be added, and that spare a call."""
        calls = sum(map(len, self.levels(team)))
        for change in changes_of(team):
            with suppress(BadPlan):
                if sum(map(len, self.adding(change).levels(team))) < calls:
                    yield change

    def levels(self, team: Team) -> list[list[Call]]:
        """The calls in order. Those of one level do not read each other.

        Raises:
            BadPlan: It names an unknown role, leaves one without input, or merges what cannot be merged.
        """
        for name in {*self.skip, *(name for group in self.merge for name in group)} - team.keys():
            raise BadPlan(f"there is no role {name!r:.60}. {suggest(name, team)}")
        needed = self._needed(team)
        groups = [tuple(name for name in needed if self.has((name, one)) or name == one) for one in needed]
        calls = {name: self._call(group, team) for name, group in zip(needed, groups, strict=True)}
        order = TopologicalSorter(
            {call: [calls[n] for n in call.reads if n != USER] for call in calls.values()}
        )
        try:
            order.prepare()
        except CycleError:
            raise BadPlan("merged roles would both feed and read another role") from None
        levels = []
        while ready := order.get_ready():
            levels.append(sorted(ready, key=lambda call: needed.index(call.roles[0])))
            order.done(*ready)
        return levels

    def _needed(self, team: Team) -> list[str]:
        """The roles that are not skipped, and whose words reach the answer."""
        if skipped := set(self.skip) & (needed := set(speakers(team))):
            raise BadPlan(f"`{min(skipped)}` gives the answer, so it cannot be skipped")
        for name in reversed(list(team)):
            if name in needed:
                if not (reads := set(team[name].reads) - set(self.skip)):
                    raise BadPlan(f"`{name}` would have nothing to read")
                needed |= reads
        return [name for name in team if name in needed]

    def _call(self, roles: tuple[str, ...], team: Team) -> Call:
        acting = [name for name in roles if team[name].tools]
        if (
            len(acting) > 1
            or len(set(roles) & set(speakers(team))) > 1
            or len({team[n].model for n in roles}) > 1
        ):
            raise BadPlan(
                "merged roles need one model, and only one of them may have tools or give an answer"
            )
        reads = (
            source for name in roles for source in team[name].reads if source not in (*roles, *self.skip)
        )
        return Call(roles, tuple(dict.fromkeys(reads)), (acting or roles)[-1])


def changes_of(team: Team) -> list[Change]:
    return [*combinations(team, 2), *combinations(team, 1)]


def longest_chain(episode: Episode, levels: list[list[Call]]) -> dict[str, int]:
    """The call of each level that wrote the most tokens, with their number. The sum is the latency."""
    written = {call.lead: 0 for level in levels for call in level}
    for step in episode.model_steps:
        written[step.request.role] = written.get(step.request.role, 0) + step.reply.usage.reply_tokens
    slowest = (max((call.lead for call in level), key=written.__getitem__) for level in levels)
    return {role: written[role] for role in slowest}
