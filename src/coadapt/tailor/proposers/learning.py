"""Train the proposer while the agent stays frozen. An edit's reward is the score of the edited harness."""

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
from coadapt.tailor.diagnosis.outcomes import failures
from coadapt.tailor.proposers import checks, prompting
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.tailor.proposers.forms import FORMS
from coadapt.tailor.proposers.pipeline import (
    SMOKE_TASKS,
    EditPipeline,
    EditSpec,
    flagged,
    mean_score,
)
from coadapt.tailor.proposers.revising import Reviser, Revising
from coadapt.tailor.proposers.trainable import ProposerTraining, TrainableProposer
from coadapt.tailor.slots import ChildWriter, Propose, ProposerContext

INVALID = -0.1
"""The reward of an edit that is rejected or crashes. It is slightly below that of one that solves nothing."""


class Learn(Revising):
    """Trains a local proposer by reinforcement learning, and then has it write children as `revise` does.

    The proposer is shown a batch of the parent's episodes and writes a group of edits. Each edit's reward is
    the mean score of the edited harness on the same tasks, or -0.1 if it is rejected or crashes. The best
    edit seen in training also becomes a child, if it beat the parent.

    Example:
        ```toml
        [search]
        proposers = [{ use = "learn", form = "prompt", updates = 4, warm_up = 1 }]

        [proposer]
        name = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
        ```
    """

    needs = ("pupil", "scores")

    train: JsonObject = Field(default={"method": "grpo", "samples": 6, "tasks_per_update": 1})
    """How to train the proposer, as a table like `[train]`."""
    updates: int = Field(default=8, ge=1, le=10_000)
    """The most updates of the proposer for each parent."""
    batches: Literal["failures", "fresh"] = "failures"
    """What the proposer is shown in training: the parent's `failures`, or its episodes on `fresh` tasks.

    With `fresh`, its edits are scored on as many other tasks.
    """
    warm_up: int = Field(default=0, ge=0)
    """How many of the run's first updates are supervised.

    In these, the proposer imitates the edits that raised the score, both its own and the remedy library's.
    """
    keeps_learning: bool = True
    """Whether to go on training for later parents. If not, the weights are fixed after the first."""
    repairs: int = Field(default=0, ge=0, le=10)
    """How many times the proposer may retry a rejected child, after being told the reason."""

    def open(self, context: ProposerContext) -> ChildWriter:
        return LearningWriter(self, context.library, agent=context.agent)


class RewardedEdit(NamedTuple):
    """An edit, its reward, and its gain over the parent's score on the same batch."""

    spec: EditSpec
    question: Question
    answer: Answer
    reward: float
    gain: float


@dataclass
class LearningWriter(Reviser[Learn]):
    """Trains the proposer and makes the children of the `learn` part during one run."""

    names = ("learned-revision",)

    library: Propose
    trainer: ProposerTraining = field(init=False)
    updates: int = 0

    async def prepare(self, lab: SearchLab) -> None:
        if self.archive.candidates:
            return
        if not isinstance(lab.proposer, TrainableProposer):
            raise BadInput("[search] proposers: `learn` trains the proposer, whose weights are not here.")
        self.trainer = lab.proposer.enrol(self.part.train)

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        async def answer(question: Question) -> Answer:
            return await self.trainer.ask(question, lab)

        pipeline = EditPipeline(
            self, parent, prompting.sample(attempts, faults), lab, FORMS[self.part.form], answer
        )
        children: list[Candidate] = []
        if self.part.keeps_learning or not self.updates:
            best = max(await self._train(pipeline, faults, quota), key=lambda edit: edit.gain, default=None)
            # Keep the best edit seen in training, since the trained proposer might not write it again.
            if best and best.gain > 0 and (draft := await pipeline.write(best.spec, 0, best.answer)):
                children = pipeline.record_children([draft])
        return children + await self.revise(pipeline, quota - len(children))

    async def _train(self, pipeline: EditPipeline, faults: Sequence[Fault], quota: int) -> list[RewardedEdit]:
        """Update the proposer while enough budget is left to test the children. Returns all its edits."""
        part, trainer, lab = self.part, self.trainer, pipeline.lab
        cost = trainer.groups * (trainer.samples + 1 + (part.batches == "fresh")) * part.tasks
        reserve = quota * (SMOKE_TASKS if part.revisions == 1 else part.revisions * part.tasks)
        updates: list[list[RewardedEdit]] = []
        while len(updates) < part.updates and (allowance := lab.allowance()) >= cost:
            if updates and allowance < cost + reserve:
                break
            self.updates += 1
            batches = [await self._batch(pipeline, index) for index in range(trainer.groups)]
            groups = [group for batch in batches if (group := await self._sample(pipeline, *batch))]
            if not groups:
                break
            updates.append([edit for group in groups for edit in group])
            if self.updates <= part.warm_up:
                edits = updates[-1] + await self._remedies(pipeline, faults, batches[0][1], groups[0][0])
                await trainer.imitate([(e.question, e.answer.text) for e in edits if e.gain > 0], lab)
            else:
                await trainer.reinforce([[(e.question, e.reward) for e in group] for group in groups], lab)
        lab.note(_progress(updates, trainer.weights, cost))
        return [edit for update in updates for edit in update]

    async def _batch(self, pipeline: EditPipeline, index: int) -> tuple[Attempts, Attempts]:
        """The parent's episodes that the proposer reads, and those on whose tasks its edits are scored."""
        if self.part.batches == "fresh":
            both = await pipeline.run(pipeline.parent, pipeline.lab.draw(2 * self.part.tasks))
            return both[::2], both[1::2] or both
        failed = failures(pipeline.attempts) or pipeline.attempts
        generator = Random(pipeline.lab.seed("batch", self.updates, index))
        return (batch := generator.sample(failed, min(len(failed), self.part.tasks))), batch

    async def _sample(self, pipeline: EditPipeline, shown: Attempts, batch: Attempts) -> list[RewardedEdit]:
        spec = self.spec(pipeline, pipeline.parent.harness, shown)
        exchanges = await pipeline.requests(spec, self.trainer.samples)
        if exchanges[0].answer.is_refusal:
            return []
        return await _reward_edits(pipeline, spec, exchanges, batch)

    async def _remedies(
        self, pipeline: EditPipeline, faults: Sequence[Fault], batch: Attempts, template: RewardedEdit
    ) -> list[RewardedEdit]:
        """The remedy library's edits that the format can express, scored as answers to the same request."""
        proposals = await self.library(pipeline.parent, pipeline.attempts, faults, pipeline.lab)
        texts = list(
            filter(None, (pipeline.form.write(harness, pipeline.parent.harness) for harness, _ in proposals))
        )
        count = min(self.trainer.samples, pipeline.lab.allowance() // len(batch))
        return await _reward_edits(
            pipeline, template.spec, [(template.question, Answer(text=t)) for t in texts[:count]], batch
        )


async def _reward_edits(
    pipeline: EditPipeline, spec: EditSpec, exchanges: Sequence[tuple[Question, Answer]], batch: Attempts
) -> list[RewardedEdit]:
    """Run the agent on the batch again under each edit, and give each edit its reward."""
    children = [await _admit(pipeline, spec, answer) for _, answer in exchanges]
    trials = [Trial(candidate=child, task=task) for child in children if child for task, _ in batch]
    episodes, rewarded = iter(await pipeline.lab.run(trials)), []
    for (question, answer), child in zip(exchanges, children, strict=True):
        ran = [(task, next(episodes)) for task, _ in batch] if child else []
        is_valid = ran and not any(episode.stop in ("crashed", "time_limit") for _, episode in ran)
        # Otherwise an edit could raise its mean by getting its hard tasks flagged.
        is_valid = is_valid and flagged(ran) <= flagged(batch)
        reward = mean_score(ran) if is_valid else INVALID
        rewarded.append(
            RewardedEdit(spec, question, answer, reward, reward - mean_score(batch) if is_valid else 0.0)
        )
    return rewarded


async def _admit(pipeline: EditPipeline, spec: EditSpec, answer: Answer) -> Candidate | None:
    """The child that an answer proposes, or None if it fails a check.

    The check for copied answers matters most here, because this reward would otherwise teach copying.
    """
    try:
        child = pipeline.parent.but(harness=pipeline.read(answer, spec))
        checks.check_contents(child.harness, pipeline.parent.harness)
        pipeline.copies(child.harness, spec)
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
