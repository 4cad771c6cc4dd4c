"""Lessons about the tools, from training episodes: rules from failed calls, and procedures from successes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from coadapt.core.episode import Episode
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.tool_calls import CallResult, command_of, moves
from coadapt.tailor.remedies.examples import WorkedExample

MAX_LESSONS = 24
FAILURE_CHARACTERS = 160


class ToolFailure(NamedTuple):
    """A way in which a tool fails."""

    tool: str
    pieces: tuple[str, ...]
    """The fixed text of its error message, split where numbers and arguments were."""
    advice: str
    cues: str
    """Words of the requests on which it happened, by which it is retrieved."""

    @property
    def pattern(self) -> str:
        return ".*".join(map(re.escape, self.pieces))

    @property
    def rule(self) -> str:
        return f'{self.tool} can fail with "{"...".join(self.pieces)}". {self.advice}'.strip()


class Procedure(NamedTuple):
    """A sequence of tools that solved some tasks. `cues` holds words of their requests, for retrieval."""

    tools: tuple[str, ...]
    cues: str

    @property
    def text(self) -> str:
        return f"Requests like this were solved by calling {', then '.join(self.tools)}."


def tool_failures(
    attempts: Sequence[tuple[Task, Episode]], solved: Sequence[WorkedExample]
) -> list[ToolFailure]:
    """The tool failures in these attempts, the most frequent first."""
    requests = defaultdict(list)
    for task, episode in attempts:
        for move in moves(episode):
            # A command that exits with an error says something of the work, and nothing of the tool.
            has_failed = move.status == "denied" or (move.status == "error" and not command_of(move.call))
            if has_failed and any(pieces := _pieces(move)):
                requests[move.call.name, pieces].append(task.input)
    common = _common_words(task.input for task, _ in attempts)
    return [
        ToolFailure(tool, pieces, _advice(tool, solved), _cues(texts, common))
        for (tool, pieces), texts in sorted(requests.items(), key=lambda item: -len(item[1]))[:MAX_LESSONS]
    ]


def procedures(solved: Sequence[WorkedExample]) -> list[Procedure]:
    """The sequences of tools in solved tasks, the most frequent first."""
    requests = defaultdict(list)
    for example in solved:
        if example.sequence:
            requests[example.sequence].append(example.input)
    common = _common_words(example.input for example in solved)
    return [
        Procedure(tools, _cues(texts, common))
        for tools, texts in sorted(requests.items(), key=lambda item: -len(item[1]))[:MAX_LESSONS]
    ]


def experience(attempts: Sequence[tuple[Task, Episode]]) -> dict[str, str]:
    """The notes that solved episodes put in the store of experience, each with its cues."""
    requests = defaultdict(list)
    for task, episode in attempts:
        for call in (call for step in episode.model_steps for call in step.delivered.calls):
            given = call.arguments if call.name == "update_store" and isinstance(call.arguments, dict) else {}
            if (episode.value or 0) >= 1 and given.get("store") == "experience" and given.get("note"):
                requests[str(given["note"])[:FAILURE_CHARACTERS]].append(task.input)
    common = _common_words(task.input for task, _ in attempts)
    return {note: _cues(texts, common) for note, texts in list(requests.items())[:MAX_LESSONS]}


def _pieces(move: CallResult) -> tuple[str, ...]:
    """The first line of an error, split at the numbers and arguments that are specific to this call."""
    arguments = move.call.arguments.values() if isinstance(move.call.arguments, dict) else ()
    variable = [re.escape(value) for value in arguments if isinstance(value, str) and value]
    pattern = "|".join([*sorted(variable, key=len, reverse=True), r"\d+(?:[.,]\d+)*"])
    message = move.output.strip().partition("\n")[0]
    return tuple(re.split(rf"(?<!\w)(?:{pattern})(?!\w)", message[:FAILURE_CHARACTERS]))


def _advice(tool: str, solved: Sequence[WorkedExample]) -> str:
    """A sentence that names the tools always called before `tool` in the solved tasks, if there are any."""
    preceding = [one.sequence[: one.sequence.index(tool)] for one in solved if tool in one.sequence]
    always = [
        name for name in dict.fromkeys(preceding[0] if preceding else ()) if all(name in x for x in preceding)
    ]
    return f"Call {', then '.join(always)} before {tool}." if always else ""


def _words(text: str) -> set[str]:
    return set(re.findall(r"\b[^\W\d_]+\b", text.lower()))


def _common_words(requests: Iterable[str]) -> set[str]:
    """The words of more than one request. Any other would copy a task, and retrieve nothing but that task."""
    counts = Counter(word for request in requests for word in _words(request))
    return {word for word, count in counts.items() if count > 1}


def _cues(requests: Sequence[str], common: set[str]) -> str:
    counts = Counter(word for request in requests for word in _words(request) & common)
    return " ".join(sorted(word for word, count in counts.items() if 3 * count >= len(requests)))
