"""Run one episode for real, in the sandbox and behind a kernel process, with a scripted model."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.guard.launch import start_kernel
from coadapt.rollout.executor import Executor
from coadapt.rollout.gateway import Limits
from coadapt.rollout.harness import HarnessAgent
from coadapt.rollout.sandbox import open_sandbox
from coadapt.store.blobs import Blobs

TOOLS = '''
from typing import Annotated, Literal

def new_state():
    return []

def add(state, first: Annotated[int, "The number to start from."], second: int) -> int:
    """Add two numbers. Both must be whole."""
    state.append(["add", first, second])
    return first + second

def paint(state, colour: Literal["red", "green"], coats: int = 1) -> str:
    """Paint the wall."""
    state.append(["paint", colour, coats])
    return "painted"

def read_manual() -> str:
    """Read the manual."""
    return "start " + "filler " * 1000 + "end"
'''
RULES = """
permit (principal, action, resource);
forbid (principal, action == Action::"add", resource) when { context.args.first > 1000 };
"""


@dataclass
class Script:
    """A back end that gives its replies in turn, each text, a call or a function of the request."""

    replies: tuple = ()
    seen: list = field(default_factory=list)
    abilities = frozenset({"grammar"})

    @property
    def requests(self):
        return len(self.seen)

    def model(self, weights=None):
        return self._answer

    async def _answer(self, request):
        reply = self.replies[min(len(self.seen), len(self.replies) - 1)]
        self.seen.append(request)
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Reply):
            return reply
        if isinstance(reply, ToolCall):
            return Reply(message=Message(role="assistant", calls=(reply,)), finish="calls")
        return Reply(message=Message(role="assistant", content=reply))


@dataclass
class Stage:
    sandbox: object
    kernel: object
    blobs: Blobs
    played: int = 0

    async def play(self, harness, *replies, task="Add 2 and 3.", guided=False, limits=None):
        task = Task(id="t", input=task) if isinstance(task, str) else task
        candidate = Candidate(harness=harness)
        await self.kernel.admit(candidate, None)
        runner = Executor(
            HarnessAgent(self.sandbox), Script(replies), self.kernel, self.blobs, limits or Limits()
        )
        self.played += 1
        return await runner(Trial(candidate=candidate, task=task, guided=guided), f"{self.played:064x}", 7)


@asynccontextmanager
async def open_stage(folder):
    (folder / "tools.py").write_text(TOOLS)
    (folder / "rules.cedar").write_text(RULES)
    blobs = Blobs(folder / ".coadapt" / "blobs")
    files = {"tools": folder / "tools.py", "rules": folder / "rules.cedar", "blobs": blobs.folder}
    async with start_kernel(folder / ".coadapt" / "kernel", **files) as kernel, open_sandbox(4) as sandbox:
        yield Stage(sandbox, kernel, blobs)


def call(name, **arguments):
    return ToolCall(name=name, arguments=arguments)


def prompt_of(step):
    return "\n".join(message.content for message in step.request.messages)
