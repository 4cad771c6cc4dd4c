"""Propose decoders, at several strengths, as children of a candidate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coadapt.core.candidate import Candidate
from coadapt.core.errors import Refused
from coadapt.core.history import Born, Rejected
from coadapt.core.interleaving import interleaved
from coadapt.core.lab import Lab, Trial
from coadapt.core.record import JsonObject
from coadapt.core.task import Task

_PROBE_TASKS = 4


@dataclass(frozen=True)
class DecoderChoice:
    """Tries each decoding method at rising strengths, and returns a child for each affordable strength.

    A strength is affordable if it uses at most `max_cost` times the tokens of plain sampling on a few
    training tasks. Quality is left to the selection on validation tasks that follows.
    """

    ladders: Sequence[Sequence[JsonObject]]
    """For each method, its settings at each strength, cheapest first."""
    max_cost: float
    needs_adapter: Callable[[JsonObject], bool]

    async def __call__(self, parent: Candidate, lab: Lab, /) -> list[Candidate]:
        ladders = [ladder for ladder in self.ladders if parent.weights or not self.needs_adapter(ladder[0])]
        for ladder in self.ladders:
            if ladder not in ladders:
                reason = f"{ladder[0]['method']} needs an adapter, and this agent has none."
                lab.record(Rejected(parent=parent.id, reason=reason))
        if not ladders:
            return []
        allowance = lab.allowance()
        tasks = lab.draw(min(max(allowance // (1 + sum(map(len, ladders))), 1), _PROBE_TASKS))
        if not (plain := await _tokens(parent, tasks, lab)):
            lab.note("No decoder was tried: the model reported no tokens, so no cost could be measured.")
            return []
        affordable = [await self._affordable(parent, ladder, tasks, plain, lab) for ladder in ladders]
        # Each child takes budget from the selection, so only some are kept: each method's strongest first.
        children = interleaved(*(reversed(ladder) for ladder in affordable))
        children = children[: max(allowance // _PROBE_TASKS, len(ladders))]
        for child in children:
            lab.record(Born(candidate=child.id, parent=parent.id, decoder=described(child.decoding)))
        return children

    async def _affordable(
        self, parent: Candidate, ladder: Sequence[JsonObject], tasks: Sequence[Task], plain: int, lab: Lab
    ) -> list[Candidate]:
        within: list[Candidate] = []
        for decoding in ladder:
            child = parent.but(decoding=decoding)
            try:
                await lab.admit(child, parent)
            except Refused as refusal:
                lab.record(Rejected(parent=parent.id, reason=str(refusal)))
                break
            if (cost := await _tokens(child, tasks, lab) / plain) > self.max_cost:
                over = f"{cost:.1f} times the tokens, over the limit of {self.max_cost:g}"
                lab.record(Rejected(parent=parent.id, reason=f"{described(decoding)} took {over}."))
                break
            within.append(child)
        return within


def described(decoding: JsonObject) -> str:
    """A decoder's method and settings as text, such as `best-of-n (n = 4)`."""
    settings = ", ".join(f"{key} = {value}" for key, value in decoding.items() if key != "method")
    return f"{decoding['method']} ({settings})" if settings else str(decoding["method"])


async def _tokens(candidate: Candidate, tasks: Sequence[Task], lab: Lab) -> int:
    episodes = await lab.run([Trial(candidate=candidate, task=task) for task in tasks])
    return sum(episode.usage.tokens for episode in episodes)
