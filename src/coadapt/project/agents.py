"""The three kinds of agent: a coadapt harness, the user's program, and the user's function.

All the code that depends on the kind is in this module.
"""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from coadapt.core.calling import Caller
from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Model
from coadapt.core.errors import BadInput
from coadapt.core.overlay import EDITABLE, Overlay, deleted_files, editable_files
from coadapt.core.task import Task
from coadapt.core.text_form import same_text
from coadapt.guard.programs import probe_sandbox
from coadapt.models.hosted import Endpoint
from coadapt.project.applied import Journal
from coadapt.project.editable import EditableFiles
from coadapt.project.inventory import Inventory
from coadapt.project.settings import BENCHMARK_NOTICE
from coadapt.project.team import starting_weights
from coadapt.project.value import Project
from coadapt.rollout.executor import Executor
from coadapt.rollout.function import FunctionAgent
from coadapt.rollout.harness import HarnessAgent
from coadapt.rollout.program import CopiedFiles, Program, ProjectView, open_program
from coadapt.rollout.sandbox import open_sandbox
from coadapt.rollout.serving import Attributed, Overlaid, WholeHarness
from coadapt.rollout.turns import Agent
from coadapt.tailor.proposers.checks import is_ours
from coadapt.tailor.remedies.blocks import answers_verbatim, standalone_host
from coadapt.tailor.remedies.program import overlay_proposals
from coadapt.tailor.remedies.proposals import Proposal
from coadapt.tailor.remedies.source import harness_proposals
from coadapt.tailor.slots import Propose

EPISODES_AT_ONCE = 64

logger = logging.getLogger(__name__)


class AgentKind(Protocol):
    @property
    def propose(self) -> Propose:
        """The function that proposes edits for this kind of agent."""
        ...

    @property
    def concurrency(self) -> int:
        """How many episodes can run at the same time without waiting."""
        ...

    @property
    def editable(self) -> EditableFiles | None:
        """The files of the user's program that may be edited, if the agent is one."""
        ...

    def start(self) -> Harness:
        """The harness that a run starts from."""
        ...

    def versions(self) -> dict[str, str]:
        """Hashes of the parts of the agent other than its harness."""
        ...

    def open(self, episodes: int) -> AbstractAsyncContextManager[Agent]:
        """Start the agent, with room for this many episodes at the same time."""
        ...

    def remarks(self, tasks: Sequence[Task]) -> list[str]:
        """Warnings to show the user before these tasks are run. Raises `BadInput` if no search could work."""
        ...

    def home(self, name: str) -> Path | None:
        """The path in the project where a harness file belongs, or None if it has none."""
        ...

    def served(self, executor: Executor, candidate: Candidate) -> Model:
        """The model that `serve` offers to its clients."""
        ...


def kind_of(project: Project) -> AgentKind:
    if "agent" in project.functions:
        return FunctionKind(project)
    program = project.settings.agent
    return ProgramKind(project, program) if program else HarnessKind(project)


def start_of(project: Project) -> Candidate:
    """Return the agent that the project's files define now."""
    settings, harness = project.settings, kind_of(project).start()
    weights = starting_weights(project)
    return Candidate(harness=harness, weights=weights, decoding=settings.decoding.fixed, dials=settings.dials)


def agent_versions(project: Project) -> dict[str, str]:
    """Hash all that affects an episode, except its trial and the project's files and functions."""
    return project.versions() | kind_of(project).versions()


def standalone_files(harness: Harness) -> dict[str, str]:
    """Return a harness's files for export. A harness with code gets a `host.py`, to run without coadapt."""
    return harness.files | ({"host.py": standalone_host()} if is_ours(harness) else {})


@dataclass(frozen=True)
class HarnessKind:
    project: Project
    propose: Propose = harness_proposals
    editable = None

    @property
    def concurrency(self) -> int:
        model = self.project.settings.model
        return model.concurrency if isinstance(model, Endpoint) else EPISODES_AT_ONCE

    def start(self) -> Harness:
        return self.project.harness()

    def versions(self) -> dict[str, str]:
        return {}

    @asynccontextmanager
    async def open(self, episodes: int) -> AsyncIterator[Agent]:
        async with open_sandbox(episodes) as sandbox:
            yield HarnessAgent(sandbox)

    def remarks(self, tasks: Sequence[Task]) -> list[str]:
        return []

    def home(self, name: str) -> Path:
        return self.project.root / Path(self.project.settings.harness or "harness").expanduser() / name

    def served(self, executor: Executor, candidate: Candidate) -> Model:
        return WholeHarness(executor, candidate, answers_verbatim(candidate.harness))


@dataclass(frozen=True)
class ProgramKind:
    project: Project
    program: Program
    propose: Propose = overlay_proposals

    @property
    def concurrency(self) -> int:
        return self.program.concurrency

    @cached_property
    def view(self) -> ProjectView:
        project = self.project
        answers = [BENCHMARK_NOTICE.parent.name] if (project.root / BENCHMARK_NOTICE).exists() else []
        program = self.program.but(hidden=(*self.program.hidden, *project.settings.ignore, *answers))
        tool_files = frozenset(Inventory(project).only_for_tools())
        return ProjectView(
            project.root.resolve(), program, project.secrets(), tool_files, project.variables()
        )

    @cached_property
    def editable(self) -> EditableFiles:
        return EditableFiles(self.view, Inventory(self.project))

    def start(self) -> Harness:
        return self.editable.harness()

    def versions(self) -> dict[str, str]:
        return {"agent": self.view.version()}

    def open(self, episodes: int) -> AbstractAsyncContextManager[Agent]:
        texts = editable_files(self.start())
        applied = texts.keys() & Journal(self.project.root).created()
        return open_program(self.view, CopiedFiles(texts, applied), self.project.sandbox())

    def remarks(self, tasks: Sequence[Task]) -> list[str]:
        remarks = list(self.editable.remarks())
        if not probe_sandbox().sufficient:
            remarks.append(f"{probe_sandbox()} The agent could read the tasks, so it is only `observed`.")
        remarks += self._unread_variables(tasks)
        if left_out := sorted(self.view.tool_files):
            remarks.append(
                f"The program's copy of the project leaves out {', '.join(left_out[:5])}, which only the "
                "tools' code names. If the program is meant to read a file, list it in `open_book`."
            )
        if count := sum(bool(task.all_media) for task in tasks):
            remarks.append(
                f"{count} tasks have images or files. The program has to read them from COADAPT_TASK."
            )
        if secrets := [entry.name for entry in self.view.entries if entry.kind == "secret"]:
            remarks.append(
                f"The program's copy of the project leaves out {', '.join(secrets[:5])}, which may hold "
                "secrets. To pass it variables, use `env_file` or `environment` under [agent]."
            )
        return remarks

    def home(self, name: str) -> Path | None:
        return self.project.root / name.removeprefix(EDITABLE) if name.startswith(EDITABLE) else None

    def served(self, executor: Executor, candidate: Candidate) -> Model:
        own, its = editable_files(self.start()), editable_files(candidate.harness)
        names = (*its, *deleted_files(candidate.harness))
        if stale := [name for name in names if not same_text(own.get(name), its.get(name))]:
            logger.warning(
                f"The current agent has its own {', '.join(stale)}. Run `coadapt apply` to get it."
            )
        overlaid = Overlaid(executor.model_of(candidate), Overlay.of(candidate.harness), executor.encoder)
        return Attributed(overlaid, executor.team, candidate.dials)

    def _unread_variables(self, tasks: Sequence[Task]) -> list[str]:
        """Remark on what is offered in a variable that the program's code never names."""
        settings, code = self.project.settings, Inventory(self.project).program_source.text
        has_setup = not settings.environment and any(task.setup is not None for task in tasks)
        has_context = settings.user or settings.environment or any(task.context for task in tasks)
        offered = [
            ("Earlier messages are", ["COADAPT_TASK"], has_context),
            ("A task's `setup` is", ["COADAPT_TASK"], has_setup and not settings.tools),
            ("Tools are", ["COADAPT_MCP_URL", "COADAPT_TASK"], any(task.tools for task in tasks)),
            ("The project's tools are", ["COADAPT_MCP_URL"], settings.tools or settings.kernel.servers),
            ("The workspace is", ["COADAPT_WORKSPACE", "COADAPT_MCP_URL"], settings.workspace),
        ]
        return [
            f"{what} in {names[0]}, which the program's code does not seem to read."
            for what, names, is_offered in offered
            if is_offered and not any(name in code for name in names)
        ]


async def _no_remedies(*_: object) -> list[Proposal]:
    """Propose nothing.

    Remedies change requests to the model, and coadapt never sees a function's requests.
    """
    return []


@dataclass(frozen=True)
class FunctionKind:
    project: Project
    propose: Propose = _no_remedies
    editable = None

    @property
    def concurrency(self) -> int:
        return self.project.concurrency

    def start(self) -> Harness:
        return Harness(files={EDITABLE + name: text for name, text in self.project.editable.items()})

    def versions(self) -> dict[str, str]:
        return {}

    def open(self, episodes: int) -> AbstractAsyncContextManager[Agent]:
        return nullcontext(FunctionAgent(self.project.functions["agent"], Caller(self.concurrency)))

    def remarks(self, tasks: Sequence[Task]) -> list[str]:
        is_capped = self.project.settings.budget.usd
        return (
            ["`usd` cannot cap what the agent spends, since it calls its model itself."] if is_capped else []
        )

    def home(self, name: str) -> None:
        return None

    def served(self, executor: Executor, candidate: Candidate) -> Model:
        raise BadInput("A function cannot be served. Call it yourself, with `result.files`.")
