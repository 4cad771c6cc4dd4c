"""Two roles learn the prisoner's dilemma by `grpo` and by `advantage-alignment`, and then play it sampled."""

import asyncio
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from benchmarks.demonstrations.bench import Json, example, main, open_bench
from coadapt.core.episode import Episode

EPISODES = 640


def conduct(episodes: Sequence[Episode]) -> Json:
    """How often a role shares: in all, and after each move of its partner."""
    moves, after = [], {True: list[bool](), False: list[bool]()}
    for episode in episodes:
        shared = [step.reply.message.content == "share" for step in episode.model_steps]
        moves += shared
        for (ann, bob), later in pairwise(zip(shared[::2], shared[1::2], strict=True)):
            after[bob].append(later[0])
            after[ann].append(later[1])
    answers = {"after_share": after[True], "after_keep": after[False]}
    return {"shares": fmean(moves)} | {name: fmean(its) if its else None for name, its in answers.items()}


async def compare(work: Path, seed: int) -> Json:
    async with open_bench(example("dilemma", work, seed=seed, train={"tasks_per_update": 4})) as bench:
        tasks, agents = list(bench.project.splits().tasks), {"start": bench.start}
        for method in ("grpo", "advantage-alignment"):
            agents[method] = await bench.train(method, tasks, EPISODES)
        return {name: conduct(await bench.run(agent, tasks, 0.8)) for name, agent in agents.items()}


if __name__ == "__main__":
    main(__doc__, lambda work, seed: asyncio.run(compare(work, seed)))
