"""Take the current agent away, in forms that need no coadapt."""

import json
import shutil
import tempfile
from pathlib import Path

from coadapt.app.backends import require_torch
from coadapt.app.inspecting import latest_run
from coadapt.app.kinds import standalone_files
from coadapt.app.project import Folder
from coadapt.core.errors import BadInput

FORMAT = 1


def export(folder: Folder = ".", *, to: Folder) -> Path:
    """Write `harness/`, `agent.json` and, if there are new weights, a PEFT `adapter/` into a new folder."""
    target = Path(to)
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise BadInput(f"{target} is not an empty folder. Choose another, so that nothing is overwritten.")
    with latest_run(folder) as (store, run):
        candidate, result = store.candidate(run.progress().current), run.result()
        model = run.header.model
        about = {
            "format": FORMAT,
            "candidate": candidate.id,
            "model": model,
            "harness": "harness",
            "decoding": candidate.decoding,
            "adapter": candidate.weights and "adapter",
            "result": result and result.model_dump(mode="json"),
        }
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
