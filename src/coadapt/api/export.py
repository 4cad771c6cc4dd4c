"""Take an agent away, in forms that need no coadapt."""

import json
import shutil
import tempfile
from pathlib import Path

from coadapt.api.status import result_of
from coadapt.core.errors import BadInput
from coadapt.core.record import JsonObject
from coadapt.project.agents import standalone_files
from coadapt.project.choosing import ChosenAgent, choose_agent, require_adapter
from coadapt.project.value import PathLike, store_of
from coadapt.runtime.backends import require_torch
from coadapt.store.database import Store, read_store

FORMAT = 1


def export(folder: PathLike = ".", *, to: PathLike, agent: str | None = None, run: str | None = None) -> Path:
    """Write `harness/`, `agent.json` and, if there are new weights, a PEFT `adapter/` into a new folder.

    `agent` and `run` choose another agent than the current one.
    """
    target = Path(to)
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise BadInput(f"{target} is not an empty folder. Choose another, so that nothing is overwritten.")
    with read_store(store_of(folder)) as store:
        choice = choose_agent(store, agent, run)
        require_adapter(store, choice)
        candidate, model, about = choice.candidate, choice.run.header.model, _about(store, choice)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
            draft = Path(scratch) / "export"
            (draft / "harness").mkdir(parents=True)
            write_files(draft / "harness", standalone_files(candidate.harness))
            write_files(draft, {"agent.json": json.dumps(about, indent=2) + "\n"})
            # Kept away from the log, its checkpoint shows if the log is later cut or rewritten.
            if (checkpoint := store.folder / "kernel" / "checkpoint").is_file():
                shutil.copyfile(checkpoint, draft / "checkpoint")
            if candidate.weights:
                require_torch()
                from coadapt.models.local.adapter import Adapter, export_peft

                export_peft(Adapter.read(store.blobs.path(candidate.weights)), model, draft / "adapter")
            target.mkdir(exist_ok=True)
            for path in draft.iterdir():
                path.rename(target / path.name)
    return target


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
        mark_if_script(folder / name, text)


def mark_if_script(path: Path, text: str) -> None:
    """A harness holds no modes, so a new file that starts with `#!` is made executable by its readers."""
    if text.startswith("#!"):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)


def _about(store: Store, choice: ChosenAgent) -> JsonObject:
    """The contents of `agent.json`. A result is about its run's winner, so no other agent carries one."""
    candidate, result = choice.candidate, result_of(store, choice.run)
    return {
        "format": FORMAT,
        "candidate": candidate.id,
        "run": choice.run.header.id,
        "model": choice.run.header.model,
        "harness": "harness",
        "decoding": candidate.decoding,
        "adapter": candidate.weights and "adapter",
        "result": result.model_dump(mode="json") if result and result.winner == candidate.id else None,
    }
