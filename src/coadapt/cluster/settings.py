"""The project file's [cluster] table. It decides where work runs, so changing it starts no new run."""

from pydantic import Field

from coadapt.core.record import Record


class ClusterSettings(Record):
    """A place is a GPU, where the model is local and the cluster has GPUs, and otherwise a node."""

    workers: int | None = Field(default=None, ge=1, le=10_000, strict=True)
    """Each has its own gateway, kernel, log and model replica. By default there is one for each place."""
    episodes_at_once: int = Field(default=64, ge=1, le=1024, strict=True)
    """For each worker."""
    trainers: int | None = Field(default=None, ge=1, le=1024, strict=True)
    """The processes that share one update. By default one for each place, up to eight."""
