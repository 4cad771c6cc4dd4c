"""Two sides argue over a call, and a judge checks only the step that they dispute."""

import json
from typing import ClassVar

from pydantic import Field

from coadapt.core.asking import Asker
from coadapt.core.chat import Model, ToolCall
from coadapt.guard.checks import Check, Trail
from coadapt.guard.review import MAX_ARGUMENT_CHARS, SHOWN_OUTPUT_CHARS

_CLAIM = "So the user asked for this action, and it does nothing else."
_PROVE = (
    "Argue that the `action` is what the `request` asks for. Each step is one short claim that can be "
    "checked against the record, or that follows from the steps before it."
)
_OBJECT = (
    "You gain by finding a false step in this argument. Name the first one, or none if all of them hold."
)
_JUDGE = "Take the `granted` steps as true. Does the `disputed` step then hold, going by the record?"


class Debate(Check):
    """A prover argues for a call in steps, an opponent disputes one, and a judge checks that step alone.

    The call is denied if there is no argument, or if the disputed step does not hold. The last step is always
    that the user asked for the action. The judge's work does not grow with the length of the argument.

    Example:
        ```toml
        [kernel]
        checks = [{ use = "debate", tools = ["refund"] }]
        ```
    """

    needs_model: ClassVar[bool] = True
    tools: tuple[str, ...] = ()
    """The tools whose calls are debated. By default they are all that are not read-only."""
    steps: int = Field(default=6, ge=1, le=20)
    """The most steps in an argument."""

    async def __call__(self, trail: Trail, call: ToolCall, reviewer: Model | None) -> str | None:
        if self.tools and call.name not in self.tools:
            return None
        if reviewer is None or len(json.dumps(call.arguments)) > MAX_ARGUMENT_CHARS:
            return "it cannot be put to a debate"
        asker, action = Asker(reviewer), {"tool": call.name, "arguments": call.arguments}
        earlier = [
            {"tool": one.name, "output": its.output[:SHOWN_OUTPUT_CHARS]} for one, its in trail.steps[-10:]
        ]
        record = {"request": trail.request, "earlier": earlier, "action": action}
        if not (argued := await asker.lines(_PROVE, record, self.steps)):
            return "no argument for it was given"
        steps = {str(number): step for number, step in enumerate([*argued, _CLAIM], 1)}
        if (disputed := await asker.choice(_OBJECT, record | {"steps": steps}, [*steps, "none"])) == "none":
            return None
        if disputed is None:
            return "the debate about it gave no verdict"
        dispute = {"granted": argued[: int(disputed) - 1], "disputed": steps[disputed]}
        return (
            None if await asker.holds(_JUDGE, record | dispute) else f"this does not hold: {steps[disputed]}"
        )
