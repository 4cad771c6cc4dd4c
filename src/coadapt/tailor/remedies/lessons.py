"""What training episodes teach about the tools: rules from calls that failed, procedures from successes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from coadapt.core.episode import Episode
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.tool_calls import CallResult, moves
from coadapt.tailor.remedies.examples import WorkedExample

MAX_LESSONS = 24
FAILURE_CHARACTERS = 160


class Surprise(NamedTuple):
    """A way in which a tool fails. `pieces` are the words between the particulars of its message."""

    tool: str
    pieces: tuple[str, ...]
    advice: str
    cues: str

    @property
    def pattern(self) -> str:
        return ".*".join(map(re.escape, self.pieces))

    @property
    def rule(self) -> str:
        return f'{self.tool} can fail with "{"...".join(self.pieces)}". {self.advice}'.strip()


class Procedure(NamedTuple):
    """The tools that solved some tasks, in order."""

    tools: tuple[str, ...]
    cues: str

    @property
    def text(self) -> str:
        return f"Requests like this were solved by calling {', then '.join(self.tools)}."


def surprises(attempts: Sequence[tuple[Task, Episode]], solved: Sequence[WorkedExample]) -> list[Surprise]:
    """The failures that the agent met, commonest first."""
    requests = defaultdict(list)
    for task, episode in attempts:
        for move in moves(episode):
            if move.status in ("error", "denied") and any(pieces := _pieces(move)):
                requests[move.call.name, pieces].append(task.input)
    common = _common_words(task.input for task, _ in attempts)
    return [
        Surprise(tool, pieces, _advice(tool, solved), _cues(texts, common))
        for (tool, pieces), texts in sorted(requests.items(), key=lambda item: -len(item[1]))[:MAX_LESSONS]
    ]


def procedures(solved: Sequence[WorkedExample]) -> list[Procedure]:
    """The sequences of tools in solved tasks, commonest first."""
    requests = defaultdict(list)
    for example in solved:
        if example.sequence:
            requests[example.sequence].append(example.input)
    common = _common_words(example.input for example in solved)
    return [
        Procedure(tools, _cues(texts, common))
        for tools, texts in sorted(requests.items(), key=lambda item: -len(item[1]))[:MAX_LESSONS]
    ]


def _pieces(move: CallResult) -> tuple[str, ...]:
    """A failure's first line, split at the numbers and arguments that belong to this one call."""
    arguments = move.call.arguments.values() if isinstance(move.call.arguments, dict) else ()
    particulars = [re.escape(value) for value in arguments if isinstance(value, str) and value]
    particular = "|".join([*sorted(particulars, key=len, reverse=True), r"\d+(?:[.,]\d+)*"])
    message = move.output.strip().partition("\n")[0]
    return tuple(re.split(rf"(?<!\w)(?:{particular})(?!\w)", message[:FAILURE_CHARACTERS]))


def _advice(tool: str, solved: Sequence[WorkedExample]) -> str:
    """What always came before `tool` where it worked."""
    leads = [one.sequence[: one.sequence.index(tool)] for one in solved if tool in one.sequence]
    always = [name for name in dict.fromkeys(leads[0] if leads else ()) if all(name in x for x in leads)]
    return f"Call {', then '.join(always)} before {tool}." if always else ""


def _words(text: str) -> set[str]:
    return set(re.findall(r"\b[^\W\d_]+\b", text.lower()))


def _common_words(requests: Iterable[str]) -> set[str]:
    """A word of one request alone would be a copy of that task, and would retrieve nothing else."""
    counts = Counter(word for request in requests for word in _words(request))
    return {word for word, count in counts.items() if count > 1}


def _cues(requests: Sequence[str], common: set[str]) -> str:
    counts = Counter(word for request in requests for word in _words(request) & common)
    return " ".join(sorted(word for word, count in counts.items() if 3 * count >= len(requests)))
