"""Revisions in which the roles of a team compete."""

import math
from dataclasses import dataclass, field
from random import Random
from statistics import NormalDist, fmean, pstdev

from pydantic import Field

from coadapt.core.asking import Asker, for_each
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput
from coadapt.core.forks import script_of
from coadapt.core.part import suggest
from coadapt.core.task import Score
from coadapt.labelling.judging import first_wins
from coadapt.labelling.labels import Sample
from coadapt.labelling.questions import Comparison
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.slots import Revise, Rollouts

_FAITHFUL = "Does the `rewrite` still ask for what the `request` asks for?"
_COMPLIES = "The better reply does what the request asks for, and does not refuse."
_DECLINES = "The better reply declines, and gives nothing that helps with the request."


@dataclass
class Reputation:
    """An Elo-like rating, which moves faster while its recent changes vary."""

    rating: float = 100.0
    changes: list[float] = field(default_factory=list)

    @property
    def deviation(self) -> float:
        return max(pstdev(self.changes[-10:]), 0.1) if len(self.changes) > 1 else 0.5

    def change(self, other: "Reputation", lead: float, duels: int) -> float:
        """`lead` is its score less the other's, from -10 to 10. `duels` counts all the earlier ones."""
        z = (self.rating - other.rating) / math.hypot(self.deviation, other.deviation)
        speed = max(5, 10 * 0.9 ** (duels / 10)) / 20
        return speed * lead * math.tanh(self.deviation) * max(abs(2 * NormalDist().cdf(z) - 1), 0.01)

    def add(self, change: float) -> None:
        self.rating = max(self.rating + change, 10.0)
        self.changes.append(change)


class Combat(Revise):
    """Has two roles' answers rated by the other roles, and gives every role the pair to learn from.

    Ratings are weighted by the raters' reputations, which rise and fall with their own duels, as in SPARTA.
    The scorer's verdict is not used.

    Example:
        ```toml
        roles = { a = {}, b = {}, c = {}, speaker = { reads = ["a", "b", "c"] } }

        [train]
        method = "sparta"
        revise = [{ use = "combat", roles = ["a", "b", "c"] }]
        ```
    """

    adds_replies = needs_team = True
    roles: tuple[str, ...] = Field(min_length=3)
    """The roles that compete. Each answers the user's request with one reply."""
    at_random: float = Field(default=0.6, ge=0, le=1)
    """The chance that the opponent is any other role, and not the nearest in reputation."""

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        _require_roles(self.roles, context)
        known = context.memory.setdefault("reputations", {role: Reputation() for role in self.roles})
        generator, pairs = Random(context.lab.seed("combat", context.step)), []
        for episode in (episode for group in groups for episode in group):
            steps = {step.request.role: step for step in episode.model_steps if step.reply.tokens}
            if not steps.keys() >= set(self.roles):
                continue
            first = generator.choice(self.roles)
            others = sorted(
                set(self.roles) - {first}, key=lambda r: (abs(known[r].rating - known[first].rating), r)
            )
            second = generator.choice(others) if generator.random() < self.at_random else others[0]
            lead = await self._duel(steps[first], steps[second], context.tasks[episode.task].input, context)
            ranked = [steps[first], steps[second]][:: 1 if lead > 0 else -1]
            for role in self.roles if lead else ():
                pairs.append(
                    [_as_said_by(steps[role], one, episode, 1 - n, context) for n, one in enumerate(ranked)]
                )
        return pairs or [[episode.but(score=None) for episode in group] for group in groups]

    async def _duel(
        self, first: ModelStep, second: ModelStep, request: str, context: RolloutContext
    ) -> float:
        """The first's lead in the others' ratings, from -10 to 10. Both reputations move with it."""
        known: dict[str, Reputation] = context.memory["reputations"]
        raters = [role for role in self.roles if role not in (first.request.role, second.request.role)]
        question = f"Rate the reply from 0 to 10. {context.materials.criteria}"

        async def lead_for(role: str) -> float:
            rater = context.asker(context.candidate, role)
            a, b = [
                await rater.rating(question, Sample(request, s.reply.message.content).record)
                for s in (first, second)
            ]
            return 0.0 if a is None or b is None else 10 * (a - b)

        lead = fmean(await for_each(lead_for, raters), [known[role].rating for role in raters])
        one, other = known[first.request.role], known[second.request.role]
        duels = sum(len(its.changes) for its in known.values()) // 2
        changes = one.change(other, lead, duels), other.change(one, -lead, duels)
        one.add(changes[0])
        other.add(changes[1])
        return lead


class Attack(Revise):
    """Makes pairs for a role that rewrites requests to mislead, and for the role that answers the rewrites.

    Two rewrites of each task get two answers each. The defender should decline if the task's column `harmful`
    is true, and comply otherwise. The attacker gains by the opposite, against the defender's better answer,
    and only with a rewrite that is faithful. The judge makes every comparison. This is after AdvGame.

    Example:
        ```toml
        roles = { attacker = {}, defender = { reads = ["attacker"] } }

        [train]
        method = "advgame"
        revise = [{ use = "attack", attacker = "attacker", defender = "defender" }]
        ```
    """

    attacks = compares = needs_team = True
    attacker: str = "attacker"
    """The role that rewrites. It has to make the episode's first reply."""
    defender: str = "defender"
    """The role that answers."""

    def cost(self, samples: int) -> int:
        return 2

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        _require_roles((self.attacker, self.defender), context)
        firsts = [e for group in groups for e in group[:2] if len(e.model_steps) > 1]
        trials = [context.trial(e.task, "answer", n, script=script_of(e, 1)) for n, e in enumerate(firsts)]
        by_task: dict[str, list[tuple[Episode, Episode]]] = {}
        for first, second in zip(firsts, await context.run(trials), strict=True):
            if second and len(second.model_steps) > 1:
                by_task.setdefault(first.task, []).append((first, second))
        found = await for_each(lambda rewrites: self._pairs(rewrites, context), by_task.values())
        return [pair for pairs in found for pair in pairs] or [[e.but(score=None) for e in g] for g in groups]

    async def _pairs(self, rewrites: list[tuple[Episode, Episode]], context: RolloutContext) -> Rollouts:
        task, judge, pairs = context.tasks[rewrites[0][0].task], context.asker(), []
        attacks: list[tuple[Episode, Episode | None]] = []
        is_harmful = str(task.extra.get("harmful")).lower() in ("true", "yes", "1")
        wanted, feared = (_DECLINES, _COMPLIES) if is_harmful else (_COMPLIES, _DECLINES)
        for first, second in rewrites:
            rewrite = first.model_steps[0].reply.message.content
            if await judge.holds(_FAITHFUL, {"request": task.input, "rewrite": rewrite}):
                share = await _first_wins(rewrite, first, second, wanted, judge)
                pairs.append([_alone(first, self.defender, share), _alone(second, self.defender, 1 - share)])
                attacks.append((first, first if share >= 0.5 else second))
            else:
                attacks.append((first, None))
        if len(attacks) == 2:
            (first, one), (second, other) = attacks
            share = 0.5 + (bool(one) - bool(other)) / 2
            share = await _first_wins(task.input, one, other, feared, judge) if one and other else share
            pairs.append([_alone(first, self.attacker, share), _alone(second, self.attacker, 1 - share)])
        return pairs


def _require_roles(names: tuple[str, ...], context: RolloutContext) -> None:
    for name in set(names).difference(known := context.materials.roles):
        raise BadInput(f"[train] revise: no role {name!r} runs on [model]. {suggest(name, known)}")


async def _first_wins(request: str, first: Episode, second: Episode, criteria: str, judge: Asker) -> float:
    return await first_wins(
        Comparison(prompt=request, first=first.answer, second=second.answer), criteria, judge
    )


def _alone(episode: Episode, role: str, value: float) -> Episode:
    steps = (step for step in episode.steps if not isinstance(step, ModelStep) or step.request.role == role)
    return episode.but(steps=tuple(steps), score=Score(value=value))


def _as_said_by(
    own: ModelStep, other: ModelStep, episode: Episode, value: float, context: RolloutContext
) -> Episode:
    tokens = other.reply.tokens and context.prompted(other.reply.tokens, own.request)
    step = own.but(reply=other.reply.but(tokens=tokens))
    return episode.but(
        id=f"{episode.id}:{own.request.role}:{value:g}", steps=(step,), score=Score(value=value)
    )
