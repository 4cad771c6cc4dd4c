"""The search merges the calls of a three-role desk, on the messages of eight of Banking77's intents."""

import asyncio
import csv
from pathlib import Path
from random import Random
from statistics import fmean, median

import coadapt
from benchmarks.demonstrations.bench import EXAMPLES, Json, example, main, open_bench
from coadapt.taskset import read_tasks


def merge(work: Path, banking: Path, seed: int) -> Json:
    queues = {task.reference for task in read_tasks(EXAMPLES / "openai-sdk" / "tasks.csv")}
    with banking.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["category"] in queues]
    tasks = [{"input": row["text"], "reference": row["category"]} for row in Random(seed).sample(rows, 160)]
    splits = {"train": tasks[:60], "validation": tasks[60:100], "test": tasks[100:]}
    project = example("desk-team", work, tasks=splits, seed=seed)
    result = coadapt.evolve(project, only="harness")
    return {"verdict": result.verdict} | asyncio.run(_measured(project, result.winner))


async def _measured(project: coadapt.Project, winner: str) -> Json:
    """The episodes run one at a time, so that their durations are latencies."""
    async with open_bench(project) as bench:
        await bench.runtime.kernel.admit(merged := bench.store.candidate(winner), None)
        found: Json = {"plan": merged.harness.files.get("team.json")}
        for name, agent in {"before": bench.start, "after": merged}.items():
            episodes = [(await bench.run(agent, [task]))[0] for task in project.splits().test]
            found[name] = {
                "score": fmean(one.value or 0 for one in episodes),
                "tokens": fmean(one.usage.tokens for one in episodes),
                "seconds": median(one.duration_s for one in episodes),
            }
        return found


if __name__ == "__main__":
    main(__doc__, merge, banking="Banking77's train.csv")
