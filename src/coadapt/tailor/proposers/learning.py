"""Train the proposer, and nothing else: an edit's reward is the score of the edited harness."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.errors import BadInput, Refused
from coadapt.core.history import Fault
from coadapt.core.lab import Answer, Attempts, Question, SearchLab, Trial
from coadapt.core.record import JsonObject
from coadapt.tailor.proposers import checks, prompting
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.tailor.proposers.forms import FORMS
from coadapt.tailor.proposers.pipeline import SMOKE_TASKS, EditPipeline, EditSpec, failures, mean_score
from coadapt.tailor.proposers.revising import Reviser, Revising
from coadapt.tailor.proposers.trainable import ProposerTraining, TrainableProposer
from coadapt.tailor.slots import ChildWriter, Propose, ProposerContext

INVALID = -0.1
"""The reward of an edit that is rejected or crashes: a little under that of one that solves nothing."""


class Learn(Revising):
    """`Revising`, after up to `updates` updates of the proposer by `train`, a table like `[train]`.

    Each group of an update answers one batch of `tasks` episodes: the parent's `failures`, or `fresh` tasks.
    In the run's first `warm_up` updates the proposer imitates the edits that helped, the library's included.
    """

    needs = ("pupil", "scores")

    train: JsonObject = Field(default={"method": "grpo", "samples": 6, "tasks_per_update": 1})
    updates: int = Field(default=8, ge=1, le=10_000)
    batches: Literal["failures", "fresh"] = "failures"
    warm_up: int = Field(default=0, ge=0)
    keeps_learning: bool = True
    """Otherwise the weights stay fixed after the first parent."""
    repairs: int = Field(default=0, ge=0, le=10)

    def open(self, context: ProposerContext) -> ChildWriter:
        return LearningWriter(self, context.library, agent=context.agent)


class RewardedEdit(NamedTuple):
    """An edit, its reward, and how far that lies above the parent's score on the same batch."""

    order: EditSpec
    question: Question
    answer: Answer
    reward: float
    gain: float


@dataclass
class LearningWriter(Reviser[Learn]):
    names = ("learned-revision",)

    library: Propose
    course: ProposerTraining = field(init=False)
    updates: int = 0

    async def prepare(self, lab: SearchLab) -> None:
        if self.archive.candidates:
            return
        if not isinstance(lab.proposer, TrainableProposer):
            raise BadInput("[search] proposers: `learn` trains the proposer, whose weights are not here.")
        self.course = lab.proposer.enrol(self.part.train)

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        async def answer(question: Question) -> Answer:
            return await self.course.ask(question, lab)

        pipeline = EditPipeline(
            self, parent, prompting.sample(attempts, faults), lab, FORMS[self.part.form], answer
        )
        children: list[Candidate] = []
        if self.part.keeps_learning or not self.updates:
            best = max(await self._train(pipeline, faults, places), key=lambda edit: edit.gain, default=None)
            # Its episodes are paid for, and the trained proposer may not write it again.
            if best and best.gain > 0 and (draft := await pipeline.write(best.order, 0, best.answer)):
                children = pipeline.enter([draft])
        return children + await self.revise(pipeline, places - len(children))

    async def _train(
        self, pipeline: EditPipeline, faults: Sequence[Fault], places: int
    ) -> list[RewardedEdit]:
        """Update while that leaves enough to test the children. Returns the proposer's edits."""
        part, course, lab = self.part, self.course, pipeline.lab
        cost = course.groups * (course.samples + 1) * part.tasks
        reserve = places * (SMOKE_TASKS if part.revisions == 1 else part.revisions * part.tasks)
        updates: list[list[RewardedEdit]] = []
        while len(updates) < part.updates and (allowance := lab.allowance()) >= cost:
            if updates and allowance < cost + reserve:
                break
            self.updates += 1
            batches = [await self._batch(pipeline, index) for index in range(course.groups)]
            groups = [group for batch in batches if (group := await self._sample(pipeline, batch))]
            if not groups:
                break
            updates.append([edit for group in groups for edit in group])
            if self.updates <= part.warm_up:
                edits = updates[-1] + await self._remedies(pipeline, faults, batches[0], groups[0][0])
                await course.imitate([(e.question, e.answer.text) for e in edits if e.gain > 0], lab)
            else:
                await course.reinforce([[(e.question, e.reward) for e in group] for group in groups], lab)
        lab.note(_progress(updates, course.weights, cost))
        return [edit for update in updates for edit in update]

    async def _batch(self, pipeline: EditPipeline, index: int) -> Attempts:
        if self.part.batches == "fresh":
            return await pipeline.run(pipeline.parent, pipeline.lab.draw(self.part.tasks))
        failed = failures(pipeline.attempts) or pipeline.attempts
        generator = Random(pipeline.lab.seed("batch", self.updates, index))
        return generator.sample(failed, min(len(failed), self.part.tasks))

    async def _sample(self, pipeline: EditPipeline, batch: Attempts) -> list[RewardedEdit]:
        order = self.order(pipeline, pipeline.parent.harness, batch)
        exchanges = await pipeline.requests(order, self.course.samples)
        if exchanges[0].answer.finish == "overflow":
            return []
        return await _mark(pipeline, order, exchanges, batch)

    async def _remedies(
        self, pipeline: EditPipeline, faults: Sequence[Fault], batch: Attempts, like: RewardedEdit
    ) -> list[RewardedEdit]:
        """The library's edits that the form can express, as if they had answered the same request."""
        proposals = await self.library(pipeline.parent, pipeline.attempts, faults, pipeline.lab)
        texts = list(
            filter(None, (pipeline.form.write(harness, pipeline.parent.harness) for harness, _ in proposals))
        )
        count = min(self.course.samples, pipeline.lab.allowance() // len(batch))
        return await _mark(
            pipeline, like.order, [(like.question, Answer(text=t)) for t in texts[:count]], batch
        )


async def _mark(
    pipeline: EditPipeline, order: EditSpec, exchanges: Sequence[tuple[Question, Answer]], batch: Attempts
) -> list[RewardedEdit]:
    """Run the agent, frozen, on the batch again under each edit."""
    children = [await _admit(pipeline, order, answer) for _, answer in exchanges]
    trials = [Trial(candidate=child, task=task) for child in children if child for task, _ in batch]
    episodes, marked = iter(await pipeline.lab.run(trials)), []
    for (question, answer), child in zip(exchanges, children, strict=True):
        ran = [(task, next(episodes)) for task, _ in batch] if child else []
        sound = ran and not any(episode.stop in ("crashed", "time_limit") for _, episode in ran)
        reward = mean_score(ran) if sound else INVALID
        marked.append(
            RewardedEdit(order, question, answer, reward, reward - mean_score(batch) if sound else 0.0)
        )
    return marked


async def _admit(pipeline: EditPipeline, order: EditSpec, answer: Answer) -> Candidate | None:
    """The checks of any proposal, above all that for copied answers, which this reward would teach."""
    try:
        child = pipeline.parent.but(harness=pipeline.read(answer, order))
        checks.check_contents(child.harness, pipeline.parent.harness)
        pipeline.copies(child.harness, order)
        await pipeline.lab.admit(child, pipeline.parent)
    except (InvalidEdit, Refused):
        return None
    return child


def _progress(updates: Sequence[Sequence[RewardedEdit]], weights: str | None, cost: int) -> str:
    if not updates:
        return f"The proposer was not trained: an update needs {cost} episodes, and a request that fits it."
    first, last = (fmean(edit.reward for edit in update) for update in (updates[0], updates[-1]))
    adapter = f"Its adapter is the blob {weights}." if weights else "They gave it nothing to learn from."
    return f"In {len(updates)} updates the proposer's reward went from {first:.2f} to {last:.2f}. {adapter}"
