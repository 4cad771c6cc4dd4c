"""Attribute each failed episode to its first bad step, and each kind of bad step to a module.

This is step 2 of a HarnessForge round (arXiv:2606.01779), done by rules over the trace and not by a model.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from coadapt.core.chat import Tool, ToolCall
from coadapt.core.episode import Episode, ModelStep, ToolStep
from coadapt.core.history import Evidence, Fault, Module
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.tool_calls import moves, own_steps, own_tools
from coadapt.taskset import solution

LONG_RESULT = 2000
"""A tool result with more characters than this is a `long_result` fault, since it can distract a model."""

OWNERS: dict[str, Module] = {
    "no_call": "action",
    "unread_call": "action",
    "unknown_tool": "action",
    "invalid_arguments": "action",
    "wrong_tool": "action",
    "wrong_arguments": "action",
    "tool_error": "action",
    "repeated_call": "action",
    "violation": "planning",
    "needless_call": "planning",
    "stopped_early": "planning",
    "overran": "planning",
    "cut_off": "planning",
    "answer_format": "planning",
    "long_result": "memory",
    "overflow": "memory",
    "wrong_answer": "memory",
    "crash": "wiring",
}
"""The module of the harness that is responsible for each kind of fault."""


class BadStep(NamedTuple):
    step: int
    kind: str
    detail: str


def diagnose(attempts: Iterable[tuple[Task, Episode]], tools: Sequence[Tool]) -> tuple[Fault, ...]:
    """The faults in the episodes that scored under 1, the most frequent first."""
    evidence = defaultdict(list)
    for task, episode in attempts:
        if episode.value is not None and episode.value < 1:
            offered = own_tools(episode) or task.tools or tools
            step, kind, detail = _first_bad_step(task, episode, offered)
            evidence[kind].append(Evidence(episode=episode.id, task=task.id, step=step, detail=detail[:300]))
    faults = [
        Fault(kind=kind, module=OWNERS[kind], evidence=tuple(found)) for kind, found in evidence.items()
    ]
    return tuple(sorted(faults, key=lambda fault: -len(fault.evidence)))


def _first_bad_step(task: Task, episode: Episode, tools: Sequence[Tool]) -> BadStep:
    """The earliest bad step. Of two findings at one step, the first is the more specific, and is kept."""
    solved = solution(task)
    expected = solved.calls if solved and (solved.calls or task.tools) else None
    findings = [
        *_bad_calls(episode, tools),
        *_unexpected_calls(episode, expected),
        *_bad_ends(episode, tools, expected),
    ]
    return min(findings, key=lambda finding: finding.step)


def _bad_calls(episode: Episode, tools: Sequence[Tool]) -> Iterator[BadStep]:
    """The calls that are wrong whatever the task is."""
    known = {tool.name: tool for tool in tools}
    made: list[tuple[str, object]] = []
    for index, call, status, output in moves(episode):
        if call.name not in known:
            yield BadStep(index, "unknown_tool", f"There is no tool {call.name!r}.")
        elif status == "invalid" or not _fits(call, known[call.name]):
            yield BadStep(index, "invalid_arguments", f"{call.name} does not take {call.arguments}.")
        elif status == "denied":
            yield BadStep(index, "violation", f"{call.name} with {call.arguments}: {output}")
        elif (call.name, call.arguments) in made:
            yield BadStep(index, "repeated_call", f"{call.name} was called again with the same arguments.")
        elif status == "error":
            yield BadStep(index, "tool_error", f"{call.name}: {output}")
        elif len(output) > LONG_RESULT:
            yield BadStep(index, "long_result", f"{call.name} returned {len(output):,} characters.")
        made.append((call.name, call.arguments))


def _unexpected_calls(episode: Episode, expected: Sequence[ToolCall] | None) -> Iterator[BadStep]:
    """The calls that the reference does not make. The order of the calls is ignored."""
    left = list(expected or ())
    for index, call, _, _ in moves(episode) if expected is not None else ():
        same_name = [wanted for wanted in left if wanted.name == call.name]
        match = next((wanted for wanted in same_name if wanted.arguments == call.arguments), None)
        if match:
            left.remove(match)
        elif same_name:
            yield BadStep(
                index, "wrong_arguments", f"{call.name} got {call.arguments}, not {same_name[0].arguments}."
            )
        elif left:
            yield BadStep(index, "wrong_tool", f"{call.name} was called where {left[0].name} was needed.")
        else:
            yield BadStep(index, "overran" if expected else "needless_call", f"{call.name} was not needed.")


def _bad_ends(
    episode: Episode, tools: Sequence[Tool], expected: Sequence[ToolCall] | None
) -> Iterator[BadStep]:
    """What is wrong with how the episode ended. The last finding, `wrong_answer`, is the fallback."""
    steps = own_steps(episode)
    last, final = max(len(steps) - 1, 0), steps[-1] if steps else None
    reply = final.reply if isinstance(final, ModelStep) else None
    text = reply.message.content if reply else ""
    if episode.stop in ("crashed", "time_limit"):
        yield BadStep(last, "crash", episode.error[-300:])
    if episode.stop == "context_limit":
        yield BadStep(last, "overflow", episode.error)
    if episode.stop == "step_limit" or (episode.stop == "answered" and isinstance(final, ToolStep)):
        yield BadStep(last, "overran", "It ran out of turns before it answered.")
    if any(re.search(rf'{re.escape(tool.name)}(\(|"\s*,)', text) for tool in tools):
        yield BadStep(last, "unread_call", f"A call was written but not recognised: {text}")
    if tools and not episode.calls and expected != ():
        yield BadStep(last, "no_call", f"It replied without calling a tool: {text}")
    if expected and len(episode.calls) < len(expected):
        yield BadStep(last, "stopped_early", f"It made {len(episode.calls)} of {len(expected)} calls.")
    if episode.score and episode.score.parts.get("found"):
        yield BadStep(last, "answer_format", f"The right answer is in the reply, but not alone: {text}")
    if reply and reply.finish == "length":
        yield BadStep(last, "cut_off", "The reply reached its limit of tokens.")
    feedback = episode.score.feedback if episode.score else ""
    yield BadStep(last, "wrong_answer", feedback or f"It answered: {episode.answer}")


def _fits(call: ToolCall, tool: Tool) -> bool:
    properties, required = tool.parameters.get("properties", {}), tool.parameters.get("required", [])
    if not (isinstance(call.arguments, dict) and isinstance(properties, dict) and isinstance(required, list)):
        return False
    return call.arguments.keys() <= properties.keys() and all(name in call.arguments for name in required)
