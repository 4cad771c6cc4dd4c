"""The operator's side of stopping, resuming, approving and changing keys."""

from pathlib import Path
from typing import Literal, NamedTuple

from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.guard.asked import Asked, AskedCalls
from coadapt.guard.evidence import existing
from coadapt.guard.launch import provision
from coadapt.guard.layout import Layout, kernel_folders
from coadapt.guard.link import plain_errors
from coadapt_kernel import operator
from coadapt_kernel.files import Folder
from coadapt_kernel.notes import PrivateKey, PublicKey
from coadapt_kernel.wire import Json


class _Logged(NamedTuple):
    folder: Folder
    entry: Json


class Operator:
    """Gives orders to a project's kernel and its server's. `key` is the private key, if it was moved."""

    def __init__(self, layout: Layout, key: Path | None = None) -> None:
        self._layout, self._folder, self._key = layout, layout.folder, key

    def set_up(self) -> str:
        """Make the keys and the log, if there are none, and return the public key to pin."""
        provision(self._layout, self._key)
        with plain_errors():
            return self._folder.operator.read_text(encoding="utf-8").strip()

    def set_up_server(self) -> bool:
        """Give the server's kernel a log under the same operator, and say whether it has one.

        That takes the private key, and a new one would undo the point of having moved it away.
        """
        public, server = PublicKey.parse(self.set_up()), self._layout.for_server()
        key = self._key or self._layout.operator_key
        with plain_errors():
            if not server.folder.operator.exists() and key.exists() and PrivateKey.load(key).public == public:
                provision(server, key)
        return server.folder.operator.exists()

    def stop(self, reason: str = "") -> bool:
        """Turn on the kill switch, and return whether the stop is in the logs yet."""
        self.set_up()
        with plain_errors():
            logged = [operator.stop(folder, reason) for folder in reversed(self._folders)]
        return all(logged)

    def is_stopped(self) -> bool:
        last = _entries(self._folder, "stop", "resume")[-1:]
        return self._folder.stop.exists() or any(entry["kind"] == "stop" for entry in last)

    def resume(self) -> bool:
        """Turn off the kill switch, and return whether it was on."""
        with plain_errors():
            for folder in self._folders:
                if folder.stop.exists():
                    operator.stop(folder, "")
        return self._undo("resume", self._in_force("stop", "resume"))

    def loosen(self) -> bool:
        """Remove every added rule, and say whether there were any."""
        return self._undo("loosen", self._in_force("tighten", "loosen"))

    def standings(self) -> dict[str, Json]:
        """Return the latest change of state in the governance graph for each agent that has had one."""
        return {move["candidate"]: move for _, move in self._moves()}

    def reinstate(self, agent: str) -> None:
        """Return an agent, named by the start of its id, to the graph's first state."""
        moves = self.standings()
        if sum(name.startswith(agent) for name in moves) != 1:
            raise BadInput(f"{agent!r} does not name one agent with a standing. {suggest(agent, moves)}")
        self._undo("reinstate", [one for one in self._moves() if one.entry["candidate"].startswith(agent)])

    def asked(self) -> dict[str, Asked]:
        """The calls that a running kernel has asked about and that nobody has answered, by ticket."""
        existing(self._folder)
        return {call.ticket: call for folder in self._folders for call in AskedCalls(folder).read()}

    def answer(self, call: Asked, order: Literal["approve", "deny"], valid_s: float = 300.0) -> None:
        """Deny a call, or approve it for one use and with exactly its arguments."""
        with plain_errors():
            signed = {"order": order, "ticket": call.ticket, "call": call.digest}
            operator.command(call.folder, self._private_key(), signed, valid_s)

    def rotate(self) -> PublicKey:
        with plain_errors():
            if (server := self._layout.for_server()).folder in self._folders:
                operator.rotate(server.folder, self._private_key(), server.evaluator_key)
            return operator.rotate(existing(self._folder), self._private_key(), self._layout.evaluator_key)

    @property
    def _folders(self) -> list[Folder]:
        return kernel_folders(self._folder)

    def _private_key(self) -> PrivateKey:
        return PrivateKey.load(self._key or self._layout.operator_key)

    def _moves(self) -> list[_Logged]:
        latest = {
            (folder, entry["candidate"]): _Logged(folder, entry)
            for folder in self._folders
            for entry in _entries(folder, "standing")
        }
        return [one for one in latest.values() if one.entry["state"]]

    def _in_force(self, kind: str, undone_by: str) -> list[_Logged]:
        last = (
            _Logged(folder, one) for folder in self._folders for one in _entries(folder, kind, undone_by)[-1:]
        )
        return [one for one in last if one.entry["kind"] == kind]

    def _undo(self, order: str, logged: list[_Logged]) -> bool:
        with plain_errors():
            for folder, entry in logged:
                operator.command(folder, self._private_key(), {"order": order, "ticket": entry["ticket"]})
        return bool(logged)


def _entries(folder: Folder, *kinds: str) -> list[Json]:
    with plain_errors():
        return list(operator.entries(existing(folder), *kinds))
