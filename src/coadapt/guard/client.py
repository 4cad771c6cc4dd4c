"""The client that implements `Kernel` by sending requests to the kernel's process."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from pydantic import JsonValue, ValidationError

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Tool, ToolCall
from coadapt.core.errors import BadInput, Outage, RunFailed
from coadapt.core.files import FileTree, entries_of
from coadapt.core.kernel import Begun, Opening, Outcome, Receipt, Ticket
from coadapt.core.record import JsonObject, Record, digest
from coadapt.core.task import Task
from coadapt.core.text import paragraphs
from coadapt.guard.checks import Checks
from coadapt.guard.layout import Layout
from coadapt.guard.link import UNREADABLE, Link, plain_errors
from coadapt.guard.planning import plan_effects
from coadapt_kernel.notes import PrivateKey, PublicKey, statement
from coadapt_kernel.tools import STEP, TASK_TOOL
from coadapt_kernel.wire import LOST, MAX_ARGUMENT_BYTES, UNSENT, Json, compact

R = TypeVar("R", bound=Record)


class Hello(Record):
    """The kernel's first message. `longest_s` is the time that a tool and its approval may take together."""

    tools: tuple[JsonObject, ...]
    key: str
    isolation: str
    uid: int
    longest_s: float
    added: tuple[str, ...] = ()
    """The rules that `tighten` has added."""
    takes_setup: bool = False
    """Whether a `new_state` or a stepped environment gets each task's setup."""
    commits: bool = False
    """Whether it holds each episode to a plan."""


class DriverKernel(Protocol):
    """The driver's kernel, as a cluster's worker reaches it. See `coadapt_kernel.claims`."""

    @property
    def key(self) -> str: ...

    async def claim(self, claim: Json) -> Json: ...

    async def settle(self, effect: str, result: Json) -> None: ...


def _with_files_hashed(task: Task) -> Task:
    texts = {"files": task.files, "test_files": task.test_files}
    inline = {field: files for field, files in texts.items() if files and isinstance(files, dict)}
    return task.but(**{field: FileTree.of(entries_of(files)) for field, files in inline.items()})


class KernelClient:
    """Implements `Kernel`. `isolation` says in one line what separates the kernel from the agent here."""

    def __init__(
        self, link: Link, hello: Hello, layout: Layout, checks: Checks, head: DriverKernel | None
    ) -> None:
        offered = [one for one in hello.tools if one["offered"]]
        self.tools = tuple(Tool.model_validate({k: one[k] for k in Tool.model_fields}) for one in offered)
        self.runs_task_tools = any(one["name"] == TASK_TOOL for one in hello.tools)
        self.isolation, self.key, self.added = hello.isolation, hello.key, hello.added
        self.folder, self.takes_setup = layout.folder, hello.takes_setup
        self._link, self._layout, self._checks, self._head = link, layout, checks, head
        self._episode_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._key = PublicKey.parse(hello.key)
        self._sealed: dict[str, Task] = {}
        self._longest_s = hello.longest_s
        self.commits, self._requests = hello.commits, dict[str, str]()
        self._described = [one for one in hello.tools if one["name"] != STEP]
        self.read_only = {str(one["name"]) for one in offered if one["effects"] == "none"}

    def acts_outside(self, tool: str) -> bool:
        effects = {one["name"]: one["effects"] for one in self._described}
        return effects.get(tool, effects.get(TASK_TOOL)) == "outside"

    async def begin(self, ticket: Ticket) -> Begun:
        tools = self.tools if ticket.tools is None else ticket.tools
        message = {
            key: getattr(ticket, key)
            for key in ("episode", "candidate", "request", "setup", "stepped", "view", "roles")
        }
        message["declared"] = [tool.name for tool in ticket.declared]
        message["tools"] = ticket.tools and [tool.name for tool in tools]
        if ticket.recorded is not None:
            message["recorded"] = [
                dict(call) | {"arguments": compact(call.arguments)} for call in ticket.recorded
            ]
        try:
            reply = await self._ask("begin", message)
        except asyncio.CancelledError:  # The kernel has the request, and not every caller ends the episode.
            self._link.tell("end", {"episode": ticket.episode})
            raise
        self._checks.begin(ticket, [tool for tool in tools if tool.name not in self.read_only])
        await self._plan(ticket.episode, ticket.request)
        return self._read(Begun, reply)

    async def act(self, episode: str, call: ToolCall, role: str = "") -> Outcome:
        text = call.arguments if isinstance(call.arguments, str) else compact(call.arguments)
        message = {"episode": episode, "name": call.name[:1000], "arguments": text[: MAX_ARGUMENT_BYTES + 1]}
        message |= {"role": role} if role else {}
        try:
            objections = await self._checks.objections(episode, call)
        except RunFailed:
            # The call is logged as denied, but that is not the agent's fault. So the reviewer's outage stops
            # the run, and a review that moderation flags ends the episode without a score.
            await self._ask("act", message | {"objections": ["a check could not be made"]})
            raise
        reply = await self._act(message | {"objections": objections})
        if reply.get("status") in (UNSENT, LOST):
            raise Outage(str(reply.get("output")))
        outcome = self._read(Outcome, reply)
        self._checks.observe(episode, call, outcome, bool(objections))
        return outcome

    async def step(self, episode: str, action: str) -> Outcome:
        return self._read(Outcome, await self._ask("step", {"episode": episode, "action": action}))

    async def ask_user(self, episode: str, persona: JsonValue, messages: Sequence[JsonObject]) -> str | None:
        reply = await self._ask("user", {"episode": episode, "persona": persona, "messages": messages})
        message: str | None = reply.get("message")
        return message

    async def hear(self, episode: str, message: str) -> None:
        await self._ask("hear", {"episode": episode, "message": message})
        self._checks.hear(episode, message)
        await self._plan(episode, paragraphs(self._requests.get(episode, ""), message))

    async def commit(self, episode: str, effects: Sequence[object]) -> Receipt:
        """Hold the episode to these effects. Raises `Refused` if it is late, `BadInput` for a bad plan."""
        return self._read(Receipt, await self._ask("commit", {"episode": episode, "effects": effects}))

    async def end(self, episode: str) -> JsonValue:
        self._checks.end(episode)
        self._episode_locks.pop(episode, None)
        self._requests.pop(episode, None)
        state: JsonValue = (await self._ask("end", {"episode": episode})).get("state")
        return state

    async def admit(self, candidate: Candidate, parent: str | None) -> Receipt:
        parts = {"files": candidate.harness.files} | candidate.model_dump(exclude={"harness"})
        return self._read(Receipt, await self._ask("admit", parts | {"parent": parent}))

    async def promote(self, candidate: str, parent: str | None, evidence: JsonObject) -> Receipt:
        return self._read(
            Receipt, await self._ask_signed("promote", candidate=candidate, parent=parent, evidence=evidence)
        )

    async def seal(self, tasks: Sequence[Task]) -> Receipt:
        # The kernel seals the hashes of media and files. The content waits here, in the tasks that have it.
        hashed = list(map(_with_files_hashed, tasks))
        self._sealed |= {digest(short): task for short, task in zip(hashed, tasks, strict=True)}
        plain = [task.model_dump(mode="json", exclude_defaults=True) for task in hashed]
        return self._read(Receipt, await self._ask_signed("seal", tasks=plain))

    async def unseal(self, winner: str, run: str) -> Opening:
        opening = self._read(Opening, await self._ask_signed("unseal", winner=winner, run=run))
        return opening.but(tasks=tuple(self._sealed.get(digest(task), task) for task in opening.tasks))

    async def tighten(self, rules: str) -> Receipt:
        """Add `forbid` rules, which hold until the operator removes them."""
        return self._read(Receipt, await self._ask_signed("tighten", rules=rules))

    async def checkpoint(self) -> str:
        """Return a signed checkpoint of the log.

        A copy kept elsewhere reveals if the log is later truncated.
        """
        return str((await self._ask("checkpoint", {})).get("note"))

    async def load(self, candidate: str) -> None:
        """Raise `Refused` unless this candidate may run."""
        await self._ask("load", {"candidate": candidate})

    async def enrol(self, worker: str, key: str, checkpoint: str | None = None) -> None:
        """Record a worker's key in this log, so that verifying this log also verifies the worker's."""
        await self._ask_signed("enrol", worker=worker, key=key, checkpoint=checkpoint)

    async def claim(self, claim: Json) -> Json:
        return await self._ask_signed("claim", claim=claim)

    async def settle(self, effect: str, result: Json) -> None:
        await self._ask_signed("settle", effect=effect, result=result)

    async def halted(self) -> str:
        """Wait until the kernel is stopped or lost, and say why."""
        await self._link.ended.wait()
        return self._link.halted

    async def _plan(self, episode: str, request: str) -> None:
        """A plan that is malformed plans nothing. With no model, the caller makes the plan."""
        planner, has_untrusted = self._checks.reviewer, any(one["untrusted"] for one in self._described)
        if self.commits and planner and has_untrusted:
            self._requests[episode] = request
            effects = await plan_effects(planner, request, self._described)
            with suppress(BadInput):
                await self.commit(episode, effects)

    async def _act(self, message: Json) -> Json:
        if self._head is None:
            return await self._ask("act", message)
        # An outside effect takes two requests, and no other call of the episode may come between them.
        async with self._episode_locks[message["episode"]]:
            reply = await self._ask("act", message)
            if claim := reply.get("claim"):
                clearance = await self._head.claim(claim)
                reply = await self._ask("act", message | {"clearance": clearance})
                if clearance["earlier"] is None and reply["status"] not in ("denied", LOST):
                    await self._head.settle(claim["effect"], {k: reply[k] for k in ("status", "output")})
            return reply

    async def _ask_signed(self, op: str, **request: object) -> Json:
        """Ask with the evaluator's signature, which covers the whole request."""
        with plain_errors():
            evaluator = PrivateKey.load(self._layout.evaluator_key)
        signature = evaluator.sign(statement("evaluator", digest([op, *request.values()])))
        return await self._ask(op, request | {"signature": signature})

    async def _ask(self, op: str, message: Json) -> Json:
        return await self._link.ask(op, message, self._longest_s)

    def _read(self, kind: type[R], reply: Json) -> R:
        try:
            value = kind.model_validate(reply)
        except ValidationError:
            raise self._link.lose(UNREADABLE) from None
        receipt = value.receipt if isinstance(value, Outcome) else value
        if isinstance(receipt, Receipt):
            claim = statement("receipt", receipt.index, receipt.leaf)
            if not self._key.signed(claim, receipt.signature):
                raise self._link.lose(UNREADABLE)
        return value
