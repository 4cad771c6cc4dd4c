"""The journal of the agents that were served, `.coadapt/deliveries.json`, and so which agent is in use."""

import fcntl
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from coadapt.core.errors import BadInput
from coadapt.core.privacy import make_private
from coadapt.core.record import Record
from coadapt.store.blobs import no_room, write_whole
from coadapt.store.in_use import agent_of, run_in_use
from coadapt.store.run import Run

JOURNAL = "deliveries.json"
MOST_KEPT = 100


class Delivery(Record):
    """An agent that was put into service."""

    agent: str
    run: str | None
    """The id of the run that it comes from, or None if it came from the project's files."""
    time_s: float = 0.0
    """When a running server moved to it. It is 0 if a server started with it."""


class Canary(Record):
    """A winner that serves some of the users, until their feedback decides."""

    delivery: Delivery
    share: float
    feedback: int
    """The number of the last feedback before it began."""


class Attempt(Record):
    """A run that `serve --learn` started."""

    time_s: float
    feedback: int
    """The number of the last feedback before it began."""
    usd: float
    """What it spent, or the most that it may have spent if that is not known."""
    failed: bool = True


class Deliveries(Record):
    format: Literal[1] = 1
    served: tuple[Delivery, ...] = ()
    """The latest is last. A rollback takes it off."""
    overrules: int = 0
    """Runs up to this number do not decide which agent is in use, since `served` has overruled them."""
    canary: Canary | None = None
    attempts: tuple[Attempt, ...] = ()

    @property
    def latest_change(self) -> Delivery | None:
        """What a rollback would undo: the canary, or else the last agent that replaced another."""
        return self.canary.delivery if self.canary else self.served[-1] if self.served[1:] else None

    def without_latest(self) -> Self:
        return self.but(canary=None) if self.canary else self.but(served=self.served[:-1] or self.served)

    def starting_with(self, delivery: Delivery) -> Self:
        if self.served and self.served[-1].agent == delivery.agent:
            return self
        return self.but(served=(*self.served, delivery)[-MOST_KEPT:], canary=None)

    def moved_to(self, delivery: Delivery) -> Self:
        return self.starting_with(delivery.but(time_s=time.time()))

    def overruling(self, run: int) -> Self:
        return self.but(overrules=max(self.overrules, run))


class InUse(NamedTuple):
    run: Run
    agent: str
    is_held: bool
    """Whether a later winner was rolled back, withdrawn or refused, or is still on trial."""


def in_use(runs: Sequence[Run], folder: Path) -> InUse:
    """The agent that commands use by default, and the run that it comes from. There must be a run."""
    run, journal = run_in_use(runs), read_deliveries(folder)
    if not journal.served or run.number > journal.overrules or journal.served[-1].agent == agent_of(run):
        return InUse(run, agent_of(run), False)
    last = journal.served[-1]
    sources = [one for one in runs if one.header.id == last.run or one.header.start == last.agent]
    return InUse(sources[0], last.agent, True) if sources else InUse(run, run.header.start, True)


def read_deliveries(folder: Path) -> Deliveries:
    try:
        return Deliveries.model_validate_json((folder / JOURNAL).read_bytes())
    except FileNotFoundError:
        return Deliveries()
    except ValueError:
        raise BadInput(f"{folder / JOURNAL} is damaged, or from a newer coadapt. Restore it.") from None


def change_deliveries(folder: Path, change: Callable[[Deliveries], Deliveries]) -> Deliveries:
    """Replace the journal by what `change` makes of it. A server and `rollback` take turns."""
    try:
        make_private(folder)
        with (folder / "deliveries.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (new := change(old := read_deliveries(folder))) != old:
                write_whole(folder / JOURNAL, new.model_dump_json(indent=2).encode())
            return new
    except OSError as error:
        raise no_room(folder / JOURNAL, error) from None
