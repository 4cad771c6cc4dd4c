"""The moves to a cheaper model from `[models]`, and the help that one gets if it starts out behind."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from statistics import fmean
from typing import NamedTuple

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability
from coadapt.core.episode import Episode, mean_value
from coadapt.core.errors import Refused
from coadapt.core.history import Born, CandidateScore, Rejected, Selected, is_born
from coadapt.core.lab import Trial
from coadapt.core.objective import show_cost
from coadapt.core.record import JsonObject, derive_seed
from coadapt.loop.lab import RunLab
from coadapt.loop.selection import FEWEST_TASKS_TO_DROP
from coadapt.tailor.improver import Tailor
from coadapt.tailor.savings.improver import Economizer

PROBE_TASKS = 8
MOST_NAMES = 4
"""How many of the names that a program asks for are moved alone. The most used go first."""
MOST_CHANCES = 3
"""A model gets no more help once it has been in this many selections."""
HELP_SHARE = 0.5
"""The share of a turn's budget for mending the models that are behind. The parent's edits get the rest."""

Distil = Callable[[Candidate, Candidate, RunLab], Awaitable[list[Candidate]]]
"""Trains a student on a teacher's episodes."""


@dataclass(frozen=True)
class Option:
    """What the search knows of a model."""

    abilities: frozenset[Ability]
    is_local: bool
    rates: tuple[float, float]
    """The prices of prompt and reply tokens."""
    chats: Callable[[], Awaitable[bool]]
    """Asks whether it answers a chat, which a model for embeddings does not."""
    distil: Distil | None = None


class Move(NamedTuple):
    """A model of `[models]` takes the place of `[model]`, or else answers the requests that name `asked`."""

    table: str
    asked: str = ""

    def made_on(self, agent: Candidate) -> Candidate:
        if self.asked:
            return agent.but(routes=dict(sorted((agent.routes | {self.asked: self.table}).items())))
        return agent.on_model(self.table)


@dataclass
class ModelChoice:
    """Wraps the harness improver: beside a parent's edits, its children are the parent on cheaper models.

    A model that is behind has its own failures mended, or is distilled into, and the results compete too.
    """

    options: Mapping[str | None, Option]
    """The models of `[models]` by their names, and that of `[model]` under None."""
    economizer: Economizer
    tailors: Mapping[str | None, Tailor]
    """Each model has its own, since an edit that failed on one may work on another."""
    _ruled_out: set[Move] = field(default_factory=set)

    async def __call__(self, parent: Candidate, lab: RunLab, /) -> list[Candidate]:
        children, behind = list[Candidate](), list[Candidate]()
        own = await _probe(parent, lab)
        for move in self.moves(parent, own):
            child = move.made_on(parent)
            if is_born(child.id, lab.history):  # It has lost a selection.
                needs_help = True
            elif lab.allowance() and (moved := await self._try(move, parent, own, lab)):
                children.append(child)
                lab = _leaving(FEWEST_TASKS_TO_DROP, lab)
                is_behind = mean_value(moved) < mean_value(own)
                needs_help = is_behind or bool(self.options[move.table].distil)
            else:
                continue
            if needs_help and not move.asked and len(_standings(move.table, lab)) < MOST_CHANCES:
                behind.append(child)
        for index, child in enumerate(behind):
            children += await self._help(child, parent, HELP_SHARE / (len(behind) - index * HELP_SHARE), lab)
        economizer = replace(self.economizer, tailor=self.tailors[parent.model])
        return children + await economizer(parent, self._for(parent.model, lab))

    def moves(self, parent: Candidate, episodes: Sequence[Episode]) -> list[Move]:
        """Every move that is not known to be useless. Only a hosted model answers a single name."""
        counts = Counter(step.request.model for episode in episodes for step in episode.model_steps)
        answering = {
            name: parent.routes.get(name, name if name in self.options else parent.model)
            for name, _ in counts.most_common(MOST_NAMES)
        }
        if list(answering.values()).count(parent.model) == 1:  # Moving that name alone is moving the model.
            answering = {name: table for name, table in answering.items() if table != parent.model}
        moves = [
            Move(table, asked)
            for asked, present in (answering | {"": parent.model}).items()
            for table, option in self.options.items()
            if table and table != present and not (asked and option.is_local)
            if not self._is_dearer(option, self.options[present])
        ]
        return sorted(set(moves) - self._ruled_out, key=lambda move: (move.asked, move.table))

    def _is_dearer(self, option: Option, present: Option) -> bool:
        rates = zip(option.rates, present.rates, strict=True)
        return self.economizer.objective.minimize == "usd" and all(new > old for new, old in rates)

    async def _try(self, move: Move, parent: Candidate, own: Sequence[Episode], lab: RunLab) -> list[Episode]:
        """Make the move, and return the child's first episodes. There are none if it is ruled out."""
        child, option = move.made_on(parent), self.options[move.table]

        async def greet() -> JsonObject:
            return {"chats": await option.chats()}

        moved, objection = list[Episode](), "It is a model for embeddings."
        try:
            if (await lab.once(("chats", move.table), greet))["chats"]:
                await lab.admit(child, parent)
                moved = await _probe(child, lab)
                # What a student costs and can do is known only once it is trained.
                objection = "" if option.distil else self._objection(own, moved)
        except Refused as refusal:
            objection = str(refusal)
        if objection:
            self._ruled_out.add(move)
            lab.record(Rejected(parent=parent.id, reason=f"{child.describe_models()}: {objection}"))
            return []
        lab.record(Born(candidate=child.id, parent=parent.id, model=child.describe_models()))
        return moved

    def _objection(self, own: Sequence[Episode], moved: Sequence[Episode]) -> str:
        if all(episode.stop in ("crashed", "context_limit", "flagged") for episode in moved):
            return f"No episode ran to its end. {moved[0].error}"
        objective = self.economizer.objective
        before, after = (fmean(map(objective.cost, side)) for side in (own, moved))
        # Times can be compared only side by side, as the selection does.
        if after < before or objective.minimize == "seconds":
            return ""
        costs = " against ".join(show_cost(cost, objective.minimize) for cost in (after, before))
        return f"It is no cheaper: {costs}, on {len(moved)} training tasks."

    async def _help(self, moved: Candidate, parent: Candidate, share: float, lab: RunLab) -> list[Candidate]:
        """Go on from the model's best candidate in its last selection, or else from `moved`."""
        if not lab.allowance():
            return []
        *_, last = [[], *_standings(moved.model, lab)]
        ranked = [lab.candidate(its.candidate) for its in sorted(last, key=lambda its: -its.gain)]
        if (distil := self.options[moved.model].distil) and not self.options[parent.model].is_local:
            student = next((one for one in ranked if one.weights and one.harness == parent.harness), moved)
            return await distil(student, parent, lab)
        its_lab = self._for(moved.model, lab).with_share(share)
        return await self.tailors[moved.model]([*ranked, moved][0], its_lab)

    def _for(self, model: str | None, lab: RunLab) -> RunLab:
        """The lab with this model's abilities in place of those of `[model]`."""
        others = lab.abilities - self.options[None].abilities
        return replace(lab, abilities=others | self.options[model].abilities)


async def _probe(agent: Candidate, lab: RunLab) -> list[Episode]:
    """Every agent gets the same few training tasks, and fewer of them under a very small budget."""
    tasks, limit = lab.training.tasks, lab.state.meter.budget.episode_limit
    count = min(PROBE_TASKS, len(tasks), max(limit // 25, 2) if limit else PROBE_TASKS)
    chosen = Random(derive_seed(lab.state.runner.seed, "models")).sample(tasks, count)
    return await lab.run([Trial(candidate=agent, task=task) for task in chosen])


def _leaving(episodes: int, lab: RunLab) -> RunLab:
    """The lab with a smaller allowance. Each further child needs episodes in the selection."""
    return lab.with_share(1 - episodes / max(lab.allowance(), episodes))


def _standings(model: str | None, lab: RunLab) -> list[list[CandidateScore]]:
    """How the candidates on this model did, in each selection that had any."""
    selections = (entry.event for entry in lab.history if isinstance(entry.event, Selected))
    found = (
        [its for its in one.standings if lab.candidate(its.candidate).model == model] for one in selections
    )
    return list(filter(None, found))
