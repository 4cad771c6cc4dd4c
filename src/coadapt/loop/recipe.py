"""The `[search]` table, and the recipe that it resolves to: a part for each slot, and the round settings."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ConfigDict, Field, JsonValue, StrictBool

from coadapt.core.errors import BadInput
from coadapt.core.method import method
from coadapt.core.part import validate
from coadapt.core.record import JsonObject, Record, digest
from coadapt.core.slots import Slot, fill, fingerprint
from coadapt.loop.slots import Gate, Schedule, Selection
from coadapt.tailor.adaptive import AdaptiveTailor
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

DEFAULT_METHOD = "failure-driven"
FEWEST_PHASE_EPISODES = 40
"""The default `phase_episodes` where the project file sets `rounds`, so that fewer of its rounds are cut."""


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
    "team": "plans the calls of a team. Give the project [roles], and no [agent]",
    "objective": "lowers a cost. Add [objective] to coadapt.toml",
}


class SearchSettings(Record):
    """The project file's `[search]` table.

    Any key other than `method` overrides a slot or a setting of that method's `SearchRecipe`.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    method: str = DEFAULT_METHOD
    """The search method, by its id. `coadapt methods` lists them."""


class SearchRecipe(Record):
    """A search method with the project's overrides applied. Each field is a key of `[search]`.

    In a slot, a name or `{ use = "name", ... }` replaces the method's part. A table without `use` changes the
    settings of the method's own part.
    """

    schedule: Schedule
    """The part that orders the harness and weights phases, and divides the budget among them."""
    tasks: TaskChoice
    """The part that chooses the training tasks on which a parent is diagnosed."""
    diagnosis: tuple[Diagnosis, ...] = Field(min_length=1)
    """The parts that find the faults in a parent's episodes. Each is given the faults found so far."""
    proposers: tuple[Source, ...] = Field(min_length=1)
    """The parts that propose edited harnesses. They share the `children` of each parent."""
    screens: tuple[Screen, ...] = ()
    """The parts that filter out children before the selection, in order."""
    selection: Selection
    """The part that ranks parents and children after each phase."""
    gates: tuple[Gate, ...] = Field(min_length=1)
    """The conditions for replacing the current agent. A candidate must pass all of them."""

    rounds: int = Field(default=3, ge=1, le=1000)
    """The rounds over which the budget is spread. A small budget gets fewer: see `phase_episodes`."""
    adaptive: bool = False
    """Whether the search puts its budget where it has paid.

    Only the leader is edited, a draft has to mend a failure before it is validated, and a source of edits
    that keeps losing gets fewer children and then none. Unless you set `rounds`, budget that is left pays for
    more rounds, until nothing is left to gain.
    """
    ablation: bool = False
    """Whether the winner is run with each edit left out before the test.

    Up to a tenth of the budget is kept for that. Edits that add nothing are dropped, and the result gives the
    share of each.
    """
    phase_episodes: int = Field(default=100, ge=1)
    """The number of rounds is reduced until a phase gets this many episodes on average.

    With far fewer, a phase cannot tell its children apart. If you set `rounds`, the default is 40.
    """
    children: int = Field(default=6, ge=1, le=64)
    """The most edited harnesses that one parent sends to a selection."""
    survivors: int = Field(default=2, ge=1, le=16)
    """How many candidates go on from a selection to be parents. The last round keeps one."""
    probation: bool = True
    """Whether a candidate that was not promoted may still be a parent. If not, only the current agent is."""
    blind: bool = False
    """Whether to hide all scores and references from the search. It then does not train the weights."""
    frozen: bool = False
    """Whether the weights stay as they are, even those of a model that could be trained."""
    memory: StrictBool | str = False
    """Whether a run starts from what earlier ones learned. Projects that name the same file share that."""
    stream: str = ""
    """A column that gives each task's period. Each period, in order, then gets one round on its own tasks."""
    adversarial: bool = False
    """Whether some tasks are [marked as attacks](../safety/guards.md). The result then has `safety`."""

    train: JsonObject = Field(default={})
    """Defaults for `[train]`. A key in the project's own `[train]` takes precedence."""
    warm_up: JsonObject = Field(default={})
    """A table like `[train]`, for a short training that comes before the main one under a new harness."""
    needs: tuple[Need, ...] = ()
    """What the project must have for the search to start, besides what the parts themselves need.

    See `coadapt.tailor.slots.Need` for the values, such as `"weights"` and `"proposer"`.
    """

    @property
    def id(self) -> str:
        """A hash of everything that affects the search, including the source code of the user's own parts."""
        # Stored runs were hashed without these.
        later = ("frozen", "adaptive", "ablation", "memory", "stream", "adversarial")
        return digest({key: fingerprint(value) for key, value in self if key not in later or value})

    @property
    def is_open_ended(self) -> bool:
        return self.adaptive and not self.stream and "rounds" not in self.model_fields_set

    def rounds_within(self, episodes: int | None, phases: int) -> int:
        """How many rounds of `phases` phases fit in a budget of `episodes`. It is at least one."""
        return (
            min(self.rounds, max(episodes // (self.phase_episodes * phases), 1)) if episodes else self.rounds
        )

    def check(self, name: str, has: frozenset[Need]) -> None:
        """Raise `BadInput` if the method `name`, or one of its parts, needs something not in `has`."""
        wants = [(f"the method {name}", self.needs), ("`memory`", ("scores",) if self.memory else ())]
        wants += [(f"{type(part).__name__} in `{slot}`", part.needs) for slot, part in self._parts()]
        for needed_by, needs in wants:
            for need in needs:
                if need not in has:
                    raise BadInput(f"[search]: {needed_by} {_LACKS[need]}.")

    def tailor(self, context: ProposerContext) -> Tailor:
        """Open the proposers, and return the harness improver for one run."""
        drafters = [proposer.open(context) for proposer in self.proposers if isinstance(proposer, Drafter)]
        opened = [(part, part.open(context)) for part in self.proposers if isinstance(part, Writer)]
        writers = [writer for _, writer in opened if writer]
        if not drafters and not writers:
            raise BadInput('[search] proposers: none can work here. Add "remedies", or a [proposer] table.')
        making = max((part.making for part, writer in opened if writer), default=Source.making)
        kind = AdaptiveTailor if self.adaptive else Tailor
        return kind(self.children, drafters, writers, self.tasks, self.diagnosis, self.screens, making)

    def _parts(self) -> Iterator[tuple[str, SearchPart]]:
        for key, slot in SLOTS.items():
            yield from ((key, part) for part in (getattr(self, key) if slot.chain else [getattr(self, key)]))


def load_recipe(settings: SearchSettings, root: Path = Path()) -> SearchRecipe:
    """The recipe of the project's method, with the other keys of `[search]` applied to it.

    Args:
        settings: The `[search]` table.
        root: The folder that holds the files of the user's own parts.

    Raises:
        BadInput: The method, a part or a setting is unknown or invalid.
    """
    published = method(settings.method, "harness", "safety").recipe
    if "selection" not in published:
        raise BadInput(f"[search]: {settings.method!r} is not a way to search. Try {DEFAULT_METHOD}.")
    own = settings.model_extra or {}
    if "rounds" in own:
        own = {"phase_episodes": FEWEST_PHASE_EPISODES} | own
    return validate(SearchRecipe, fill(published, own, SLOTS, "[search]", root), "[search]")
