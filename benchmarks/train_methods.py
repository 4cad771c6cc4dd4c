"""The main training methods at an equal budget of episodes, on a task of one turn or on one of several steps.

`banking` sorts messages among twenty of Banking77's intents. `babyai` walks to an object within six steps,
and has no references. The harness is fixed: a short prompt, and a grammar of the allowed replies. Each
method's last weights are scored greedily on held-out tasks, with no selection and no gate.

Episodes go through the runner and kernel of `evolve`, and updates through its trainer. Nothing is tuned: a
method has its recipe's settings, but that all which compare samples take eight tasks for an update and four
samples of each. Results are stored under `--work`, so the command resumes.
"""

import argparse
import asyncio
import csv
import json
import shutil
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.episode import Episode
from coadapt.core.kernel import Kernel
from coadapt.core.lab import Trial
from coadapt.core.record import JsonObject, digest
from coadapt.core.task import Task
from coadapt.evaluation.runner import Runner
from coadapt.loop.lab import TaskSampler
from coadapt.models.hosted import CostLimit
from coadapt.project.agents import EPISODES_AT_ONCE
from coadapt.project.value import Project
from coadapt.runtime.runtime import Runtime, open_runtime
from coadapt.runtime.scoring import open_scoring
from coadapt.runtime.standalone import StandaloneLab
from coadapt.stats.comparison import paired
from coadapt.store.blobs import write_whole
from coadapt.store.database import Store, write_store
from coadapt.tailor.remedies.blocks import graft, seed_harness
from coadapt.tailor.remedies.edits import configure
from coadapt.training.data.demonstrations import Demonstrations
from coadapt.training.improver import Training
from coadapt.training.recipe import load_recipe

_BOTH = ["rft-averaged", "grpo", "rloo", "dpo", "apa"]
ARMS = {
    "banking": ["rft-averaged+references", "hpt+references", *_BOTH, "kto", "ppo"],
    "babyai": [*_BOTH, "hgpo"],
}
FURTHER = """a-grae a3po aapo adora anchored-po bpo constrained-po contrastive-po+references erpo f-grpo figa
grao+references iopo kldo power-dl ra-dpo trpo uniapl+references"""
EPISODES = {"banking": 1024, "babyai": 640}
SHAPE: JsonObject = {"samples": 4, "tasks_per_update": 8}
INTENTS, TRAINING, HELD_OUT = 20, 1200, 400
WALK = """Walk up to the object and face it. You are told where it is, or that you see no object.
`left` and `right` turn you, and `forward` moves you one cell."""

Json = dict[str, Any]


@dataclass
class Metered(StandaloneLab):
    """The lab of one `arm`, with a budget of `episodes`. The kernel admits its candidates."""

    arm: str = field(kw_only=True)
    kernel: Kernel = field(kw_only=True)
    episodes: int = field(kw_only=True)
    spent: int = 0

    def allowance(self) -> int:
        return self.episodes - self.spent

    async def run(self, trials: Sequence[Trial]) -> list[Episode]:
        self.spent += len(trials)
        return await super().run(trials)

    async def admit(self, child: Candidate, parent: Candidate) -> None:
        await self.kernel.admit(child, parent.id)
        await super().admit(child, parent)

    async def once(self, key: object, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        return await super().once([self.arm, key], work)


@dataclass(frozen=True)
class Problem:
    settings: Json
    harness: Harness
    training: Sequence[Task]
    held_out: Sequence[Task]


def banking(path: Path) -> Problem:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    intents = Random(0).sample(sorted({row["category"] for row in rows}), INTENTS)
    rows = [row for row in rows if row["category"] in intents]
    tasks = [Task(id=str(n), input=row["text"], reference=row["category"]) for n, row in enumerate(rows)]
    Random(0).shuffle(tasks)
    harness = _harness("Name the intent of the bank customer's message.", intents)
    return Problem({"scorer": "exact"}, harness, tasks[HELD_OUT:][:TRAINING], tasks[:HELD_OUT])


def babyai() -> Problem:
    tasks = [Task(id=str(seed), setup=seed) for seed in range(HELD_OUT + TRAINING)]
    settings = {"environment": f"{Path(__file__).with_name('terse_babyai.py')}:GoTo", "limits": {"turns": 6}}
    return Problem(settings, _harness(WALK, ["left", "right", "forward"]), tasks[HELD_OUT:], tasks[:HELD_OUT])


def _harness(prompt: str, replies: Sequence[str]) -> Harness:
    harness = graft(seed_harness().with_files({"prompt.md": prompt}), "action", "legal_actions")
    return configure(harness, action_forms=[json.dumps(reply) for reply in replies], action_list="")


@dataclass(frozen=True)
class Contest:
    runtime: Runtime
    store: Store
    problem: Problem
    folder: Path
    episodes: int

    async def result(self, arm: str, seed: int) -> Json:
        path = self.folder / f"{arm}-{seed}.json"
        if not path.exists():
            lab, began = self._lab(arm, seed), time.monotonic()
            start = Candidate(harness=self.problem.harness)
            await self.runtime.kernel.admit(start, None)
            last = start if arm == "start" else await self._train(arm, start, lab)
            figures = {"episodes": lab.spent, "training_s": round(time.monotonic() - began)}
            episodes = await lab.run([Trial(candidate=last, task=task) for task in self.problem.held_out])
            scores = [episode.value or 0.0 for episode in episodes]
            write_whole(path, json.dumps(figures | {"scores": scores, "notes": lab.notes}).encode())
            print(arm, seed, f"{fmean(scores):.3f}", figures, lab.notes, file=sys.stderr)
        return dict(json.loads(path.read_bytes()))

    async def _train(self, arm: str, start: Candidate, lab: StandaloneLab) -> Candidate:
        if (network := self.runtime.network) is None:
            raise SystemExit("Only a local model can be trained.")
        method, _, shown = arm.partition("+")
        recipe = load_recipe(method, {}, self.folder)
        recipe = recipe if recipe.samples == 1 else recipe.but(**SHAPE)
        training = Training(network, recipe, method, Demonstrations(network) if shown else None)
        return next(iter(await training(start, lab)), start)

    def _lab(self, arm: str, seed: int) -> Metered:
        runtime, name, tasks = self.runtime, f"{arm} {seed}", self.problem.training
        # With the arm as its conditions, no arm is spared an episode that another has run.
        runner = Runner(self.store, runtime.executor, runtime.grade, name, "scorer", seed, EPISODES_AT_ONCE)
        given: Json = {"arm": name, "kernel": runtime.kernel, "episodes": self.episodes}
        deal = TaskSampler(tasks, seed).deal
        return Metered(self.store.blobs, seed, 0, lambda update: None, tasks, deal, runner, **given)


async def compare(options: argparse.Namespace) -> Json:
    problem = banking(options.banking) if options.banking else babyai()
    name = "banking" if options.banking else "babyai"
    episodes = options.episodes or EPISODES[name]
    folder = options.work / f"{name}-{digest([options.model, episodes, problem.held_out])[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    project = Project(folder=folder, model={"name": options.model}, **problem.settings)
    with write_store(folder / "store") as store:
        async with (
            open_scoring(project, [*problem.training, *problem.held_out]) as scoring,
            open_runtime(project, store, scoring, CostLimit(None, 0.0)) as runtime,
        ):
            contest = Contest(runtime, store, problem, folder, episodes)
            start = fmean((await contest.result("start", 0))["scores"])
            runs = {
                arm: [await contest.result(arm, seed) for seed in options.seeds]
                for arm in options.arms or ARMS[name]
            }
    shutil.rmtree(store.folder)
    return {"model": options.model, "start": start, "methods": ranked(runs)}


def ranked(runs: dict[str, list[Json]]) -> Json:
    """The methods, best first. `behind` is the paired interval of the gap to the best, over tasks."""
    by_task = {
        arm: [fmean(scores) for scores in zip(*(run["scores"] for run in its), strict=True)]
        for arm, its in runs.items()
    }
    order = sorted(runs, key=lambda arm: -fmean(by_task[arm]))
    return {
        arm: {
            "score": fmean(by_task[arm]),
            "seeds": [fmean(run["scores"]) for run in runs[arm]],
            "behind": paired(by_task[arm], by_task[order[0]]).interval,
            "training_s": fmean(run["training_s"] for run in runs[arm]),
        }
        for arm in order
    }


def _row(arm: str, result: Json) -> str:
    seeds = ", ".join(f"{100 * score:.0f}" for score in result["seeds"])
    behind = " to ".join(f"{100 * end:+.1f}" for end in result["behind"])
    return f"| `{arm}` | {result['score']:.1%} | {seeds} | {behind} | {result['training_s']:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--banking", type=Path, help="Banking77's train.csv. Without it, the task is BabyAI")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, help="for each method and seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of training")
    parser.add_argument("--arms", nargs="+", help="methods, each perhaps followed by +references")
    parser.add_argument("--further", dest="arms", action="store_const", const=FURTHER.split(), help="losses")
    parser.add_argument("--work", type=Path, default=Path(".coadapt/train_methods"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    result = asyncio.run(compare(options))
    lines = [f"The start scores {result['start']:.1%} on {HELD_OUT} held-out tasks.\n"]
    lines += ["| Method | Score | Seeds | Behind the best | Seconds |", "|---|--:|---|---|--:|"]
    lines += [_row(arm, figures) for arm, figures in result["methods"].items()]
    print(json.dumps(result) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
