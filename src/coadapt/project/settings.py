"""The project file, `coadapt.toml`."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    FiniteFloat,
    JsonValue,
    field_serializer,
    field_validator,
    model_validator,
)

from coadapt.cluster.settings import ClusterSettings
from coadapt.core.candidate import table_of
from coadapt.core.dials import MOST_DIALS
from coadapt.core.errors import BadInput
from coadapt.core.objective import Objective
from coadapt.core.part import validate
from coadapt.core.record import Record
from coadapt.core.scale import UNIT, ScoreRange
from coadapt.decode import Decoding
from coadapt.environments.user import UserSettings
from coadapt.environments.workspace import WorkspaceSettings
from coadapt.guard.settings import KernelSettings
from coadapt.labelling.settings import LabelSettings
from coadapt.loop.budget import Budget
from coadapt.loop.recipe import SearchSettings
from coadapt.making.settings import MakeSettings
from coadapt.models.hosted import Endpoint
from coadapt.models.hosted.providers import is_hosted, split_name
from coadapt.models.served import Server
from coadapt.probes.settings import ProbeSettings
from coadapt.rollout.gateway import Limits
from coadapt.rollout.program import Program
from coadapt.tailor.remedies.seeds import Kind, kinds_named
from coadapt.taskset import Columns, is_own_scorer
from coadapt.taskset.scorers.judge import DEFAULT_RUBRIC
from coadapt.taskset.text import read_text
from coadapt.teams.roles import MOST_ROLES, TeamRole, check_name, check_team
from coadapt.traffic.settings import TrafficSettings

FILE_NAME = "coadapt.toml"
MAX_BYTES = 2**20
BENCHMARK_NOTICE = Path("benchmark/NOTICE.txt")
"""Marks the folder of a public benchmark's own code and data, which give its answers away."""

# Advice for a line that does not parse, by a pattern that the line matches. The last matches any line.
_SLIPS = {
    r"^\s*```": "Remove the lines of ``` that came with the copy.",
    r"[^\S \t]|[\u200b-\u200d\u2060]": "That line has a no-break or invisible space. Type it again.",
    "": "Text goes in straight quotes, and a path uses / and not \\.",
}


class TaskFiles(Record):
    """`[tasks]`: your own splits, each in a file."""

    train: str
    """The file of tasks that the search and the training learn from."""
    validation: str | None = None
    """The file of tasks on which candidates are compared. By default some training tasks are set aside."""
    test: str
    """The file of tasks that stay sealed until the final test."""


class LocalModel(Record):
    """`[model]` with no `url` or provider: a transformers model that runs here, and can be trained."""

    name: str = Field(min_length=1)
    """Its name on the Hugging Face Hub, or its folder."""
    device: str | None = None
    """A torch device, such as "cpu" or "cuda:1". By default it is the best one available."""
    cache_gb: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The key-value cache's memory, in GiB. By default it is 0.75, or a fifth of a GPU's free memory."""
    image_processor: dict[str, JsonValue] = Field(default={})
    """Changes to the settings of an image-text model's image processor, such as `do_image_splitting`."""
    adapter: str | dict[str, str] | None = None
    """A PEFT folder that the agent starts with, or one for each of some roles and dials, by their names."""
    server: Server | None = None
    """An inference server to sample the model with. Training still happens on this machine."""


class Train(Record):
    """`[train]`: how a local model is trained.

    Any other key changes a slot or setting of the method's recipe.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    method: str = "rft-averaged"
    """The training method. `coadapt methods` lists them."""
    references: bool = True
    """Whether an imitation method may learn from the reference of a task that no sample solved."""


class Judging(Record):
    """`[judge]`: the model that grades replies, and its rubric.

    To use a hosted model, add the keys of a hosted `[model]`. By default the agent's base model is the judge.
    """

    rubric: str = Field(default=DEFAULT_RUBRIC, min_length=1)
    """The criteria by which the scorer `judge` grades a reply."""
    model: Endpoint | None = None
    """The hosted model that judges. Write its keys directly in `[judge]`."""


class HostedProposer(Endpoint):
    """`[proposer]` with a `url` or a provider: a hosted model that writes edits."""

    max_tokens: int = Field(default=8192, ge=1)
    """The most tokens in a reply. The default is high because a reply holds whole files."""


class LocalProposer(Record):
    """`[proposer]` with a `name` and no `url`: the agent's own model without its adapter, or a second one."""

    name: str = Field(min_length=1)
    """The `name` under `[model]`, or that of another local model."""
    max_tokens: int = Field(default=4096, ge=1)
    """The most tokens in a reply."""
    device: str | None = None
    """The torch device for a second model, such as "cuda:1"."""
    cache_gb: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The memory for a second model's key-value cache, in GiB, with the same default as under `[model]`."""


class ProposerCommand(Record):
    """`[proposer]` with a `command`: a program, such as a coding agent, that edits files in a sandbox."""

    command: tuple[str, ...] = Field(min_length=1)
    """The program and its arguments."""
    read: tuple[str, ...] = ()
    """Further files and folders that it may read."""
    ports: tuple[Annotated[int, Field(ge=1, le=65_535)], ...] = Field(default=(), max_length=64)
    """The TCP ports of 127.0.0.1 that it may connect to."""
    environment: tuple[str, ...] = ()
    """The names of the environment variables that it is given."""
    deadline_s: float = Field(default=900, gt=0, le=86_400)
    """How many seconds it may take to answer one request."""
    episodes: int = Field(default=32, ge=0)
    """How many episodes on training tasks it may run while it writes one edit. They count in the budget."""


class CodingAgent(ProposerCommand, HostedProposer):
    """`[proposer]` with a `command` and a hosted model's keys. The command reaches it through the gateway."""


class Settings(Record):
    """The keys of the project file, and of `Project`. Paths are relative to the project's folder."""

    format: Literal[1] = 1
    """The version of this file's format."""
    tasks: str | TaskFiles | None = None
    """A file of tasks, which coadapt splits, or a table of your own splits. With none, runs use traffic."""
    references: str | None = None
    """A second file that holds the references. It is joined to the tasks on `id`."""
    columns: Columns | None = None
    """Which columns hold the input, the reference and the other fields, if they cannot be guessed."""
    scorer: str = "exact"
    """A built-in scorer's name, or your own function as "score.py:score".

    With `environment` the default is "rewards", and with `verify` under `[workspace]` it is "tests".
    """
    score_range: ScoreRange = UNIT
    """The lowest and the highest score that your own scorer gives, or the same for the sum of rewards."""
    tools: str | None = None
    """A Python file of tools, a JSON file of MCP servers, or an OpenAPI file. The kernel runs them."""
    corpus: str | None = None
    """Passages for a `search` tool: a JSON Lines or CSV file, or a folder of text and Markdown files."""
    environment: str | None = None
    """A stepped environment: "env.py:Class", "gymnasium:ID", "textarena:ID" or "openenv:URL"."""
    workspace: WorkspaceSettings | None = None
    """Gives each episode a private folder with its task's files, and shell and file tools."""
    user: UserSettings | None = None
    """A simulated user, who answers each reply of the agent."""
    rules: str | None = None
    """The kernel's rules, in Cedar. By default it is `rules.cedar`, if that exists."""
    policy: str | None = None
    """A text or Markdown file of the principles that the agent has to keep."""
    embedding: str | None = Field(default=None, min_length=1)
    """The hub name or the folder of a sentence encoder in ONNX, or "words" to do without a model.

    Retrieval and near duplicates go by meaning only if a model is named. All else then uses
    `Xenova/all-MiniLM-L6-v2`.
    """
    harness: str | None = None
    """The folder of the harness to start from. By default it is `harness/`, or else the seed harness."""
    open_book: tuple[str, ...] = ()
    """Files that the agent is meant to consult, although they quote test tasks.

    Each is a path or a pattern. Patterns start at the project's root, and `*` also matches across folders.
    """
    ignore: tuple[str, ...] = ()
    """Files and folders that affect no episode or score, so that a change to them starts no new run.

    Each is a path or a pattern. Patterns start at the project's root, and `*` also matches across folders.
    """
    keep_adapters: bool = False
    """Whether a finished run keeps the adapter of every update. By default only its winner's stays."""
    seed: int = Field(default=0, strict=True)
    """Decides the split and every random choice of a run."""
    model: LocalModel | Endpoint | None = None
    """The agent's model: hosted if it has a `url` or names a provider, and otherwise local."""
    models: dict[str, Endpoint | LocalModel] = Field(default={})
    """Models that answer your program's requests for their names, and that an `objective` tries as `model`.

    Each `[models.NAME]` has the keys of a hosted `[model]`. Its `name` is NAME by default, and with no `url`
    or provider it is at the same server as `model`. With `local = true`, it has those of a local one.
    """
    proposer: HostedProposer | LocalProposer | ProposerCommand | CodingAgent | None = None
    """A model or a program that writes harness edits. With none, edits come from the remedy library."""
    agent: Program | None = None
    """Your own program as the agent, in place of coadapt's harness."""
    roles: dict[str, TeamRole] = Field(default={}, max_length=MOST_ROLES)
    """The roles of a [team](../guides/teams.md), in the order in which they work."""
    dials: dict[str, tuple[FiniteFloat, FiniteFloat]] = Field(default={}, max_length=MOST_DIALS)
    """The lowest and the highest value of each [dial](../guides/dials.md), by its name."""
    judge: Judging = Judging()
    """The model and the rubric that grade replies."""
    kernel: KernelSettings = KernelSettings()
    """The safety kernel's deadlines, checks and sandbox."""
    train: Train = Train()
    """How a local model's weights are trained."""
    decoding: Decoding = Decoding()
    """A decoding method that searches or steers each reply, such as best-of-n. By default there is none."""
    search: SearchSettings = SearchSettings()
    """The search method, and changes to its recipe."""
    limits: Limits = Limits()
    """What one episode may use."""
    budget: Budget = Budget()
    """What a run may spend."""
    objective: Objective | None = None
    """A cost to lower, as a goal beside the score."""
    probes: ProbeSettings = ProbeSettings()
    """What a run checks for side effects."""
    make: MakeSettings = MakeSettings()
    """How tasks are made and picked."""
    labels: LabelSettings = LabelSettings()
    """How comparisons are chosen for labelling."""
    traffic: TrafficSettings = TrafficSettings()
    """What `serve --record` keeps, and how runs learn from it."""
    cluster: ClusterSettings = ClusterSettings()
    """How a run is spread over a Ray cluster."""

    @field_validator("score_range", mode="before")
    @classmethod
    def _is_a_range(cls, ends: object) -> object:
        match ends:
            case [int() | float() as low, int() | float() as high] if low < high:
                return ends
        raise ValueError("give the lowest score and then the highest, such as [1, 5]")

    @field_validator("environment")
    @classmethod
    def _names_an_environment(cls, target: str | None) -> str | None:
        if target is None or re.fullmatch(r".+\.py:\w+|(gymnasium|textarena|openenv):.+", target):
            return target
        raise ValueError('write "env.py:Class", "gymnasium:ID", "textarena:ID" or "openenv:URL"')

    @model_validator(mode="before")
    @classmethod
    def _scored_by_the_environment(cls, table: Any) -> Any:
        workspace = table.get("workspace")
        if "environment" in table:
            return {"scorer": "rewards"} | table
        return {"scorer": "tests"} | table if isinstance(workspace, dict) and "verify" in workspace else table

    @model_validator(mode="after")
    def _suits_the_scorer(self) -> Self:
        if self.score_range != UNIT and not self.has_own_range:
            raise ValueError(f"the scorer {self.scorer!r} gives 0 to 1, so remove `score_range`")
        if self.scorer == "tests" and not (self.workspace and self.workspace.verify):
            raise ValueError('the scorer "tests" needs a command. Write verify = [...] under [workspace]')
        if self.workspace and self.kernel.socket:
            raise ValueError(
                "a kernel at a `socket` cannot share a [workspace]'s folders with us. Remove one"
            )
        if self.scorer == "rewards" and not self.environment:
            raise ValueError('the scorer "rewards" needs a stepped environment = "env.py:Class"')
        return self

    @model_validator(mode="after")
    def _has_a_sound_team_and_dials(self) -> Self:
        check_team(self.roles)
        for name, role in self.roles.items():
            if role.model and role.model not in self.models:
                raise ValueError(f"the role `{name}` runs on {role.model!r}. Add {table_of(role.model)}")
            if self.agent and role.model_fields_set - {"model"}:
                raise ValueError(f"an [agent] runs its roles itself. Leave only `model` in [roles.{name}]")
        for name, (low, high) in self.dials.items():
            check_name(name)
            if name in self.roles or not low < high:
                raise ValueError(f"the dial `{name}` needs a name of its own, and a range such as [0, 1]")
        return self

    @property
    def has_own_range(self) -> bool:
        """Whether the user's code decides how low and how high a score can be."""
        return self.has_own_scorer or self.scorer == "rewards"

    @property
    def may_use_any_column(self) -> bool:
        """Whether a task needs no reference, so that a column which is not understood is no error."""
        return self.has_own_scorer or self.scorer in ("tests", "rewards")

    @property
    def local_models(self) -> dict[str, LocalModel]:
        """Those of `[models]` that run on this machine."""
        return {name: its for name, its in self.models.items() if isinstance(its, LocalModel)}

    @property
    def has_long_episodes(self) -> bool:
        return bool(self.environment or self.workspace or self.user)

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of environment that it has beside tools."""
        return kinds_named(dict(self))

    @property
    def episode_limits(self) -> Limits:
        if not self.has_long_episodes:
            return self.limits
        return self.limits.for_long_episodes(self.user.max_turns if self.user else 1)

    @property
    def has_own_scorer(self) -> bool:
        return is_own_scorer(self.scorer)

    @field_serializer("proposer")
    def _without_url(self, proposer: Record | None) -> dict[str, Any] | None:
        """Leave out what may hold a key, because settings are stored with the run."""
        return proposer.model_dump(mode="json", exclude={"url", "extra"}) if proposer else None


class ProjectFile(Settings):
    """The settings of a project file.

    It cannot hold rows or functions, so `model` is required.
    """

    model: LocalModel | Endpoint


def read_settings(root: Path) -> Settings:
    path = root / FILE_NAME
    if not path.is_file():
        raise BadInput(
            f"There is no {FILE_NAME} in {root.absolute()}. Write one with `coadapt init --tasks FILE`."
        )
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is over 1 MiB, which no project file is. Is it the right file?")
    return parse_settings(_parse(read_text(path), path), str(path), ProjectFile)


def parse_settings(table: dict[str, Any], where: str, form: type[Settings]) -> Settings:
    """Validate a project's keys and tables. Error messages start with `where`."""
    # Choosing the class first gives one clear error. A union would give one for each of its members.
    if isinstance(model := table.get("model"), dict):
        table["model"] = validate(Endpoint if is_hosted(model) else LocalModel, model, f"{where}, [model]")
    elif model is not None:
        raise BadInput(f'{where}: `model` is a table. Write [model], and name = "..." under it.')
    if isinstance(named := table.get("models"), dict):
        table["models"] = {
            name: _named_model(name, its, table.get("model"), f"{where}, [models.{name}]")
            for name, its in named.items()
        }
    for key, role in (("judge", Judging), ("user", UserSettings)):
        if isinstance(table.get(key), dict):
            table[key] = _with_its_model(table[key], role, f"{where}, [{key}]")
    if "proposer" in table:
        table["proposer"] = _proposer(table["proposer"], f"{where}, [proposer]")
    if table.get("agent") == {}:
        del table["agent"]
    if "agent" in table and "harness" in table:
        raise BadInput(f"{where}: an [agent] brings its own harness. Remove `harness`, or [agent].")
    if isinstance(table.get("tasks"), dict):
        table["tasks"] = validate(TaskFiles, table["tasks"], f"{where}, [tasks]")
    elif not isinstance(table.get("tasks", ""), str):
        raise BadInput(f"{where}: `tasks` is a file's name, or a table of train, validation and test files.")
    return validate(form, table, where)


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else ""
        advice = next(advice for sign, advice in _SLIPS.items() if re.search(sign, line))
        raise BadInput(f"{path} is not valid TOML: {error}. {advice}") from None


def _with_its_model(table: dict[str, Any], role: type[Record], where: str) -> dict[str, Any]:
    """Move the keys of a hosted model, which stand among the table's own, under `model`."""
    if "model" in table:
        raise BadInput(f'{where} has no `model`. Write name = "..." and url = "..." under it.')
    if not table.keys() & Endpoint.model_fields:
        return table
    own = {key: table.pop(key) for key in list(table) if key in role.model_fields}
    return own | {"model": validate(Endpoint, table, where)}


def _named_model(name: str, table: object, main: object, where: str) -> Endpoint | LocalModel:
    if not isinstance(table, dict):
        raise BadInput(
            f'{where} is a table. Write [models."NAME"], and the keys of a hosted [model] under it.'
        )
    unknown = table.keys() - Endpoint.model_fields - LocalModel.model_fields.keys()
    if dotted := next((key for key in unknown if isinstance(table[key], dict)), None):
        raise BadInput(f'{where}: put a name that has a dot in quotes, as in [models."{name}.{dotted}"].')
    table = {"name": name} | table
    if not isinstance(is_local := table.pop("local", False), bool):
        raise BadInput(f"{where}: `local` is true or false.")
    if is_local:
        if table.keys() & {"server", "adapter"} or is_hosted(table):
            raise BadInput(
                f"{where}: a local model here takes no `url`, provider, `server` or `adapter`. Remove that."
            )
        return validate(LocalModel, table, where)
    split = split_name(table["name"])
    is_elsewhere = "url" in table or "provider" in table
    if isinstance(main, Endpoint) and not is_elsewhere and (not split or split[0] == main.served_by):
        server = main.model_dump(include={"provider", "url", "protocol", "api_key_env"}, exclude_unset=True)
        table = server | table | ({"name": split[1]} if split else {})
    if not is_hosted(table):
        raise BadInput(f'{where}: give its `url`, a provider as in name = "openai:{name}", or local = true.')
    return validate(Endpoint, table, where)


def _proposer(table: object, where: str) -> Record | None:
    if table == {}:
        return None
    if isinstance(table, dict) and "command" in table:
        has_model = table.keys() & HostedProposer.model_fields
        return validate(CodingAgent if has_model else ProposerCommand, table, where)
    if isinstance(table, dict) and is_hosted(table):
        return validate(HostedProposer, table, where)
    if isinstance(table, dict) and "name" in table:
        return validate(LocalProposer, table, where)
    raise BadInput(
        f"{where}: give `name` and `url` for a hosted model, `name` alone for a local one, or "
        'command = ["program", ...].'
    )
