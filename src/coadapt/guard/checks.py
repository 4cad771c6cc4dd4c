"""Checks that judge a call before the kernel does. An objection becomes a logged denial; nothing else can."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from coadapt.core.chat import Model, Tool, ToolCall
from coadapt.core.errors import BadInput, RunFailed
from coadapt.core.kernel import Outcome, Ticket
from coadapt.core.part import Part, build, built_in_parts


@dataclass
class Trail:
    """An episode so far. `rejections` counts the calls in a row that a check has objected to."""

    request: str
    tools: dict[str, Tool]
    steps: list[tuple[ToolCall, Outcome]] = field(default_factory=list)
    rejections: int = 0


class Check(Part):
    """The slot `gate-check`. Calls to read-only and declared tools are not put to it."""

    needs_model: ClassVar[bool] = False

    @abstractmethod
    async def __call__(self, trail: Trail, call: ToolCall, reviewer: Model | None) -> str | None:
        """Why the call should not run, in words for the agent, or None."""


class Checks:
    def __init__(self, specs: Sequence[object], reviewer: Model | None, root: Path) -> None:
        table = built_in_parts("kernel.checks")
        self._checks = [build(spec, Check, table, "[kernel] checks", root) for spec in specs]  # type: ignore[type-abstract]
        if reviewer is None and any(check.needs_model for check in self._checks):
            raise BadInput("[kernel] checks: one of them needs a model to review calls, and none was given.")
        self._reviewer = reviewer
        self._trails: dict[str, Trail] = {}

    def begin(self, ticket: Ticket, tools: Sequence[Tool]) -> None:
        if self._checks:
            by_name = {tool.name: tool for tool in tools}
            self._trails[ticket.episode] = Trail(ticket.request, by_name)

    async def objections(self, episode: str, call: ToolCall) -> list[str]:
        """The first objection, if there is one. A check that fails objects."""
        if (trail := self._trails.get(episode)) is None or call.name not in trail.tools:
            return []
        for check in self._checks:
            try:
                objection = await check(trail, call, self._reviewer)
            except RunFailed:
                raise
            except Exception as error:  # A user's check may raise anything.
                objection = f"a check failed ({type(error).__name__}: {error})"
            if objection is not None:
                return [str(objection)[:1000] or "a check objected"]
        return []

    def observe(self, episode: str, call: ToolCall, outcome: Outcome, objected: bool) -> None:
        if trail := self._trails.get(episode):
            trail.steps.append((call, outcome))
            if call.name in trail.tools and outcome.status != "invalid":
                trail.rejections = trail.rejections + 1 if objected else 0

    def end(self, episode: str) -> None:
        self._trails.pop(episode, None)
