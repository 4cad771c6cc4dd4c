"""What ten times the tasks, the episodes or the context costs in one GRPO step.

A step needs one pass over each token of its prefix tree, so `growth` is the time for each such token, over
that of the small step. Each size runs in a fresh process, after the small step as a warm-up.
"""

import argparse
import json
import random

from stepping import with_coadapt
from stepping.job import Figures, Setup, Step, rounded
from stepping.turns import take_turns

SIZES = {"small": (1, 4, 16), "tasks": (10, 4, 16), "episodes": (1, 40, 16), "context": (1, 4, 160)}
"""Tasks, samples of each, and sentences of about twelve tokens in a prompt."""
NEW_TOKENS = 24


def step_of(name: str, seed: int) -> Step:
    (tasks, samples, sentences), chance = SIZES[name], random.Random(seed)
    texts = [
        " ".join(f"Order {chance.randrange(1000, 9999)} has not yet been sent." for _ in range(sentences))
        for _ in range(tasks)
    ]
    chats = [[{"role": "user", "content": f"{text} Write a long letter about these."}] for text in texts]
    return Step(name, chats, samples, NEW_TOKENS)


def measure(setup: Setup, name: str) -> Figures:
    steps = [step_of("small", 0), step_of(name, 1)]
    _warm_up, timed = take_turns(setup, steps, {"coadapt": with_coadapt.take_steps})
    return {key: timed["coadapt"][key] for key in ("seconds", "tree_tokens", "peak_gb")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=Setup().model)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = {name: measure(Setup(options.model), name) for name in SIZES}
    pace = {name: figures["seconds"] / figures["tree_tokens"] for name, figures in results.items()}
    results = {name: rounded(results[name] | {"growth": pace[name] / pace["small"]}) for name in SIZES}
    if options.json:
        print(json.dumps(results))
    else:
        for name, figures in results.items():
            print(f"{name:<9}", *(f"{key}={value:g}" for key, value in figures.items()))


if __name__ == "__main__":
    main()
