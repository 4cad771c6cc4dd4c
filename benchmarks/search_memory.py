"""Whether a search's memory saves episodes on a second project, and whether a harness suits a second model.

    python benchmarks/search_memory.py DATA --work runs/memory

It evolves the harness alone, from the remedy library, on BFCL's simple tasks. It then evolves on BFCL's
parallel tasks twice, with and without that memory, on the same splits and budget. It counts the episodes that
each took to reach the lower of their two final validation scores. Last, it runs the first winner's harness
under a second model. The same command resumes.
"""

import argparse
import json
import tempfile
from pathlib import Path

import coadapt
from coadapt.core.history import Gated, Selected
from coadapt.store.database import read_store
from coadapt.taskset import read_tasks

REPLY_TOKENS = {"simple_python": 64, "parallel": 128}


def project(options: argparse.Namespace, name: str, tasks: str, memory: str | bool) -> coadapt.Project:
    path = options.data / f"BFCL_v4_{tasks}.json"
    rows = read_tasks(path, path.with_suffix(".answers.json"))[: options.tasks]
    return coadapt.Project(
        rows,
        scorer="tool_calls",
        model={"name": options.model} | ({"url": options.url} if options.url else {}),
        search={"memory": memory},
        limits={"reply_tokens": REPLY_TOKENS[tasks], "model_calls": 2},
        budget={"episodes": options.episodes},
        seed=options.seed,
        folder=options.work / name,
    )


def curve(project: coadapt.Project) -> list[tuple[int, float]]:
    """The episodes spent and the agent's validation score, at each promotion."""
    with read_store(project.store) as store:
        events = [entry.event for entry in store.runs()[-1].history()]
    points, latest = [], dict[str, tuple[int, float]]()
    for event in events:
        if isinstance(event, Selected):
            latest = {its.candidate: (event.spent, its.score) for its in event.standings}
        elif isinstance(event, Gated) and event.promoted:
            points.append(latest[event.candidate])
    return points


def measure(options: argparse.Namespace) -> None:
    memory = str((options.work / "memory.sqlite").absolute())
    projects = {
        "simple": project(options, "simple", "simple_python", memory),
        "with": project(options, "with", "parallel", memory),
        "without": project(options, "without", "parallel", False),
    }
    curves = {}
    for name, its in projects.items():
        result = coadapt.evolve(its, only="harness")
        curves[name] = curve(its)
        shown = {"before", "after", "interval", "verdict", "test_tasks", "episodes", "minutes", "notes"}
        print(
            json.dumps({"run": name, **result.model_dump(include=shown), "curve": curves[name]}), flush=True
        )
    compared = {name: curves[name] for name in ("with", "without")}
    # An arm that promoted nothing never reaches the other's score, and is shown as null.
    target = min((points[-1][1] for points in compared.values() if points), default=0.0)
    reached = {
        name: next((spent for spent, score in points if score >= target), None)
        for name, points in compared.items()
    }
    print(json.dumps({"validation score": target, "episodes to reach it": reached}), flush=True)
    if outlook := coadapt.explain(projects["simple"], samples=0, model=options.second).outlook:
        print(outlook.model_dump_json(include={"transfer", "ceiling"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds BFCL's files, each with its .answers.json")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--second", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--url", help="a server of both models, if they are not to run here")
    parser.add_argument("--tasks", type=int, default=80, help="how many of each file's tasks to use")
    parser.add_argument("--episodes", type=int, default=120, help="the budget of each search")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, help="keep the projects here, so that a second call resumes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.work = options.work or Path(scratch)
        options.work.mkdir(parents=True, exist_ok=True)
        measure(options)


if __name__ == "__main__":
    main()
