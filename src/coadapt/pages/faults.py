"""Failures by their cause: those of the agents that are judged, and those that the search diagnosed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from coadapt.core.history import Diagnosed, Entry, Evidence, Module
from coadapt.pages.source import Source
from coadapt.store.trials import TrialRow

MAX_DIAGNOSED = 200
"""The most failures of one agent that are read for their cause."""


@dataclass(frozen=True)
class Causes:
    """For each cause, each agent's failures with their evidence. The last agent's commonest comes first."""

    groups: dict[str, list[list[tuple[TrialRow, Evidence]]]]
    failed: list[int]
    attempts: list[int]
    read: int = MAX_DIAGNOSED


def causes(source: Source, agents: Sequence[Sequence[TrialRow]]) -> Causes | None:
    """Group each agent's attempts that scored below the top. None if no cause can be named."""
    top = source.scale.high
    failures = [[row for row in rows if row.value is not None and row.value < top] for rows in agents]
    groups = defaultdict[str, list[list[tuple[TrialRow, Evidence]]]](lambda: [[] for _ in agents])
    for column, rows in enumerate(failures):
        for row in rows[:MAX_DIAGNOSED]:
            if (transcript := source.transcript(row)) and transcript.cause:
                name, evidence = transcript.cause
                groups[name][column].append((row, evidence))
    ordered = sorted(groups.items(), key=lambda group: [-len(found) for found in reversed(group[1])])
    return Causes(dict(ordered), list(map(len, failures)), list(map(len, agents))) if groups else None


@dataclass(frozen=True)
class FaultTrend:
    """One kind of fault. `first` and `last` are its shares of the episodes diagnosed in those rounds."""

    kind: str
    first: float
    last: float
    evidence: list[Evidence]
    """Newest first."""


@dataclass(frozen=True)
class Faults:
    first_round: int
    last_round: int
    modules: dict[Module, list[FaultTrend]]


def faults(history: Sequence[Entry]) -> Faults | None:
    """None before the first diagnosis. Within a module, the commonest fault comes first."""
    episodes = Counter[int]()
    found: dict[tuple[Module, str], list[tuple[int, Evidence]]] = defaultdict(list)
    for entry in history:
        if isinstance(entry.event, Diagnosed) and entry.event.episodes:
            episodes[entry.round] += entry.event.episodes
            for fault in entry.event.faults:
                found[fault.module, fault.kind] += ((entry.round, item) for item in fault.evidence)
    if not episodes:
        return None
    ends = min(episodes), max(episodes)
    modules: dict[Module, list[FaultTrend]] = {module: [] for module in get_args(Module)}
    for (module, kind), items in sorted(found.items(), key=lambda item: -len(item[1])):
        first, last = (sum(round == end for round, _ in items) / episodes[end] for end in ends)
        modules[module].append(FaultTrend(kind, first, last, [item for _, item in reversed(items)]))
    return Faults(*ends, {module: kinds for module, kinds in modules.items() if kinds})
