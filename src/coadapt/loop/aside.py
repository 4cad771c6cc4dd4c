"""A view of a run for work that a resumed run skips, such as what a proposer tries while it writes.

A resumed run makes the same decisions only if it takes the same readings of the meter and builds the same
history. So this view takes no stored reading and records no event. Its episodes are charged like any others,
and show in the run's later readings.
"""

from coadapt.core.episode import Episode
from coadapt.core.history import Event
from coadapt.loop.budget import Meter
from coadapt.loop.state import RunState
from coadapt.store.progress import Progress


def off_the_record(state: RunState) -> RunState:
    return _Unrecorded(
        state.runner, state.run, _LiveMeter(state.meter), state.reserve, state.round, list(state.history)
    )


class _Unrecorded(RunState):
    def record(self, event: Event) -> None:
        pass

    def _warn_of_crash(self, episodes: object) -> None:
        """A draft that crashes says nothing about the user's set-up."""


class _LiveMeter(Meter):
    def __init__(self, whole: Meter) -> None:
        self._whole, self.budget = whole, whole.budget

    def count(self, episode: Episode, is_new: bool) -> None:
        self._whole.count(episode, is_new)

    def update(self, **changes: object) -> None:
        self._whole.update(**changes)

    def read(self) -> Progress:
        self.update()
        return self._whole.progress
