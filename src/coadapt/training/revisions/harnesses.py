"""Parts that draw on what the harness search has run."""

import json
from collections.abc import Sequence
from itertools import combinations, product

from pydantic import Field

from coadapt.core.candidate import Harness
from coadapt.core.errors import Refused
from coadapt.training.revisions.context import RolloutContext, recalled
from coadapt.training.slots import Revise, Rollouts

SETTINGS = "settings.json"
MODULES = (("memory.py", "examples.json"), ("planning.py", "prompt.md"), ("action.py",))


class Harvest(Revise):
    """Add the successes that the search has already paid for, but only those under this very harness.

    Each is a group of its own. An update takes the next `tasks_per_update` of them, and one for a task.
    """

    adds_replies = True

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        harness, count = context.candidate.harness.id, context.recipe.tasks_per_update
        matched = {
            play.task: play.episode
            for play in context.lab.played
            if play.harness == harness and (play.value or 0) >= 1 and not (play.guided or play.temperature)
        }
        names = list(matched.values())[context.step * count :][:count]
        return [*groups, *([recalled(context.lab.episode(name))] for name in names)]


class Vary(Revise):
    """Sample each task under a second harness too, as a group of its own.

    Each of `factors` is some files. Its `levels` are their versions in this harness, then in those that the
    search has tried. The variants show every two levels together, and one that only crashes is dropped.
    """

    factors: tuple[tuple[str, ...], ...] = Field(default=MODULES, min_length=1, max_length=6)
    levels: int = Field(default=2, ge=2, le=4)

    def cost(self, samples: int) -> int:
        return samples

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        if "variants" not in context.memory:
            context.memory["variants"] = self._variants(context)
        variants: list[Harness] = context.memory["variants"]
        for variant in list(variants):
            try:
                await context.lab.admit(context.candidate.but(harness=variant), context.candidate)
            except Refused:
                variants.remove(variant)
        if not variants:
            context.lab.note(
                "The search has tried no other harness that works, so training has none to vary."
            )
            return groups
        size, first = context.recipe.samples, context.step * len(groups)
        dealt = [variants[(first + index) % len(variants)] for index in range(len(groups))]
        trials = [
            context.trial(group[0].task, "vary", n, candidate=context.candidate.but(harness=variant))
            for group, variant in zip(groups, dealt, strict=True)
            for n in range(size)
        ]
        episodes = await context.run(trials)
        added = [list(filter(None, episodes[start : start + size])) for start in range(0, len(trials), size)]
        for variant in list(variants):
            stops = {e.stop for one, group in zip(dealt, added, strict=True) if one == variant for e in group}
            if stops == {"crashed"}:
                variants.remove(variant)
        return [*groups, *filter(None, added)]

    def _variants(self, context: RolloutContext) -> list[Harness]:
        own = context.candidate.harness
        tried = {play.harness: play.candidate for play in context.lab.played}
        known = [own, *(context.lab.candidate(name).harness for name in tried.values())]
        donors = [_donors(known, files)[: self.levels] for files in self.factors]
        rows = covering([len(each) for each in donors])
        mixed = (self._mixed(own, [each[n] for each, n in zip(donors, row, strict=True)]) for row in rows)
        return [harness for harness in mixed if harness != own]

    def _mixed(self, own: Harness, donors: Sequence[Harness]) -> Harness:
        """A factor's files and settings come from its donor. A later factor's settings prevail."""
        files, settings = dict(own.files), json.loads(own.files.get(SETTINGS, "{}"))
        for names, donor in zip(self.factors, donors, strict=True):
            files = {**donor.files, **files, **{n: donor.files[n] for n in names if n in donor.files}}
            settings |= json.loads(donor.files.get(SETTINGS, "{}"))
        if settings != json.loads(own.files.get(SETTINGS, "{}")):
            files[SETTINGS] = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
        return Harness(files=files)


def covering(levels: Sequence[int]) -> list[tuple[int, ...]]:
    """Rows of levels in which any two levels of two factors meet, chosen greedily. The first is all 0."""

    def pairs(row: Sequence[int]) -> set[tuple[tuple[int, int], ...]]:
        return set(combinations(enumerate(row), min(len(row), 2)))

    options = {row: pairs(row) for row in product(*map(range, levels))}
    missing, rows = set().union(*options.values()), []
    while missing:
        rows.append(best := max(options, key=lambda row: len(options[row] & missing)))
        missing -= options[best]
    return rows


def _donors(harnesses: Sequence[Harness], names: Sequence[str]) -> list[Harness]:
    """The first harness with each version of these files."""
    first: dict[tuple[str | None, ...], Harness] = {}
    for harness in harnesses:
        first.setdefault(tuple(map(harness.files.get, names)), harness)
    return list(first.values())
