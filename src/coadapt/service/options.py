"""What `serve` was asked to do."""

from dataclasses import dataclass

from coadapt.core.errors import BadInput
from coadapt.project.value import Project

KEY_VARIABLE = "COADAPT_API_KEY"


@dataclass(frozen=True)
class Options:
    """The arguments of `serve`, which describes them."""

    host: str
    port: int
    bare: bool
    agent: str | None
    run: str | None
    record: bool
    learn: bool
    canary: float | None

    @property
    def records(self) -> bool:
        return self.record or self.learn

    @property
    def is_pinned(self) -> bool:
        return self.agent is not None or self.run is not None

    def check(self, project: Project) -> None:
        share = self.canary
        if share is not None and not (isinstance(share, int | float) and 0 < share < 1):
            raise BadInput(
                f"--canary is a share of the users between 0 and 1, such as 0.1, and not {share!r}."
            )
        if share and not self.records:
            raise BadInput("--canary is decided by feedback. Add --record or --learn.")
        if (self.learn or share) and self.is_pinned:
            raise BadInput(
                "With --agent or --run the server keeps that agent. Leave out --learn and --canary."
            )
        if self.learn and self.bare:
            raise BadInput(
                "A run improves the whole agent, and --bare serves its model alone. Leave one out."
            )
        if self.learn and project.is_in_memory:
            raise BadInput(
                "`learn` starts each run in a process of its own, which needs a project file. Give a folder, "
                "or use record=True and call `coadapt.evolve` yourself."
            )
