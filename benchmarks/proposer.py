"""The share of a real model's proposals that pass every check and the smoke test, in each form of edit.

    python benchmarks/proposer.py BFCL_v4_simple_python.json

Each form gets one `evolve` run on the first tasks of the file, which is stopped once the proposals are in.
"""

import argparse
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import coadapt
from coadapt.core.history import Born, Event, Rejected
from coadapt.store.database import read_store
from coadapt.store.progress import Progress

TASKS = 32
PROJECT = """
tasks = "tasks.json"
references = "answers.json"
scorer = "tool_calls"
seed = {seed}
[model]
name = "{agent}"
[proposer]
name = "{proposer}"
max_tokens = {max_tokens}
cache_gb = 4
[search]
method = "harnessforge"
rounds = 1
children = {proposals}
proposers = [{{ use = "revise", form = "{form}", repairs = 0, tasks = 3 }}]
[limits]
reply_tokens = 64
model_calls = 2
[budget]
episodes = {episodes}
"""
MAX_TOKENS = {"prompt": 160, "files": 512}


class Proposed(Exception):
    """All that follows is selection, which is not measured here."""


def stop_at_selection(progress: Progress) -> None:
    if progress.phase == "selection":
        raise Proposed


def propose(options: argparse.Namespace, form: str, folder: Path) -> list[Event]:
    folder.mkdir(parents=True, exist_ok=True)
    answers = options.tasks.with_suffix(".answers.json")
    for source, name in ((options.tasks, "tasks.json"), (answers, "answers.json")):
        (folder / name).write_text("\n".join(source.read_text().splitlines()[:TASKS]))
    settings = {"form": form, "max_tokens": MAX_TOKENS[form], "episodes": 50 * options.proposals}
    (folder / "coadapt.toml").write_text(PROJECT.format_map(vars(options) | settings))
    with suppress(Proposed):
        coadapt.evolve(folder, only="harness", on_progress=stop_at_selection)
    with read_store(folder / ".coadapt") as store:
        return [entry.event for entry in store.runs()[-1].history()]


def tally(events: list[Event]) -> dict[str, object]:
    valid = [event.edits[0].diff for event in events if isinstance(event, Born) and event.edits]
    reasons = {event.reason for event in events if isinstance(event, Rejected)}
    return {"valid": len(valid), "reasons": sorted(reasons), "diffs": valid}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="BFCL's file, with its .answers.json beside it")
    parser.add_argument("--proposer", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--agent", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--forms", nargs="+", choices=MAX_TOKENS, default=list(MAX_TOKENS))
    parser.add_argument("--proposals", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, help="keep the projects here, so that a second call resumes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for form in options.forms:
            events = propose(options, form, (options.work or Path(scratch)) / form)
            print(json.dumps({"form": form, "proposals": options.proposals, **tally(events)}), flush=True)


if __name__ == "__main__":
    main()
