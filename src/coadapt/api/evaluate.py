"""`evaluate`: score an agent, or compare two, and leave the test sealed unless it is asked for."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Literal

from pydantic import Field

from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, InputFlagged, ScorerFailed
from coadapt.core.evaluation import EpisodeCost, Evaluation
from coadapt.core.explanation import Passes
from coadapt.core.objective import Objective
from coadapt.core.part import validate
from coadapt.core.record import Record, digest
from coadapt.core.task import Task
from coadapt.evaluation.attribution.passes import passes
from coadapt.evaluation.cost_verdict import cost_change, verdict_with_cost
from coadapt.evaluation.notes import cut_off_notes
from coadapt.evaluation.runner import require_scores
from coadapt.evaluation.secrecy import hiding, open_test, require_test_scores
from coadapt.evaluation.side_by_side import Row, SideBySide
from coadapt.evaluation.verdict import ScoreTable, gap_notes
from coadapt.loop.final_test import scope_of_test
from coadapt.models.hosted import Endpoint
from coadapt.pages.progress import NotebookBar
from coadapt.project.agents import start_of
from coadapt.project.sealing import seal, unsealed_tasks
from coadapt.project.value import PathLike, Project, ProjectLike, TaskData, as_project
from coadapt.rollout.serving import fresh_name
from coadapt.runtime.arms import AgentChoice, Arms, open_arms
from coadapt.runtime.session import Session, open_session
from coadapt.runtime.waiting import wait_for
from coadapt.store.evaluations import EvaluatedTasks, StoredEvaluation
from coadapt.store.lock import TEST, announce
from coadapt.taskset.scorers.abstention import SCORERS, by_group
from coadapt.taskset.splits import question_of

MAX_REPEATS = 100

Split = Literal["validation", "train", "test"]


class _Options(Record):
    split: Split | None
    repeats: int = Field(ge=1, le=MAX_REPEATS, strict=True)
    fresh: bool
    agent: str | None
    run: str | None


def evaluate(
    project: ProjectLike | None = None,
    *,
    folder: PathLike | None = None,
    agent: str | None = None,
    run: str | None = None,
    model: str | None = None,
    against: ProjectLike | None = None,
    split: Split | None = None,
    tasks: TaskData | None = None,
    repeats: int = 1,
    fresh: bool = False,
    on_progress: Callable[[str, float], None] | None = None,
) -> Evaluation:
    """Score an agent, or compare it with a baseline on the same tasks.

    Stored episodes are used again, so after a change to the scorer alone no model is called.

    Args:
        project: A `Project`, or a folder with a `coadapt.toml`. By default it is read from `folder`.
        folder: Episodes are stored in `.coadapt/` under this. By default it is the project's own, or ".".
        agent: "start", an agent's id, or "project" for the project's files as they are now. By default it
            is the result of the latest finished run, or with no run "project".
        run: The id of the run that `agent` is taken from.
        model: The name of a model that the agent is to use in place of the project's. The baseline does not.
        against: The baseline: "start", "project", an agent's id, or another project or its folder.
        split: The tasks to use, by default "validation". "test" counts as an opening of the test.
        tasks: A file or rows to use in place of a split. Any that are in the sealed test are left out.
        repeats: How many times to run each task. With more than one, the result has pass@k and pass^k.
        fresh: Run every episode anew, as when a hosted model may have changed behind its name.
        on_progress: Called with a line of text and the share that is done. By default a notebook shows a bar.

    Raises:
        BadInput: An argument, a row or something in the project is wrong. The message names it.
        RunFailed: A model is out of reach, or the scorer fails on many tasks. The same call resumes.

    Example:
        ```python
        found = coadapt.evaluate("my-project", against="start")
        print(found.verdict, found.gain, found.interval, found.broken)
        ```
    """
    given = {"split": split, "repeats": repeats, "fresh": fresh, "agent": agent, "run": run}
    options = validate(_Options, given, "evaluate")
    if split and tasks is not None:
        raise BadInput("Give `split` or `tasks`, and not both.")
    project, choice = as_project(project, folder).without_proposer(), AgentChoice(agent, run, model, against)
    return wait_for(_evaluate(project, choice, tasks, options, on_progress or NotebookBar().show))


async def _evaluate(
    project: Project,
    choice: AgentChoice,
    given: object,
    options: _Options,
    watch: Callable[[str, float], None],
) -> Evaluation:
    began, split = time.monotonic(), options.split or ("validation" if given is None else "given")
    if given is None:
        project, splits = seal(project)
        tasks, known, notes = getattr(splits, split), list(splits.tasks), list[str]()
    else:
        project, tasks, known, notes = unsealed_tasks(project, given)
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(open_session(project, known))
        arms = await stack.enter_async_context(open_arms(session, choice))
        agent, openings = arms.arms[-1].candidate.id, None
        if split == "test":
            announce(session.store.folder, TEST)
            openings = await open_test(arms.runtimes[0].kernel, tasks, agent, f"eval/{fresh_name()}")
        with hiding(sealed := tasks if split == "test" else ()):
            rows = await _rows(arms, tasks, _scope(arms, split, options.fresh), options.repeats, watch)
        episodes = [episode for row in rows for episode in row]
        table = ScoreTable.of(rows, tasks, project.settings.score_range)
        _require_a_score(table, rows, sealed)
        own = [row[-1] for row in rows if not row[-1].is_flagged]
        found = Evaluation(
            agent=agent,
            split=split,
            tasks=len(table.scored),
            repeats=options.repeats,
            score=table.score(-1),
            interval=(interval := table.score_interval(-1)),
            score_interval=interval,
            score_range=table.scale,
            scores=dict(zip(table.scored, map(table.scale.score, table.column(-1)), strict=True)),
            inputs={} if split == "test" else {task.id: task.input for task in tasks},
            violations=sum(episode.violations for episode in own),
            cost=EpisodeCost.of(own),
            passes=_passes(rows, len(tasks)),
            abstention=by_group(known, tasks, own) if project.settings.scorer in SCORERS else None,
            episodes=len(episodes),
            reused=len(episodes) - arms.executed,
            model_calls=arms.requests,
            usd=arms.runtimes[0].cost_limit.spent_usd,
            minutes=round((time.monotonic() - began) / 60, 2),
            test_openings=openings,
            notes=(
                *notes,
                *_cautions(session, arms, choice, split),
                *_sealed_elsewhere(arms, tasks if split != "test" else ()),
                *_cut_off_notes(rows, table, project.settings.limits.reply_tokens),
                *gap_notes(rows, "tasks", sealed),
                *_crash_notes(own, split, "agent"),
                *_crash_notes([row[0] for row in rows if len(row) > 1], split, "baseline"),
            ),
        )
        if choice.against is not None:
            found, objective = _compared(found, table, rows), project.settings.objective
            found = _with_cost(found, table, rows, objective) if objective else found
        for arm in arms.arms:
            session.store.put_candidate(arm.candidate)
        model, tools = choice.model or project.model_name, arms.runtimes[0].kernel.tools
        stored = StoredEvaluation.of(found, rows, model, session.scorer, tools)
        session.store.put_evaluation(stored, EvaluatedTasks.of(found, rows, tasks))
        return found


def _require_a_score(table: ScoreTable, rows: Sequence[Row], sealed: Sequence[Task]) -> None:
    episodes = [episode for row in rows for episode in row]
    if sealed:
        require_test_scores(rows)
    require_scores(episodes)
    if not table.scored:
        error = InputFlagged if any(episode.is_flagged for episode in episodes) else ScorerFailed
        raise error(f"No task has a score. {gap_notes(rows, 'tasks', sealed)[0]}")


def _passes(rows: Sequence[Row], tasks: int) -> tuple[Passes, ...] | None:
    """`rows` holds every task once for each repeat. Only tasks with a score in each are counted."""
    by_task = ([row[-1] for row in rows[index::tasks]] for index in range(tasks))
    whole = [group for group in by_task if all(episode.score for episode in group)]
    return passes(whole) if whole and len(rows) > tasks else None


def _scope(arms: Arms, split: str, fresh: bool) -> str:
    """Which stored episodes may be used: those of a run's test, of the same comparison, or any."""
    if fresh:
        return fresh_name()
    if split == "test" and arms.run and (result := arms.run.result()) and len(arms.runtimes) == 1:
        tested = list(result.candidates.values())
        if all(arm.candidate.id in tested for arm in arms.arms):
            return scope_of_test(arms.run.header, tested)
    identities = sorted((arm.runner.conditions, arm.candidate.id) for arm in arms.arms)
    return digest(identities) if len(identities) > 1 else ""


async def _rows(
    arms: Arms, tasks: Sequence[Task], scope: str, repeats: int, watch: Callable[[str, float], None]
) -> list[Row]:
    rows: list[Row] = []
    done, total = itertools.count(1), len(tasks) * repeats

    def count(row: Row, is_new: bool) -> None:
        number = next(done)
        watch(f"{number * len(row):,} of {total * len(row):,} episodes", number / total)

    for sample in range(repeats):
        rows += await SideBySide(arms.arms, scope, sample).rows(tasks, count)
    return rows


def _sealed_elsewhere(arms: Arms, tasks: Sequence[Task]) -> Iterator[str]:
    sealed = set(map(question_of, arms.other_test))
    if shared := sum(question_of(task) in sealed for task in tasks):
        yield f"{shared} of these tasks are in the other project's sealed test, where no opening is logged."


def _cautions(session: Session, arms: Arms, choice: AgentChoice, split: str) -> Iterator[str]:
    project, agent, run = session.project, arms.arms[-1].candidate.id, arms.run
    if (source := run or arms.baseline_run) and (changed := session.changed_since(source.header)):
        yield f"Changed since the run: {', '.join(changed)}. That applies to the run's agents too."
    if choice.against is not None and len(arms.arms) == 1:
        yield "The agent and the baseline are the same, so it was run once."
    if choice.model and isinstance(model := project.settings.model, Endpoint) and model.priced:
        other = Endpoint.model_validate(model.table_for(choice.model))
        if other.name != model.name and not other.priced:
            yield f"The price of {other.name} is not listed, so its cost is left out."
    if run and agent != run.header.start and split in ("train", "validation"):
        yield f"The search saw these {split} tasks, so they flatter the agent that it chose."
    if run and not (choice.agent or choice.run) and start_of(project).id not in (agent, run.header.start):
        yield "This agent comes from a run. To score your files as they are now, choose the agent `project`."


def _cut_off_notes(rows: Sequence[Row], table: ScoreTable, reply_tokens: int) -> list[str]:
    agents = {"baseline": [row[0] for row in rows]} if len(rows[0]) > 1 else {}
    return cut_off_notes(agents | {"agent": [row[-1] for row in rows]}, table.gain.gain, reply_tokens)


def _crash_notes(episodes: Sequence[Episode], split: str, whose: str) -> list[str]:
    if not (stopped := [episode for episode in episodes if episode.stopped_early and not episode.is_flagged]):
        return []
    first = "" if split == "test" else f" The first, on task {stopped[0].task!r}: {stopped[0].error[-300:]}"
    return [
        f"{len(stopped)} of the {whose}'s {len(episodes)} episodes stopped early, and still count.{first}"
    ]


def _compared(found: Evaluation, table: ScoreTable, rows: Sequence[Row]) -> Evaluation:
    verdict, notes = table.verdict, found.notes
    if all(len(row) > 1 and row[0].stop == "crashed" and not row[0].model_steps for row in rows):
        note = "The baseline never reached its model, so beating it shows nothing. Mend it, and use `fresh`."
        verdict, notes = "invalid", (*notes, note)
    return found.but(
        against=rows[0][0].candidate,
        before=table.score(0),
        after=table.score(-1),
        gain=table.gain.gain,
        interval=table.gain.interval,
        verdict=verdict,
        notes=notes,
        fixed=table.fixed,
        broken=table.broken,
        cost_before=EpisodeCost.of([row[0] for row in rows if not row[0].is_flagged]),
    )


def _with_cost(found: Evaluation, table: ScoreTable, rows: Sequence[Row], objective: Objective) -> Evaluation:
    """A model with no price seems free, and so does a function. That is no saving."""
    cost = cost_change(rows, table, objective)
    if not (cost.before and cost.after):
        note = f"One of the two has no known cost in {cost.measure}, so the verdict is on score alone."
        return found.but(notes=(*found.notes, note))
    verdict = verdict_with_cost(table, cost, objective.tolerance)
    return found.but(cost_change=cost, verdict="invalid" if found.verdict == "invalid" else verdict)
