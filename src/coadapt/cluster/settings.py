"""The project file's [cluster] table. It decides where work runs, so changing it starts no new run."""

from pydantic import Field

from coadapt.core.record import Record


class ClusterSettings(Record):
    """How a run with `--ray` spreads its work over the cluster.

    The defaults depend on the number of devices. That is the number of GPUs if the model is local and the
    cluster has any, and otherwise the number of nodes.

    Example:
        ```toml
        [cluster]
        workers = 4
        trainers = 2
        ```
    """

    workers: int | None = Field(default=None, ge=1, le=10_000, strict=True)
    """The number of workers that run episodes. By default there is one for each GPU, or else for each node.

    Each has its own gateway, kernel, log and copy of the model.
    """
    episodes_at_once: int = Field(default=64, ge=1, le=1024, strict=True)
    """The most episodes that each worker runs at the same time."""
    trainers: int | None = Field(default=None, ge=1, le=1024, strict=True)
    """The number of processes that compute each weight update together.

    By default there is one for each GPU, or else for each node, up to eight.
    """
