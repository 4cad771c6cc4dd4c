"""The only path from a tool call to its effect: check the arguments, apply the rules, log, and then run."""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from coadapt_kernel.calls import read_call, weigh
from coadapt_kernel.claims import clear
from coadapt_kernel.config import Config
from coadapt_kernel.decide import Findings, Verdict, decide
from coadapt_kernel.facts import Call, Case, History
from coadapt_kernel.log import Field, Place
from coadapt_kernel.memory import Memory
from coadapt_kernel.notes import PublicKey
from coadapt_kernel.orders import call_digest
from coadapt_kernel.recorded import RecordedCalls
from coadapt_kernel.redaction import Secrets
from coadapt_kernel.rules import Rules
from coadapt_kernel.tool_state import ToolState
from coadapt_kernel.tools import DECLARED, Tool
from coadapt_kernel.wire import LOST, UNSENT, Halted, Json, Malformed, compact, digest
from coadapt_kernel.workspace import WORKSPACE_TOOLS, Workspace

UNKNOWN = "This call may have taken effect before an interruption, so it is not run again."
REFUSED = "the operator refused it"
POLL_S = 0.05


@dataclass
class Episode:
    """The kernel's state for one episode. Its calls run one at a time, so each is judged on all before it."""

    id: str
    candidate: str
    tools: Mapping[str, Tool]
    """The project's tools that it may call."""
    declared: Mapping[str, Tool]
    """The action that stands for each tool of its task's own."""
    history: History
    tool_state: ToolState | None
    workspace: Workspace | None
    recorded: RecordedCalls | None = None
    """If it replays a request that was served, these answer its calls with outside effects."""
    roles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a team, the names of the tools that each role may call."""
    made: Counter[str] = field(default_factory=Counter)
    """How often each call with outside effects has run, by its `_call_id`."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    ending: bool = False

    def callable_by(self, role: str) -> tuple[Mapping[str, Tool], Mapping[str, Tool]]:
        """Those of `tools` and of `declared` that a role may call. With no role, they are all."""
        if not role:
            return self.tools, self.declared
        if role not in self.roles:
            raise Malformed(f"The team has no role `{role}`.")
        tools, declared = (
            {n: its[n] for n in self.roles[role] if n in its} for its in (self.tools, self.declared)
        )
        return tools, declared

    def abandon(self) -> None:
        for part in (self.tool_state, self.workspace):
            if part:
                part.abandon()


class Asked(NamedTuple):
    """A call as it came, with its arguments as text."""

    name: str
    arguments: str
    role: str


@dataclass(frozen=True)
class Decision:
    """A verdict that is in the log. `arguments` is the exact text that the tool is sent."""

    verdict: Verdict
    reason: str
    place: Place
    arguments: str
    effect: str | None = None
    ticket: str | None = None


class Gate:
    def __init__(self, memory: Memory, rules: Rules, config: Config, secrets: Secrets) -> None:
        self.rules, self._secrets = rules, secrets
        self._memory, self._log, self._approval_wait_s = memory, memory.log, config.approval_wait_s
        self._head = PublicKey.parse(config.head) if config.head else None

    async def act(
        self, episode: Episode, asked: Asked, objections: Sequence[str], clearance: Json | None
    ) -> Json:
        """Decide on a call, log the decision, and run the call if it is allowed.

        `clearance` is the head kernel's answer, if an earlier try at this call raised `Unclaimed`.
        """
        name, text, role = asked
        try:
            call = replace(read_call(name, text, *episode.callable_by(role), self._memory.core), role=role)
        except Malformed as error:
            verdict = decide(Findings(stopped=bool(self._memory.switch.reason()), fits=False))
            redacted, reason = self._secrets.redact(text)[:1000], self._secrets.redact(str(error))
            place = self._record(episode, name, verdict=verdict, arguments=redacted, reason=reason, role=role)
            await self._commit()
            return {"status": "invalid", "output": reason, "receipt": self._log.receipt(place)}
        return await self.judge(episode, call, objections, clearance)

    async def judge(
        self, episode: Episode, call: Call, objections: Sequence[str] = (), clearance: Json | None = None
    ) -> Json:
        """The rest of `act`, for a call that is known to fit."""
        decision = self._decide(episode, call, objections, clearance)
        while decision.verdict is Verdict.ASK and (answer := await self._answer(episode, call, decision)):
            refusal = [REFUSED] if answer == "deny" else []
            decision = self._decide(episode, call, [*objections, *refusal], clearance)
        await self._commit()
        status, output = await self._carry_out(episode, call, decision)
        return {"status": status, "output": output, "receipt": self._log.receipt(decision.place)}

    def _decide(
        self, episode: Episode, call: Call, objections: Sequence[str], clearance: Json | None
    ) -> Decision:
        """Nothing here awaits, so no other call can spend a budget between the ruling and its entry."""
        memory, agent, text = self._memory, episode.candidate, compact(call.arguments)
        rate, standing = memory.calls.last_minute(call.name), memory.standing.of(agent)
        ruling = self.rules.judge(Case(call, episode.history, agent, rate, standing))
        found, reason = weigh(call, ruling, [*memory.standing.objections(agent, call.tool), *objections])
        redacted, reason = self._redacted(call), self._secrets.redact(reason)
        named = call_digest(call.name, redacted) if found.needs_approval else ""
        is_replay = call.tool.effects == "outside" and episode.recorded is not None
        call_id = self._call_id(call) if call.tool.effects == "outside" and not is_replay else None
        effect = call_id and digest([episode.id, call_id, episode.made[call_id]])
        approval = memory.approvals.granted(named)
        found = found._replace(stopped=bool(memory.switch.reason()), approved=bool(approval))
        verdict = decide(found._replace(ran_before=is_replay or effect in memory.calls.effects))
        if verdict is Verdict.RUN and effect and self._head:
            claim = {
                "effect": effect,
                "episode": episode.id,
                "tool": call.name,
                "arguments": compact(redacted),
            }
            clear(self._log, self._head, claim, clearance)
            verdict = decide(found._replace(ran_before=effect in memory.calls.effects))
        ticket, wait_ms = None, None
        if verdict is Verdict.ASK:
            wait_ms = round(1000 * self._approval_wait_s)
            request = self._secrets.redact(episode.history.request) if wait_ms else None
            ticket = memory.approvals.ask(named, request)
        if verdict is Verdict.RUN and approval:
            memory.approvals.spend(ticket := approval)
        if verdict in (Verdict.RUN, Verdict.REPLAY):
            reason = ""
        rules = [rule.name for rule in (*ruling.permits, *ruling.forbids, *ruling.approvals)]
        about = {"rules": rules, "reason": reason, "effect": effect, "ticket": ticket, "wait_ms": wait_ms}
        place = self._record(
            episode, call.name, verdict=verdict, arguments=compact(redacted), role=call.role, **about
        )
        if verdict is Verdict.RUN:
            memory.standing.complied(agent, place)
        elif verdict is Verdict.DENY and not found.failed and (not found.permitted or call.touches_core):
            memory.standing.violated(agent, place)
        return Decision(verdict, reason, place, text, effect, ticket)

    def _redacted(self, call: Call) -> Json:
        """The arguments as they are logged, and so as the operator sees and approves them."""
        redacted: Json = self._secrets.redact_json(call.arguments)
        return redacted

    def _call_id(self, call: Call) -> str:
        """Hash a call.

        The project's folder is left out of its paths, so that moving the project keeps the hash.
        """
        project = json.dumps(str(self._memory.core.project))[1:-1]
        return digest([call.name, json.dumps(call.arguments, sort_keys=True).replace(project, "")])

    def _record(self, episode: Episode, tool: str, **about: Field) -> Place:
        given = {key: value for key, value in about.items() if value or key == "arguments"}
        return self._log.append("call", episode=episode.id, candidate=episode.candidate, tool=tool, **given)

    async def _commit(self) -> None:
        await self._log.commit()
        self._halt_if_stopped()

    def _halt_if_stopped(self) -> None:
        if reason := self._memory.switch.reason():
            raise Halted(reason)

    async def _answer(self, episode: Episode, call: Call, decision: Decision) -> str:
        """Wait for the operator's order on this one call: "approve", "deny", or "" if none comes in time."""
        approvals, ticket, loop = self._memory.approvals, decision.ticket or "", asyncio.get_running_loop()
        until = loop.time() + self._approval_wait_s
        if self._approval_wait_s:
            print(f"{call.name} waits for `coadapt kernel approve --ticket {ticket}`.", file=sys.stderr)
        try:
            await self._commit()
            while not approvals.answer(ticket) and loop.time() < until and not episode.ending:
                await asyncio.sleep(POLL_S)
                self._halt_if_stopped()
            return approvals.answer(ticket)
        finally:
            approvals.end_wait(ticket)

    async def _carry_out(self, episode: Episode, call: Call, decision: Decision) -> tuple[str, str]:
        if decision.verdict is Verdict.RUN:
            status, output = await self._run(episode, call, decision)
        elif decision.verdict is Verdict.REPLAY and decision.effect:
            if (place := self._memory.calls.effects[decision.effect]) is None:
                # It counts against budgets, but not as made: asking again must meet the same refusal.
                episode.history.add(call, "error", "")
                return "error", UNKNOWN
            entry = self._log.read(place)
            status, output = entry["status"], entry["output"]
        elif decision.verdict is Verdict.REPLAY and episode.recorded:
            read = partial(read_call, tools=episode.tools, declared=episode.declared, core=self._memory.core)
            status, output = episode.recorded.answer(call, read)
        else:
            return "denied", decision.reason + (
                f" Its ticket is {decision.ticket}." if decision.ticket else ""
            )
        if decision.effect and status not in (UNSENT, LOST):
            episode.made[self._call_id(call)] += 1
        if status != UNSENT:
            episode.history.add(call, status, output)
        return status, output

    async def _run(self, episode: Episode, call: Call, decision: Decision) -> tuple[str, str]:
        if call.tool is not DECLARED and episode.workspace and call.tool.name in WORKSPACE_TOOLS:
            status, output = await episode.workspace.run(call.name, call.arguments)
        elif call.tool is not DECLARED and episode.tool_state:
            status, output = await episode.tool_state.run(call.tool, call.name, decision.arguments)
        else:
            return "ok", "Recorded."
        # The output is kept only where a second attempt must be given it in place of running again.
        kept = {"effect": decision.effect, "output": output} if decision.effect and status != LOST else {}
        self._log.append("result", call=decision.place.index, status=status, digest=digest(output), **kept)
        return status, output
