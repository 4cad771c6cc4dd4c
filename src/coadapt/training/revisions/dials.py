"""A revision that learns episodes as if their dials had stood elsewhere."""

from collections.abc import Mapping
from typing import Literal

from coadapt.core.dials import NOTCHES, restated
from coadapt.core.episode import Episode
from coadapt.training.batch import Attempt
from coadapt.training.revisions.context import RolloutContext, rewritten
from coadapt.training.slots import Revise, Rollouts


class Restate(Revise):
    """Changes the dials in the prompts of episodes that have already been run. This costs no budget.

    Example:
        ```toml
        dials = { brief = [0, 1], thorough = [0, 1] }

        [train]
        method = "dpo"
        revise = [{ use = "restate", at = "corners" }]
        rewards = ["directed"]
        ```
    """

    adds_replies = needs_dials = True
    at: Literal["achieved", "opposite", "corners"] = "achieved"
    """Where the dials are put.

    `achieved`: each at the level that the episode reached in the part of the same name. `opposite`: each
    group is joined by a copy with every dial at the other end. `corners`: each group is replaced by one copy
    for each dial, in which only that one is up.
    """

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        def put(episode: Episode, positions: Mapping[str, float]) -> Episode:
            return rewritten(episode, lambda request: restated(request, positions), context)

        names, revised = context.materials.dials, []
        for group in filter(None, ([one for one in its if one.score and one.model_steps] for its in groups)):
            if self.at == "achieved":
                revised.append([put(one, {name: _notch(one, name) for name in names}) for one in group])
            elif self.at == "opposite":
                mirrored = {name: 1 - x for name, x in group[0].model_steps[0].request.dials.items()}
                revised += [group, [put(one, mirrored) for one in group]]
            else:
                revised += [[put(one, {n: float(n == up) for n in names}) for one in group] for up in names]
        return revised


def _notch(episode: Episode, name: str) -> float:
    return round(NOTCHES * min(max(Attempt(episode, (), 0).part(name), 0), 1)) / NOTCHES
