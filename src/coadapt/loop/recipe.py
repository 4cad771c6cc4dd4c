"""A search method as data: the part in each slot, and the shape of its rounds."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ConfigDict, Field, JsonValue

from coadapt.core.errors import BadInput
from coadapt.core.method import method
from coadapt.core.part import validate
from coadapt.core.record import JsonObject, Record, digest
from coadapt.core.slots import Slot, fill, fingerprint
from coadapt.loop.slots import Gate, Schedule, Selection
from coadapt.tailor.improver import Tailor
from coadapt.tailor.slots import (
    Diagnosis,
    Drafter,
    Need,
    ProposerContext,
    Screen,
    SearchPart,
    Source,
    TaskChoice,
    Writer,
)

DEFAULT_METHOD = "harnessforge"
FEWEST_PHASE_EPISODES = 40
"""Rounds that the project file asks for are cut only where a phase would get less than this."""


SLOTS = {
    "schedule": Slot(Schedule, "search.schedule"),
    "tasks": Slot(TaskChoice, "search.tasks"),
    "diagnosis": Slot(Diagnosis, "search.diagnosis", chain=True),
    "proposers": Slot(Source, "search.proposers", chain=True),
    "screens": Slot(Screen, "search.screens", chain=True),
    "selection": Slot(Selection, "search.selection"),
    "gates": Slot(Gate, "search.gates", chain=True),
}

_LACKS: dict[Need, str] = {
    "scores": "reads scores, which `blind = true` hides. Choose another part, or set `blind = false`",
    "proposer": "needs a second model. Add [proposer] to coadapt.toml",
    "pupil": "trains the proposer. Give [proposer] the `name` of a local model, and no `url`",
    "weights": "trains the weights. Use a model that can be trained, and leave out `--only harness`",
    "harness": "edits a harness of ours, and this project has an [agent]. Choose another",
}


class SearchSettings(Record):
    """The project file's `[search]`. Any other key changes a slot or a setting of the method's recipe."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    method: str = DEFAULT_METHOD


class SearchRecipe(Record):
    schedule: Schedule
    tasks: TaskChoice
    diagnosis: tuple[Diagnosis, ...] = Field(min_length=1)
    proposers: tuple[Source, ...] = Field(min_length=1)
    screens: tuple[Screen, ...] = ()
    selection: Selection
    gates: tuple[Gate, ...] = Field(min_length=1)

    rounds: int = Field(default=3, ge=1, le=1000)
    phase_episodes: int = Field(default=100, ge=1)
    """A phase with much less cannot tell its children apart, so a small budget gets fewer rounds."""
    children: int = Field(default=6, ge=1, le=64)
    """The most harnesses proposed for one parent in one round."""
    survivors: int = Field(default=2, ge=1, le=16)
    probation: bool = True
    """Whether a candidate that passed no gate may still be a parent, or be trained."""
    blind: bool = False
    """The search is shown no score and no reference, so it has no weights phase."""

    train: JsonObject = Field(default={})
    """Defaults, laid under the project's `[train]`."""
    warm_up: JsonObject = Field(default={})
    """A table like `[train]`, for a shorter training that comes before each of the others."""
    needs: tuple[Need, ...] = ()
    """What the method is pointless without, beside what its parts need."""

    @property
    def id(self) -> str:
        """A hash of all that shapes the search, the source of the user's own parts included."""
        return digest({key: fingerprint(value) for key, value in self})

    def rounds_within(self, episodes: int | None, phases: int) -> int:
        return (
            min(self.rounds, max(episodes // (self.phase_episodes * phases), 1)) if episodes else self.rounds
        )

    def check(self, name: str, has: frozenset[Need]) -> None:
        """Raise `BadInput` unless a project that has these can follow the recipe."""
        wants = [(f"the method {name}", self.needs)]
        wants += [(f"{type(part).__name__} in `{slot}`", part.needs) for slot, part in self._parts()]
        for who, needs in wants:
            for need in needs:
                if need not in has:
                    raise BadInput(f"[search]: {who} {_LACKS[need]}.")

    def tailor(self, context: ProposerContext) -> Tailor:
        drafters = [source.open(context) for source in self.proposers if isinstance(source, Drafter)]
        opened = [source.open(context) for source in self.proposers if isinstance(source, Writer)]
        rivals = [rival for rival in opened if rival is not None]
        if not drafters and not rivals:
            raise BadInput('[search] proposers: none can work here. Add "remedies", or a [proposer] table.')
        return Tailor(self.children, drafters, rivals, self.tasks, self.diagnosis, self.screens)

    def _parts(self) -> Iterator[tuple[str, SearchPart]]:
        for key, slot in SLOTS.items():
            yield from ((key, part) for part in (getattr(self, key) if slot.chain else [getattr(self, key)]))


def load_recipe(shape: SearchSettings, root: Path = Path()) -> SearchRecipe:
    """The recipe of the project's method, with its own keys laid over. The user's files are under `root`."""
    published = method(shape.method, "harness").recipe
    if not published:
        raise BadInput(f"[search]: {shape.method!r} is not a way to search. Try {DEFAULT_METHOD}.")
    own = shape.model_extra or {}
    if "rounds" in own:
        own = {"phase_episodes": FEWEST_PHASE_EPISODES} | own
    return validate(SearchRecipe, fill(published, own, SLOTS, "[search]", root), "[search]")
