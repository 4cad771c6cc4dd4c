"""What a user writes before GEPA or DSPy can start: a prompt, its fields, and what the output means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coadapt.core.chat import Tool
from coadapt.core.episode import ToolStep
from coadapt.core.task import Task
from coadapt.taskset import solution
from comparison.calls import signature, write_call

DONE = "done"

Inputs = dict[str, str]


class Move(NamedTuple):
    """One model call of a rollout."""

    inputs: Inputs
    output: str


@dataclass(frozen=True)
class Program:
    """An optimiser may rewrite `instruction`. The rest stays, so no rewrite can lose the tools or labels."""

    instruction: str
    fields: tuple[str, ...]
    output: str
    guide: str
    """What the output may be."""
    labels: tuple[str, ...] = ()

    def inputs(self, task: Task, steps: Sequence[ToolStep]) -> Inputs:
        known = {
            "function": "\n".join(map(signature, task.tools)),
            "request": task.input,
            "calls_so_far": "\n".join(f"{write_call(s.call)} -> {s.outcome.output}" for s in steps) or "none",
        }
        return {name: known[name] for name in self.fields}


def program_for(train: Sequence[Task], tools: Sequence[Tool]) -> Program:
    """An agent's loop where tools really run, one call where tasks declare theirs, and else a classifier."""
    if tools:
        return Program(
            "You work at a shop's support desk. Carry out the customer's request, one tool call at a time. "
            "If you have only an email address, find the order first.",
            ("request", "calls_so_far"),
            "next_call",
            f"One Python call to one of these tools, or `{DONE}` once the request is carried out:\n"
            + "\n".join(map(signature, tools)),
        )
    if train[0].tools:
        return Program(
            "Call the function to answer the request. Take the arguments from the request, and leave out "
            "optional ones that it does not give.",
            ("function", "request"),
            "call",
            "One Python call with keyword arguments, and nothing else.",
        )
    labels = tuple(sorted({str(task.reference) for task in train}))
    return Program(
        "Classify the request of a bank's customer by its intent.",
        ("request",),
        "intent",
        f"Exactly one of: {', '.join(labels)}.",
        labels,
    )


def right_outputs(task: Task) -> list[str]:
    """What a perfect model would write at each move."""
    solved = solution(task)
    if solved is None or not solved.calls:
        return [str(task.reference)]
    return [*map(write_call, solved.calls), *([] if task.tools else [DONE])]
