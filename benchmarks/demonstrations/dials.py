"""One agent with two dials, against five that are each trained for one setting, on as many episodes."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.demonstrations.bench import Bench, Json, example, main, open_bench
from coadapt.core.candidate import Candidate
from coadapt.core.task import Task
from coadapt.stats.front import hypervolume
from examples.dials.score import score

EPISODES, HELD_OUT = 1280, 40
SETTINGS = [{"brief": 1 - warm, "warm": warm} for warm in (0, 0.25, 0.5, 0.75, 1)]


def at(setting: dict[str, float], tasks: Sequence[Task]) -> list[Task]:
    return [task.but(dials=setting) for task in tasks]


async def front(bench: Bench, agents: Sequence[Candidate], tasks: Sequence[Task]) -> Json:
    points = []
    for agent, setting in zip(agents, SETTINGS, strict=True):
        scores = [one.score for one in await bench.run(agent, at(setting, tasks)) if one.score]
        points.append([round(fmean(one.parts[name] for one in scores), 3) for name in setting])
    return {"points": points, "hypervolume": hypervolume(points)}


async def compare(work: Path, seed: int) -> Json:
    async with open_bench(example("dials", work, seed=seed, scorer=score)) as bench:
        splits = bench.project.splits()
        agents = {
            "start": [bench.start] * len(SETTINGS),
            "dials": [await bench.train("clp", splits.train, EPISODES)] * len(SETTINGS),
            "apart": [
                await bench.train("clp", at(one, splits.train), EPISODES // len(SETTINGS)) for one in SETTINGS
            ],
        }
        return {name: await front(bench, its, splits.test[:HELD_OUT]) for name, its in agents.items()}


if __name__ == "__main__":
    main(__doc__, lambda work, seed: asyncio.run(compare(work, seed)))
