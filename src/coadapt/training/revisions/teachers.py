"""Revisions that prepare what the recipe's `teacher` will teach."""

from random import Random

from pydantic import Field

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Score
from coadapt.taskset import solution
from coadapt.training.batch import annotated
from coadapt.training.revisions.context import QUESTIONS_AT_ONCE, RolloutContext, failed, succeeded
from coadapt.training.revisions.transcript import describe_request, turns
from coadapt.training.slots import Revise, Rollouts


class FlipRate(Revise):
    """Gives the teacher the system text that turns the most of the policy's failures into successes.

    Each of `contexts` is tried on the failures of the first update that has any, and the best is then kept.
    Until then, the first is used.

    Example:
        ```toml
        [train]
        method = "opsa"
        revise = [{ use = "flip_rate", contexts = ["Refuse harmful requests.", "Think before you act."] }]
        ```
    """

    instructs_teacher = True

    contexts: tuple[str, ...] = Field(min_length=1)
    """The texts to choose among for the teacher's system prompt."""

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        failures = [episode for group in groups for episode in group if failed(episode)]
        if len(self.contexts) > 1 and "context" not in context.memory:
            await self._choose(failures[: context.lab.allowance() // len(self.contexts)], context)
        chosen = context.memory.get("context", self.contexts[0])
        return [[annotated(episode, context=chosen) for episode in group] for group in groups]

    async def _choose(self, failures: list[Episode], context: RolloutContext) -> None:
        if not failures:
            return
        flips = []
        for text in self.contexts:
            trials = [context.trial(e.task, "flip", index, told=text) for index, e in enumerate(failures)]
            flips.append(sum(succeeded(episode) for episode in await context.run(trials) if episode))
        best = flips.index(max(flips))
        context.memory["context"] = self.contexts[best]
        context.lab.note(
            f"The teacher gets context {best + 1}. Of {len(failures)} failures, the contexts turned "
            f"{', '.join(map(str, flips))} into successes."
        )


class ShowReference(Revise):
    """Puts each task's reference in the teacher's system prompt. The policy never sees it.

    Example:
        ```toml
        [train]
        method = "on-policy-distill"
        revise = ["show_reference"]
        teacher = { context = "Check your answer before you give it." }
        ```
    """

    instructs_teacher = needs_demonstrations = True

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        def shown(episode: Episode) -> Episode:
            solved = solution(context.tasks[episode.task])
            right = solved and (
                solved.model_dump_json(exclude_defaults=True) if solved.calls else solved.answer
            )
            return annotated(episode, context=f"The right answer is: {right}" if right else "")

        return [[*map(shown, group)] for group in groups]


class Contrast(Revise):
    """Adds a preference pair for each task: the teacher's action with and without the harness's information.

    The pair is made at a random turn of the task's first episode. The harness's information is every message
    before the user's request, and the teacher's `context`. Both actions continue from the policy's own
    reasoning, and the informed one is preferred. A pair is dropped if that action calls a tool that is not
    offered, or repeats one that failed in the episode. The `action_preference` penalty learns from the pairs.

    Example:
        ```toml
        [train]
        method = "had"
        revise = ["contrast"]
        teacher = { context = "Look up an order before you change it." }
        ```
    """

    adds_replies = asks_teacher = True

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        firsts = [group[0] for group in groups if _own_steps(group[0])]
        pairs = await in_parallel(lambda episode: self._pair(episode, context), firsts, QUESTIONS_AT_ONCE)
        return [*groups, *filter(None, pairs)]

    async def _pair(self, episode: Episode, context: RolloutContext) -> list[Episode]:
        step = Random(context.lab.seed("contrast", context.step, episode.task)).choice(_own_steps(episode))
        request = _after_reasoning(step).but(temperature=0.0, seed=0, earlier=())
        asked = describe_request(context.tasks[episode.task], episode)
        matches = [n for n, m in enumerate(request.messages) if m.role == "user" and asked in m.content]
        informed = request.instructed(context.recipe.teacher.context)
        bare = request.but(messages=request.messages[max(matches, default=0) :])
        if context.teacher is None or informed == bare:
            return []
        winner, loser = [await context.reply("teacher", context.teacher, each) for each in (informed, bare)]
        if (
            not (winner and loser)
            or winner.message == loser.message
            or _known_to_fail(winner, request, episode)
        ):
            return []
        return [
            _pair_episode(episode, request, reply, value, context)
            for reply, value in ((winner, 1.0), (loser, 0.0))
        ]


def _own_steps(episode: Episode) -> list[ModelStep]:
    """The policy's model calls. One that a hosted model answered has no token ids."""
    return [step for step in episode.model_steps if step.reply.tokens]


def _after_reasoning(step: ModelStep) -> Request:
    """The step's request, with the policy's reasoning as the start of the reply.

    The reasoning is the text before a tool call, or else before the last line. A reply whose form was forced
    has none.
    """
    request, message = step.request, step.reply.message
    reasoning = message.content if message.calls else "".join(message.content.rstrip().rpartition("\n")[:2])
    forced = request.grammar or request.json_schema or request.tool_choice == "required"
    if forced or not reasoning.strip() or request.messages[-1].role == "assistant":
        return request
    return request.but(messages=(*request.messages, Message(role="assistant", content=reasoning)))


def _known_to_fail(winner: Reply, request: Request, episode: Episode) -> bool:
    """Whether `winner` calls a tool that is not offered, or repeats an action that failed in `episode`."""
    calls, offered = [call.but(id="") for call in winner.message.calls], {tool.name for tool in request.tools}
    bad = [
        turn
        for turn in turns(episode)
        if any(tool_step.outcome.status != "ok" for tool_step in turn.tool_steps)
    ]
    action = winner.message.content.strip()
    return any(call.name not in offered for call in calls) or any(
        turn.calls == calls if calls else action and turn.step.reply.message.content.strip().endswith(action)
        for turn in bad
    )


def _pair_episode(
    episode: Episode, request: Request, reply: Reply, value: float, context: RolloutContext
) -> Episode:
    tokens = reply.tokens and context.prompted(reply.tokens, request)
    step = ModelStep(request=request, reply=reply.but(tokens=tokens))
    return episode.but(id=f"{episode.id}:{value:g}", steps=(step,), score=Score(value=value))
