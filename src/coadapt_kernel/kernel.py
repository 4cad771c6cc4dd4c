"""A running kernel: its log, its tools and its rules."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from coadapt_kernel import plan
from coadapt_kernel.catalog import list_tools
from coadapt_kernel.claims import Ledger
from coadapt_kernel.config import Config
from coadapt_kernel.files import Folder
from coadapt_kernel.gate import Episode, Gate
from coadapt_kernel.host import Host
from coadapt_kernel.log import Log
from coadapt_kernel.memory import Memory
from coadapt_kernel.orders import new_ticket
from coadapt_kernel.recorded import RecordedCalls
from coadapt_kernel.redaction import Secrets
from coadapt_kernel.rules import Rules, read_rules
from coadapt_kernel.sandbox.run import Sandbox, probe
from coadapt_kernel.shell import View
from coadapt_kernel.tool_state import ToolState
from coadapt_kernel.tools import DECLARED, STEP, TASK_TOOL, Tool
from coadapt_kernel.wire import Halted, Json, Malformed, Refusal, compact, digest, maybe, take, texts
from coadapt_kernel.workspace import WORKSPACE_TOOLS, Workspaces
from coadapt_kernel.workspace_root import open_root

LOCK_WAIT_S = 3.0
ADDED = "the added rules (`coadapt kernel loosen` removes them)"


def load_rules(config: Config, added: Sequence[str], tools: Sequence[Tool]) -> Rules:
    own = read_rules(config.rules, config.rules_file)
    own += read_rules(plan.RULE, "`commit` under [kernel]") if config.commit else []
    return Rules(own + read_rules("\n".join(added), ADDED), tools)


class Kernel:
    def __init__(
        self, config: Config, log: Log, host: Host | None, secrets: Secrets, workspaces: Path | None
    ) -> None:
        self.config, self.log, self.host, self.secrets = config, log, host, secrets
        self.memory = Memory(log, config)
        self.ledger = Ledger(self.memory)
        self.sandbox = Sandbox(cwd=config.project, hide=config.protected, **config.sandbox)
        self._workspaces = Workspaces(workspaces, config, self.sandbox, secrets) if workspaces else None
        account = f"serves from account {os.getuid()}" if config.socket else "shares the agent's account"
        self.isolation = f"The kernel and the tools have their own processes; the kernel {account}. {probe()}"
        self.isolation += f" {host.isolation}" if host else ""
        self.tools = list_tools(config, host)
        if any(tool.program for tool in self.tools):
            self.sandbox.require()
        self._added = self.memory.additions.texts
        self.gate = Gate(self.memory, load_rules(config, self._added, self.tools), config, secrets)
        self._require_rules()
        log.append(
            "start",
            rules=config.rules,
            tools=digest([vars(tool) for tool in self.tools]),
            governance=compact(config.governance) if config.governance else None,
            isolation=self.isolation,
            **({"commit": True} if config.commit else {}),
            accept_unsandboxed=self.sandbox.accept_unsandboxed,
        )

    def new_episode(self, message: Json) -> Episode:
        """The state for a request to `begin`."""
        name, candidate = take(message, "episode", str), take(message, "candidate", str)
        known = {tool.name: tool for tool in self.tools}
        offered = {tool.name: tool for tool in self.tools if tool.offered}
        wanted = offered if message.get("tools") is None else texts(message, "tools")
        declared = dict.fromkeys(texts(message, "declared"), DECLARED)
        if TASK_TOOL in known:
            declared |= {one: known[TASK_TOOL] for one in wanted if one not in offered}
        view = View(**maybe(message, "view", dict) or {})
        roles = maybe(message, "roles", dict) or {}
        return Episode(
            name,
            candidate,
            {one: offered[one] for one in wanted if one in offered},
            declared,
            self.gate.rules.history(take(message, "request", str)),
            ToolState(self.host, message.get("setup"), self.sandbox) if self.host else None,
            self._workspaces.new(view) if self._workspaces else None,
            None if (calls := maybe(message, "recorded", list)) is None else RecordedCalls(calls),
            {role: texts(roles, role) for role in roles},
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

    def _require_rules(self) -> None:
        """Rules that were written before the project had an environment would deny all its actions."""
        ours = {STEP, TASK_TOOL, *(WORKSPACE_TOOLS if self.config.workspace_mb else ())}
        ours |= {"search"} if (self.config.source or {}).get("corpus") else set()
        for tool in self.tools:
            if tool.name in ours and not self.gate.rules.speak_of(tool):
                raise Malformed(
                    f"{self.config.rules_file} says nothing of `{tool.name}`, so it would always be denied. "
                    f'Forbid it, or add: permit (principal, action == Action::"{tool.name}", resource);'
                )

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
        root = stack.enter_context(open_root()) if config.workspace_mb else None
        host = Host(config, secrets) if config.source else None
        if host:
            stack.callback(host.close)
        try:
            yield Kernel(config, log, host, secrets, root)
        finally:
            if log.unsigned:
                with contextlib.suppress(Halted):
                    log.checkpoint()
