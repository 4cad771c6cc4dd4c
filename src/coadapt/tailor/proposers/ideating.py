"""After execution-guided search: run every idea, and show the proposer the scores of the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Fault, is_born
from coadapt.core.lab import Attempts, SearchLab
from coadapt.core.task import Task
from coadapt.tailor.excerpts import clip
from coadapt.tailor.proposers import prompting
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.forms import FORMS, FormName
from coadapt.tailor.proposers.pipeline import Draft, EditPipeline, EditSpec, mean_score
from coadapt.tailor.proposers.prompting import prompt
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer

LEADERS = 3
IDEAS_SHOWN = 40

_VARY = "The harness above carries out one of the leading ideas. Vary it, or add another leader to it."
_EXPLORE = "Give an idea that is unrelated to all of those: another fault, or another mechanism."


class Ideate(Writer):
    """Has the proposer suggest ideas in generations, and implements and runs every one.

    All ideas are run on the same training tasks, and each generation is shown the scores so far. The best
    ideas become children, if they score at least as well as the parent.

    Example:
        ```toml
        [search]
        proposers = [{ use = "ideate", generations = 2, ideas = 6 }]

        [proposer]
        name = "a-strong-model"
        url = "http://127.0.0.1:8001/v1"
        ```
    """

    needs = ("proposer", "scores")

    form: FormName = "files"
    """What the proposer writes: whole `files`, or only the system `prompt`, which suits a small model."""
    tasks: int = Field(default=8, ge=1, le=64)
    """How many training tasks each idea is run on."""
    generations: int = Field(default=3, ge=1, le=1000)
    """The most generations for each parent."""
    ideas: int = Field(default=4, ge=1, le=256)
    """How many ideas make a generation."""
    exploit: float = Field(default=0.5, ge=0, le=1)
    """Once an idea beats the parent, the share of each generation that varies the best ideas so far."""

    def open(self, context: ProposerContext) -> ChildWriter:
        return Ideation(self, agent=context.agent)


class Idea(NamedTuple):
    text: str
    draft: Draft
    attempts: Attempts

    @property
    def score(self) -> float:
        return mean_score(self.attempts)


@dataclass
class Ideation(BaseWriter):
    """Makes the children of the `ideate` part during one run."""

    names = ("idea",)

    part: Ideate
    shared_tasks: list[Task] = field(default_factory=list)
    ideas: list[Idea] = field(default_factory=list)
    """The ideas that were run, best first."""
    failed: list[str] = field(default_factory=list)

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        pipeline = EditPipeline(self, parent, prompting.sample(attempts, faults), lab, FORMS[self.part.form])
        self.shared_tasks = self.shared_tasks or [task for task, _ in pipeline.attempts[: self.part.tasks]]
        parent_attempts = await pipeline.run(parent, self.shared_tasks)
        for _ in range(self.part.generations):
            if not await self._generation(pipeline, parent_attempts):
                break
        fresh = [
            idea.draft._replace(edit=pipeline.describe(idea.draft.child.harness, idea.draft.edit))
            for idea in self._comparable(parent)
            if idea.score >= mean_score(parent_attempts) and not is_born(idea.draft.child.id, lab.history)
        ]
        return pipeline.record_children(fresh[:quota])

    async def _generation(self, pipeline: EditPipeline, parent_attempts: Attempts) -> bool:
        """Run one generation, and return whether there is budget for another."""
        leaders = [
            idea
            for idea in self._comparable(pipeline.parent)[:LEADERS]
            if idea.score > mean_score(parent_attempts)
        ]
        varied = round(self.part.ideas * self.part.exploit) if leaders else 0
        history = self._history(mean_score(parent_attempts))
        for index in range(self.part.ideas):
            await self._execute(
                pipeline, leaders[index % len(leaders)] if index < varied else None, parent_attempts, history
            )
            if pipeline.lab.allowance() < len(self.shared_tasks):
                return False
        return True

    async def _execute(
        self, pipeline: EditPipeline, leader: Idea | None, parent_attempts: Attempts, history: str
    ) -> None:
        base, attempts = (
            (leader.draft.child.harness, leader.attempts)
            if leader
            else (pipeline.parent.harness, parent_attempts)
        )

        def question(short: bool) -> str:
            shown = {"harness": pipeline.form.show(base), "episodes": pipeline.form.episodes(attempts, short)}
            listed = clip(history, 3000 if short else 30_000)
            return prompt("idea", history=listed, direction=_VARY if leader else _EXPLORE, **shown)

        if not pipeline.is_usable(answer := await pipeline.ask("brief", question, base), "idea"):
            return
        text = clip(" ".join(answer.text.split()), 1200)

        def context(short: bool) -> str:
            return f"# What happened\n\n{pipeline.form.episodes(attempts, short)}\n\n# The idea\n\n{text}\n"

        spec = EditSpec(base, "carry out the idea", context, self.names[0], text, sources=(base,))
        if draft := await pipeline.write(spec, repairs=1):
            self.ideas.append(Idea(text, draft, await pipeline.run(draft.child, self.shared_tasks)))
            self.ideas.sort(key=lambda idea: -idea.score)
        else:
            self.failed.append(text)

    def _comparable(self, parent: Candidate) -> list[Idea]:
        """The ideas that ran with the parent's weights and decoder, so that the scores can be compared."""
        return [
            idea for idea in self.ideas if parent.but(harness=idea.draft.child.harness) == idea.draft.child
        ]

    def _history(self, score: float) -> str:
        lines = [f"- {idea.score:.2f}: {idea.text}" for idea in self.ideas[:IDEAS_SHOWN]]
        lines += [f"- could not be run: {text}" for text in self.failed[-IDEAS_SHOWN // 4 :]]
        return "\n".join([f"The score to beat is {score:.2f}.", *lines])
