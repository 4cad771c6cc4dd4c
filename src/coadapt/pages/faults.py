"""A run's diagnoses, gathered by module and kind of fault."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from coadapt.core.history import Diagnosed, Entry, Evidence, Module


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
