"""After execution-guided search: run every idea, and show each generation the scored history."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Fault
from coadapt.core.lab import Attempts, SearchLab
from coadapt.core.task import Task
from coadapt.tailor.proposers import prompting
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.forms import FORMS, FormName
from coadapt.tailor.proposers.pipeline import Draft, EditPipeline, EditSpec, mean_score
from coadapt.tailor.proposers.prompting import clip, prompt
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer

LEADERS = 3
IDEAS_SHOWN = 40

_VARY = "The harness above carries out one of the leading ideas. Vary it, or add another leader to it."
_EXPLORE = "Give an idea that is unrelated to all of those: another fault, or another mechanism."


class Ideate(Writer):
    """`generations` of `ideas` for each parent, all run on the same `tasks` tasks. The best become children.

    Once some idea beats the parent, the share `exploit` of a generation varies the leaders.
    """

    needs = ("proposer", "scores")

    form: FormName = "files"
    tasks: int = Field(default=8, ge=1, le=64)
    generations: int = Field(default=3, ge=1, le=1000)
    ideas: int = Field(default=4, ge=1, le=256)
    exploit: float = Field(default=0.5, ge=0, le=1)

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
    names = ("idea",)

    part: Ideate
    panel: list[Task] = field(default_factory=list)
    ideas: list[Idea] = field(default_factory=list)
    """The best first."""
    failed: list[str] = field(default_factory=list)

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        pipeline = EditPipeline(self, parent, prompting.sample(attempts, faults), lab, FORMS[self.part.form])
        self.panel = self.panel or [task for task, _ in pipeline.attempts[: self.part.tasks]]
        own = await pipeline.run(parent, self.panel)
        for _ in range(self.part.generations):
            if not await self._generation(pipeline, own):
                break
        fresh = [
            idea.draft._replace(edit=pipeline.describe(idea.draft.child.harness, idea.draft.edit))
            for idea in self._rivals(parent)
            if idea.score >= mean_score(own) and not pipeline.is_born(idea.draft.child)
        ]
        return pipeline.enter(fresh[:places])

    async def _generation(self, pipeline: EditPipeline, own: Attempts) -> bool:
        """Returns whether there is budget for another."""
        leaders = [idea for idea in self._rivals(pipeline.parent)[:LEADERS] if idea.score > mean_score(own)]
        varied = round(self.part.ideas * self.part.exploit) if leaders else 0
        history = self._history(mean_score(own))
        for index in range(self.part.ideas):
            await self._execute(
                pipeline, leaders[index % len(leaders)] if index < varied else None, own, history
            )
            if pipeline.lab.allowance() < len(self.panel):
                return False
        return True

    async def _execute(
        self, pipeline: EditPipeline, leader: Idea | None, own: Attempts, history: str
    ) -> None:
        base, ran = (
            (leader.draft.child.harness, leader.attempts) if leader else (pipeline.parent.harness, own)
        )

        def question(short: bool) -> str:
            shown = {"harness": pipeline.form.show(base), "episodes": pipeline.form.episodes(ran, short)}
            told = clip(history, 3000 if short else 30_000)
            return prompt("idea", history=told, direction=_VARY if leader else _EXPLORE, **shown)

        if not pipeline.is_usable(answer := await pipeline.ask("brief", question, base), "idea"):
            return
        text = clip(" ".join(answer.text.split()), 1200)

        def context(short: bool) -> str:
            return f"# What happened\n\n{pipeline.form.episodes(ran, short)}\n\n# The idea\n\n{text}\n"

        order = EditSpec(base, "carry out the idea", context, self.names[0], text, sources=(base,))
        if draft := await pipeline.write(order, repairs=1):
            self.ideas.append(Idea(text, draft, await pipeline.run(draft.child, self.panel)))
            self.ideas.sort(key=lambda idea: -idea.score)
        else:
            self.failed.append(text)

    def _rivals(self, parent: Candidate) -> list[Idea]:
        """The ideas whose scores can be compared with the parent's."""
        return [
            idea for idea in self.ideas if parent.but(harness=idea.draft.child.harness) == idea.draft.child
        ]

    def _history(self, score: float) -> str:
        lines = [f"- {idea.score:.2f}: {idea.text}" for idea in self.ideas[:IDEAS_SHOWN]]
        lines += [f"- could not be run: {text}" for text in self.failed[-IDEAS_SHOWN // 4 :]]
        return "\n".join([f"The score to beat is {score:.2f}.", *lines])
