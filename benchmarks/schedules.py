"""The schedules at an equal budget of episodes, harness and weights together, through `coadapt.evolve`.

Only the schedule differs: its order of phases, rounds, children, survivors and choice of tasks. Every arm
edits from the remedy library alone and trains by `rft` with references, since a model this small writes no
harness and gives GRPO little to learn from. `safeevolve` is left out: with no rules, nothing is unsafe.

The tasks that `evolve` seals with seed 0 are left out altogether, because this chooses the default. The rest
are split again, and every winner is scored on the same held-out part. The same command resumes.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import coadapt
from coadapt.core.record import digest
from coadapt.core.result import Result
from coadapt.stats import mean_interval, paired
from coadapt.store.blobs import write_whole
from coadapt.store.database import read_store
from coadapt.taskset import guess_scorer, read_tasks, split_tasks

DEFAULT = "harnessforge"
ARMS = {
    DEFAULT: 'method = "harnessforge"',
    "whale": 'method = "whale"',
    "whale-adaptive": 'method = "whale"\nschedule = "until_stalled"',
    "self-hpo": 'method = "self-hpo"',
}
PROJECT = """
tasks = {{ train = "../train.jsonl", validation = "../validation.jsonl", test = "../test.jsonl" }}
scorer = "{scorer}"
seed = {seed}
[model]
name = {model}
[search]
{arm}
proposers = ["remedies"]
[train]
method = "rft"
[limits]
reply_tokens = {reply_tokens}
[budget]
episodes = {episodes}
"""

Json = dict[str, Any]


def write_splits(options: argparse.Namespace) -> tuple[Path, str]:
    """The folder that holds the three files, and the scorer that suits them."""
    whole = split_tasks(read_tasks(options.tasks), seed=0)
    unsealed = sorted([*whole.train, *whole.validation], key=lambda task: digest(["schedules", task.id]))
    if len(unsealed) < options.held_out + options.validation + 4:
        raise SystemExit(f"Only {len(unsealed)} tasks are not sealed. Lower --held-out or --validation.")
    test, rest = unsealed[: options.held_out], unsealed[options.held_out :]
    validation, train = rest[: options.validation], rest[options.validation :][: options.train]
    parts = {"train": train, "validation": validation, "test": test}
    folder = options.work / digest([parts, options.model, options.episodes, options.reply_tokens])[:12]
    for name, tasks in parts.items():
        lines = (task.model_dump_json(exclude_defaults=True) + "\n" for task in tasks)
        write_whole(folder / f"{name}.jsonl", "".join(lines).encode())
    return folder, guess_scorer(whole.tasks)


def run_arm(folder: Path, arm: str, seed: int, scorer: str, options: argparse.Namespace) -> Json:
    """A seed's arms share one store, so that the start's episodes are run once. Each is charged for them."""
    project = folder / f"seed-{seed}"
    given = vars(options) | {"model": json.dumps(options.model), "arm": ARMS[arm], "seed": seed}
    write_whole(project / "coadapt.toml", PROJECT.format(scorer=scorer, **given).encode())
    result = coadapt.evolve(project)
    scores, searched = read_run(project, result)
    print(f"{arm}, seed {seed}: {result.before:.1%} to {result.after:.1%}", file=sys.stderr)
    figures = result.model_dump(mode="json", include={"before", "after", "cells", "minutes"})
    return figures | {"seed": seed, "episodes": searched, "scores": scores}


def read_run(project: Path, result: Result) -> tuple[dict[str, float], int]:
    """The winner's score on each held-out task, and the episodes of the search."""
    with read_store(project / ".coadapt") as store:
        run = next(run for run in store.runs() if run.result() == result)
        tested = run.trials("test", result.winner)
        scores = {row.task: row.value for row in tested if row.value is not None}
        return scores, sum(row.split != "test" for row in run.trials())


def compare(options: argparse.Namespace) -> Json:
    folder, scorer = write_splits(options)
    arms = list(dict.fromkeys([DEFAULT, *options.arms]))
    runs: dict[str, list[Json]] = {arm: [] for arm in arms}
    for seed in range(options.seeds):
        for arm in arms:
            runs[arm].append(run_arm(folder, arm, seed, scorer, options))
    scores = {arm: [run.pop("scores") for run in runs[arm]] for arm in arms}
    tasks = sorted(set.intersection(*(set(each) for its in scores.values() for each in its)))
    means = {
        arm: [sum(each[task] for each in its) / len(its) for task in tasks] for arm, its in scores.items()
    }
    schedules: Json = {
        arm: {
            "score": sum(means[arm]) / len(tasks),
            "interval": mean_interval(means[arm]),
            "against_default": paired(means[DEFAULT], means[arm]).model_dump() if arm != DEFAULT else None,
            "runs": runs[arm],
        }
        for arm in arms
    }
    about = {"model": options.model, "episodes": options.episodes, "held_out": len(tasks)}
    return about | {"schedules": schedules, "best": max(arms, key=lambda arm: schedules[arm]["score"])}


def row(arm: str, figures: Json) -> str:
    low, high = figures["interval"]
    lead, spent = figures["against_default"], [run["episodes"] for run in figures["runs"]]
    ahead = lead and "{:+.1f} ({:+.1f} to {:+.1f})".format(
        *(100 * x for x in (lead["gain"], *lead["interval"]))
    )
    score = f"{figures['score']:.1%} ({low:.1%} to {high:.1%})"
    return f"| `{arm}` | {score} | {ahead or ''} | {sum(spent) / len(spent):.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="such as BFCL's simple_python, or Banking77")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, default=400, help="for each schedule's search")
    parser.add_argument("--train", type=int, default=140, help="the most tasks for training")
    parser.add_argument("--validation", type=int, default=60)
    parser.add_argument("--held-out", type=int, default=80)
    parser.add_argument("--reply-tokens", type=int, default=64)
    parser.add_argument("--seeds", type=int, default=1, help="runs of each schedule, averaged task by task")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--work", type=Path, default=Path(".coadapt/schedules"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    result = compare(options)
    head = f"| Schedule | Score, with its 95% interval | Points ahead of `{DEFAULT}` | Episodes |"
    table = [head, "|---|---|---|--:|", *(row(*item) for item in result["schedules"].items())]
    print(json.dumps(result) if options.json else "\n".join(table))


if __name__ == "__main__":
    main()
