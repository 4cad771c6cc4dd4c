"""Revisions that use the episodes and harnesses of the harness search."""

import json
from collections.abc import Sequence
from itertools import combinations, product

from pydantic import Field

from coadapt.core.candidate import Harness
from coadapt.core.errors import Refused
from coadapt.training.revisions.context import RolloutContext, as_off_policy
from coadapt.training.slots import Revise, Rollouts

SETTINGS = "settings.json"
MODULES = (("memory.py", "examples.json"), ("planning.py", "prompt.md"), ("action.py",))


class Harvest(Revise):
    """Adds the successful greedy episodes that the search has already run under the harness being trained.

    These cost no budget. Each is added as a group of its own, and there is at most one for each task. Every
    update takes the next `tasks_per_update` of them.

    Example:
        ```toml
        [train]
        revise = ["harvest"]
        ```
    """

    adds_replies = True

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        harness, count = context.candidate.harness.id, context.recipe.tasks_per_update
        matched = {
            summary.task: summary.episode
            for summary in context.lab.played
            if summary.harness == harness
            and (summary.value or 0) >= 1
            and not (summary.guided or summary.temperature)
        }
        names = list(matched.values())[context.step * count :][:count]
        return [*groups, *([as_off_policy(context.lab.episode(name))] for name in names)]


class Vary(Revise):
    """Samples each task under a second harness as well, so that the weights do not depend on one harness.

    The variants mix files of the current harness with those of harnesses that the search has tried. They form
    a covering array, in which every two versions of two factors occur together. A variant's episodes are a
    group of their own. A variant is dropped if the kernel refuses it, or if all its episodes in an update
    crash.

    Example:
        ```toml
        [train]
        method = "grpo"
        revise = [{ use = "vary", factors = [["prompt.md"], ["action.py"]], levels = 3 }]
        ```
    """

    factors: tuple[tuple[str, ...], ...] = Field(default=MODULES, min_length=1, max_length=6)
    """The sets of files that vary together. By default they are the memory, planning and action modules."""
    levels: int = Field(default=2, ge=2, le=4)
    """The most versions of each factor to use, counting the current harness's own."""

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
        assigned = [variants[(first + index) % len(variants)] for index in range(len(groups))]
        trials = [
            context.trial(group[0].task, "vary", n, candidate=context.candidate.but(harness=variant))
            for group, variant in zip(groups, assigned, strict=True)
            for n in range(size)
        ]
        episodes = await context.run(trials)
        added = [list(filter(None, episodes[start : start + size])) for start in range(0, len(trials), size)]
        for variant in list(variants):
            stops = {
                e.stop for one, group in zip(assigned, added, strict=True) if one == variant for e in group
            }
            if stops == {"crashed"}:
                variants.remove(variant)
        return [*groups, *filter(None, added)]

    def _variants(self, context: RolloutContext) -> list[Harness]:
        own = context.candidate.harness
        tried = {summary.harness: summary.candidate for summary in context.lab.played}
        known = [own, *(context.lab.candidate(name).harness for name in tried.values())]
        donors = [_donors(known, files)[: self.levels] for files in self.factors]
        rows = covering([len(each) for each in donors])
        mixed = (self._mixed(own, [each[n] for each, n in zip(donors, row, strict=True)]) for row in rows)
        return [harness for harness in mixed if harness != own]

    def _mixed(self, own: Harness, donors: Sequence[Harness]) -> Harness:
        """Take each factor's files and settings from its donor. A later factor's settings take priority."""
        files, settings = dict(own.files), json.loads(own.files.get(SETTINGS, "{}"))
        for names, donor in zip(self.factors, donors, strict=True):
            files = {**donor.files, **files, **{n: donor.files[n] for n in names if n in donor.files}}
            settings |= json.loads(donor.files.get(SETTINGS, "{}"))
        if settings != json.loads(own.files.get(SETTINGS, "{}")):
            files[SETTINGS] = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
        return Harness(files=files)


def covering(levels: Sequence[int]) -> list[tuple[int, ...]]:
    """A covering array, built greedily: any two levels of two factors share a row. The first row is all 0."""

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
