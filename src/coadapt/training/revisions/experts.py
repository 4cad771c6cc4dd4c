"""Parts that replace single turns of the student's own episodes, and let the student go on from there.

An episode is run again with its earlier replies given, so the harness, the kernel and the scorer all see the
amended run for what it is.
"""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from coadapt.core.chat import Message, ToolCall
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.lab import Question
from coadapt.core.record import JsonObject
from coadapt.training.revisions.context import QUESTIONS_AT_ONCE, RolloutContext, failed, with_replies
from coadapt.training.revisions.transcript import MATERIAL, cut, record, said, told, turns
from coadapt.training.slots import Revise, Rollouts

MOST_DIFF_CHARACTERS = 24_000

_FORM = """Write the reply in the agent's own manner, so that its harness can read it. `calls` is only for \
an agent whose `tools` are listed: [{"name": ..., "arguments": {...}}]."""
_CORRECT = f"""The next message is a JSON record of an agent's failed attempt: its `prompt`, and its \
`turns`. Find the first turn that went wrong, and replace that turn alone. The agent will go on from there.
{MATERIAL}

Answer with one JSON object: {{"turn": number, "content": text, "calls": list}}. {_FORM}"""
_AMEND = f"""You supervise an agent that runs under a plain harness. In the JSON record of the next message, \
`better_harness` is the diff to a harness under which it does better, and `draft` is the reply that it \
is about to make after its `prompt` and `turns`. Have it act as the better harness would make it act, with \
only the actions that the plain one offers. {MATERIAL}

If the draft will do, answer {{"accept": true}}. Otherwise answer with its replacement, as one JSON object: \
{{"content": text, "calls": list}}. {_FORM}"""


class _Change(NamedTuple):
    """The reply that is to stand at `turn`, which counts from 0."""

    turn: int
    message: Message


class _Advice(BaseModel):
    accept: bool = False
    turn: int = 0
    content: str = ""
    calls: tuple[ToolCall, ...] = ()

    @property
    def message(self) -> Message:
        return Message(role="assistant", content=self.content, calls=self.calls)


class _Amending(Revise):
    adds_replies = True

    changes: int = Field(default=3, ge=1)

    @abstractmethod
    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        """The next change to each episode, of which a number of turns are settled already."""

    def cost(self, samples: int) -> int:
        return samples

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        episodes = [episode for group in groups for episode in group]
        settled = dict.fromkeys(range(len(episodes)), 0)
        for round in range(self.changes):
            places = list(settled)[: context.lab.allowance()]
            found = await self.change([(episodes[place], settled[place]) for place in places], context)
            changes = {p: c for p, c in zip(places, found, strict=True) if c and c.turn >= settled[p]}
            trials = [
                context.trial(
                    episodes[place].task, "amend", round, place, script=_script(episodes[place], change)
                )
                for place, change in changes.items()
            ]
            settled = {}
            for (place, change), rerun in zip(changes.items(), await context.run(trials), strict=True):
                if rerun:
                    episodes[place] = context.written(_spliced(episodes[place], rerun, change.turn))
                    settled[place] = change.turn + 1
        revised = iter(episodes)
        return [[next(revised) for _ in group] for group in groups]


class ReferenceCorrection(_Amending):
    """Replace the turn at which a failure first left the task's reference, up to `changes` times."""

    needs_demonstrations = True

    def cost(self, samples: int) -> int:
        return samples + 1

    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        shown = await context.references([episode.task for episode, _ in episodes if failed(episode)])
        return [_parting(e, shown[e.task]) if failed(e) and e.task in shown else None for e, _ in episodes]


class ExpertCorrection(_Amending):
    """Have the proposer find the turn at which a failure went wrong and replace it, up to `changes` times."""

    asks_proposer = True

    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        async def correct(episode: Episode) -> _Change | None:
            if not (failed(episode) and episode.model_steps and episode.score):
                return None
            text = record(**_setting(episode), turns=told(episode), feedback=episode.score.feedback)
            advice = await _advice(_CORRECT, text, context)
            known = advice and not advice.accept and 1 <= advice.turn <= len(episode.model_steps)
            return _Change(advice.turn - 1, advice.message) if advice and known else None

        return await in_parallel(correct, [episode for episode, _ in episodes], QUESTIONS_AT_ONCE)


class Supervise(_Amending):
    """Train under the harness that the search began with, while the proposer amends up to `changes` replies.

    It knows the evolved harness, and sees each reply in turn without what came of it.
    """

    asks_proposer = strips_harness = True

    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        diff = cut(context.candidate.harness.diff(context.parent.harness), MOST_DIFF_CHARACTERS)

        async def review(item: tuple[Episode, int]) -> _Change | None:
            episode, settled = item
            for turn, step in list(enumerate(episode.model_steps))[settled:]:
                so_far = {"turns": told(episode)[:turn], "draft": said(step.delivered)}
                advice = await _advice(
                    _AMEND, record(better_harness=diff, **_setting(episode), **so_far), context
                )
                if advice and not advice.accept:
                    return _Change(turn, advice.message)
            return None

        return await in_parallel(review, episodes, QUESTIONS_AT_ONCE)


def _script(episode: Episode, change: _Change) -> tuple[Message, ...]:
    return (*(step.reply.message for step in episode.model_steps[: change.turn]), change.message)


def _spliced(earlier: Episode, rerun: Episode, turn: int) -> Episode:
    """`rerun`, in which the replies before `turn` keep the ids with which they were sampled."""
    tokens = [step.reply.tokens for step in rerun.model_steps]
    for index, (old, new) in enumerate(zip(earlier.model_steps[:turn], rerun.model_steps, strict=False)):
        if old.request.messages == new.request.messages:
            tokens[index] = old.reply.tokens
    return with_replies(rerun, tokens)


def _parting(episode: Episode, reference: Episode) -> _Change | None:
    """The first turn whose calls are not the reference's. Where all are, it is the last."""
    both = list(zip(turns(episode), turns(reference), strict=False))
    differing = [index for index, (ours, theirs) in enumerate(both) if ours.calls != theirs.calls]
    turn = min(differing, default=len(both) - 1)
    return _Change(turn, both[turn][1].step.reply.message) if both else None


def _setting(episode: Episode) -> JsonObject:
    request = episode.model_steps[0].request
    return {
        "prompt": [{"role": message.role, **said(message)} for message in request.messages],
        "tools": [tool.model_dump(mode="json") for tool in request.tools],
    }


async def _advice(instructions: str, text: str, context: RolloutContext) -> _Advice | None:
    answer = await context.lab.ask(Question(step="judge", instructions=instructions, text=text))
    for start in (place for place, character in enumerate(answer.text) if character == "{"):
        try:
            advice = _Advice.model_validate(json.JSONDecoder().raw_decode(answer.text, start)[0])
        except (ValueError, RecursionError):
            continue
        if advice.accept or advice.content or advice.calls:
            return advice
    context.lab.note("The proposer gave no readable advice on an episode, which stays as it was.")
    return None
