"""The settings of a training recipe other than its parts."""

from pathlib import Path

from pydantic import Field, FiniteFloat

from coadapt.core.record import Record

PEFT_WEIGHTS = "adapter_model.safetensors"


class Teacher(Record):
    """The model that a distillation method learns from. Give any combination of the three fields."""

    model: str | None = None
    """The name or folder of a model with the student's vocabulary. By default it is the student's base."""
    adapter: Path | None = None
    """A PEFT folder with a LoRA adapter for the teacher's model."""
    context: str = ""
    """Text that is added to the teacher's system prompt. The student does not see it."""


class Reference(Record):
    """The reference policy that KL terms and preference losses compare with. By default it is the base."""

    adapter: Path | None = None
    """A PEFT folder with a LoRA adapter for the reference. A policy with no weights yet also starts there."""
    rate: float = Field(default=0.0, ge=0, le=1)
    """The share of the way that the reference moves toward the policy each time. At 0 it stays fixed."""
    every: int = Field(default=1, ge=1)
    """The number of updates between two moves of the reference."""


class Merge(Record):
    """WARP's weight merging: train two runs from one start, merge them, and move the start toward that."""

    updates: int = Field(default=4, ge=1)
    """The number of updates in each of the two runs."""
    step: float = Field(default=0.3, gt=0, le=1)
    """The share of the way that the start moves toward the merged weights."""


class Opponents(Record):
    """Self-play: the reference becomes a geometric mean of the policy's own latest checkpoints."""

    count: int = Field(default=1, ge=1, le=8)
    """The number of checkpoints."""
    every: int = Field(default=4, ge=1)
    """The number of updates between two checkpoints."""
    anchor: float = Field(default=0.0, ge=0, lt=1)
    """The weight that the usual reference keeps in that mean."""
    optimistic: bool = False
    """Whether each update moves the checkpoint, and then takes a second step from there for the policy."""


class Experts(Record):
    """Gives each dial an expert of its own in the adapter, as each role of a team always has."""

    shared: bool = True
    """Whether a further expert, which is on for every request, is trained too."""
    layers: int | None = Field(default=None, ge=1)
    """If set, only this many of the model's last layers have experts other than the shared one."""


class TrainSettings(Record):
    """How a recipe samples and optimises. `TrainRecipe` adds the parts to these settings."""

    reference: Reference = Reference()
    """The reference policy, for a method that uses one."""
    teacher: Teacher = Teacher()
    """The teacher, for a method that uses one."""
    opponents: Opponents | None = None
    """The policy's earlier checkpoints as its reference, for a method of self-play."""
    start: dict[Path, FiniteFloat] = Field(default={})
    """PEFT folders, each with a weight. A policy with no weights yet starts from their weighted mean."""
    experts: Experts | None = None
    """If set, dials choose among parts of the adapter, and are not only stated in the prompt."""
    roles: tuple[str, ...] = ()
    """The roles of a team to train. By default they are all that run on `[model]`."""
    window: int | None = Field(default=None, ge=1)
    """If set, an episode is paused after this many replies. The revision `resume` takes it up again."""
    merge: Merge | None = None
    """If set, training alternates between two runs and merges their weights, as in WARP."""
    average_weights: bool = False
    """Whether training ends with the average of the weights over its steps, unless `merge` is set.

    Later steps count for more.
    """
    mix: Path | None = None
    """A file of preference pairs. Each update takes as many pairs from it as it made from its own samples."""

    samples: int = Field(default=8, ge=1)
    """The number of episodes that an update samples for each task. Together they form a group."""
    tasks_per_update: int = Field(default=8, ge=1)
    """The number of tasks that one update samples."""
    temperature: FiniteFloat = Field(default=0.8, gt=0)
    """The sampling temperature of training episodes."""
    staleness: int = Field(default=0, ge=0, le=8)
    """How many updates the sampling weights may lag behind. Above 0, sampling overlaps with updating."""
    epochs: int = Field(default=1, ge=1)
    """The number of passes that an update makes over its episodes."""
    minibatch_tasks: int | None = Field(default=None, ge=1)
    """The most groups in one optimiser step. By default each epoch is one step on all the groups."""
    learning_rate: FiniteFloat = Field(default=3e-4, gt=0)
    """Adam's learning rate for the policy."""
    warmup_steps: int = Field(default=0, ge=0)
    """The number of optimiser steps over which the policy's learning rate rises to its full value."""
    calibrate: bool = True
    """Whether to lower the learning rates for a model that a step moves unusually far.

    It is false by default if you give `learning_rate`.
    """
    critic_learning_rate: FiniteFloat = Field(default=1e-3, gt=0)
    """Adam's learning rate for the critic, in a method that has one."""
    max_grad_norm: FiniteFloat = Field(default=1.0, gt=0)
    """A gradient with a larger norm is scaled down to this norm."""
    max_drift: FiniteFloat | None = Field(default=None, gt=0)
    """The largest mean `|log(pi / ref)|` per token that an update may end with.

    An update that exceeds it counts as diverged and is undone. The check costs one forward pass.
    """
    rank: int = Field(default=16, ge=1, le=1024)
    """The rank of the LoRA adapter, which covers every linear layer except the output head."""
    alpha: FiniteFloat = Field(default=32.0, gt=0)
    """LoRA's alpha. The adapter's output is scaled by `alpha / rank`."""
    memory_gb: FiniteFloat | None = Field(default=None, gt=0)
    """The memory limit for activations, in GB. It changes how a step is split up, and not the gradient.

    By default it is 1.5, or three tenths of a GPU's free memory.
    """
