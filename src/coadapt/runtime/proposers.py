"""Opens the proposer that the `[proposer]` table describes."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from coadapt.core.calling import Caller
from coadapt.core.chat import Backend
from coadapt.core.errors import BadInput
from coadapt.core.lab import Proposer
from coadapt.guard import Sandbox
from coadapt.models.hosted import CostLimit, Endpoint, HostedModel
from coadapt.project.settings import CodingAgent, LocalProposer, ProposerCommand
from coadapt.project.value import Project
from coadapt.runtime.backends import require_torch
from coadapt.tailor.proposers import CommandProposer, ModelProposer
from coadapt.tailor.proposers.command import CommandModel
from coadapt.tailor.proposers.function import FunctionProposer

GREETING_PATIENCE_S = 3.0
GREETING_TIMEOUT_S = 60.0


class RequestCounter(Protocol):
    @property
    def requests(self) -> int: ...


@dataclass(frozen=True)
class OpenProposer:
    """A running proposer. `senders` count its requests, unless the agent's own back end counts them."""

    proposer: Proposer
    senders: Sequence[RequestCounter] = ()


def is_trainable(project: Project) -> bool:
    """Whether the proposer is a local model, which can be trained."""
    table, own = project.settings.proposer, project.settings.model
    return isinstance(table, LocalProposer) and not (isinstance(own, Endpoint) and table.name == own.name)


def describe_agent(project: Project) -> str:
    """Describe the agent's model and limits, which a proposer cannot tell from the harness or its traces."""
    if "agent" in project.functions:
        return ""
    name, limits = (
        Path(project.settings.model.name if project.settings.model else "").name,
        project.settings.limits,
    )
    said = (
        f"The agent's model is {name}. An episode ends if it makes over {limits.model_calls} model calls or "
        f"{limits.tool_calls} tool calls, and a reply is cut at {limits.reply_tokens} tokens."
    )
    if (team := project.settings.roles) and not project.settings.agent:
        jobs = "; ".join(f"{name} reads {', '.join(role.reads)}" for name, role in team.items())
        return (
            f"{said} It is a team ({jobs}). The harness runs once for each role, with roles/NAME.md added to "
            "the system prompt. To mend one role, edit its file."
        )
    if not ((program := project.settings.agent) and program.editable):
        return said
    return f"{said} The editable patterns are {', '.join(program.editable)}, and `*` matches across folders."


@asynccontextmanager
async def open_proposer(
    project: Project, agent: Backend, cost_limit: CostLimit
) -> AsyncIterator[OpenProposer | None]:
    table, own = project.settings.proposer, project.settings.model
    if "proposer" in project.functions:
        yield OpenProposer(FunctionProposer(project.functions["proposer"], Caller(project.concurrency)))
    elif table is None:
        yield None
    elif isinstance(table, CodingAgent):
        command = _command(project, table)
        async with _open_hosted(table, cost_limit) as (writer, greeter):
            command.model = CommandModel(writer, greeter, table.max_tokens)
            yield OpenProposer(command, [writer, greeter])
    elif isinstance(table, ProposerCommand):
        command = _command(project, table)
        yield OpenProposer(command, [command])
    elif isinstance(table, LocalProposer) and is_trainable(project):
        async with _open_local(project, table, agent) as local:
            yield local
    elif isinstance(endpoint := table if isinstance(table, Endpoint) else own, Endpoint):
        async with _open_hosted(endpoint, cost_limit) as (writer, greeter):
            yield OpenProposer(
                ModelProposer(writer.model(), greeter.model(), table.max_tokens), [writer, greeter]
            )


@asynccontextmanager
async def _open_hosted(
    endpoint: Endpoint, cost_limit: CostLimit
) -> AsyncIterator[tuple[HostedModel, HostedModel]]:
    """Open the model twice: as it is, and with little patience, for the greeting."""
    impatient = endpoint.but(
        patience_s=min(endpoint.patience_s, GREETING_PATIENCE_S),
        timeout_s=min(endpoint.timeout_s, GREETING_TIMEOUT_S),
    )
    async with HostedModel(endpoint, cost_limit) as writer, HostedModel(impatient, cost_limit) as greeter:
        yield writer, greeter


@asynccontextmanager
async def _open_local(project: Project, table: LocalProposer, agent: Backend) -> AsyncIterator[OpenProposer]:
    """Open a local proposer. If it is the agent's own model, that is not loaded a second time."""
    require_torch()
    from coadapt.models.local.engine import LocalEngine
    from coadapt.models.local.network import Network
    from coadapt.runtime.proposer_training import LocalTrainableProposer

    if (
        project.settings.model
        and table.name == project.settings.model.name
        and isinstance(agent, LocalEngine)
    ):
        yield OpenProposer(LocalTrainableProposer(agent, agent.network, table.max_tokens, project.root))
        return
    folder = project.root / Path(table.name).expanduser()
    try:
        network = Network.load(folder.resolve() if folder.is_dir() else table.name, table.device)
    except BadInput as error:
        raise BadInput(f"[proposer]: {error}") from error
    async with aclosing(LocalEngine(network, network.memory.for_cache(table.cache_gb))) as engine:
        yield OpenProposer(LocalTrainableProposer(engine, network, table.max_tokens, project.root), [engine])


def _command(project: Project, table: ProposerCommand) -> CommandProposer:
    """Build a command proposer. It runs in its own folder, so names of project files are made absolute."""
    root, limits = project.root.resolve(), project.settings.kernel.sandbox
    # Unlike `Path.is_file`, this does not raise on a word that is too long to be a name.
    scripts = {word: root / word for word in table.command if os.path.isfile(root / word)}  # noqa: PTH113
    program = scripts.get(table.command[0]) or _program(table.command[0])
    sandbox = Sandbox(
        read=[program, *scripts.values(), *(root / Path(name).expanduser() for name in table.read)],
        hide=project.secrets(),
        ports=table.ports,
        memory_mb=limits.memory_mb,
        processes=limits.processes,
        accept_unsandboxed=limits.accept_unsandboxed,
    )
    sandbox.require()
    keys = {*project.key_variables(), "OPENAI_API_KEY", "ANTHROPIC_API_KEY"}
    if isinstance(table, CodingAgent) and (passed := sorted(keys.intersection(table.environment))):
        raise BadInput(
            f"[proposer]: the command reaches its model through the gateway, with a key of its own. Take "
            f"{passed[0]} out of `environment`."
        )
    environment = {name: os.environ[name] for name in table.environment if name in os.environ}
    words = [str(scripts.get(word, word)) for word in table.command[1:]]
    return CommandProposer([str(program), *words], sandbox, environment, table.deadline_s, table.episodes)


def _program(name: str) -> Path:
    """Find a program.

    `python` means this interpreter, since a version manager's shim fails in the sandbox.
    """
    if name in ("python", "python3"):
        return Path(sys.executable)
    if (found := shutil.which(str(Path(name).expanduser()))) is None:
        raise BadInput(f"[proposer] command: there is no program {name!r}. Install it, or give its path.")
    return Path(found).absolute()
