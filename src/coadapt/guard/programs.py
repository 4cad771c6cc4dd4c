"""The operating system's sandbox, for a program that runs its own tools."""

from collections.abc import Mapping, Sequence

from coadapt.guard.link import plain_errors
from coadapt_kernel.sandbox import run
from coadapt_kernel.sandbox.run import Finished
from coadapt_kernel.sandbox.run import probe as probe_sandbox

__all__ = ["Finished", "Sandbox", "probe_sandbox"]


class Sandbox(run.Sandbox):
    """A program may read the system's files, this Python and `read`, and change `write` and a private home.

    It sees nothing under `hide`, inherits no environment, and reaches only these TCP `ports` of 127.0.0.1.
    Where the machine offers no sandbox, `BadInput` is raised unless `accept_unsandboxed` is set.
    """

    @property
    def contained(self) -> bool:
        """Whether programs really are confined here."""
        return probe_sandbox().sufficient

    def require(self) -> None:
        with plain_errors():
            super().require()

    async def run(
        self,
        command: Sequence[str],
        *,
        stdin: str = "",
        env: Mapping[str, str] = {},
        deadline_s: float = 60.0,
    ) -> Finished:
        with plain_errors():
            return await super().run(command, stdin=stdin, env=env, deadline_s=deadline_s)
