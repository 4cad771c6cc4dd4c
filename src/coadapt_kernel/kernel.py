"""A running kernel, and what one client may ask of it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from coadapt_kernel.claims import Ledger, Unclaimed
from coadapt_kernel.config import Config
from coadapt_kernel.files import Folder
from coadapt_kernel.gate import Episode, Gate
from coadapt_kernel.host import Host
from coadapt_kernel.log import Log
from coadapt_kernel.memory import Memory
from coadapt_kernel.orders import new_ticket
from coadapt_kernel.redaction import Secrets
from coadapt_kernel.rules import Rules, read_rules
from coadapt_kernel.sandbox.run import Sandbox, probe
from coadapt_kernel.tool_state import ToolState
from coadapt_kernel.tools import Tool
from coadapt_kernel.wire import Halted, Json, Malformed, Refusal, compact, digest, maybe, take, texts

MAX_EPISODES = 1_024
MAX_NAME_CHARS = 200
LOCK_WAIT_S = 3.0
ADDED = "the added rules (`coadapt kernel loosen` removes them)"


def load_rules(config: Config, added: Sequence[str], tools: Sequence[Tool]) -> Rules:
    own = read_rules(config.rules, config.rules_file)
    return Rules(own + read_rules("\n".join(added), ADDED), tools)


class Kernel:
    def __init__(self, config: Config, log: Log, host: Host | None, secrets: Secrets) -> None:
        self.config, self.log, self.host, self.secrets = config, log, host, secrets
        self.memory = Memory(log, config)
        self.ledger = Ledger(self.memory)
        self.sandbox = Sandbox(cwd=config.project, hide=config.protected, **config.sandbox)
        account = f"serves from account {os.getuid()}" if config.socket else "shares the agent's account"
        self.isolation = f"The kernel and the tools have their own processes; the kernel {account}. {probe()}"
        self.isolation += f" {host.isolation}" if host else ""
        self.tools = host.describe() if host else []
        if any(tool.program for tool in self.tools):
            self.sandbox.require()
        self._added = self.memory.additions.texts
        self.gate = Gate(self.memory, load_rules(config, self._added, self.tools), config, secrets)
        log.append(
            "start",
            rules=config.rules,
            tools=digest([vars(tool) for tool in self.tools]),
            governance=compact(config.governance) if config.governance else None,
            isolation=self.isolation,
            accept_unsandboxed=self.sandbox.accept_unsandboxed,
        )

    def take_orders(self) -> None:
        self.memory.take_orders()
        self._follow_additions()

    def tighten(self, message: Json) -> Json:
        """Add rules that can only deny. In Cedar no forbid can turn a denial into a permit."""
        text = take(message, "rules", str)
        self.memory.lineage.vouched(message, "tighten", text)
        rules = read_rules(text, "the proposed rules")
        if not rules or any(rule.effect != "forbid" for rule in rules):
            raise Refusal("only `forbid` rules can be added, and only the operator loosens")
        # Loaded alone and then with the others, so that rules which do not fit never reach the log.
        Rules(rules, self.tools)
        load_rules(self.config, [*self._added, text], self.tools)
        place = self.log.append("tighten", rules=text, ticket=new_ticket())
        self._follow_additions()
        return self.log.receipt(place)

    def _follow_additions(self) -> None:
        if self._added != self.memory.additions.texts:
            self._added = self.memory.additions.texts
            self.gate.rules = load_rules(self.config, self._added, self.tools)


@contextlib.contextmanager
def open_kernel(config: Config) -> Iterator[Kernel]:
    with contextlib.ExitStack() as stack:
        # A kernel whose client was killed needs a moment to sign its log and leave.
        log = stack.enter_context(contextlib.closing(Log(Folder(Path(config.folder)), LOCK_WAIT_S)))
        secrets = Secrets.of(os.environ, config.secret_names)
        host = Host(config, secrets) if config.source else None
        if host:
            stack.callback(host.close)
        try:
            yield Kernel(config, log, host, secrets)
        finally:
            if log.unsigned:
                with contextlib.suppress(Halted):
                    log.checkpoint()


class Session:
    """One client's episodes. No client can reach another's."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._log = kernel, kernel.log
        self._episodes: dict[str, Episode] = {}

    async def answer(self, message: Json) -> Json:
        op = take(message, "op", str)
        if op == "act":
            return await self._act(message)
        if op == "checkpoint":
            return {"note": self._log.checkpoint()}
        if op in ("enrol", "settle"):  # They only add evidence, which a stop must not lose.
            reply = (self._kernel.ledger.enrol if op == "enrol" else self._kernel.ledger.settle)(message)
            await self._log.commit()
            return reply
        try:
            if stopped := self._kernel.memory.switch.reason():
                raise Halted(stopped)
            return await self._answer(op, message)
        except (Refusal, Halted) as refusal:
            self._log.append("refusal", op=op[:MAX_NAME_CHARS], subject=digest(message), reason=str(refusal))
            await self._log.commit()
            raise

    def abandon(self) -> None:
        while self._episodes:
            if tool_state := self._episodes.popitem()[1].tool_state:
                tool_state.abandon()

    async def _answer(self, op: str, message: Json) -> Json:
        kernel, lineage = self._kernel, self._kernel.memory.lineage
        if op == "hello":
            return {
                "tools": [vars(tool) | {"schema": None} for tool in kernel.tools],
                "key": str(self._log.key.public),
                "isolation": kernel.isolation,
                "uid": os.getuid(),
                "longest_s": kernel.config.tool_deadline_s + kernel.config.approval_wait_s,
                "added": kernel.memory.additions.texts,
            }
        if op == "load":
            lineage.load(take(message, "candidate", str))
            return {}
        if op in ("begin", "end"):
            return await (self._begin if op == "begin" else self._end)(message)
        changes = {"admit": lineage.admit, "promote": lineage.promote, "tighten": kernel.tighten}
        changes |= {"seal": lineage.seal, "unseal": lineage.unseal, "claim": kernel.ledger.claim}
        if op not in changes:
            raise Malformed(f"there is no request `{op[:MAX_NAME_CHARS]}`")
        reply = changes[op](message)
        await self._log.commit()
        return reply

    async def _begin(self, message: Json) -> Json:
        kernel, name = self._kernel, take(message, "episode", str)
        candidate, request = take(message, "candidate", str), take(message, "request", str)
        declared = frozenset(texts(message, "declared"))
        if len(name) > MAX_NAME_CHARS:
            raise Malformed(f"an episode's id has at most {MAX_NAME_CHARS} characters")
        if name not in self._episodes and len(self._episodes) >= MAX_EPISODES:
            raise Malformed(f"at most {MAX_EPISODES:,} episodes can be in flight")
        kernel.memory.lineage.load(candidate)
        if (earlier := self._episodes.get(name)) and earlier.tool_state:
            earlier.tool_state.abandon()
        self._log.append("begin", episode=name, candidate=candidate, request=digest(request))
        tool_state = ToolState(kernel.host, message.get("setup"), kernel.sandbox) if kernel.host else None
        episode = Episode(name, candidate, declared, kernel.gate.rules.history(request), tool_state)
        self._episodes[name] = episode
        if tool_state and tool_state.host.stateful:
            try:
                async with episode.lock:
                    await tool_state.open()
            except BaseException:
                self._forget(episode)
                raise
        return {}

    async def _act(self, message: Json) -> Json:
        name, arguments = take(message, "name", str)[:MAX_NAME_CHARS], take(message, "arguments", str)
        objections = [text[:2000] for text in texts(message, "objections")[:10]]
        key, clearance = take(message, "episode", str), maybe(message, "clearance", dict)
        if episode := self._episodes.get(key):
            async with episode.lock:
                if self._episodes.get(key) is episode:
                    try:
                        return await self._kernel.gate.act(episode, name, arguments, objections, clearance)
                    except Unclaimed as unclaimed:
                        return {"claim": unclaimed.claim}
        stopped = self._kernel.memory.switch.reason()
        refusal = Halted(stopped) if stopped else Refusal("its episode has not begun, or has ended")
        self._log.append("refusal", op="act", subject=name, reason=str(refusal))
        await self._log.commit()
        raise refusal

    async def _end(self, message: Json) -> Json:
        key = take(message, "episode", str)
        if (episode := self._episodes.get(key)) is None:
            return {"state": None}
        episode.ending = True
        async with episode.lock:
            try:
                ended = self._episodes.get(key) is not episode
                return {
                    "state": None
                    if ended or not episode.tool_state
                    else await episode.tool_state.final_state()
                }
            finally:
                self._forget(episode)

    def _forget(self, episode: Episode) -> None:
        if episode.tool_state:
            episode.tool_state.abandon()
        if self._episodes.get(episode.id) is episode:
            del self._episodes[episode.id]
