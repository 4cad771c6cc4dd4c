"""The kernel's state. Every part of it is built from log entries alone, whether old or just written."""

from collections import defaultdict, deque
from pathlib import Path

from coadapt_kernel.approvals import Approvals
from coadapt_kernel.config import Config
from coadapt_kernel.core import Core
from coadapt_kernel.lineage import Lineage
from coadapt_kernel.log import Log, Place
from coadapt_kernel.orders import KillSwitch, now_ms, process_orders, proof
from coadapt_kernel.standing import Governance
from coadapt_kernel.wire import UNSENT, Json, Refusal


class Calls:
    """Which calls have had their outside effects, and how often each tool ran in the last minute."""

    def __init__(self) -> None:
        self.effects: dict[str, Place | None] = {}
        """The entry that holds the result, or None where only the intent was logged."""
        self._times: defaultdict[str, deque[int]] = defaultdict(deque)

    def read(self, entry: Json, place: Place) -> None:
        ran = entry["kind"] == "call" and entry["verdict"] == "run"
        if entry["kind"] == "result" and entry["status"] == UNSENT:
            self.effects.pop(entry.get("effect", ""), None)  # It had no effect, so it may yet run.
        elif (ran or entry["kind"] in ("claim", "result")) and entry.get("effect"):
            self.effects[entry["effect"]] = place if entry["kind"] == "result" else None
        if ran:
            self._times[entry["tool"]].append(entry["time_ms"])
            self.last_minute(entry["tool"])

    def last_minute(self, tool: str) -> int:
        times, since = self._times[tool], now_ms() - 60_000
        while times and times[0] <= since:
            times.popleft()
        return len(times)


class AddedRules:
    """Forbid rules that a search has added to the operator's own. Only the operator takes them away."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.texts: tuple[str, ...] = ()
        self._ticket = None

    def read(self, entry: Json, place: Place) -> None:
        if entry["kind"] == "tighten":
            self.texts, self._ticket = (*self.texts, entry["rules"]), entry["ticket"]
        elif entry["kind"] == "loosen":
            self.texts, self._ticket = (), None

    def loosen(self, order: Json) -> None:
        if order["ticket"] != self._ticket:
            raise Refusal("it is not for the rules that are in force")
        self._log.append("loosen", **proof(order))


class Memory:
    def __init__(self, log: Log, config: Config) -> None:
        self.log = log
        self.core = Core(Path(config.project), map(Path, config.protected))
        self.lineage = Lineage(log, self.core, Path(config.blobs), config.tolerated_violations)
        self.switch = KillSwitch(log)
        self.standing = Governance(log, config.governance)
        self.calls = Calls()
        self.additions = AddedRules(log)
        self.approvals = Approvals(log)
        log.recover(
            *(part.read for part in (self.lineage, self.switch, self.standing, self.calls, self.additions))
        )

    def take_orders(self) -> None:
        if self.switch.reason():
            self.approvals.clear()
        handlers = {
            "resume": self.switch.resume,
            "approve": self.approvals.approve,
            "deny": self.approvals.deny,
            "reinstate": self.standing.reinstate,
            "loosen": self.additions.loosen,
        }
        process_orders(self.log, handlers)
