"""What a part in `revise` may do. All of it is charged to the budget, and stored for a resumed run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Backend, Message, Model, Reply, Request, Tokens
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadRequest
from coadapt.core.lab import SearchLab, Trial
from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.taskset import solution
from coadapt.training.data.demonstrations import with_tokens
from coadapt.training.settings import TrainSettings

if TYPE_CHECKING:
    from coadapt.models.local.network import Network

QUESTIONS_AT_ONCE = 16
VERDICT_TOKENS = 512


@dataclass
class RolloutContext:
    """One spell of training, in which `candidate` is about to get update number `step`, counted from 0."""

    lab: SearchLab
    recipe: TrainSettings
    network: Network
    parent: Candidate
    """As the search handed it over."""
    candidate: Candidate
    judge: Backend | None = None
    teacher: Model | None = None
    step: int = 0
    memory: dict[str, Any] = field(default_factory=dict)
    """For what a part has to carry from one update to the next. A resumed run fills it again."""

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {task.id: task for task in self.lab.tasks}

    def trial(self, task: str, *labels: object, told: str = "", **changes: object) -> Trial:
        """A fresh sample of a task. The model is `told` something more, as system text.

        That is kept out of the request, since the kernel's rules trust what the request says.
        """
        own = self.tasks[task]
        context = (*own.context, Message(role="system", content=told)) if told else own.context
        return Trial(
            candidate=self.candidate,
            task=own.but(context=context),
            temperature=self.recipe.temperature,
            sample=self.lab.seed("revise", self.step, *labels),
        ).but(**changes)

    async def run(self, trials: Sequence[Trial]) -> list[Episode | None]:
        """An episode for each trial, or None once the allowance is spent."""
        episodes = await self.lab.run(trials[: self.lab.allowance()]) if trials else []
        return [*episodes, *[None] * (len(trials) - len(episodes))]

    async def references(self, tasks: Sequence[str]) -> dict[str, Episode]:
        """For each task whose reference does solve it, the episode in which the harness is led through it."""
        known = [self.tasks[task] for task in dict.fromkeys(tasks) if solution(self.tasks[task])]
        guided = await self.run([Trial(candidate=self.candidate, task=task, guided=True) for task in known])
        return {episode.task: self.written(episode) for episode in guided if episode and succeeded(episode)}

    def written(self, episode: Episode) -> Episode:
        """`episode`, in which each reply that the model did not make has the tokens that it would take."""
        return with_tokens(self.network, episode)

    def prompted(self, tokens: Tokens, request: Request) -> Tokens:
        """A reply's own ids as an answer to another request, of which they are no plain sample."""
        return tokens.but(prompt=tuple(self.network.chat.encode(request.but(earlier=()))), shaped=True)

    async def verdict(self, instructions: str, record: str, grammar: str) -> str:
        """What the judge says of a record, under the grammar if it can follow one. It may say nothing."""
        if self.judge is None:
            return ""
        request = Request(
            messages=(Message(role="system", content=instructions), Message(role="user", content=record)),
            max_tokens=VERDICT_TOKENS,
            grammar=grammar if "grammar" in self.judge.abilities else None,
        )
        reply = await self.reply("judge", self.judge.model(), request)
        return reply.message.content if reply else ""

    async def reply(self, who: str, model: Model, request: Request) -> Reply | None:
        """None where the model refuses the request, as for its length."""

        async def work() -> JsonObject:
            try:
                return (await model(request)).model_dump(mode="json")
            except BadRequest:
                return {}

        stored = await self.lab.once((who, request), work)
        return Reply.model_validate(stored) if stored else None


def succeeded(episode: Episode) -> bool:
    return (episode.value or 0) >= 1


def failed(episode: Episode) -> bool:
    """An episode without a score has neither failed nor succeeded."""
    return episode.value is not None and episode.value < 1


def with_replies(episode: Episode, tokens: Sequence[Tokens | None]) -> Episode:
    """`episode` with these tokens for its model calls, in order."""
    given = iter(tokens)
    steps = [
        step.but(reply=step.reply.but(tokens=next(given))) if isinstance(step, ModelStep) else step
        for step in episode.steps
    ]
    return episode.but(steps=tuple(steps))


def recalled(episode: Episode) -> Episode:
    """An episode from earlier weights, which is no plain sample of the present ones."""
    tokens = (step.reply.tokens for step in episode.model_steps)
    return with_replies(episode, [each and each.but(shaped=True) for each in tokens])
