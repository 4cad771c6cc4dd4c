"""The tools of one episode, which the kernel runs. Every episode has this environment."""

from dataclasses import dataclass, field

from coadapt.core.chat import Tool
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.kernel import Begun, Kernel, Ticket
from coadapt.core.part import suggest
from coadapt.core.task import Task
from coadapt.environments.base import Environment


@dataclass
class Tools(Environment):
    """Begins and ends the episode in the kernel."""

    kernel: Kernel
    ticket: Ticket
    begun: Begun = field(default_factory=Begun)

    async def reset(self) -> str:
        self.begun = await self.kernel.begin(self.ticket)
        return self.begun.observation

    async def close(self, episode: Episode) -> Episode:
        return episode.but(opening=self.begun.observation, state=await self.kernel.end(self.ticket.episode))


def offered_tools(task: Task, kernel: Kernel, always: frozenset[str]) -> tuple[Tool, ...]:
    """The task's own tools together with those in `always`, or else all of the project's.

    A tool that the task gives only by name is described as the project describes it.
    """
    if not task.tools:
        return kernel.tools
    known = {tool.name: tool for tool in kernel.tools}
    own = {tool.name: known.get(tool.name, tool) if _is_a_name(tool) else tool for tool in task.tools}
    return tuple((own | {name: tool for name, tool in known.items() if name in always}).values())


def require_known(task: Task, kernel: Kernel) -> None:
    """Raise `BadInput` if the task lists a bare name that is not one of the project's tools."""
    listed = () if task.recorded else task.tools
    for name in (tool.name for tool in listed if not (tool.parameters or tool.description)):
        if name not in (known := [tool.name for tool in kernel.tools]):
            raise BadInput(
                f"Task {task.id[:60]!r} lists the tool `{name}`, which the project does not have. "
                f'{suggest(name, known)} To ignore the column, write tools = "" under [columns].'
            )


def _is_a_name(tool: Tool) -> bool:
    return not tool.description and tool.parameters in ({}, Tool(name=tool.name).parameters)
