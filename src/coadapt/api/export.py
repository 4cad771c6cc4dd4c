"""`export`: write an agent to files that can be used without coadapt."""

import json
import shutil
from pathlib import Path

from coadapt.api.status import result_of
from coadapt.core.candidate import CONTROLLER
from coadapt.core.record import JsonObject
from coadapt.project.agents import standalone_files
from coadapt.project.choosing import ChosenAgent, choose_agent, require_adapter
from coadapt.project.rewriting import write_files
from coadapt.project.value import PathLike, ProjectLike, store_of
from coadapt.runtime.backends import require_torch
from coadapt.store.database import Store, read_store
from coadapt.store.folders import require_empty, whole_folder

FORMAT = 1


def export(
    folder: ProjectLike = ".", *, to: PathLike, agent: str | None = None, run: str | None = None
) -> Path:
    """Write `harness/`, `agent.json` and, if there are new weights, a PEFT `adapter/`, and return the folder.

    Args:
        folder: The project's folder, or a `Project`.
        to: A new or empty folder.
        agent: "start" or an agent's id, in place of the result of the latest finished run.
        run: The id of the run that the agent is taken from.

    Example:
        ```python
        coadapt.export("my-project", to="better-agent")
        ```
    """
    target = Path(to)
    require_empty(target)
    with read_store(store_of(folder)) as store:
        choice = choose_agent(store, agent, run)
        require_adapter(store, choice)
        candidate, header, about = choice.candidate, choice.run.header, _about(store, choice)
        with whole_folder(target) as draft:
            (draft / "harness").mkdir(parents=True)
            write_files(draft / "harness", standalone_files(candidate.harness))
            write_files(draft, {"agent.json": json.dumps(about, indent=2) + "\n"})
            # A copy of the checkpoint that is kept apart from the log reveals any later change to the log.
            if (checkpoint := store.folder / "kernel" / "checkpoint").is_file():
                shutil.copyfile(checkpoint, draft / "checkpoint")
            if candidate.weights:
                _write_peft(
                    store.blobs.path(candidate.weights), header.model_of(candidate), draft / "adapter"
                )
            if controller := candidate.harness.controller:
                _write_peft(store.blobs.path(controller), header.models[CONTROLLER], draft / CONTROLLER)
    return target


def _write_peft(adapter: Path, model: str, folder: Path) -> None:
    require_torch()
    from coadapt.models.local.adapter import Adapter, export_peft

    export_peft(Adapter.read(adapter), model, folder)


def _about(store: Store, choice: ChosenAgent) -> JsonObject:
    """Return the contents of `agent.json`. Only a run's winner includes the run's result."""
    candidate, result = choice.candidate, result_of(store, choice.run)
    routes: JsonObject = {asked: choice.run.header.models[name] for asked, name in candidate.routes.items()}
    return {
        "format": FORMAT,
        "candidate": candidate.id,
        "run": choice.run.header.id,
        "model": choice.run.header.model_of(candidate),
        **({"routes": routes} if routes else {}),
        **({"dials": {name: [*ends] for name, ends in candidate.dials.items()}} if candidate.dials else {}),
        "harness": "harness",
        "decoding": candidate.decoding,
        "adapter": candidate.weights and "adapter",
        **({CONTROLLER: CONTROLLER} if candidate.harness.controller else {}),
        "result": result.model_dump(mode="json") if result and result.winner == candidate.id else None,
    }
