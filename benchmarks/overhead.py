"""What an episode costs beside its model: sandbox, gateway, kernel, scorer and store.

The demo's tasks are run twice through the code that `evolve` uses: with the real model, and then with an
instant one that repeats the real one's replies. `ratio` is the real time over the instant time.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import coadapt
from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability, Model, Reply, Request
from coadapt.core.episode import Episode
from coadapt.core.lab import Trial
from coadapt.evaluation.runner import Runner
from coadapt.loop.budget import Budget, Meter
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.state import RunState
from coadapt.models.hosted import CostLimit
from coadapt.project.agents import EPISODES_AT_ONCE
from coadapt.project.value import Project, store_of
from coadapt.runtime.runtime import open_runtime
from coadapt.runtime.scoring import open_scoring
from coadapt.store.database import write_store
from coadapt.store.run import Header
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.proposals import apply

COURSE = ["compact-tools", "copy-arguments", "call-first", "fixed-examples"]


class Echo:
    """A back end that already knows every reply, by the seed of its request."""

    abilities: frozenset[Ability] = frozenset()
    requests = 0

    def __init__(self, episodes: list[Episode]) -> None:
        self._replies = {step.request.seed: step.reply for e in episodes for step in e.model_steps}

    def model(self, weights: Path | None = None) -> Model:
        return self._answer

    async def _answer(self, request: Request) -> Reply:
        return self._replies[request.seed]


async def timed(state: RunState, trials: list[Trial]) -> tuple[float, list[Episode]]:
    started = time.perf_counter()
    episodes = await state.episodes(trials, "train")
    return (time.perf_counter() - started) / len(trials), episodes


async def measure(project: Project, episodes: int, repeats: int) -> list[tuple[float, float]]:
    """Seconds for each episode with the real model and with the instant one. The first pair is a warm-up."""
    tasks, start = project.splits().train, Candidate(harness=project.harness())
    with write_store(store_of(project.root)) as store:
        async with (
            open_scoring(project, tasks) as scorer,
            open_runtime(project, store, scorer, CostLimit()) as runtime,
        ):
            run = store.open_run(Header(inputs={}, settings={}, start=start.id, tasks={}, started=""))
            meter = Meter(run, Budget(episodes=10**6), lambda: (0.0, 0, 0.0), lambda progress: None)
            real = RunState(
                Runner(store, runtime.executor, runtime.grade, "real", "scorer", 0, EPISODES_AT_ONCE),
                run,
                meter,
            )
            lab = RunLab(real, runtime.kernel, TaskSampler(tasks, 0), runtime.executor.backend.abilities)
            await lab.admit(start, None)
            case = RemedyInput(tasks, lab.tools, lab.abilities, (), await examples.collect(start, (), lab))
            agent = Candidate(harness=apply(start.harness, COURSE, case).harness)
            await lab.admit(agent, start)
            pairs = []
            for _ in range(repeats + 1):
                trials = [Trial(candidate=agent, task=task) for task in lab.draw(episodes)]
                real_s, played = await timed(real, trials)
                # The decoders hold the real back end, and would answer in the echo's place.
                echoing = replace(runtime.executor, backend=Echo(played), decoders=None)
                instant = replace(real, runner=replace(real.runner, execute=echoing, conditions="instant"))
                asked = runtime.executor.backend.requests
                pairs.append((real_s, (await timed(instant, trials))[0]))
                if runtime.executor.backend.requests != asked:
                    raise SystemExit("The real model answered in the instant one's place.")
            return pairs[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        coadapt.init(folder, example="support-desk")
        pairs = asyncio.run(measure(Project.read(folder), options.episodes, options.repeats))
    ratio = statistics.median(real / instant for real, instant in pairs)
    real_ms, instant_ms = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
    if options.json:
        print(
            json.dumps({"ratio": ratio, "share": 1 / ratio, "episode_ms": real_ms, "overhead_ms": instant_ms})
        )
    else:
        print(f"{instant_ms:.1f} ms of a {real_ms:.0f} ms episode is overhead: {1 / ratio:.1%}.")


if __name__ == "__main__":
    main()
