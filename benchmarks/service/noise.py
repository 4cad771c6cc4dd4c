"""How many deployments ever change their agent, when their feedback says nothing of the requests.

    python -m benchmarks.service.noise [--deployments 100] [--runs 5]

The agent picks one of four labels by a hash of its prompt and the request, so each edit draws all its answers
anew. The start gives no label for three requests in ten, so every edit guesses better. Deployments take
turns among three kinds of feedback:

| Kind | Feedback on a reply |
|---|---|
| `labels` | A right answer that is drawn at random, with one label as common as the others together |
| `corrections` | A right answer that is drawn at random from the labels other than the reply |
| `mixed` | A thumb up, a thumb down or a random label, each in a third of the cases |
"""

import argparse
import json
import logging
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import coadapt
from coadapt.core.chat import Message
from coadapt.core.traffic import Exchange, Feedback
from coadapt.traffic.log import open_log

LABELS, START, RATED = ("north", "east", "south", "west"), "Answer.", 200
KINDS = ("labels", "corrections", "mixed")


def agent(request: str, files: dict[str, str]) -> str:
    generator = Random(files["prompt.md"] + request)
    return "Unsure." if files["prompt.md"] == START and generator.random() < 0.3 else generator.choice(LABELS)


def noise(kind: str, reply: str, generator: Random) -> Feedback:
    if kind == "labels":
        return Feedback(reference=generator.choices(LABELS, (3, 1, 1, 1))[0])
    if kind == "corrections":
        return Feedback(reference=generator.choice([label for label in LABELS if label != reply]))
    return generator.choice(
        [Feedback(score=1), Feedback(score=0), Feedback(reference=generator.choice(LABELS))]
    )


def deployment(seed: int, runs: int, folder: Path) -> list[coadapt.Result]:
    """The results of its runs, up to the first that changes the agent."""
    kind, generator, results = KINDS[seed % len(KINDS)], Random(seed), list[coadapt.Result]()
    project = coadapt.Project(
        agent=agent,
        editable={"prompt.md": START},
        proposer=lambda request: {"prompt.md": f"Answer well. Version {request.seed}.\n"},
        budget={"episodes": 200},
        seed=seed,
        folder=folder,
    )
    for run in range(runs):
        with open_log(project.store) as log, log.together():
            for number in range(RATED):
                asked = Message(role="user", content=f"request {seed}-{run}-{number}")
                reply = Message(role="assistant", content=agent(asked.content, {"prompt.md": START}))
                log.add([Exchange(id=asked.content, time_s=time.time(), messages=(asked,), reply=reply)])
                log.add_feedback(asked.content, noise(kind, reply.content, generator))
        results.append(coadapt.evolve(project))
        if results[-1].verdict == "improved":
            break
    return results


def count(seed: int, runs: int) -> dict[str, int]:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        results = deployment(seed, runs, Path(folder))
    return {
        "runs": len(results),
        "winners_tested": sum(result.cells.harness is not None for result in results),
        "changed": results[-1].verdict == "improved",
        "changed_by_the_interval_alone": any(result.interval[0] > 0 for result in results),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--deployments", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5)
    arguments, counts = parser.parse_args(), Counter[str]()
    with ProcessPoolExecutor() as pool:
        for found in pool.map(partial(count, runs=arguments.runs), range(arguments.deployments)):
            counts.update(found)
    print(json.dumps({"deployments": arguments.deployments, **counts}))


if __name__ == "__main__":
    main()
