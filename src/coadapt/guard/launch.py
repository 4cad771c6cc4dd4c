"""Start a kernel's process, or join one that another account runs."""

import asyncio
import contextlib
import dataclasses
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NoReturn

from pydantic import ValidationError

from coadapt.core.chat import Model, Tool
from coadapt.core.errors import BadInput, KernelLost
from coadapt.core.privacy import make_private
from coadapt.guard import keys
from coadapt.guard.checks import Checks
from coadapt.guard.client import DriverKernel, Hello, KernelClient
from coadapt.guard.layout import STORE, Layout
from coadapt.guard.link import UNREADABLE, Link, plain_errors
from coadapt.guard.settings import KernelSettings
from coadapt_kernel import operator, tools
from coadapt_kernel.catalog import list_tools
from coadapt_kernel.files import Folder
from coadapt_kernel.host import LOAD_DEADLINE_S, Host
from coadapt_kernel.notes import Checkpoint, PublicKey
from coadapt_kernel.redaction import Secrets
from coadapt_kernel.wire import frame

KERNEL = (sys.executable, "-P", "-m", "coadapt_kernel")
GRACE_S = 1.0
EXIT_DEADLINE_S = 3.0


def start_kernel(
    folder: Path,
    *,
    tools: Path | None = None,
    rules: Path | None = None,
    blobs: Path | None = None,
    settings: KernelSettings | None = None,
    reviewer: Model | None = None,
) -> contextlib.AbstractAsyncContextManager[KernelClient]:
    """A running kernel whose log is in `folder`. `reviewer` serves the checks that need a model.

    If the kernel is stopped or lost, the body has a second to notice. Then it is cancelled, and
    `KernelLost` is raised: an agent that makes no further call does not keep running.
    """
    return open_kernel(
        Layout(Folder(folder.resolve()), tools, rules, blobs, settings or KernelSettings()), reviewer
    )


def describe_tools(path: Path) -> tuple[Tool, ...]:
    """The tools of a Python file, a list of MCP servers or an OpenAPI file. They load in another process."""
    settings = Layout.of_project(path.parent).settings if path.parent.is_dir() else KernelSettings()
    loaded = load_tools(Layout(Folder(path.resolve().parent / "kernel"), path, settings=settings))
    return tuple(
        Tool(name=one.name, description=one.description, parameters=one.parameters) for one in loaded
    )


def load_tools(layout: Layout) -> list[tools.Tool]:
    config = layout.config()
    with plain_errors():
        if config.source is None:
            return list_tools(config, None)
        secrets = Secrets.of(os.environ, config.secret_names)
        with contextlib.closing(Host(config, secrets, acting=False)) as host:
            return list_tools(config, host)


@contextlib.asynccontextmanager
async def open_kernel(
    layout: Layout, reviewer: Model | None = None, head: DriverKernel | None = None
) -> AsyncIterator[KernelClient]:
    layout = dataclasses.replace(layout, head=head.key if head else None)
    checks = Checks(layout.settings.checks, reviewer, layout.project)
    async with connect(layout) as (link, hello), _until_halted(link):
        yield KernelClient(link, hello, layout, checks, head)


@contextlib.asynccontextmanager
async def connect(layout: Layout) -> AsyncIterator[tuple[Link, Hello]]:
    async with (_join if layout.settings.socket else _spawn)(layout) as connection:
        _, link = await asyncio.get_running_loop().create_unix_connection(
            lambda: Link(layout.settings.reply_deadline_s), sock=connection
        )
        try:
            yield link, await _greet(link, layout)
        finally:
            await link.close()


def provision(layout: Layout, operator_key: Path | None = None) -> None:
    """Make the keys and the log, if there are none, and keep them from git and from other accounts."""
    with plain_errors():
        if (store := layout.folder.path.parent).name == STORE:
            make_private(store)
        else:
            make_private(layout.folder.path)
            keys.ignore(layout.evaluator_key)
        key = operator_key or layout.operator_key
        if not layout.folder.operator.exists():
            keys.prepare(key, layout.project)
        operator.provision(layout.folder, key, layout.evaluator_key)


def become_kernel(layout: Layout) -> NoReturn:
    """Replace this process with a listening kernel, so that it holds no code but the kernel's."""
    if not layout.settings.socket:
        raise BadInput(
            'The project file names no socket. Add `socket = ".coadapt/kernel/socket"` under [kernel].'
        )
    if not layout.folder.operator.exists():
        raise BadInput("This project has no keys yet. As the operator, run `coadapt kernel setup` first.")
    with tempfile.TemporaryFile() as config:
        config.write(frame(dataclasses.asdict(layout.config())))
        config.seek(0)
        os.dup2(config.fileno(), 0)
        os.execv(KERNEL[0], KERNEL)


async def _greet(link: Link, layout: Layout) -> Hello:
    loading_s = 0 if layout.settings.socket else LOAD_DEADLINE_S
    try:
        hello = Hello.model_validate(await link.ask("hello", {}, loading_s))
    except ValidationError:
        raise link.lose(UNREADABLE) from None
    with plain_errors():
        checkpoint = Checkpoint.parse(layout.folder.checkpoint.read_text(encoding="utf-8"))
        if not checkpoint.signed_by(PublicKey.parse(hello.key)):
            raise link.lose(f"The kernel that answered is not the one that signs {layout.folder.log}.")
    if layout.settings.socket and os.getuid() in (0, hello.uid):
        return hello.but(
            isolation=f"{hello.isolation} The agent's account can still reach the kernel's files."
        )
    return hello


@contextlib.asynccontextmanager
async def _until_halted(link: Link) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(None) as scope:
            link.on_halt = lambda: scope.reschedule(asyncio.get_running_loop().time() + GRACE_S)
            yield
    except TimeoutError:
        if scope.expired():
            raise KernelLost(link.halted) from None
        raise
    finally:
        link.on_halt = lambda: None


@contextlib.asynccontextmanager
async def _spawn(layout: Layout) -> AsyncIterator[socket.socket]:
    """In a session of its own, Ctrl-C does not reach the kernel. It ends when its socket closes."""
    config = frame(dataclasses.asdict(layout.config()))
    provision(layout)
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [*KERNEL, str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=2,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    try:
        if process.stdin:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(config)
        yield ours
    finally:
        ours.close()
        try:
            await asyncio.to_thread(process.wait, EXIT_DEADLINE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextlib.asynccontextmanager
async def _join(layout: Layout) -> AsyncIterator[socket.socket]:
    path = layout.path(layout.settings.socket)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(layout.settings.reply_deadline_s)
        try:
            connection.connect(str(path))
        except OSError as error:
            raise KernelLost(f"No kernel answers at {path} ({error}). Run `coadapt kernel serve`.") from None
        yield connection
