"""The project's scorer. Its version is known before any model is loaded, and a judge is seated later."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.project.value import Project
from coadapt.taskset import VersionedScorer, open_scorer
from coadapt.taskset.scorers.judge import INSTRUCTIONS


@dataclass(frozen=True)
class Rubric:
    """A scorer that still needs its model."""

    text: str
    version: str


@asynccontextmanager
async def open_scoring(project: Project, tasks: Sequence[Task]) -> AsyncIterator[VersionedScorer | Rubric]:
    name, judge = project.settings.scorer, project.settings.judge
    if name == "judge":
        model = judge.model and [judge.model.name, judge.model.url]
        yield Rubric(judge.rubric, digest([INSTRUCTIONS, judge.rubric, model]))
        return
    async with open_scorer(name, project.root, tasks) as scorer:
        yield scorer
