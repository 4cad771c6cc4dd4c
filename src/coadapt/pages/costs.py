"""One account of what a run and its explanations cost. Its two tables add up to the same total."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from coadapt.core.account import Account, Role
from coadapt.core.chat import Usage
from coadapt.core.explanation import ExplanationCost
from coadapt.store.progress import Progress, Spent

ROLES: dict[Role, str] = {
    "agent": "Agent",
    "user": "Simulated user",
    "judge": "Judge",
    "reviewer": "Kernel's reviewer",
    "proposer": "Proposer",
    "teacher": "Teacher",
}
UNANSWERED, NOT_ITEMISED = "Failed or under way", "Not itemised"
_STAGES = {"ablation": "Ablation", "test": "Test", "finished": "Test"}


class Cost(NamedTuple):
    requests: int = 0
    tokens: int = 0
    usd: float = 0.0

    @classmethod
    def of(cls, spent: "Usage | Spent") -> "Cost":
        return cls(spent.requests, spent.tokens, spent.usd)

    def beyond(self, part: "Cost") -> "Cost":
        usd = round(self.usd - part.usd, 9)
        return Cost(max(self.requests - part.requests, 0), max(self.tokens - part.tokens, 0), max(usd, 0.0))


class Costs(NamedTuple):
    total: Cost
    by_role: dict[str, Cost]
    by_stage: dict[str, Cost]

    def share(self, cost: Cost) -> float:
        """A row's part of the dollars, or of the tokens where nothing has a price."""
        return cost.usd / self.total.usd if self.total.usd else cost.tokens / max(self.total.tokens, 1)

    def dollars(self, usd: float) -> str:
        """Every amount has the same number of decimals, so that the rows are seen to add up."""
        return f"${usd:,.{2 if self.total.usd >= 10 else 4}f}"


def costs(progress: Progress, phases: Sequence[Spent], explained: ExplanationCost) -> Costs:
    # An earlier release stored no account, and counted the tokens of episodes alone.
    is_itemised = bool(progress.account or progress.reused or not progress.tokens)
    now = Spent.by(progress) if is_itemised else Spent.by(progress)._replace(tokens=progress.tokens)
    studies = _sum(map(Cost.of, explained.account.values()))._replace(usd=explained.usd)
    total = _sum([Cost.of(now), studies])

    roles = Account(explained.account).after(progress.account)
    by_role = {name: Cost.of(roles[role]) for role, name in ROLES.items() if role in roles}
    by_role[UNANSWERED if is_itemised else NOT_ITEMISED] = total.beyond(_sum(by_role.values()))
    by_stage = _by_stage([*phases, now]) if is_itemised else {"Search and test": Cost.of(now)}
    return Costs(total, _spent(by_role), _spent(by_stage | {"Explanations": studies}))


def _by_stage(phases: Sequence[Spent]) -> dict[str, Cost]:
    stages: dict[str, Cost] = {}
    for before, after in pairwise([Spent(), *phases]):
        name = _STAGES.get(after.phase) or (f"Round {after.round}" if after.round else "Set-up")
        stages[name] = _sum([stages.get(name, Cost()), Cost.of(after).beyond(Cost.of(before))])
    return stages


def _sum(parts: Iterable[Cost]) -> Cost:
    return Cost._make(map(sum, zip(Cost(), *parts, strict=True)))


def _spent(rows: Mapping[str, Cost]) -> dict[str, Cost]:
    return {name: cost for name, cost in rows.items() if any(cost)}
