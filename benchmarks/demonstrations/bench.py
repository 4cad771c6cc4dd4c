"""What the demonstrations share: their command line, and training with no selection and no gate."""

import argparse
import json
import tomllib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.train_methods import Metered
from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.evaluation.runner import Runner
from coadapt.loop.lab import TaskSampler
from coadapt.models.hosted import CostLimit
from coadapt.project.agents import EPISODES_AT_ONCE, start_of
from coadapt.project.value import Project
from coadapt.runtime.runtime import Runtime, open_runtime
from coadapt.runtime.scoring import open_scoring
from coadapt.store.database import Store, write_store
from coadapt.training.improver import Training
from coadapt.training.materials import Materials
from coadapt.training.recipe import load_recipe

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"

Json = dict[str, Any]


def main(about: str | None, run: Callable[..., Json], **files: str) -> None:
    """`files` names the data files that it needs, with a description of each."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="a new folder")
    for name, described in files.items():
        parser.add_argument(name, type=Path, help=described)
    parser.add_argument("--seed", type=int, default=0)
    (given := parser.parse_args()).work.mkdir(parents=True)
    paths = {name: getattr(given, name).resolve() for name in ("work", *files)}
    with chdir(given.work):  # An agent may read the working folder, so that must hold no task.
        print(json.dumps({"seed": given.seed} | run(seed=given.seed, **paths)))


def example(name: str, folder: Path, **changes: Any) -> Project:
    """The example, with its runs stored in `folder`."""
    root = EXAMPLES / name
    settings = tomllib.loads((root / "coadapt.toml").read_text(encoding="utf-8"))
    settings |= {key: str(root / settings[key]) for key in ("tasks", "environment") if key in settings}
    files = {path.name: path.read_text(encoding="utf-8") for path in root.glob("harness/*.py")}
    return Project(folder=folder, **settings | {"editable": files or None} | changes)


@dataclass(frozen=True)
class Bench:
    project: Project
    runtime: Runtime
    store: Store
    start: Candidate

    async def train(self, method: str, tasks: Sequence[Task], episodes: int) -> Candidate:
        settings, lab = self.project.settings, self._lab(method, tasks, episodes)
        recipe = load_recipe(method, settings.train.model_extra or {}, Path())
        materials = Materials(roles=tuple(settings.roles), dials=tuple(settings.dials))
        if (network := self.runtime.network) is None:
            raise SystemExit("Only a local model can be trained.")
        return next(
            iter(await Training(network, recipe, method, None, materials=materials)(self.start, lab)),
            self.start,
        )

    async def run(self, agent: Candidate, tasks: Sequence[Task], temperature: float = 0.0) -> list[Episode]:
        trials = [Trial(candidate=agent, task=task, temperature=temperature) for task in tasks]
        return await self._lab("test", tasks, 0).run(trials)

    def _lab(self, name: str, tasks: Sequence[Task], episodes: int) -> Metered:
        runtime, seed, name = self.runtime, self.project.settings.seed, f"{name} {tasks[0].dials}"
        runner = Runner(self.store, runtime.executor, runtime.grade, name, "scorer", seed, EPISODES_AT_ONCE)
        given: Json = {"arm": name, "kernel": runtime.kernel, "episodes": episodes}
        deal = TaskSampler(tasks, seed).deal
        return Metered(self.store.blobs, seed, 0, lambda update: None, tasks, deal, runner, **given)


@asynccontextmanager
async def open_bench(project: Project) -> AsyncIterator[Bench]:
    with write_store(project.store) as store:
        async with (
            open_scoring(project, list(project.splits().tasks)) as scoring,
            open_runtime(project, store, scoring, CostLimit(None, 0.0)) as runtime,
        ):
            await runtime.kernel.admit(start := start_of(project), None)
            yield Bench(project, runtime, store, start)
