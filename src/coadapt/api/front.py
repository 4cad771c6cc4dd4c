"""`front`: what an agent trades for what, as its dials move."""

from collections import Counter
from itertools import combinations_with_replacement
from math import comb
from statistics import fmean

from coadapt.core.dials import Ranges, setting_at
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, require_count
from coadapt.core.lab import Trial
from coadapt.core.record import Record
from coadapt.project.sealing import seal
from coadapt.project.value import Project, ProjectLike, as_project
from coadapt.runtime.arms import AgentChoice, open_arms
from coadapt.runtime.session import open_session
from coadapt.runtime.waiting import wait_for
from coadapt.stats.front import hypervolume, undominated

MOST_SETTINGS = 128


class FrontPoint(Record):
    """The agent at one setting of its dials."""

    dials: dict[str, float]
    """The setting."""
    parts: dict[str, float]
    """The mean of each part of the score."""
    on_front: bool = True
    """Whether no other setting is better in one part, and as good in the rest."""


class Front(Record):
    """What `front` returns."""

    agent: str
    """The agent's id."""
    tasks: int
    """The number of validation tasks that each setting ran."""
    points: tuple[FrontPoint, ...]
    """The settings, in order."""
    hypervolume: float
    """The share of all combinations of the parts, each from 0 to 1, that some setting reaches or beats."""


def front(
    folder: ProjectLike = ".", *, steps: int = 5, agent: str | None = None, run: str | None = None
) -> Front:
    """Run the validation tasks at several settings of the dials, and return the front of the score's parts.

    One dial goes through its range. Several dials share out one whole range among them.

    Args:
        folder: The project's folder, or a `Project`.
        steps: The number of positions of each dial.
        agent: "start", an agent's id or "project", in place of the result of the latest finished run.
        run: The id of the run that the agent is taken from.

    Raises:
        BadInput: The agent has no dials, or the scorer gives no parts.

    Example:
        ```python
        def score(task, episode):
            length = min(len(episode.answer) / 40, 1)
            return coadapt.Score(value=length, parts={"full": length, "brief": 1 - length})


        project = coadapt.Project(
            tasks=[{"input": f"Describe the number {n}."} for n in range(20)],
            scorer=score,
            model={"name": "my-model", "url": "http://127.0.0.1:8000/v1"},
            dials={"brief": [0, 1]},
            folder="my-dials",
        )
        found = coadapt.front(project, steps=3)
        print(found.hypervolume, [(point.dials, point.parts) for point in found.points])
        ```
    """
    project = as_project(folder).without_proposer()
    return wait_for(
        _front(project, require_count("steps", steps, 2, 11), AgentChoice(agent, run, None, None))
    )


async def _front(project: Project, steps: int, choice: AgentChoice) -> Front:
    project, splits = seal(project)
    async with open_session(project, list(splits.tasks)) as session, open_arms(session, choice) as arms:
        (arm,), points = arms.arms, []
        for setting in _settings(arm.candidate.dials, steps):
            trials = [
                Trial(candidate=arm.candidate, task=task.but(dials=setting)) for task in splits.validation
            ]
            points.append(FrontPoint(dials=setting, parts=_mean_parts(await arm.runner(trials))))
    names = sorted({name for point in points for name in point.parts})
    table = [[point.parts.get(name, 0.0) for name in names] for point in points]
    marked = (point.but(on_front=is_on) for point, is_on in zip(points, undominated(table), strict=True))
    return Front(
        agent=arm.candidate.id,
        tasks=len(splits.validation),
        points=tuple(marked),
        hypervolume=hypervolume(table),
    )


def _settings(ranges: Ranges, steps: int) -> list[dict[str, float]]:
    if not ranges:
        raise BadInput(
            "The agent has no dials. Give each one's range under [dials], and run `coadapt evolve`."
        )
    if (count := comb(steps + len(ranges) - 2, len(ranges) - 1)) > MOST_SETTINGS:
        raise BadInput(
            f"That makes {count:,} settings, and the limit is {MOST_SETTINGS}. Give fewer `steps`."
        )
    shares = combinations_with_replacement(reversed(list(ranges)), steps - 1)
    notches = (
        [Counter(its) for its in shares]
        if len(ranges) > 1
        else [Counter([*ranges] * n) for n in range(steps)]
    )
    return [setting_at(ranges, {name: its[name] / (steps - 1) for name in ranges}) for its in notches]


def _mean_parts(episodes: list[Episode]) -> dict[str, float]:
    scores = [episode.score for episode in episodes if episode.score]
    if not (names := sorted({name for score in scores for name in score.parts})):
        raise BadInput(
            "A front is made of the score's parts. Have the scorer return Score(value=..., parts={...})."
        )
    return {name: fmean(score.parts.get(name, 0.0) for score in scores) for name in names}
