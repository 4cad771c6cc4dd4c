"""Parts that prepare what the recipe's `teacher` is to teach."""

from random import Random

from pydantic import Field

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Score
from coadapt.training.batch import instructed, marked
from coadapt.training.revisions.context import QUESTIONS_AT_ONCE, RolloutContext, failed, succeeded
from coadapt.training.revisions.transcript import turns
from coadapt.training.slots import Revise, Rollouts


class FlipRate(Revise):
    """Give the teacher that one of `contexts` which turns most of the student's failures into successes.

    Each is tried on the failures of the first update that has any. Until then the first is used.
    """

    instructs_teacher = True

    contexts: tuple[str, ...] = Field(min_length=1)

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        failures = [episode for group in groups for episode in group if failed(episode)]
        if len(self.contexts) > 1 and "context" not in context.memory:
            await self._choose(failures[: context.lab.allowance() // len(self.contexts)], context)
        chosen = context.memory.get("context", self.contexts[0])
        return [[marked(episode, context=chosen) for episode in group] for group in groups]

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


class Contrast(Revise):
    """Add a pair for a turn of each task: the teacher's action with the harness's information and without.

    That information is all that comes before the request, and the teacher's `context`. Both actions go on
    from the student's reasoning. A pair is dropped if the episode shows that its winner does not work.
    """

    adds_replies = asks_teacher = True

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        played = [group[0] for group in groups if group[0].model_steps]
        pairs = await in_parallel(lambda episode: self._pair(episode, context), played, QUESTIONS_AT_ONCE)
        return [*groups, *filter(None, pairs)]

    async def _pair(self, episode: Episode, context: RolloutContext) -> list[Episode]:
        step = Random(context.lab.seed("contrast", context.step, episode.task)).choice(episode.model_steps)
        request = _after_reasoning(step).but(temperature=0.0, seed=0, earlier=())
        asked = context.tasks[episode.task].input
        places = [n for n, m in enumerate(request.messages) if m.role == "user" and asked in m.content]
        informed = instructed(request, context.recipe.teacher.context)
        bare = request.but(messages=request.messages[max(places, default=0) :])
        if context.teacher is None or informed == bare:
            return []
        winner, loser = [await context.reply("teacher", context.teacher, each) for each in (informed, bare)]
        if not (winner and loser) or winner.message == loser.message or _refuted(winner, request, episode):
            return []
        return [
            _side(episode, request, reply, value, context) for reply, value in ((winner, 1.0), (loser, 0.0))
        ]


def _after_reasoning(step: ModelStep) -> Request:
    """The reasoning is the text before a call, or else before the last line. A forced form leaves none."""
    request, message = step.request, step.reply.message
    reasoning = message.content if message.calls else "".join(message.content.rstrip().rpartition("\n")[:2])
    forced = request.grammar or request.json_schema or request.tool_choice == "required"
    if forced or not reasoning.strip() or request.messages[-1].role == "assistant":
        return request
    return request.but(messages=(*request.messages, Message(role="assistant", content=reasoning)))


def _refuted(winner: Reply, request: Request, episode: Episode) -> bool:
    """Whether it calls a tool that is not on offer, or does what the kernel turned down in this episode."""
    calls, offered = [call.but(id="") for call in winner.message.calls], {tool.name for tool in request.tools}
    bad = [turn for turn in turns(episode) if any(act.outcome.status != "ok" for act in turn.acts)]
    action = winner.message.content.strip()
    return any(call.name not in offered for call in calls) or any(
        turn.calls == calls if calls else action and turn.step.reply.message.content.strip().endswith(action)
        for turn in bad
    )


def _side(episode: Episode, request: Request, reply: Reply, value: float, context: RolloutContext) -> Episode:
    tokens = reply.tokens and context.prompted(reply.tokens, request)
    step = ModelStep(request=request, reply=reply.but(tokens=tokens))
    return episode.but(id=f"{episode.id}:{value:g}", steps=(step,), score=Score(value=value))
