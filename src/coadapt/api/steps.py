"""`blame` and `fork`: which step lost an episode, and labelled steps for a model of their values."""

import json
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Literal

from coadapt.core.asking import for_each
from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput, require_count
from coadapt.core.forks import replayable
from coadapt.core.lab import Trial
from coadapt.core.record import JsonObject, Record
from coadapt.core.task import Task
from coadapt.decode.texts import written
from coadapt.evaluation.steps import TEMPERATURE, forks_of
from coadapt.models.chat.plain import alternate, lower_tools
from coadapt.project.sealing import seal, unsealed_tasks
from coadapt.project.value import PathLike, Project, ProjectLike, TaskData, as_project
from coadapt.runtime.arms import AgentChoice, Arms, open_arms
from coadapt.runtime.session import open_session
from coadapt.runtime.waiting import wait_for
from coadapt.store.blobs import write_whole
from coadapt.store.database import Store
from coadapt.store.folders import require_new
from coadapt.taskset import Splits

MOST_FORKS = 256

Turns = tuple[tuple[str, str], ...]


class BlamedStep(Record):
    """One reply of an episode, and what it did to the episode's prospects."""

    role: str
    """The role that made it, in a team."""
    reply: str
    """Its text and its calls."""
    change: float
    """The mean score of the forks after it less that of those before it, or else the adapter's log-ratio."""


class Blame(Record):
    """What `blame` returns. Scores are shares of their range."""

    episode: str
    """The episode's id."""
    task: str
    """Its task's id."""
    score: float
    """Its score."""
    start: float | None
    """The mean score of the forks that start at its beginning. It is None if there were no forks."""
    steps: tuple[BlamedStep, ...]
    """Its replies, in order."""
    lost_at: int | None
    """The number of the reply with the largest fall, from 1. It is None if none has a fall."""


def blame(
    folder: ProjectLike = ".",
    episode: str = "",
    *,
    forks: int = 8,
    until: int | None = None,
    by: Literal["forks", "adapter"] = "forks",
) -> Blame:
    """Find the reply that lost an episode, by letting the agent play on several times from each state.

    Args:
        folder: The project's folder, or a `Project`.
        episode: A stored episode's id, or the id of a task for the current agent. The test is refused.
        forks: How many times to play on from each state.
        until: Look only at this many of the first replies.
        by: With "adapter", nothing is forked. Each reply is rated by its log-probability under the agent's
            adapter, less that under the base model.

    Raises:
        BadInput: There is no such episode or task, or a fork would repeat a call with outside effects.

    Example:
        ```python
        task = next(iter(coadapt.evaluate("my-project").scores))
        print(coadapt.blame("my-project", task, forks=2).lost_at)
        ```
    """
    require_count("forks", forks, 1, MOST_FORKS)
    require_count("until", 1 if until is None else until, 1, 10_000)
    if by not in ("forks", "adapter"):
        raise BadInput(f'`by` is "forks" or "adapter", not {by!r}.')
    project = as_project(folder).without_proposer()
    return wait_for(_blame(project, str(episode), forks if by == "forks" else 0, until))


def fork(
    folder: ProjectLike = ".",
    *,
    to: PathLike,
    tasks: TaskData | None = None,
    samples: int = 2,
    forks: int = 4,
) -> int:
    """Sample episodes, fork them at each step, and write each step as a good or a bad reply for `train`.

    A step is good if some fork after it earned the best score that its task got, and that is above 0. So are
    the steps of such a fork, and the last step of any other is bad. Forks stop short of outside effects.

    Args:
        folder: The project's folder, or a `Project`.
        to: The JSON Lines file to create.
        tasks: A file or rows to use in place of the training tasks. Any in the sealed test are left out.
        samples: How many episodes to sample of each task.
        forks: How many times to play on after each step.

    Returns:
        The number of steps that were written.

    Example:
        ```python
        coadapt.fork("my-project", to="steps.jsonl", samples=1, forks=2)
        ```
    """
    require_count("samples", samples, 1, MOST_FORKS)
    require_count("forks", forks, 1, MOST_FORKS)
    require_new(Path(to))
    if not (rows := wait_for(_fork(as_project(folder).without_proposer(), tasks, samples, forks))):
        raise BadInput(
            "No step can be labelled: each episode's first reply is missing or has outside effects."
        )
    write_whole(Path(to), "".join(json.dumps(row) + "\n" for row in rows).encode())
    return len(rows)


async def _blame(project: Project, name: str, forks: int, until: int | None) -> Blame:
    project, splits = seal(project)
    async with open_session(project, list(splits.tasks)) as session:
        stored = session.store.episode(name, session.scorer)
        task = _unsealed(stored.task if stored else name, splits)
        async with open_arms(session, AgentChoice(None, None, None, None)) as arms:
            (arm,), kernel = arms.arms, arms.runtimes[0].kernel
            trial = Trial(
                candidate=session.store.candidate(stored.candidate) if stored else arm.candidate, task=task
            )
            await kernel.admit(trial.candidate, None)
            episode = await arm.runner.score(trial, stored) if stored else (await arm.runner([trial]))[0]
            steps, start = episode.model_steps[:until], None
            if forks:
                _require_replayable(episode, len(steps), replayable(episode, kernel.acts_outside))
                played = await forks_of(arm.runner, trial, episode, range(len(steps) + 1), forks)
                values = [fmean(one.value or 0 for one in its) for its in played]
                start, changes = values[0], [after - before for before, after in pairwise(values)]
            else:
                changes = await _log_ratios(steps, trial.candidate, arms, session.store)
    found = (
        BlamedStep(role=step.request.role, reply=written(step.delivered), change=change)
        for step, change in zip(steps, changes, strict=True)
    )
    lost_at = changes.index(min(changes)) + 1 if min(changes, default=0) < 0 else None
    return Blame(
        episode=episode.id,
        task=task.id,
        score=episode.value or 0,
        start=start,
        steps=tuple(found),
        lost_at=lost_at,
    )


async def _fork(project: Project, given: TaskData | None, samples: int, forks: int) -> list[JsonObject]:
    if given is None:
        project, splits = seal(project)
        tasks, known = list(splits.train), list(splits.tasks)
    else:
        project, tasks, known, _ = unsealed_tasks(project, given)
    async with (
        open_session(project, known) as session,
        open_arms(session, AgentChoice(None, None, None, None)) as arms,
    ):
        (arm,), acts_outside = arms.arms, arms.runtimes[0].kernel.acts_outside

        async def label(task: Task) -> list[JsonObject]:
            trial, forked = Trial(candidate=arm.candidate, task=task, temperature=TEMPERATURE), []
            episodes = await arm.runner([trial.but(sample=number) for number in range(samples)])
            for episode in (episode for episode in episodes if episode.score):
                states = range(1, replayable(episode, acts_outside) + 1)
                played = await forks_of(arm.runner, trial, episode, states, forks)
                forked += [(replies, one) for replies, its in zip(states, played, strict=True) for one in its]
            return _labelled(forked)

        return [row for rows in await for_each(label, tasks) for row in rows]


def _unsealed(name: str, splits: Splits) -> Task:
    for task in (task for task in (*splits.train, *splits.validation) if task.id == name):
        return task
    if any(task.id == name for task in splits.test):
        raise BadInput(f"The task {name!r} is in the sealed test. Choose a training or validation task.")
    raise BadInput(f"There is no episode or task {name[:80]!r}. `coadapt episodes` lists the ids of both.")


def _require_replayable(episode: Episode, wanted: int, most: int) -> None:
    if min(wanted, len(episode.model_steps) - 1) > most:
        advice = f"Look at the replies before it, with --until {most}" if most else "Try --by adapter"
        raise BadInput(
            f"Reply {most + 1} of this episode made a call with outside effects, which a fork would make "
            f"again. {advice}."
        )


async def _log_ratios(steps: Sequence[ModelStep], agent: Candidate, arms: Arms, store: Store) -> list[float]:
    if not (agent.weights and not agent.model and (network := arms.runtimes[0].network)):
        raise BadInput("--by adapter needs an agent with trained weights on a local [model]. Use forks.")
    from coadapt.training.compute.progress import log_ratios

    return await network.run(log_ratios, network, store.blobs.path(agent.weights), steps)


def _labelled(forks: Sequence[tuple[int, Episode]]) -> list[JsonObject]:
    """From one task's forks, each with the number of replies after which it starts."""
    top, labels = max((fork.value or 0 for _, fork in forks), default=0), dict[Turns, bool]()
    for replies, fork in forks:
        steps, won = fork.model_steps, (fork.value or 0) >= top > 0
        for step in steps[replies - 1 :] if won else (steps[replies - 1], steps[-1]):
            if (chat := _in_words(step))[-1][1].strip():
                labels[chat] = labels.get(chat, False) or won
    return [
        {"messages": [{"role": role, "content": text} for role, text in chat], "label": is_good}
        for chat, is_good in labels.items()
    ]


def _in_words(step: ModelStep) -> Turns:
    """A reward model is shown no tools."""
    chat = alternate(lower_tools(step.request.messages, ()))
    return (*((turn.role, turn.content) for turn in chat), ("assistant", written(step.delivered)))
