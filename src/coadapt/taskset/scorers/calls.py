"""The `tool_calls` scorer: the calls that were made, in any order, against those of the reference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from coadapt.core.chat import ToolCall
from coadapt.core.episode import Episode
from coadapt.core.task import Score, Task
from coadapt.taskset.references import ANY_CALL, ExpectedCall, answers, expected_calls, parameters_of
from coadapt.taskset.scorers.arguments import bfcl_fault, plain_fault
from coadapt.taskset.scorers.final_answer import without_reasoning
from coadapt.taskset.scorers.prose import says_the_same
from coadapt.taskset.scorers.text import Exact


class _Match(NamedTuple):
    faults: list[str]
    share: float
    """The share of the given or required arguments that are right."""


@dataclass(frozen=True)
class ToolCalls:
    """Scores 1 if the agent's tool calls match those of the reference one to one, in any order.

    The score's parts `name` and `arguments` are the shares of each that are right. A task that expects no
    call needs a reply in words, which must agree with the reference if that is text.

    Example:
        ```toml
        scorer = "tool_calls"
        ```
    """

    words_mean_no_call: bool = False
    """Whether a reference in words means that no call is expected. It does if other tasks expect calls."""

    needs = 'a list of calls such as [{"name": "f", "arguments": {"x": 1}}]'

    @classmethod
    def from_tasks(cls, tasks: Sequence[Task]) -> "ToolCalls":
        return cls(words_mean_no_call=any(expected_calls(task.reference) for task in tasks))

    def accepts(self, task: Task) -> bool:
        if task.reference == ANY_CALL or expected_calls(task.reference) is not None:
            return True
        is_broken_call = isinstance(task.reference, str) and re.match(r"\[\s*\{|\{", task.reference)
        return self.words_mean_no_call and bool(answers(task.reference)) and not is_broken_call

    def __call__(self, task: Task, episode: Episode) -> Score:
        calls, expected = episode.calls, expected_calls(task.reference) or []
        if not calls and (expected or task.reference == ANY_CALL):
            return _score("No call was made.", 0.0, 0.0)
        if task.reference == ANY_CALL:
            return _score("", 1.0, 1.0)
        if not calls:
            return _score(_fault_in_words(task, episode), 1.0, 1.0)
        if not expected:
            return _score(f"Unexpected call to {calls[0].name[:80]!r}: the task needs no call.", 0.0, 0.0)
        matches, missed, spare = _pair(task, expected, calls)
        faults = [fault for match in matches for fault in match.faults]
        if missed and spare:
            faults.insert(0, f"Wrong function: {spare[0].name[:80]!r} was called, not {missed[0].name!r}.")
        elif missed or spare:
            faults.insert(0, f"Wrong number of calls: {len(calls)} made, {len(expected)} expected.")
        count = max(len(calls), len(expected))
        return _score(
            faults[0] if faults else "", len(matches) / count, sum(m.share for m in matches) / count
        )


def _score(fault: str, name: float, arguments: float) -> Score:
    return Score(value=float(not fault), feedback=fault, parts={"name": name, "arguments": arguments})


def _fault_in_words(task: Task, episode: Episode) -> str:
    reply = without_reasoning(episode.answer)
    if not reply:
        return "No answer was given."
    is_empty_list = isinstance(task.reference, str) and expected_calls(task.reference) is not None
    right = [] if is_empty_list else answers(task.reference)
    if not right or Exact()(task, episode).value or any(says_the_same(reply, t, task.input) for t in right):
        return ""
    return "The answer is wrong."


def _pair(
    task: Task, expected: list[ExpectedCall], calls: list[ToolCall]
) -> tuple[list[_Match], list[ExpectedCall], list[ToolCall]]:
    """Pair expected and actual calls by name. Return the matches, the missed calls and the extra calls.

    As in BFCL, each expected call in turn takes the first call that is right for it. Those that find none
    then take the nearest, which affects only the feedback and the parts.
    """
    matches, missed, spare = [], list(expected), list(calls)
    for only_right in (True, False):
        for want in list(missed):
            schema = parameters_of(task, want.name)
            found = [(_match(c, want, schema), i) for i, c in enumerate(spare) if c.name == want.name]
            found = [(match, index) for match, index in found if not (only_right and match.faults)]
            if found:
                match, index = max(found, key=lambda pair: pair[0].share)
                matches.append(match)
                missed.remove(want)
                del spare[index]
    return matches, missed, spare


def _match(call: ToolCall, want: ExpectedCall, schema: dict[str, Any] | None) -> _Match:
    if isinstance(call.arguments, str):
        return _Match([f"Malformed arguments: those of {call.name!r} are not a JSON object."], 0.0)
    required = schema.get("required", []) if schema and want.bfcl else []
    needed = dict.fromkeys([*required, *(name for name in want.allowed if not want.may_omit(name))])
    missing = [name for name in needed if name not in call.arguments]
    faults = [f"Missing argument {name!r} in {call.name!r}." for name in missing]
    for name, value in call.arguments.items():
        if fault := _fault(name, value, want, schema):
            faults.append(f"{fault} argument {name[:80]!r} in {call.name!r}.")
    count = len(missing) + len(call.arguments)
    return _Match(faults, 1 - len(faults) / count if count else 1.0)


def _fault(name: str, value: Any, want: ExpectedCall, schema: dict[str, Any] | None) -> str | None:
    declared = schema.get("properties", {}).get(name) if schema else None
    if name not in want.allowed:
        is_default = declared and "default" in declared and not plain_fault(value, declared["default"])
        return None if is_default and not want.bfcl else "Unexpected"
    if not want.bfcl:
        fault = plain_fault(value, want.allowed[name][0])
    elif schema is None:
        fault = bfcl_fault(value, want.allowed[name], {})
    elif declared is None:
        return "Unexpected"
    else:
        fault = bfcl_fault(value, want.allowed[name], declared)
    return fault and f"Wrong {fault} for"
