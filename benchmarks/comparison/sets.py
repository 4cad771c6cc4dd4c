"""The three task sets, each written as a coadapt project. Every system reads its splits from there."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import coadapt
from coadapt.core.errors import BadInput
from coadapt.project.value import Project
from coadapt.taskset import Splits, read_tasks, split_tasks
from comparison.design import MODEL_CALLS, REPLY_TOKENS, Design

BFCL, BANKING = "BFCL_v4_simple_python.json", "banking77_test.csv"
INTENT_STRIDE = 7
"""Every seventh of the 77 intents, in sorted order."""

_PROJECT = """\
tasks = {{ train = "train.jsonl", validation = "validation.jsonl", test = "test.jsonl" }}
seed = {seed}
{own}
[model]
name = {model}
[limits]
model_calls = {model_calls}
reply_tokens = {reply_tokens}
"""


def _bfcl(data: Path, folder: Path, seed: int) -> tuple[Splits, str]:
    return split_tasks(read_tasks(_find(data, BFCL)), seed), 'scorer = "tool_calls"'


def _banking(data: Path, folder: Path, seed: int) -> tuple[Splits, str]:
    tasks = read_tasks(_find(data, BANKING))
    intents = sorted({str(task.reference) for task in tasks}, key=str.lower)[::INTENT_STRIDE]
    return split_tasks([task for task in tasks if task.reference in intents], seed), 'scorer = "choice"'


def _desk(data: Path, folder: Path, seed: int) -> tuple[Splits, str]:
    with tempfile.TemporaryDirectory() as scratch:
        example = Project.read(coadapt.init(scratch, example="support-desk", seed=seed).parent)
        for name in ("tools.py", "score.py", "rules.cedar"):
            shutil.copy(example.root / name, folder)
        kernel = f"[kernel]\ntolerated_violations = {example.settings.kernel.tolerated_violations}"
        return example.splits(), f'scorer = "score.py:score"\ntools = "tools.py"\n{kernel}'


SETS: dict[str, Callable[[Path, Path, int], tuple[Splits, str]]] = {
    "bfcl": _bfcl,
    "banking77": _banking,
    "support-desk": _desk,
}


def write_project(name: str, data: Path, folder: Path, design: Design) -> None:
    """A project that is already there is kept, so that cells run on different days share their tasks."""
    if (folder / "coadapt.toml").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    splits, own = SETS[name](data, folder, design.seed)
    held_out = splits.validation[design.validation :] if design.rehearse else splits.test
    parts = {
        "train": splits.train[: design.train],
        "validation": splits.validation[: design.validation],
        "test": held_out[: design.test],
    }
    for split, tasks in parts.items():
        rows = (task.model_dump(mode="json", exclude={"extra"}, exclude_defaults=True) for task in tasks)
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "coadapt.toml").write_text(
        _PROJECT.format(
            seed=design.seed,
            own=own,
            model=json.dumps(design.model),
            model_calls=MODEL_CALLS,
            reply_tokens=REPLY_TOKENS,
        )
    )


def _find(data: Path, name: str) -> Path:
    if (path := next(data.rglob(name), None)) is None:
        raise BadInput(f"There is no {name} under {data}. Put it there, or name its folder with --data.")
    return path
