"""A project: an agent, its tasks and scorer, and the settings of a run."""

import copy
import hashlib
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from coadapt.core import embedding
from coadapt.core.candidate import Harness
from coadapt.core.dials import drawn
from coadapt.core.embedding import Encoder
from coadapt.core.errors import BadInput
from coadapt.core.policy import Policy, parse_policy
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.core.text import paragraphs
from coadapt.guard import Sandbox
from coadapt.guard.layout import STORE, Layout, named_files
from coadapt.guard.servers import server_variables
from coadapt.labelling import labels
from coadapt.models.hosted import Endpoint
from coadapt.project import arguments
from coadapt.project.arguments import ALL
from coadapt.project.functions import Dependencies
from coadapt.project.harness_folder import read_harness
from coadapt.project.materials import splits_with_made
from coadapt.project.settings import LocalModel, Settings, TaskFiles, parse_settings, read_settings
from coadapt.project.task_fields import require_usable
from coadapt.project.task_media import check_media
from coadapt.project.task_workspaces import check_workspaces
from coadapt.rollout.program.env_file import read_env_file, require_absent, secrets_in
from coadapt.tailor.remedies.blocks import seed_harness, suited
from coadapt.taskset import Splits, made, read_tasks
from coadapt.taskset.objects import tasks_of_objects
from coadapt.taskset.reading import answers_beside
from coadapt.taskset.text import read_text
from coadapt.teams.roles import prompt_file
from coadapt_kernel.files import Folder
from coadapt_kernel.redaction import Secrets

PathLike = str | os.PathLike[str]
Function = Callable[..., Any]
Table = Mapping[str, Any]
TaskData = PathLike | Iterable[Any]
"""A file's path, dicts, `Task`s, a DataFrame or a `datasets.Dataset`."""


@dataclass(frozen=True, init=False, repr=False)
class Project:
    """An agent, its tasks and scorer, and the settings of a run. `Project.read` makes one from a folder.

    Args:
        tasks: A list of dicts, a DataFrame, a `datasets.Dataset` or a file's path, which coadapt splits. Or
            a dict with one of those under "train", "test" and perhaps "validation". With none, runs use
            the traffic that was recorded.
        scorer: `score(task, episode)`, which returns a number, a bool or a `Score`, or a built-in's name.
            The default is as in a project file.
        agent: `answer(input, files)`, which returns the answer. `files` maps each name in `editable` to its
            present text. Or the keys of `[agent]`. With none, coadapt's own harness runs `model`.
        editable: The starting text of each file that the search may edit, by name.
        proposer: `propose(request)`, which is given an `EditRequest` and returns `{name: new text}`. Or the
            keys of `[proposer]`.
        concurrency: The most calls of each of these functions that are under way at once. They may be sync
            or async. Sync ones run in threads, so give 1 for any that is not thread-safe.
        folder: Runs are stored in `.coadapt/` under this.
        **settings: Every other key and table of the project file. Paths start at the working directory.

    Raises:
        BadInput: An argument or a row is wrong. The message names it.

    Example:
        ```python
        project = coadapt.Project(
            tasks=[{"input": f"{n} + 1", "reference": n + 1} for n in range(40)],
            scorer="number",
            agent=lambda input, files: ask(files["prompt.md"], input),
            editable={"prompt.md": "Answer the question."},
            proposer=lambda request: {"prompt.md": "Reply with the number alone."},
            budget={"episodes": 200},
        )
        ```
    """

    root: Path
    """Where its relative paths start."""
    folder: Path
    settings: Settings
    tasks: Mapping[str, Path | tuple[Task, ...]]
    """By split, or under `ALL`: a file, or the tasks themselves."""
    functions: Mapping[str, Function]
    """Those of "agent", "scorer" and "proposer" that were given as functions."""
    editable: Mapping[str, str]
    concurrency: int
    is_in_memory: bool
    withheld: tuple[Path, ...] = ()
    """The tasks' media, and files that give away test tasks, as `seal` finds them."""

    def __init__(
        self,
        tasks: TaskData | Mapping[str, TaskData] | None = None,
        *,
        scorer: Function | str | None = None,
        agent: Function | Table | None = None,
        editable: Mapping[str, str] | None = None,
        proposer: Function | Table | None = None,
        concurrency: int = 8,
        folder: PathLike = ".",
        **settings: Any,
    ) -> None:
        roles = {"agent": agent, "scorer": scorer, "proposer": proposer}
        functions = {role: arguments.checked_function(role, f) for role, f in roles.items() if callable(f)}
        vars(self).update(
            root=Path.cwd(),
            folder=arguments.checked_folder(folder).absolute(),
            settings=parse_settings(arguments.table_of(roles, settings, editable), "Project", Settings),
            functions=functions,
            editable={} if editable is None else arguments.checked_editable(editable, Path.cwd()),
            concurrency=arguments.checked_concurrency(concurrency),
            is_in_memory=True,
        )
        given = arguments.by_split(tasks)
        vars(self)["tasks"] = {split: self.locate(data, name) for split, (name, data) in given.items()}

    @classmethod
    def read(cls, folder: PathLike = ".") -> Self:
        """The project that the `coadapt.toml` in `folder` describes."""
        return cls.of(Path(folder), read_settings(Path(folder)))

    @classmethod
    def of(cls, root: Path, settings: Settings) -> Self:
        """The project that a project file with these settings would describe."""
        files = settings.tasks
        names = files.model_dump() if isinstance(files, TaskFiles) else {ALL: files}
        tasks = {split: root / Path(name).expanduser() for split, name in names.items() if name is not None}
        known = {"functions": {}, "editable": {}, "concurrency": 1, "is_in_memory": False}
        return object.__new__(cls).but(root=root, folder=root, settings=settings, tasks=tasks, **known)

    def but(self, **changes: object) -> Self:
        """A copy with some fields changed."""
        vars(changed := copy.copy(self)).update(changes)
        return changed

    def __repr__(self) -> str:
        return f"<Project with its runs in {self.store}>"

    @property
    def store(self) -> Path:
        return self.folder / STORE

    @property
    def shared_memory(self) -> Path | None:
        """The file that `memory` under `[search]` names, if it names one."""
        name = (self.settings.search.model_extra or {}).get("memory")
        return self.root / Path(name).expanduser() if name and isinstance(name, str) else None

    @property
    def made_file(self) -> Path:
        return self.folder / made.FILE_NAME

    @property
    def encoder(self) -> Encoder:
        name = self.settings.embedding or embedding.DEFAULT
        folder = self.root / Path(name).expanduser()
        return embedding.encoder_named(
            str(folder.resolve()) if name != embedding.WORDS and folder.is_dir() else name
        )

    @property
    def named_encoder(self) -> Encoder | None:
        """The embedding model, if the project names one. Without one, texts are retrieved by their words."""
        return None if self.settings.embedding in (None, embedding.WORDS) else self.encoder

    @property
    def has_own_agent(self) -> bool:
        """Whether the agent is the user's program or function, and not a harness of ours."""
        return bool(self.settings.agent) or "agent" in self.functions

    @property
    def has_proposer(self) -> bool:
        return bool(self.settings.proposer) or "proposer" in self.functions

    @property
    def scorer_files(self) -> list[Path]:
        """The file that `scorer` names, if it names one."""
        is_in_a_file = self.settings.has_own_scorer and "scorer" not in self.functions
        return list(map(Path, named_files(self.settings.scorer, self.root))) if is_in_a_file else []

    @property
    def tools(self) -> Path | None:
        return self._named("tools", self.settings.tools)

    @property
    def corpus_files(self) -> list[Path]:
        return self.layout().corpus_files if self.settings.corpus else []

    @property
    def environment_files(self) -> list[Path]:
        """The files of the stepped environment and of the simulated user."""
        settings = self.settings
        targets = {"environment": settings.environment, "function": settings.user and settings.user.function}
        files = {key: its.rpartition(":")[0] for key, its in targets.items() if its and ".py:" in its}
        return [path for key, file in files.items() if (path := self._named(key, file))]

    @property
    def env_file(self) -> Path | None:
        return self._named("env_file", self.settings.agent.env_file if self.settings.agent else None)

    @property
    def rules(self) -> Path | None:
        return self._named("rules", self.settings.rules, usual="rules.cedar")

    @property
    def harness_folder(self) -> Path | None:
        return None if self.has_own_agent else self._named("harness", self.settings.harness, usual="harness")

    @property
    def model_name(self) -> str:
        return self.name_of(model) if (model := self.settings.model) else ""

    @property
    def model_folders(self) -> list[Path]:
        """The folders of those of its local models that are not named as on the Hub."""
        models = filter(None, (self.settings.model, *self.settings.local_models.values()))
        return [folder for model in models if (folder := Path(self.name_of(model))).is_absolute()]

    def name_of(self, model: LocalModel | Endpoint) -> str:
        """A local model's folder may be given relative to the project."""
        folder = self.root / Path(model.name).expanduser()
        return str(folder.resolve()) if isinstance(model, LocalModel) and folder.is_dir() else model.name

    def with_patience(self, patience_s: float) -> Self:
        """This project, retrying a hosted model for no longer than this."""
        model, judge = self.settings.model, self.settings.judge
        if isinstance(model, Endpoint):
            model = model.but(patience_s=min(model.patience_s, patience_s))
        elif model and (server := model.server):
            model = model.but(server=server.but(patience_s=min(server.patience_s, patience_s)))
        if judge.model:
            judge = judge.but(model=judge.model.but(patience_s=min(judge.model.patience_s, patience_s)))
        user = self.settings.user
        if user and user.model:
            user = user.but(model=user.model.but(patience_s=min(user.model.patience_s, patience_s)))
        models = {
            name: its.but(patience_s=min(its.patience_s, patience_s)) if isinstance(its, Endpoint) else its
            for name, its in self.settings.models.items()
        }
        return self.but(settings=self.settings.but(model=model, models=models, judge=judge, user=user))

    def without_proposer(self) -> Self:
        """For work that writes no edit, and so needs no proposer within reach."""
        functions = {role: function for role, function in self.functions.items() if role != "proposer"}
        return self.but(settings=self.settings.but(proposer=None), functions=functions)

    def task_files(self) -> list[Path]:
        """Every file of tasks, references or labels that the project names, or that is found beside one."""
        named = [source for source in self.tasks.values() if isinstance(source, Path)]
        named += [self.root / Path(name).expanduser() for name in [self.settings.references] if name]
        ours = filter(Path.exists, (self.made_file, self.folder / labels.FILE_NAME))
        return [*named, *filter(None, map(answers_beside, named)), *ours]

    def tool_files(self) -> list[Path]:
        """What the tool host loads: the tools, the list of MCP servers, the environment and the user."""
        named = (self.tools, self._named("servers", self.settings.kernel.servers), *self.environment_files)
        return [path for path in named if path]

    def outside_code(self) -> list[Path]:
        """Outside the project: the modules beside its tools and its scorer, and MCP servers' own files."""
        code = (self.tools, *self.environment_files, *self.scorer_files)
        homes = {path.resolve().parent for path in code if path and path.suffix == ".py"}
        servers = (self.layout().source() or {}).get("servers", {})
        words = [self.root / word for server in servers.values() for word in server["command"][1:]]
        files = [*(path for home in homes for path in home.glob("*.py")), *filter(os.path.isfile, words)]
        return sorted({path for path in files if not path.resolve().is_relative_to(self.root.resolve())})

    def key_variables(self) -> tuple[str, ...]:
        """The variables that hold the keys of its models."""
        settings = self.settings
        server = settings.model.server if isinstance(settings.model, LocalModel) else None
        tables = (
            settings.model,
            *settings.models.values(),
            server,
            settings.judge.model,
            settings.user and settings.user.model,
            settings.proposer,
            settings.decoding.corrector,
        )
        return tuple(name for table in tables if (name := getattr(table, "api_key_env", None)))

    def variables(self) -> dict[str, str]:
        """Those that `env_file` passes to its program."""
        return read_env_file(path) if (path := self.env_file) else {}

    def redactor(self) -> Secrets:
        """What removes secrets from text: those of the environment, of `env_file` and of its functions."""
        secrets = Secrets.of(os.environ, self.key_variables())
        secrets.add(secrets_in(self.variables()))
        secrets.add(key for function in self.functions.values() for key in Dependencies(function).secrets)
        return secrets

    def layout(self, store: Path | None = None) -> Layout:
        """Where its kernel's files are, and what that kernel protects."""
        store, settings = (store or self.store).resolve(), self.settings
        hidden = (store, *self.task_files(), *self.scorer_files, *self.withheld, self.shared_memory)
        return Layout(
            Folder(store / "kernel"),
            self.tools,
            self.rules,
            store / "blobs",
            self.settings.kernel,
            hidden=tuple(path.resolve() for path in hidden if path),
            secret_names=self.key_variables(),
            root=self.root.resolve(),
            environment=settings.environment,
            user=settings.user.function if settings.user else None,
            workspace_mb=settings.workspace.size_mb if settings.workspace else None,
            corpus=self._named("corpus", settings.corpus),
        )

    def sandbox(self) -> Sandbox:
        """What `[kernel.sandbox]` lets a program reach."""
        allowed = self.settings.kernel.sandbox
        paths: dict[str, Any] = {
            key: [self.root / Path(name).expanduser() for name in getattr(allowed, key)]
            for key in ("read", "write")
        }
        return Sandbox(**allowed.model_dump(exclude={"tools"}) | paths, hide=self.secrets())

    def secrets(self) -> tuple[Path, ...]:
        """What no agent may read: the kernel's protected core, and a local model, which it has no use for."""
        paths = (*self.layout().protected(), *self.model_folders, self.env_file)
        return tuple(path.resolve() for path in paths if path)

    def parts(self) -> dict[str, list[Task]]:
        """The tasks of each source. The file of made tasks may be named as one before it exists."""
        own = self.made_file.resolve()
        return {
            split: self.made_tasks()
            if isinstance(source, Path) and source.resolve() == own
            else self.load(source)
            for split, source in self.tasks.items()
        }

    def made_tasks(self) -> list[Task]:
        path = self.made_file
        return self._dialled(
            read_tasks(path, own_scorer=True) if path.is_file() and path.stat().st_size else []
        )

    def splits(self) -> Splits:
        return splits_with_made(self.parts(), self.made_tasks(), self.encoder, self.settings.seed)

    def policy(self) -> Policy | None:
        path = self._named("policy", self.settings.policy)
        return parse_policy(read_text(path), path) if path else None

    def criteria(self) -> str:
        """What makes one reply better than another: the judge's rubric, and the policy."""
        policy = self.policy()
        return paragraphs(
            self.settings.judge.rubric, f"It keeps this policy:\n{policy.text}" if policy else ""
        )

    def locate(self, data: object, name: str) -> Path | tuple[Task, ...]:
        """A task file's full path, or the tasks in some rows. Messages call them `name`."""
        if isinstance(data, str | os.PathLike):
            return Path(data).expanduser().absolute()
        settings, references = self.settings, self._named("references", self.settings.references)
        own_scorer = settings.may_use_any_column
        return tuple(tasks_of_objects(data, name, references, settings.columns, own_scorer=own_scorer))

    def load(self, source: Path | tuple[Task, ...]) -> list[Task]:
        """The tasks of a source that `locate` gave."""
        if isinstance(source, Path):
            settings, references = self.settings, self._named("references", self.settings.references)
            tasks = read_tasks(source, references, settings.columns, own_scorer=settings.may_use_any_column)
        else:
            tasks = list(source)
        require_usable(tasks, self.settings, self.functions.get("agent"))
        require_absent(self.variables(), tasks)
        if self.settings.workspace:
            check_workspaces(tasks, self.settings, self.but(withheld=()).layout().protected())
        if any(task.all_media for task in tasks):
            protected = set(self.but(withheld=()).layout().protected())
            # A protected folder that holds the task file may hold its media too.
            around = source.resolve().parents if isinstance(source, Path) else ()
            check_media(tasks, protected.difference(around), self.redactor())
        return self._dialled(tasks)

    def harness(self) -> Harness:
        """The harness to start from: the project's own folder, or else the seed, with `editable` over it."""
        harness = read_harness(folder) if (folder := self.harness_folder) else seed_harness()
        prompts = {prompt_file(name): role.prompt for name, role in self.settings.roles.items()}
        return suited(Harness(files=prompts | harness.files), self.settings.kinds).with_files(
            dict(self.editable)
        )

    def versions(self) -> dict[str, str]:
        """Hashes of what, beside the scorer, decides how an episode goes."""
        model = self.settings.model
        kernel, decoding = self.settings.kernel, self.settings.decoding
        optional = {"decoding": decoding.version(self.root)} if decoding.named else {}
        if isinstance(model, LocalModel) and model.server:
            optional["server"] = digest(model.server.kind)
        if isinstance(model, LocalModel) and model.image_processor:
            optional["image_processor"] = digest(model.image_processor)
        layout = self.layout()
        if variables := server_variables(source) if (source := layout.source()) else {}:
            optional["server_variables"] = digest(variables)
        if corpus := self._named("corpus", self.settings.corpus):
            hashes = {os.path.relpath(path, corpus.resolve()): _hash(path) for path in layout.corpus_files}
            optional["corpus"] = digest(hashes)
        if self.settings.embedding:
            optional["embedding"] = digest(self.settings.embedding)
        if roles := self.settings.roles:
            optional["roles"] = digest([[name, role.but(prompt="")] for name, role in roles.items()])
        if self.settings.open_book:
            optional["open_book"] = digest(self.settings.open_book)
        if kernel.checks or kernel.commit or decoding.guide:
            optional["judge"] = self.judge_version()
        if self.settings.has_long_episodes:
            user = self.settings.user
            playing = user and [user.function, user.max_turns, user.model and _identity(user.model)]
            optional["environment"] = digest([self.settings.environment, self.settings.workspace, playing])
        if models := self.settings.models:
            optional["models"] = digest({name: _identity(its) for name, its in models.items()})
        for name, its in self.settings.local_models.items():
            optional[f"models.{name}"] = digest([self._model_version(its), its.image_processor])
        if self.settings.agent and (models or isinstance(model, Endpoint)):
            optional["gateway"] = digest(self.settings.limits.sets_reply_tokens)
        return optional | {
            "model": self._model_version(model),
            "tools": _hash(self.tools),
            "rules": _hash(self.rules),
            "limits": digest(self.settings.limits),
            "seed": digest(self.settings.seed),
            "kernel": digest([kernel, _hash(self._named("servers", kernel.servers))]),
        }

    def judge_version(self) -> str:
        """A hash of the model that judges: that of `[judge]`, or else the agent's."""
        return digest(_identity(self.settings.judge.model or self.settings.model))

    def _dialled(self, tasks: list[Task]) -> list[Task]:
        """Each task gets a setting of the dials, so that training and the test cover their ranges."""
        ranges = self.settings.dials
        return [task.but(dials=task.dials or drawn(ranges, task.id)) for task in tasks] if ranges else tasks

    def _model_version(self, model: LocalModel | Endpoint | None) -> str:
        folder = Path(self.name_of(model) if isinstance(model, LocalModel) else "")
        weights = sorted(folder.glob("*")) if folder.is_absolute() else []
        return digest([_identity(model), [_hash(path) for path in weights]])

    def _named(self, key: str, name: str | None, usual: str | None = None) -> Path | None:
        if name is None:
            return self.root / usual if usual and (self.root / usual).exists() else None
        path = self.root / Path(name).expanduser()
        if not path.exists():
            raise BadInput(f"`{key}` names {path}, which does not exist. Mend the name.")
        return path


ProjectLike = Project | PathLike
"""A project, or the folder that holds its `coadapt.toml`."""


def as_project(project: ProjectLike | None, folder: PathLike | None = None) -> Project:
    """The project that a public function was given. `folder` holds its runs, or stands in for it."""
    if project is None:
        return Project.read(arguments.checked_folder("." if folder is None else folder))
    if not isinstance(project, Project | str | os.PathLike):
        raise BadInput(f"`project` is {reprlib.repr(project)}. Give a `coadapt.Project` or a folder's path.")
    found = project if isinstance(project, Project) else Project.read(project)
    return found if folder is None else found.but(folder=arguments.checked_folder(folder))


def store_of(project: ProjectLike) -> Path:
    return project.store if isinstance(project, Project) else Path(project) / STORE


def _identity(model: LocalModel | Endpoint | None) -> object:
    """The settings of a model that decide what it writes."""
    if isinstance(model, Endpoint):
        return model.identity
    return model and {"name": model.name}


def _hash(path: Path | None) -> str:
    if path is None or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
