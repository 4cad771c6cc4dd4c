"""The operator's side of stopping, resuming, approving and changing keys."""

from pathlib import Path
from typing import Literal

from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.guard.asked import Asked, AskedCalls
from coadapt.guard.evidence import existing
from coadapt.guard.launch import provision
from coadapt.guard.layout import Layout
from coadapt.guard.link import plain_errors
from coadapt_kernel import operator
from coadapt_kernel.notes import PrivateKey, PublicKey
from coadapt_kernel.wire import Json


class Operator:
    """Gives the operator's orders to a project's kernel. `key` is the private key's file, if it was moved."""

    def __init__(self, layout: Layout, key: Path | None = None) -> None:
        self._layout, self._folder, self._key = layout, layout.folder, key

    def set_up(self) -> str:
        """Make the keys and the log, if there are none, and return the public key to pin."""
        provision(self._layout, self._key)
        with plain_errors():
            return self._folder.operator.read_text(encoding="utf-8").strip()

    def stop(self, reason: str = "") -> bool:
        """Turn on the kill switch, and return whether the stop is in the log yet."""
        self.set_up()
        with plain_errors():
            return operator.stop(self._folder, reason)

    def resume(self) -> bool:
        """Turn off the kill switch, and return whether it was on."""
        if self._folder.stop.exists():
            self.stop()
        last = self._entries("stop", "resume")[-1:]
        return self._undo("resume", [entry for entry in last if entry["kind"] == "stop"])

    def loosen(self) -> bool:
        """Remove every added rule, and say whether there were any."""
        last = self._entries("tighten", "loosen")[-1:]
        return self._undo("loosen", [entry for entry in last if entry["kind"] == "tighten"])

    def standings(self) -> dict[str, Json]:
        """Return the latest change of state in the governance graph for each agent that has had one."""
        return {agent: move for agent, move in self._moves().items() if move["state"]}

    def reinstate(self, agent: str) -> None:
        """Return an agent, named by the start of its id, to the graph's first state."""
        moves = self.standings()
        if len(found := [move for name, move in moves.items() if name.startswith(agent)]) != 1:
            raise BadInput(f"{agent!r} does not name one agent with a standing. {suggest(agent, moves)}")
        self._undo("reinstate", found)

    def asked(self) -> dict[str, Asked]:
        """The calls that the running kernel has asked about and that nobody has answered, by ticket."""
        existing(self._folder)
        return {call.ticket: call for call in AskedCalls(self._folder).read()}

    def answer(self, call: Asked, order: Literal["approve", "deny"], valid_s: float = 300.0) -> None:
        """Deny a call, or approve it for one use and with exactly its arguments."""
        with plain_errors():
            signed = {"order": order, "ticket": call.ticket, "call": call.digest}
            operator.command(self._folder, self._private_key(), signed, valid_s)

    def rotate(self) -> PublicKey:
        with plain_errors():
            return operator.rotate(existing(self._folder), self._private_key(), self._layout.evaluator_key)

    def _private_key(self) -> PrivateKey:
        return PrivateKey.load(self._key or self._layout.operator_key)

    def _moves(self) -> dict[str, Json]:
        return {entry["candidate"]: entry for entry in self._entries("standing")}

    def _undo(self, order: str, entries: list[Json]) -> bool:
        with plain_errors():
            for entry in entries:
                operator.command(
                    self._folder, self._private_key(), {"order": order, "ticket": entry["ticket"]}
                )
        return bool(entries)

    def _entries(self, *kinds: str) -> list[Json]:
        with plain_errors():
            return list(operator.entries(existing(self._folder), *kinds))
