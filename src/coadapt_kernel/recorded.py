"""The calls that were run when a request was served. A replay of it gets their results, and runs none."""

from collections.abc import Callable
from contextlib import suppress

from coadapt_kernel.facts import Call
from coadapt_kernel.wire import Json, Malformed, take

NOT_RUN = "Recorded. It was not run, since this is a replay."


class RecordedCalls:
    def __init__(self, calls: list[Json]) -> None:
        keys = ("name", "arguments", "status", "output")
        self._calls = [tuple(take(call, key, str) for key in keys) for call in calls]

    def answer(self, call: Call, read: Callable[[str, str], Call]) -> tuple[str, str]:
        """The status and output of the first equal call that has answered none. `read` parses one."""
        for index, (name, arguments, status, output) in enumerate(self._calls):
            with suppress(Malformed):
                if name == call.name and read(name, arguments).arguments == call.arguments:
                    del self._calls[index]
                    return status, output
        return "ok", NOT_RUN
