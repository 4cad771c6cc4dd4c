"""What a leader has to show before it replaces the current agent."""

from random import Random

from pydantic import Field

from coadapt.core.history import Born, Gated
from coadapt.core.lab import Trial
from coadapt.core.scale import UNIT
from coadapt.loop.lab import RunLab
from coadapt.loop.ranking import Measure, mean_of, values
from coadapt.loop.selection import FEWEST_TASKS
from coadapt.loop.slots import Challenge, Gate, Ruling
from coadapt.stats import chance_of_luck


class PairedTest(Gate):
    """Ahead on the selection's tasks, by a margin that luck alone would give less often than `p`.

    The bar is low because a missed gain is lost for good, while a false one is caught by the sealed test.
    """

    needs = ("scores",)
    p: float = Field(default=0.3, gt=0, le=0.5)

    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling:
        old, new = challenge.contest.pairs(challenge.current, challenge.leader)
        before, after = mean_of("score", old), mean_of("score", new)
        scores = f"{_against(after, before, lab)} on {len(new)} validation tasks"
        if after <= before or chance_of_luck(values(old), values(new)) > self.p:
            return Ruling(False, f"{scores} could well be luck.")
        return Ruling(True, f"{scores}.")


class Ahead(Gate):
    """Ahead in the selection's standings, by any margin."""

    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling:
        ours, theirs = (challenge.contest.standing(one) for one in (challenge.leader, challenge.current))
        reason = f"It stands at {_against(ours.score, theirs.score, lab)}, on {ours.tasks} tasks."
        return Ruling(ours.score > theirs.score, reason)


class Dominates(Gate):
    """On the selection's tasks, one of the `measures` rises and none falls."""

    needs = ("scores",)
    measures: tuple[Measure, ...] = Field(min_length=1)

    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling:
        sides = challenge.contest.pairs(challenge.current, challenge.leader)
        means = {name: [mean_of(name, side) for side in sides] for name in self.measures}
        changes = [new - old for old, new in means.values()]
        said = ", ".join(f"{name} {_against(new, old, lab, name)}" for name, (old, new) in means.items())
        return Ruling(min(changes) >= 0 and max(changes) > 0, f"On {len(sides[0])} validation tasks: {said}.")


class Confirmed(Gate):
    """Ahead again, on up to so many validation `tasks`. Those that the selection did not use come first."""

    needs, spends = ("scores",), True
    tasks: int = Field(default=16, ge=1)

    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling:
        leader, current, contest, deck = challenge
        seen = [task for task in deck.tasks if task.id in contest.played[current.id]]
        count = min(self.tasks, max(lab.allowance() // 2, FEWEST_TASKS))
        fresh = deck.deal(count, leave_out=seen)
        tasks = fresh if len(fresh) >= min(count, FEWEST_TASKS) else [*fresh, *seen]
        trials = [Trial(candidate=one, task=task) for task in tasks for one in (current, leader)]
        episodes = await lab.run_on("validation", trials)
        pairs = [pair for pair in zip(episodes[::2], episodes[1::2], strict=True) if len(values(pair)) == 2]
        old, new = (mean_of("score", [pair[side] for pair in pairs]) for side in (0, 1))
        which = "fresh" if tasks is fresh else "reused"
        return Ruling(new > old, f"It scores {_against(new, old, lab)} on {len(pairs)} {which} tasks.")


class Anchors(Gate):
    """It fails at most the share `tolerance` of some training `tasks` that a current agent has solved.

    Anchors outlive the agent that solved them, so small losses cannot add up over promotions.
    """

    needs, spends = ("scores",), True
    tasks: int = Field(default=20, ge=1)
    tolerance: float = Field(default=0.1, ge=0, le=1)

    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling:
        events = [entry.event for entry in lab.history]
        reigned = {event.candidate for event in events if isinstance(event, Gated) and event.promoted}
        reigned |= {event.candidate for event in events if isinstance(event, Born) and not event.parent}
        own = (
            play for play in lab.played if play.candidate in reigned and not (play.guided or play.is_sample)
        )
        solved = {play.task for play in own if (play.value or 0) >= 1}
        anchors = [task for task in lab.tasks if task.id in solved]
        count = min(self.tasks, max(lab.allowance(), FEWEST_TASKS), len(anchors))
        anchors = Random(lab.seed("anchors")).sample(anchors, count)
        scores = values(await lab.run([Trial(candidate=challenge.leader, task=task) for task in anchors]))
        lost = sum(score < 1 for score in scores)
        reason = f"It fails {lost} of {len(scores)} tasks that were solved before."
        return Ruling(lost <= self.tolerance * len(scores) + 1e-9, reason)


def _against(new: float, old: float, lab: RunLab, measure: Measure = "score") -> str:
    scale = lab.state.score_range if measure == "score" else UNIT
    return " against ".join(
        f"{share:.0%}" if scale == UNIT else scale.show(scale.score(share)) for share in (new, old)
    )
