"""What a part in the `revise` slot can do: run extra episodes and ask other models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from coadapt.core.asking import Asker
from coadapt.core.candidate import Candidate
from coadapt.core.chat import Backend, Message, Model, Reply, Request, Tokens
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadRequest, InputFlagged
from coadapt.core.lab import SearchLab, Trial
from coadapt.core.policy import Policy
from coadapt.core.reasoning import split_reasoning
from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.training.batch import required
from coadapt.training.data.demonstrations import can_play, with_tokens
from coadapt.training.materials import Materials
from coadapt.training.settings import TrainSettings

if TYPE_CHECKING:
    from coadapt.models.local.network import Network

QUESTIONS_AT_ONCE = 16
VERDICT_TOKENS = 512


@dataclass
class RolloutContext:
    """Runs extra rollouts and judge calls for a `Revise` part, within the budget.

    Everything done through it is stored, so a resumed run does not pay for it again. One context lasts for a
    whole phase of training.
    """

    lab: SearchLab
    """The tasks, the remaining budget and the episodes of the run."""
    recipe: TrainSettings
    """The settings of the recipe that is being trained, such as `samples` and `temperature`."""
    network: Network
    """The model that is being trained."""
    parent: Candidate
    """The candidate that the search handed over for training."""
    candidate: Candidate
    """The candidate that sampled the current update's episodes."""
    judge: Backend | None = None
    """The judge's model, if there is one."""
    teacher: Model | None = None
    """The teacher's model, if a part sets `asks_teacher`."""
    step: int = 0
    """The number of the current update, counted from 0."""
    takes_turns: bool = False
    """Whether the episodes have a simulated user or a stepped environment."""
    memory: dict[str, Any] = field(default_factory=dict)
    """Where a part keeps values from one update to the next. A resumed run computes them again."""
    materials: Materials = field(default_factory=Materials)
    """The project's labels, policy and embedding model."""

    @property
    def policy(self) -> Policy:
        """The project's policy, for a part that sets `needs_policy`."""
        return required(self.materials.policy, "needs_policy")

    def asker(self, candidate: Candidate | None = None, role: str = "") -> Asker:
        """Puts questions to the judge, or else to the model with this candidate's weights for this role."""
        weights = candidate.weights if candidate else None
        backend = required(self.materials.backend if candidate else self.judge, "a model")
        model = backend.model(self.lab.path(weights) if weights else None)
        reply = partial(self.reply, f"judge {weights}" if weights else "judge", model)
        return Asker(lambda request: reply(request.but(role=role)), "grammar" in backend.abilities)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        """The training tasks, by id."""
        return {task.id: task for task in self.lab.tasks}

    def trial(self, task: str, *labels: object, told: str = "", **changes: object) -> Trial:
        """Describe a new sample of a task, to pass to `run`.

        Args:
            task: The task's id.
            *labels: Values that go into the seed. Trials of one task need different labels to differ.
            told: Extra system text for the model. It is kept out of the user's request, because the
                kernel's rules trust what that request says.
            **changes: Other fields of the `Trial` to set, such as `script` or `candidate`.
        """
        own = self.tasks[task]
        context = (*own.context, Message(role="system", content=told)) if told else own.context
        return Trial(
            candidate=self.candidate,
            task=own.but(context=context),
            temperature=self.recipe.temperature,
            sample=self.lab.seed("revise", self.step, *labels),
            for_training=True,
        ).but(**changes)

    async def run(self, trials: Sequence[Trial]) -> list[Episode | None]:
        """Run trials as far as the budget allows.

        Returns:
            One item for each trial, in order: its episode, or None if the budget did not reach it.
        """
        episodes = await self.lab.run(trials[: self.lab.allowance()]) if trials else []
        return [*episodes, *[None] * (len(trials) - len(episodes))]

    async def references(self, tasks: Sequence[str]) -> dict[str, Episode]:
        """Run the harness through the reference solutions of these tasks.

        Returns:
            The episodes, by task id. A task is left out if it has no reference to play, if its reference
            does not earn a full score, or if the budget is spent.
        """
        known = [
            self.tasks[task] for task in dict.fromkeys(tasks) if can_play(self.tasks[task], self.takes_turns)
        ]
        guided = await self.run([Trial(candidate=self.candidate, task=task, guided=True) for task in known])
        return {episode.task: self.written(episode) for episode in guided if episode and succeeded(episode)}

    def written(self, episode: Episode) -> Episode:
        """Add token ids to the replies that a script or a reference gave, so that they can be trained on."""
        return with_tokens(self.network, episode)

    def prompted(self, tokens: Tokens, request: Request) -> Tokens:
        """Put a reply's token ids after another request's prompt, and mark them as not a plain sample."""
        return tokens.but(prompt=tuple(self.network.chat.encode(request.but(earlier=()))), shaped=True)

    async def verdict(self, instructions: str, record: str, grammar: str) -> str:
        """Ask the judge a question.

        Args:
            instructions: The judge's system prompt.
            record: The text to judge.
            grammar: A grammar for the answer. It is used only if the judge can follow one.

        Returns:
            The judge's answer, or an empty string if there is no judge or it refuses the request.
        """
        if self.judge is None:
            return ""
        request = Request(
            messages=(Message(role="system", content=instructions), Message(role="user", content=record)),
            max_tokens=VERDICT_TOKENS,
            grammar=grammar if "grammar" in self.judge.abilities else None,
        )
        reply = await self.reply("judge", self.judge.model(), request)
        return split_reasoning(reply.message.content)[1] if reply else ""

    async def reply(self, who: str, model: Model, request: Request) -> Reply | None:
        """Send a request to a model, and store the reply under the name `who`.

        Returns:
            The reply, or None if the model refuses the request, as when it is too long or is flagged.
        """

        async def work() -> JsonObject:
            try:
                reply = await model(request)
            except (BadRequest, InputFlagged):
                return {}
            self.lab.charge("judge" if who.startswith("judge") else "teacher", reply.usage)
            return reply.model_dump(mode="json")

        stored = await self.lab.once((who, request), work)
        return Reply.model_validate(stored) if stored else None


def succeeded(episode: Episode) -> bool:
    return (episode.value or 0) >= 1


def failed(episode: Episode) -> bool:
    """Whether the episode scored less than 1. One without a score has neither failed nor succeeded."""
    return episode.value is not None and episode.value < 1


def with_replies(episode: Episode, tokens: Sequence[Tokens | None]) -> Episode:
    """`episode` with these tokens for its model calls, in order."""
    given = iter(tokens)
    steps = [
        step.but(reply=step.reply.but(tokens=next(given))) if isinstance(step, ModelStep) else step
        for step in episode.steps
    ]
    return episode.but(steps=tuple(steps))


def rewritten(episode: Episode, change: Callable[[Request], Request], context: RolloutContext) -> Episode:
    """`episode` with the same replies to changed requests."""

    def moved(step: ModelStep) -> ModelStep:
        request, tokens = change(step.request), step.reply.tokens
        return step.but(
            request=request, reply=step.reply.but(tokens=tokens and context.prompted(tokens, request))
        )

    return episode.but(steps=tuple(moved(x) if isinstance(x, ModelStep) else x for x in episode.steps))


def as_off_policy(episode: Episode) -> Episode:
    """Mark an episode from earlier weights as not being a plain sample of the current ones."""
    tokens = (step.reply.tokens for step in episode.model_steps)
    return with_replies(episode, [each and each.but(shaped=True) for each in tokens])
