"""The project's scorer. Its version is known before any model is loaded, and a judge gets its model later."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from coadapt.core.account import Account
from coadapt.core.calling import Caller
from coadapt.core.chat import Backend
from coadapt.core.episode import Scorer
from coadapt.core.errors import BadInput
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.evaluation.grader import Grader
from coadapt.guard.reward import rule_scorer
from coadapt.project.value import Project
from coadapt.taskset import VersionedScorer, open_scorer
from coadapt.taskset.ranges import InRange
from coadapt.taskset.scorers.function import FunctionScorer
from coadapt.taskset.scorers.judge import INSTRUCTIONS, Judge


@dataclass(frozen=True)
class Rubric:
    """The scorer `judge`, before its model has been opened."""

    text: str
    version: str


Scoring = VersionedScorer | Rubric


@asynccontextmanager
async def open_scoring(project: Project, tasks: Sequence[Task]) -> AsyncIterator[Scoring]:
    settings = project.settings
    if "scorer" in project.functions:
        yield FunctionScorer(project.functions["scorer"], Caller(project.concurrency))
    elif settings.scorer == "judge":
        if not (settings.judge.model or settings.model):
            raise BadInput('The scorer "judge" needs a model. Give judge={"name": "...", "url": "..."}.')
        yield Rubric(settings.judge.rubric, digest([INSTRUCTIONS, settings.judge.rubric]))
    else:
        async with open_scorer(settings.scorer, project.root, tasks) as scorer:
            yield scorer


def scorer_version(project: Project, scoring: Scoring) -> str:
    """Return a hash of the scorer, its range, and any model that it or the training reward calls."""
    asks_a_model = isinstance(scoring, Rubric) or project.settings.kernel.reward
    return digest([scoring.version, project.settings.score_range, asks_a_model and project.judge_version()])


def grader_of(project: Project, scoring: Scoring, judge: Backend, account: Account) -> Grader:
    settings, model = project.settings, account.metered("judge", judge.model())
    scorer: Scorer
    if isinstance(scoring, Rubric):
        scorer = Judge(model, scoring.text, "grammar" in judge.abilities)
    else:
        scorer = InRange(scoring, settings.score_range) if settings.has_own_range else scoring
    shaping = settings.kernel.reward
    reward = rule_scorer(scorer, project.rules, shaping, model) if shaping else None
    return Grader(scorer, reward, project.redactor())
