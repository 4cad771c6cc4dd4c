"""What an `[objective]` changes in a project's search. What cannot work is refused before any spending."""

from collections.abc import Sequence

from coadapt.core.errors import BadInput
from coadapt.core.objective import Objective
from coadapt.core.scale import ScoreRange
from coadapt.core.task import Task
from coadapt.loop.cheapest import Cheapest
from coadapt.loop.gates import Ahead, Confirmed, Dominates, PairedTest
from coadapt.loop.racing import Racing
from coadapt.loop.recipe import DEFAULT_METHOD, SearchRecipe
from coadapt.loop.selection import Halving
from coadapt.loop.tolerance import WithinTolerance
from coadapt.models.hosted import Endpoint
from coadapt.project.value import Project
from coadapt.stats import paired
from coadapt.stats.power import tasks_for_tolerance
from coadapt.tailor.improver import Tailor
from coadapt.tailor.proposers.forms import FORMS
from coadapt.tailor.savings.improver import Economizer, SavingsWriter
from coadapt.tailor.savings.teams import Planner, TeamSavings
from coadapt.tailor.slots import ProposerContext


def check_objective(objective: Objective, project: Project) -> None:
    model, width = project.settings.model, project.settings.score_range.width
    if objective.tolerance >= width:
        raise BadInput(
            f"[objective]: a `tolerance` of {objective.tolerance:g} would allow any score. It is in the "
            f"scorer's units, so 2% of their range is {0.02 * width:g}."
        )
    if "agent" in project.functions and objective.minimize != "seconds":
        raise BadInput(
            f"[objective]: a function calls its own model, so its {objective.minimize} cannot be seen. "
            'Minimize "seconds", or run it as a program under [agent], whose calls pass through coadapt.'
        )
    if objective.minimize == "usd" and not (isinstance(model, Endpoint) and model.priced):
        advice = "Give `usd_per_million_input` and `usd_per_million_output` under [model], or minimize"
        raise BadInput(
            f"[objective]: {project.model_name} has no known price, so there are no `usd` to minimize. "
            f'{advice if isinstance(model, Endpoint) else "Minimize"} "tokens".'
        )


def with_cost_as_goal(recipe: SearchRecipe, project: Project) -> SearchRecipe:
    """The recipe with `cheapest` as its selection, and `within_tolerance` in place of `paired_test`."""
    search = project.settings.search
    if recipe.stream:
        raise BadInput(
            "[objective] compares agents on one set of validation tasks. Remove `stream` from [search]."
        )
    replaceable = () if "selection" in search.model_fields_set else (Racing, Halving)
    in_the_way = [] if type(recipe.selection) in (Cheapest, *replaceable) else [recipe.selection]
    if clashes := [
        *in_the_way,
        *(one for one in recipe.gates if isinstance(one, Ahead | Confirmed | Dominates)),
    ]:
        raise BadInput(
            f"[objective] cannot be used with {type(clashes[0]).__name__} in [search], which would never "
            "choose an agent for being cheaper. Leave out `selection` and `gates`, and use the method "
            f"{DEFAULT_METHOD}."
        )
    others = (gate for gate in recipe.gates if not isinstance(gate, PairedTest | WithinTolerance))
    return recipe.but(selection=Cheapest(), gates=(WithinTolerance(), *others))


def economizer(
    tailor: Tailor, recipe: SearchRecipe, context: ProposerContext, project: Project
) -> Economizer | Tailor:
    """`tailor`, with a search for savings before it if the project has an objective."""
    if (objective := context.objective) is None:
        return tailor
    is_small = any(getattr(source, "form", None) == "prompt" for source in recipe.proposers)
    writer = SavingsWriter(FORMS["prompt" if is_small else "files"], agent=context.agent)
    tolerance = objective.tolerance / project.settings.score_range.width
    planners = [source for source in recipe.proposers if isinstance(source, Planner)]
    team = TeamSavings(project.settings.roles, planners, project.encoder) if "team" in context.has else None
    return Economizer(tailor, objective, tolerance, writer if tailor.writers else None, team)


def small_test_note(objective: Objective, scale: ScoreRange, test: Sequence[Task]) -> str:
    """A warning if the test could not show the tolerance to hold even for an agent that changed no score."""
    unchanged = [0.0] * len(test)
    least = -scale.width * paired(unchanged, unchanged, [task.group for task in test]).interval[0]
    if least < objective.tolerance:
        return ""
    advice = f"Raise `tolerance` under [objective] above {least:.3g}"
    if objective.tolerance:
        needed = tasks_for_tolerance(objective.tolerance / scale.width)
        advice += f", or give at least {needed:,} independent test tasks"
    return (
        f"The test of {len(test)} tasks is too small to show that an unchanged score is within a "
        f"tolerance of {objective.tolerance:g}, so a cheaper agent can be `improved` only if it also scores "
        f"higher. {advice}."
    )
