"""Revisions that replace single turns of the policy's own episodes, and let it continue from there.

A corrected episode is run again with its earlier replies scripted. The harness, the kernel and the scorer
therefore all see the corrected episode as it really plays out. A turn that follows a call with outside
effects is never replaced, since that call would run again.
"""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from coadapt.core.chat import Message, ToolCall
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.forks import replayable, script_of
from coadapt.core.lab import Question
from coadapt.core.record import JsonObject
from coadapt.training.revisions.context import QUESTIONS_AT_ONCE, RolloutContext, failed, with_replies
from coadapt.training.revisions.transcript import (
    DATA_NOTICE,
    describe_message,
    describe_turns,
    shorten,
    to_json,
    turns,
)
from coadapt.training.slots import Revise, Rollouts

MAX_DIFF_CHARACTERS = 24_000

_FORM = """Write the reply in the agent's own manner, so that its harness can read it. `calls` is only for \
an agent whose `tools` are listed: [{"name": ..., "arguments": {...}}]."""
_CORRECT = f"""The next message is a JSON record of an agent's failed attempt: its `prompt`, and its \
`turns`. Find the first turn that went wrong, and replace that turn alone. The agent will go on from there.
{DATA_NOTICE}

Answer with one JSON object: {{"turn": number, "content": text, "calls": list}}. {_FORM}"""
_AMEND = f"""You supervise an agent that runs under a plain harness. In the JSON record of the next message, \
`better_harness` is the diff to a harness under which it does better, and `draft` is the reply that it \
is about to make after its `prompt` and `turns`. Have it act as the better harness would make it act, with \
only the actions that the plain one offers. {DATA_NOTICE}

If the draft will do, answer {{"accept": true}}. Otherwise answer with its replacement, as one JSON object: \
{{"content": text, "calls": list}}. {_FORM}"""


class _Change(NamedTuple):
    """A replacement for the reply at `turn`, which counts from 0."""

    turn: int
    message: Message


class _Advice(BaseModel):
    """The JSON object that the proposer answers with."""

    accept: bool = False
    turn: int = 0
    content: str = ""
    calls: tuple[ToolCall, ...] = ()

    @property
    def message(self) -> Message:
        return Message(role="assistant", content=self.content, calls=self.calls)


class _TurnCorrection(Revise):
    """Base class for revisions that replace one reply of an episode and then run the episode again."""

    adds_replies = True

    changes: int = Field(default=3, ge=1)
    """The most replies that are replaced in one episode. Each replacement runs the episode again."""

    @abstractmethod
    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        """Find the next change to each episode, or None where there is none.

        Each episode comes with the number of its first turns that are already accepted and may not change.
        """

    def cost(self, samples: int) -> int:
        return samples

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        episodes = [episode for group in groups for episode in group]
        accepted = dict.fromkeys(range(len(episodes)), 0)
        for round in range(self.changes):
            affordable = list(accepted)[: context.lab.allowance()]
            found = await self.change([(episodes[index], accepted[index]) for index in affordable], context)
            changes = {
                at: change
                for at, change in zip(affordable, found, strict=True)
                if change
                and accepted[at] <= change.turn <= replayable(episodes[at], context.lab.acts_outside)
            }
            trials = [
                context.trial(
                    episodes[index].task, "amend", round, index, script=_script(episodes[index], change)
                )
                for index, change in changes.items()
            ]
            accepted = {}
            for (index, change), rerun in zip(changes.items(), await context.run(trials), strict=True):
                if rerun:
                    episodes[index] = _spliced(episodes[index], context.written(rerun), change.turn)
                    accepted[index] = change.turn + 1
        revised = iter(episodes)
        return [[next(revised) for _ in group] for group in groups]


class ReferenceCorrection(_TurnCorrection):
    """Corrects a failed episode at the first turn where its tool calls differ from the task's reference.

    That reply is replaced by the reference's, and the policy continues from there. An action in a stepped
    environment counts as a call. If no calls differ, the last turn that both episodes have is replaced.

    Example:
        ```toml
        [train]
        revise = [{ use = "reference_correction", changes = 2 }]
        advantage = "raw"
        ```
    """

    needs_demonstrations = True

    def cost(self, samples: int) -> int:
        return samples + 1

    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        references = await context.references([episode.task for episode, _ in episodes if failed(episode)])
        return [
            _first_divergence(e, references[e.task]) if failed(e) and e.task in references else None
            for e, _ in episodes
        ]


class ExpertCorrection(_TurnCorrection):
    """Has the proposer find the first wrong turn of a failed episode and replace it.

    The policy continues from the new reply. The project needs a `[proposer]`.

    Example:
        ```toml
        [train]
        revise = [{ use = "expert_correction", changes = 2 }]
        advantage = "raw"
        ```
    """

    asks_proposer = True

    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        async def correct(episode: Episode) -> _Change | None:
            if not (failed(episode) and episode.model_steps and episode.score):
                return None
            text = to_json(
                **_prompt_and_tools(episode), turns=describe_turns(episode), feedback=episode.score.feedback
            )
            advice = await _advice(_CORRECT, text, context)
            known = advice and not advice.accept and 1 <= advice.turn <= len(episode.model_steps)
            return _Change(advice.turn - 1, advice.message) if advice and known else None

        return await in_parallel(correct, [episode for episode, _ in episodes], QUESTIONS_AT_ONCE)


class Supervise(_TurnCorrection):
    """Trains under the starting harness, while the proposer amends replies to act like the evolved harness.

    The proposer sees the diff between the two harnesses. It reviews each reply in turn, without seeing that
    reply's result, and accepts or replaces it. The project needs a `[proposer]`.

    Example:
        ```toml
        [train]
        revise = [{ use = "supervise", changes = 2 }]
        advantage = "raw"
        ```
    """

    asks_proposer = strips_harness = True

    async def change(
        self, episodes: Sequence[tuple[Episode, int]], context: RolloutContext
    ) -> list[_Change | None]:
        diff = shorten(context.candidate.harness.diff(context.parent.harness), MAX_DIFF_CHARACTERS)

        async def review(item: tuple[Episode, int]) -> _Change | None:
            episode, accepted = item
            for turn, step in list(enumerate(episode.model_steps))[accepted:]:
                so_far = {"turns": describe_turns(episode)[:turn], "draft": describe_message(step.delivered)}
                advice = await _advice(
                    _AMEND, to_json(better_harness=diff, **_prompt_and_tools(episode), **so_far), context
                )
                if advice and not advice.accept:
                    return _Change(turn, advice.message)
            return None

        return await in_parallel(review, episodes, QUESTIONS_AT_ONCE)


def _script(episode: Episode, change: _Change) -> tuple[Message, ...]:
    return (*script_of(episode, change.turn), change.message)


def _spliced(earlier: Episode, rerun: Episode, turn: int) -> Episode:
    """`rerun`, in which the replies before `turn` keep the token ids that were sampled in `earlier`.

    A turn that another model answered has no ids there. It gets none here, even if it is the one replaced.
    """
    tokens = [step.reply.tokens for step in rerun.model_steps]
    for index, (old, new) in enumerate(zip(earlier.model_steps[: turn + 1], rerun.model_steps, strict=False)):
        if old.reply.tokens is None or (index < turn and old.request.messages == new.request.messages):
            tokens[index] = old.reply.tokens
    return with_replies(rerun, tokens)


def _first_divergence(episode: Episode, reference: Episode) -> _Change | None:
    """The reference's reply at the first turn whose calls or actions differ, or else at the last of both."""
    both = list(zip(turns(episode), turns(reference), strict=False))
    differing = [
        index
        for index, (ours, theirs) in enumerate(both)
        if (ours.calls, ours.actions) != (theirs.calls, theirs.actions)
    ]
    turn = min(differing, default=len(both) - 1)
    return _Change(turn, both[turn][1].step.reply.message) if both else None


def _prompt_and_tools(episode: Episode) -> JsonObject:
    request = episode.model_steps[0].request
    return {
        "prompt": [{"role": message.role, **describe_message(message)} for message in request.messages],
        "tools": [tool.model_dump(mode="json") for tool in request.tools],
    }


async def _advice(instructions: str, text: str, context: RolloutContext) -> _Advice | None:
    answer = await context.lab.ask(Question(step="judge", instructions=instructions, text=text))
    said = "" if answer.is_refusal else answer.text
    for start in (index for index, character in enumerate(said) if character == "{"):
        try:
            advice = _Advice.model_validate(json.JSONDecoder().raw_decode(said, start)[0])
        except (ValueError, RecursionError):
            continue
        if advice.accept or advice.content or advice.calls:
            return advice
    context.lab.note("The proposer gave no readable advice on an episode, which stays as it was.")
    return None
