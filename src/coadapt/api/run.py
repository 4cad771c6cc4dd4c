"""`run`: one episode of the current agent."""

from collections.abc import Mapping

from coadapt.core.dials import settled
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, InputFlagged, ScorerFailed
from coadapt.core.lab import Trial
from coadapt.core.part import validate
from coadapt.core.record import derive_seed
from coadapt.core.task import Task
from coadapt.project.sealing import seal
from coadapt.project.task_fields import require_usable
from coadapt.project.value import Project, ProjectLike, as_project
from coadapt.rollout.serving import fresh_name
from coadapt.runtime.current import open_current
from coadapt.runtime.scoring import open_scoring
from coadapt.runtime.waiting import wait_for
from coadapt.taskset import Splits


def run(
    folder: ProjectLike = ".",
    text: str | None = None,
    *,
    setup: object = None,
    dials: Mapping[str, float] | None = None,
    task: str | None = None,
    agent: str | None = None,
    run: str | None = None,
) -> Episode:
    """Run the current agent once, behind the kernel, on a request or on one of the project's tasks.

    Args:
        folder: The project's folder, or a `Project`.
        text: The request.
        setup: The request's setup, as JSON data. The tools' `new_state` or an environment's `reset` gets it.
        dials: A value for some of the agent's dials. The others stand in the middle of their ranges.
        task: In place of `text`, the id of a training or validation task. The episode is then scored.
        agent: "start", an agent's id or "project", in place of the result of the latest finished run.
        run: The id of the run that the agent is taken from.

    Raises:
        BadInput: There is no request, or no such task. Test tasks are refused.

    Example:
        ```python
        episode = coadapt.run("my-project", "Where is order 1042?", setup={"customer": "C7"})
        print(episode.answer, episode.calls)
        ```
    """
    if task is not None:
        if text is not None or setup is not None or dials:
            raise BadInput("A `task` has its own request, setup and dials. Give either it, or those.")
        return wait_for(_run_task(as_project(folder).without_proposer(), str(task), agent, run))
    project = as_project(folder)
    if not ((isinstance(text, str) and text.strip()) or (project.settings.environment and setup is not None)):
        raise BadInput("The request is empty. Give the `text` that the agent is to work on, or a `task`.")
    request = validate(Task, {"id": "run", "input": text or "", "setup": setup}, "run")
    project = project.but(settings=project.settings.but(user=None))  # Whoever asks is the user.
    require_usable([request], project.settings, project.functions.get("agent"))
    return wait_for(_run(project, request, dials or {}, agent, run))


async def _run(project: Project, task: Task, dials: object, agent: str | None, run: str | None) -> Episode:
    async with open_current(project, agent, run) as (runtime, candidate):
        task = task.but(dials=settled(candidate.dials, dials))
        return await runtime.executor(
            Trial(candidate=candidate, task=task), fresh_name(), project.settings.seed
        )


async def _run_task(project: Project, name: str, agent: str | None, run: str | None) -> Episode:
    """With the seed that the search and `eval` give this task, so that it shows what they saw."""
    project, splits = seal(project)
    task = _find(name, splits)
    async with (
        open_scoring(project, splits.tasks) as scoring,
        open_current(project, agent, run, scoring) as (runtime, candidate),
    ):
        trial = Trial(candidate=candidate, task=task)
        episode = await runtime.executor(trial, fresh_name(), derive_seed(project.settings.seed, task.id, 0))
        if (grade := await runtime.grade(trial, episode)).score is None:
            raise (InputFlagged if grade.flagged else ScorerFailed)(grade.error)
        return grade.onto(episode)


def _find(name: str, splits: Splits) -> Task:
    if any(task.id == name for task in splits.test):
        raise BadInput(f"`task` {name!r} is in the sealed test. Choose a training or validation task.")
    known = {task.id: task for task in (*splits.train, *splits.validation)}
    if name not in known:
        raise BadInput(
            f"`task`: there is no task {name[:80]!r}. The ids look like {min(known)!r}, and `coadapt eval "
            "--json` lists those of a split."
        )
    return known[name]
