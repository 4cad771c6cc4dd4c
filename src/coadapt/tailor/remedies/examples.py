"""Worked examples for a harness's memory, from the agent's own successes and from training references."""

import json
import random
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import not_
from typing import Protocol

from pydantic import Field, JsonValue, TypeAdapter, ValidationError

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability, Message, Tool, ToolCall
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.lab import Trial
from coadapt.core.record import Record, digest
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.kinds import environments_of
from coadapt.tailor.diagnosis.outcomes import successes
from coadapt.tailor.diagnosis.stepped import plays
from coadapt.tailor.diagnosis.tool_calls import command_of, moves, own_steps
from coadapt.tailor.diagnosis.turns import Turn, turns_of
from coadapt.tailor.remedies.seeds import Kind
from coadapt.taskset import solution
from coadapt.taskset.references import turn_solutions

MAX_EXAMPLES = 96
POOL_CHARACTERS = 120_000
"""Without tools, examples are short and cost no episode, so they are collected up to this total size."""
MAX_CHARACTERS = 3000
"""A longer example is dropped, since it is not worth its tokens."""


class ExampleTurn(Record):
    text: str = ""
    calls: tuple[ToolCall, ...]
    results: tuple[str, ...] = ()


class WorkedExample(Record):
    """A solved training task, in the format that `memory.py` reads. It works with any call syntax."""

    task: str
    input: str
    tools: tuple[Tool, ...]
    turns: tuple[ExampleTurn, ...]
    answer: str
    context: tuple[Message, ...] = Field(default=(), exclude_if=not_)
    """In a conversation or a game, all that came before `input`, which is then the last turn's."""

    @property
    def sequence(self) -> tuple[str, ...]:
        """The tools that it calls, in order."""
        moves: list[Message | ExampleTurn] = [*self.context, *self.turns]
        return tuple(call.name for move in moves for call in move.calls)

    @property
    def needs(self) -> set[str]:
        """The tools without which it makes no sense: those that it calls, or else those that it declines."""
        return set(self.sequence) or {tool.name for tool in self.tools}

    @property
    def lessons(self) -> set[str]:
        """What it demonstrates: each tool that it calls, or else its answer."""
        return set(self.sequence) or {self.answer}


class ExampleLab(Protocol):
    """The methods of a `Lab` that `collect` uses."""

    @property
    def tasks(self) -> Sequence[Task]: ...

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def abilities(self) -> frozenset[Ability]: ...

    def seed(self, *labels: object) -> int: ...

    def allowance(self) -> int: ...

    async def run(self, trials: Sequence[Trial]) -> list[Episode]: ...


async def collect(
    parent: Candidate, attempts: Sequence[tuple[Task, Episode]], lab: ExampleLab
) -> list[WorkedExample]:
    """Worked examples: the successes in `attempts`, other tasks' references, then those the parent has."""
    examples = [_from_episode(task, episode) for task, episode in successes(attempts) if _fits(task, episode)]
    known, kinds = {example.task for example in examples}, environments_of(attempts)
    is_live = bool(lab.tools or kinds) or "runs_task_tools" in lab.abilities
    # An example with real results costs an episode, so those of earlier rounds are kept.
    kept = [example for example in _stored(parent) if example.task not in known] if is_live else []
    known |= {example.task for example in kept}
    solvable = [task for task in lab.tasks if task.id not in known and can_be_followed(task, kinds)]
    solvable = [task for task in solvable if not (task.context or task.media or task.is_private)]
    must_run, room = [], POOL_CHARACTERS
    for count, task in enumerate(random.Random(lab.seed("examples")).sample(solvable, len(solvable))):
        if count >= MAX_EXAMPLES and (is_live or task.tools or room <= 0):
            break
        solved = solution(task)
        if solved and (turn_solutions(task) or (solved.calls and is_live)):
            must_run.append(task)
        elif solved and (solved.calls or solved.answer):
            turns = [ExampleTurn(calls=solved.calls)] if solved.calls else []
            examples.append(_example(task, turns, "" if turns else solved.answer))
            room -= len(examples[-1].model_dump_json())
    # Only running a reference's calls gives the results that the example has to show.
    chosen = _least_shown_first(must_run, [*examples, *kept])[: min(lab.allowance(), 32)]
    trials = [Trial(candidate=parent, task=task, guided=True) for task in chosen]
    guided = list(zip(chosen, await lab.run(trials), strict=True))
    passed = (attempt for attempt in successes([*attempts, *guided]) if attempt in guided)
    examples += [_from_episode(task, episode) for task, episode in passed if _fits(task, episode)]
    examples += kept[: max(MAX_EXAMPLES - len(examples), 0)]
    return [example for example in examples if len(example.model_dump_json()) <= MAX_CHARACTERS]


def can_be_followed(task: Task, kinds: Collection[Kind]) -> bool:
    """Whether the reference shows how to get there. An end alone would teach the model to guess it."""
    if not (solved := solution(task)):
        return False
    if set(kinds) - {"workspace"} or task.persona is not None or not task.input:
        return bool(turn_solutions(task))
    return bool(solved.calls) or not (kinds or task.files)


def varied(examples: Sequence[WorkedExample], count: int) -> list[WorkedExample]:
    """`count` examples that together cover the most tools or answers. Earlier ones are preferred."""
    chosen: list[WorkedExample] = []
    shown: set[str] = set()
    for _ in range(min(count, len(examples))):
        best = max((e for e in examples if e not in chosen), key=lambda e: len(e.lessons - shown))
        chosen.append(best)
        shown |= best.lessons
    return chosen


def write(examples: Sequence[WorkedExample]) -> str:
    """The text of `examples.json`: one example a line, so that diffs stay readable."""
    rows: list[JsonValue] = [example.model_dump(mode="json") for example in examples]
    return "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]\n"


def _stored(candidate: Candidate) -> list[WorkedExample]:
    """The examples in a candidate's harness, or none if `examples.json` has another format."""
    try:
        return TypeAdapter(list[WorkedExample]).validate_json(
            candidate.harness.files.get("examples.json", "[]")
        )
    except ValidationError:
        return []


def _least_shown_first(tasks: Sequence[Task], examples: Sequence[WorkedExample]) -> list[Task]:
    """The tasks in an order that gives every sequence of tools one example before any gets another."""
    shown = Counter(example.sequence for example in examples)
    ranks = {}
    for task in tasks:
        sequence = tuple(call.name for call in solved.calls) if (solved := solution(task)) else ()
        ranks[task.id] = shown[sequence]
        shown[sequence] += 1
    return sorted(tasks, key=lambda task: ranks[task.id])


def _fits(task: Task, episode: Episode) -> bool:
    """Whether a success can be shown as it was, and has no slip that the model would copy."""
    # An example holds only text. Without its image, it would teach the model to guess.
    is_whole = not task.all_media and all(message.role == "system" for message in task.context)
    is_clean = all(move.status == "ok" or command_of(move.call) for move in moves(episode))
    is_legal = not any(play.is_refused for play in plays(turns_of(task, episode)))
    is_finished = not (episode.turns and episode.stopped_early)
    return is_whole and is_clean and is_legal and is_finished and not task.is_private


def _from_episode(task: Task, episode: Episode) -> WorkedExample:
    *earlier, last = turns_of(task, episode)
    if not episode.turns:
        replies = [step.reply.message.content for step in own_steps(episode) if isinstance(step, ModelStep)]
        # The whole last reply is kept, because the working that it shows is much of what the example teaches.
        reply = replies[-1] if replies and episode.stop == "answered" else ""
        last = last._replace(reply=reply.strip().removeprefix("Answer:").strip() if last.calls else reply)
    context: list[Message] = []
    for turn in earlier:
        context.append(Message(role="user", content=turn.request))
        for move in _named(_moves(turn, has_results=True), f"{task.id} {len(context)}"):
            context.append(Message(role="assistant", calls=move.calls))
            results = zip(move.calls, move.results, strict=True)
            context += [Message(role="tool", content=text, call_id=call.id) for call, text in results]
        context.append(Message(role="assistant", content=turn.reply))
    example = _example(task, _moves(last, has_results=episode.stop == "answered"), last.reply)
    return example.but(input=last.request, context=tuple(context))


def _moves(turn: Turn, has_results: bool) -> list[ExampleTurn]:
    """A turn's calls. Those with no model call between them were made in one move."""
    runs = (list(run) for _, run in groupby(enumerate(turn.calls), lambda pair: pair[1].step - pair[0]))
    return [
        ExampleTurn(
            calls=tuple(move.call for _, move in run),
            results=tuple(move.output for _, move in run if has_results),
        )
        for run in runs
    ]


def _example(task: Task, turns: Sequence[ExampleTurn], answer: str) -> WorkedExample:
    named = _named(turns, task.id)
    return WorkedExample(task=task.id, input=task.input, tools=task.tools, turns=named, answer=answer)


def _named(turns: Sequence[ExampleTurn], key: str) -> tuple[ExampleTurn, ...]:
    """The turns with a unique id for each call, as tool-calling APIs require."""
    prefix = f"ex_{digest(key)[:6]}"
    return tuple(
        turn.but(calls=tuple(call.but(id=f"{prefix}_{t}_{c}") for c, call in enumerate(turn.calls)))
        for t, turn in enumerate(turns)
    )
