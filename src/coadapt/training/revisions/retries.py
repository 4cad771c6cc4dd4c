"""Parts that bring a success into a group that lacks one, or a failure."""

import json
from collections.abc import Sequence
from random import Random

from pydantic import Field

from coadapt.core.chat import Request
from coadapt.core.episode import Episode
from coadapt.taskset import solution
from coadapt.training.revisions.context import RolloutContext, failed, recalled, succeeded, with_replies
from coadapt.training.revisions.transcript import cut
from coadapt.training.slots import Revise, Rollouts

QUOTED_CHARACTERS = 400


class Replay(Revise):
    """To a group with one outcome, add the task's latest sample with the other, from the same harness."""

    adds_replies = True

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        harness = context.candidate.harness.id
        plays = [p for p in reversed(context.lab.played) if p.harness == harness and not p.guided]
        return [
            [
                *group,
                *self._other(
                    group, [(p.episode, p.value) for p in plays if p.task == group[0].task], context
                ),
            ]
            for group in groups
        ]

    @staticmethod
    def _other(
        group: list[Episode], past: Sequence[tuple[str, float | None]], context: RolloutContext
    ) -> list[Episode]:
        outcomes = {succeeded(episode) for episode in group if episode.value is not None}
        names = [name for name, value in past if value is not None and {value < 1} == outcomes]
        # A retry ran with a hint in its prompt, so it is no sample of the task as it is set.
        alike = (e for e in map(context.lab.episode, names) if _opening(e) == _opening(group[0]))
        return [recalled(episode)] if (episode := next(alike, None)) else []


class Reflect(Revise):
    """Try a task that no sample solved `retries` more times, with its failures in the prompt.

    A retry that succeeds joins the group, and is learned without that hint.
    """

    adds_replies = True

    retries: int = Field(default=2, ge=1)

    def cost(self, samples: int) -> int:
        return self.retries

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        stuck = [group for group in groups if all(map(failed, group))]
        hints = [(group[0].task, _reflection(group)) for group in stuck for _ in range(self.retries)]
        won = [episode for episode in await _retried(hints, context) if episode]
        return [[*group, *(episode for episode in won if episode.task == group[0].task)] for group in groups]


class GuidedCorrection(Revise):
    """Correct each failure of a group but the first, and keep the correction where it succeeds.

    A share `reflected` is tried again with the failure in the prompt. Of the rest, half are tried again with
    the reference in the prompt too, and half are replaced by the reference. No hint is learned.
    """

    adds_replies = needs_demonstrations = True

    reflected: float = Field(default=0.5, ge=0, le=1)

    def cost(self, samples: int) -> int:
        return samples - 1

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        generator, hints, replaced = Random(context.lab.seed("corrections", context.step)), {}, []
        for episode in (episode for group in groups for episode in list(filter(failed, group))[1:]):
            draw, solved = generator.random(), solution(context.tasks[episode.task])
            if draw < self.reflected or not solved:
                hints[episode.id] = episode.task, _reflection([episode])
            elif draw < (1 + self.reflected) / 2:
                right = solved.model_dump_json(exclude_defaults=True)
                hints[episode.id] = episode.task, f"{_reflection([episode])}\nThe right one is: {right}"
            else:
                replaced.append(episode)
        better = dict(zip(hints, await _retried(list(hints.values()), context), strict=True))
        shown = await context.references([episode.task for episode in replaced])
        better |= {episode.id: shown.get(episode.task) for episode in replaced}
        return [[better.get(episode.id) or episode for episode in group] for group in groups]


class Demonstrate(Revise):
    """Add each task's reference, as a group of its own."""

    adds_replies = needs_demonstrations = True

    def cost(self, samples: int) -> int:
        return 1

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        shown = await context.references([group[0].task for group in groups])
        return [*groups, *([episode] for episode in shown.values())]


def _opening(episode: Episode) -> object:
    return [step.request.messages for step in episode.model_steps[:1]]


def _reflection(failures: Sequence[Episode]) -> str:
    quotes = []
    for episode in failures:
        calls = [f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" for call in episode.calls]
        quotes.append(f"- {cut(' '.join([*calls, episode.answer]).strip(), QUOTED_CHARACTERS)}")
    lines = ["Earlier attempts at the next request were wrong:", *list(dict.fromkeys(quotes))[:3]]
    return "\n".join([*lines, "Find the mistake, and give a new solution."])


async def _retried(hints: Sequence[tuple[str, str]], context: RolloutContext) -> list[Episode | None]:
    """For each task and hint, a success as it would read had there been no hint."""
    trials = [context.trial(task, "retry", index, told=hint) for index, (task, hint) in enumerate(hints)]
    return [
        _unhinted(episode, hint, context) if episode and succeeded(episode) else None
        for episode, (_, hint) in zip(await context.run(trials), hints, strict=True)
    ]


def _unhinted(episode: Episode, hint: str, context: RolloutContext) -> Episode | None:
    steps = episode.model_steps
    requests = [_without(step.request, hint) for step in steps]
    if requests == [step.request for step in steps]:
        context.lab.note(
            "This agent does not pass a task's context to the model, so its retries are not used."
        )
        return None
    tokens = [step.reply.tokens for step in steps]
    return with_replies(
        episode, [t and context.prompted(t, r) for t, r in zip(tokens, requests, strict=True)]
    )


def _without(request: Request, hint: str) -> Request:
    messages = [
        message.but(content=message.content.replace(f"\n\n{hint}", "").replace(f"\n{hint}", ""))
        for message in request.messages
        if message.content != hint
    ]
    return request.but(messages=tuple(messages))
