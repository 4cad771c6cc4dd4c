"""What a project gives its training, beside the tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coadapt.core.chat import Backend
from coadapt.core.embedding import Encoder, default_encoder
from coadapt.core.policy import Policy
from coadapt.labelling.labels import Label


@dataclass(frozen=True)
class Materials:
    """The labels, the policy and the models that some training methods need."""

    labels: Sequence[Label] = ()
    """The project's preference labels, less any on a task that is held out."""
    policy: Policy | None = None
    """The project's policy document."""
    criteria: str = "The better reply is more correct and more helpful."
    """What makes a reply good: the project's `rubric` under `[judge]`, if it has one."""
    encoder: Encoder = field(default_factory=default_encoder)
    """The embedding model."""
    backend: Backend | None = None
    """The back end of the model that is being trained."""
    root: Path = Path()
    """The project's folder."""
    roles: tuple[str, ...] = ()
    """The roles of the project's team that run on the model."""
    dials: tuple[str, ...] = ()
    """The names of the project's dials."""
