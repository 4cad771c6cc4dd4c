"""Puts a project's environments together, for one episode."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from coadapt.core.chat import Model, Tool
from coadapt.core.episode import Episode, TurnStep
from coadapt.core.errors import BadInput, Outage, RunFailed
from coadapt.core.kernel import Kernel, Ticket
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.core.text import paragraphs
from coadapt.environments.base import Environment
from coadapt.environments.stepped import Stepped
from coadapt.environments.tools import Tools, offered_tools
from coadapt.environments.user import FunctionPlayer, ModelPlayer, User, UserSettings
from coadapt.environments.workspace import Verifier, Workspace, view_of
from coadapt.teams.roles import Team
from coadapt_kernel.workspace import WORKSPACE_TOOLS


@dataclass(frozen=True)
class World:
    """The environments of one episode. They are reset in order, and closed in reverse."""

    task: Task
    tools: Tools
    others: Sequence[Environment]
    offered: tuple[Tool, ...]
    """The tools to show to the agent."""

    @property
    def takes_turns(self) -> bool:
        return any(isinstance(one, Stepped | User) for one in self.others)

    async def reset(self) -> str:
        with self._naming_the_task():
            observations = [await one.reset() for one in (self.tools, *self.others)]
        return paragraphs(*observations)

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for environment in self.others:
                await stack.enter_async_context(environment.watch())
            yield

    async def step(self, reply: str) -> list[TurnStep]:
        """Give a reply to each environment that listens, until one ends the episode."""
        steps = []
        with self._naming_the_task():
            for environment in self.others:
                if step := await environment.step(reply):
                    steps.append(step)
                    if step.done:
                        break
        return steps

    async def close(self, episode: Episode) -> Episode:
        with self._naming_the_task():
            for environment in (*reversed(self.others), self.tools):
                episode = await environment.close(episode)
        return episode

    @contextmanager
    def _naming_the_task(self) -> Iterator[None]:
        """The kernel reports what the project's own code raised, and does not know the task."""
        try:
            yield
        except (BadInput, RunFailed) as error:
            if type(error) not in (BadInput, Outage, RunFailed):
                raise
            raise type(error)(f"On task {self.task.id!r}: {error}") from None


@dataclass(frozen=True)
class Environments:
    """Which environments a project has beside its tools."""

    workspace: Verifier | None = None
    is_stepped: bool = False
    user: UserSettings | None = None
    user_model: Model | None = None
    """Plays the user, unless a function does."""
    is_serving: bool = False

    def serving(self) -> Self:
        """For `serve`, whose client is the user or the environment, and runs the tools that it declares."""
        workspace = self.workspace and self.workspace.switched_off()
        return replace(self, workspace=workspace, is_stepped=False, user=None, is_serving=True)

    def open(self, kernel: Kernel, trial: Trial, episode: str, seed: int, team: Team) -> World:
        task = trial.task
        offered = offered_tools(task, kernel, frozenset(WORKSPACE_TOOLS if self.workspace else ()))
        known, runs_any = {tool.name for tool in kernel.tools}, kernel.runs_task_tools and not self.is_serving
        declared = tuple(tool for tool in offered if not (tool.name in known or runs_any))
        running = tuple(tool for tool in offered if tool not in declared)
        ticket = Ticket(
            episode=episode,
            candidate=trial.candidate.id,
            request=task.input,
            tools=running if task.tools else None,
            declared=declared,
            setup=task.setup,
            stepped=self.is_stepped,
            view=view_of(task),
            recorded=task.recorded and task.recorded.calls,
            roles={
                name: tuple(t.name for t in offered if role.may_call(t.name)) for name, role in team.items()
            },
        )
        tools, others = Tools(kernel, ticket), list[Environment]()
        if self.workspace:
            others.append(Workspace(self.workspace, tools, task))
        if self.is_stepped:
            others.append(Stepped(kernel, episode))
        if self.user:
            player = (
                ModelPlayer(self.user_model, seed) if self.user_model else FunctionPlayer(kernel, episode)
            )
            others.append(User(player, kernel, episode, task, self.user.max_turns))
        return World(task, tools, others, offered)
