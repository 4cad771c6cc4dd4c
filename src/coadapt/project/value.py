"""A project's folder: its settings, and the files that they name."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from coadapt.core.candidate import Harness
from coadapt.core.errors import BadInput
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.guard.layout import Layout
from coadapt.models.hosted import Endpoint
from coadapt.project.harness_folder import read_harness
from coadapt.project.settings import LocalModel, Settings, TaskFiles, read_settings
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.taskset import Splits, read_tasks, split_tasks
from coadapt.taskset.reading import answers_beside

PathLike = str | Path


def store_of(folder: PathLike) -> Path:
    return Path(folder) / ".coadapt"


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    withheld: tuple[Path, ...] = ()
    """Files that give away test tasks, as `seal` finds them."""

    @classmethod
    def read(cls, folder: PathLike) -> Self:
        return cls(Path(folder), read_settings(Path(folder)))

    @property
    def tools(self) -> Path | None:
        return self._named("tools", self.settings.tools)

    @property
    def rules(self) -> Path | None:
        return self._named("rules", self.settings.rules, usual="rules.cedar")

    @property
    def harness_folder(self) -> Path | None:
        return None if self.settings.agent else self._named("harness", self.settings.harness, usual="harness")

    @property
    def model_name(self) -> str:
        """A local model's folder may be given relative to the project."""
        model = self.settings.model
        folder = self.root / Path(model.name).expanduser()
        return str(folder.resolve()) if isinstance(model, LocalModel) and folder.is_dir() else model.name

    def with_patience(self, patience_s: float) -> Self:
        """This project, retrying a hosted model for no longer than this."""
        model, judge = self.settings.model, self.settings.judge
        if isinstance(model, Endpoint):
            model = model.but(patience_s=min(model.patience_s, patience_s))
        elif server := model.server:
            model = model.but(server=server.but(patience_s=min(server.patience_s, patience_s)))
        if judge.model:
            judge = judge.but(model=judge.model.but(patience_s=min(judge.model.patience_s, patience_s)))
        return replace(self, settings=self.settings.but(model=model, judge=judge))

    def task_files(self) -> list[Path]:
        """Every file of tasks or references that the project file names, or that is found beside one."""
        files = self.settings.tasks
        names = files.model_dump().values() if isinstance(files, TaskFiles) else [files]
        named = [self.root / Path(name).expanduser() for name in (*names, self.settings.references) if name]
        return [*named, *filter(None, map(answers_beside, named))]

    def tool_files(self) -> list[Path]:
        """The tools file, and the list of MCP servers."""
        return [path for path in (self.tools, self._named("servers", self.settings.kernel.servers)) if path]

    def outside_code(self) -> list[Path]:
        """Outside the project: the modules beside its tools and its scorer, and MCP servers' own files."""
        scorer = self.root / Path(self.settings.scorer.partition(":")[0]).expanduser()
        homes = {path.resolve().parent for path in (self.tools, scorer) if path and path.suffix == ".py"}
        servers = (Layout.of_project(self.root).source() or {}).get("servers", {})
        words = [self.root / word for server in servers.values() for word in server["command"][1:]]
        files = [*(path for home in homes for path in home.glob("*.py")), *filter(os.path.isfile, words)]
        return sorted({path for path in files if not path.resolve().is_relative_to(self.root.resolve())})

    def key_variables(self) -> tuple[str, ...]:
        """The variables that hold the keys of its models."""
        settings = self.settings
        server = settings.model.server if isinstance(settings.model, LocalModel) else None
        tables = (
            settings.model,
            server,
            settings.judge.model,
            settings.proposer,
            settings.decoding.corrector,
        )
        return tuple(name for table in tables if (name := getattr(table, "api_key_env", None)))

    def secrets(self) -> tuple[Path, ...]:
        """What no agent may read: the kernel's protected core, and a local model, which it has no use for."""
        core = Layout.of_project(self.root).protected()
        model = [Path(self.model_name)] if Path(self.model_name).is_absolute() else []
        return tuple(path.resolve() for path in (*core, *self.task_files(), *self.withheld, *model))

    def splits(self) -> Splits:
        files, seed = self.settings.tasks, self.settings.seed
        if not isinstance(files, TaskFiles):
            return split_tasks(self._tasks(files), seed)
        validation = self._tasks(files.validation) if files.validation else None
        return Splits.from_parts(self._tasks(files.train), validation, self._tasks(files.test), seed)

    def harness(self) -> Harness:
        """The harness to start from: the project's own folder, or else the seed."""
        return read_harness(folder) if (folder := self.harness_folder) else seed_harness()

    def versions(self) -> dict[str, str]:
        """Hashes of what, beside the scorer, decides how an episode goes."""
        model = self.settings.model
        folder = Path(self.model_name)
        weights = sorted(folder.glob("*")) if isinstance(model, LocalModel) and folder.is_absolute() else []
        kernel, decoding = self.settings.kernel, self.settings.decoding
        optional = {"decoding": decoding.version(self.root)} if decoding.named else {}
        if isinstance(model, LocalModel) and model.server:
            optional["server"] = digest(model.server.kind)
        if self.settings.open_book:
            optional["open_book"] = digest(self.settings.open_book)
        return optional | {
            "model": digest([model.model_dump(include={"name", "url"}), [_hash(path) for path in weights]]),
            "tools": _hash(self.tools),
            "rules": _hash(self.rules),
            "limits": digest(self.settings.limits),
            "seed": digest(self.settings.seed),
            "kernel": digest([kernel, _hash(self._named("servers", kernel.servers))]),
        }

    def _tasks(self, name: str) -> list[Task]:
        references = self._named("references", self.settings.references)
        return read_tasks(
            self.root / Path(name).expanduser(),
            references,
            self.settings.columns,
            own_scorer=self.settings.has_own_scorer,
        )

    def _named(self, key: str, name: str | None, usual: str | None = None) -> Path | None:
        if name is None:
            return self.root / usual if usual and (self.root / usual).exists() else None
        path = self.root / Path(name).expanduser()
        if not path.exists():
            raise BadInput(f"`{key}` in coadapt.toml names {path}, which does not exist. Mend the name.")
        return path


def _hash(path: Path | None) -> str:
    if path is None or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
