"""The main training methods at an equal budget of episodes, from one harness on one task file.

The harness is fixed: compact signatures, Python calls under a grammar, and three worked examples. The tasks
that `evolve` seals with seed 0 are left out altogether. Half of the rest are trained on, and each method's
last weights are scored greedily on the other half, with no selection and no gate.

Episodes go through the runner and kernel of `evolve`, and updates through its trainer. Nothing is tuned: a
method has its recipe's settings, but that all which learn from samples take the same tasks in the same order,
eight for an update and four samples of each. Results are stored under `--work`, so the command resumes.
"""

import argparse
import asyncio
import json
import shutil
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coadapt.core.candidate import Candidate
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
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.proposals import apply
from coadapt.taskset import split_tasks
from coadapt.training.data.demonstrations import Demonstrations
from coadapt.training.improver import Training
from coadapt.training.recipe import load_recipe

WITH_REFERENCES = "rft+references"
# `turn-ppo` is `ppo` on one turn, `gae` is a part of it, and `on-policy-distill` needs a second model.
ARMS = [WITH_REFERENCES, "rft", "grpo", "apa", "dpo", "ppo", "apa-critic", "rloo", "kto", "gspo", "awr"]
ARMS += ["drop-flat-groups", "kl-penalty", "ipo", "rpo", "tr-dpo"]
SHAPE: JsonObject = {"samples": 4, "tasks_per_update": 8}
COURSE = ["compact-tools", "call-grammar", "call-first", "fixed-examples"]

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
class Contest:
    runtime: Runtime
    store: Store
    training: Sequence[Task]
    held_out: Sequence[Task]
    folder: Path
    options: argparse.Namespace

    async def start(self) -> Candidate:
        lab, seed = self._lab("start"), Candidate(harness=seed_harness())
        case = RemedyInput(
            self.training, (), frozenset({"grammar"}), (), await examples.collect(seed, (), lab)
        )
        start = Candidate(harness=apply(seed.harness, COURSE, case).harness)
        await self.runtime.kernel.admit(start, None)
        return start

    async def result(self, arm: str, start: Candidate) -> Json:
        path = self.folder / f"{arm}.json"
        if not path.exists():
            lab, began = self._lab(arm), time.monotonic()
            last = start if arm == "start" else await self._train(arm, start, lab)
            figures = {"episodes": lab.spent, "updates": len(lab.history), "notes": lab.notes}
            figures["training_s"] = round(time.monotonic() - began)
            episodes = await lab.run([Trial(candidate=last, task=task) for task in self.held_out])
            write_whole(path, json.dumps(figures | {"scores": [e.value for e in episodes]}).encode())
        return dict(json.loads(path.read_bytes()))

    async def _train(self, arm: str, start: Candidate, lab: StandaloneLab) -> Candidate:
        if (network := self.runtime.network) is None:
            raise SystemExit("Only a local model can be trained.")
        method, shown = arm.partition("+")[0], arm == WITH_REFERENCES
        recipe = load_recipe(method, {} if shown else SHAPE, self.folder)
        training = Training(network, recipe, method, Demonstrations(network) if shown else None)
        return next(iter(await training(start, lab)), start)

    def _lab(self, arm: str) -> Metered:
        runtime, seed = self.runtime, self.options.seed
        # With the arm as its conditions, no arm is spared an episode that another has run.
        runner = Runner(
            self.store, runtime.executor, runtime.grade, arm, "tool_calls", seed, EPISODES_AT_ONCE
        )
        deal = TaskSampler(self.training, seed).deal
        given: Json = {"arm": arm, "kernel": runtime.kernel, "episodes": self.options.episodes}
        return Metered(self.store.blobs, seed, 0, lambda update: None, self.training, deal, runner, **given)


async def compare(options: argparse.Namespace) -> Json:
    tasks = str(options.tasks.resolve())
    folder = options.work / digest([tasks, options.model, options.episodes, options.seed])[:12]
    settings = (
        f'tasks = {json.dumps(tasks)}\nscorer = "tool_calls"\n[model]\nname = {json.dumps(options.model)}'
    )
    write_whole(folder / "coadapt.toml", settings.encode())
    project, arms = Project.read(folder), {}
    whole = project.splits()
    unsealed = split_tasks([*whole.train, *whole.validation], seed=0)
    held_out = [*unsealed.validation, *unsealed.test][: options.held_out]
    folder /= f"on-{len(held_out)}"
    with write_store(folder / "store") as store:
        async with (
            open_scoring(project, unsealed.tasks) as scoring,
            open_runtime(project, store, scoring, CostLimit(None, 0.0)) as runtime,
        ):
            contest = Contest(runtime, store, unsealed.train, held_out, folder, options)
            start = await contest.start()
            before = (await contest.result("start", start))["scores"]
            for arm in options.arms:
                result = await contest.result(arm, start)
                arms[arm] = paired(before, result.pop("scores")).model_dump() | result
                print(_row(arm, arms[arm]), file=sys.stderr)
    shutil.rmtree(store.folder)
    start_score = sum(before) / len(before)
    return {"model": options.model, "held_out": len(held_out), "start": start_score, "methods": arms}


def _row(arm: str, result: Json) -> str:
    low, high = (100 * end for end in result["interval"])
    cells = [f"`{arm}`", f"{result['after']:.1%}", f"{100 * result['gain']:+.1f} ({low:+.1f} to {high:+.1f})"]
    return f"| {' | '.join([*cells, str(result['episodes']), str(result['training_s'])])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="a file of tasks with their own tools, such as BFCL's")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, default=192, help="for each method")
    parser.add_argument("--held-out", type=int, help="score on only this many tasks")
    parser.add_argument("--seed", type=int, default=0, help="of training, and not of the split")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--work", type=Path, default=Path(".coadapt/train_methods"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    result = asyncio.run(compare(options))
    lines = [f"The start scores {result['start']:.1%} on {result['held_out']} held-out tasks.\n"]
    lines += [
        "| Method | Score | Gain, with its 95% interval | Episodes | Seconds |",
        "|---|--:|---|--:|--:|",
    ]
    lines += [_row(arm, figures) for arm, figures in result["methods"].items()]
    print(json.dumps(result) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
