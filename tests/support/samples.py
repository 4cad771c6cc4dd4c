"""Small finished projects, one for each set of stored formats, and what must still be read from them."""

import json
import tarfile
from pathlib import Path

import coadapt
from coadapt.core.record import digest
from coadapt.guard.evidence import verify_log
from coadapt.models.local import adapter
from coadapt.store import connection
from coadapt.store.database import read_store
from coadapt.traffic import log
from coadapt.traffic.deliveries import Deliveries, read_deliveries
from coadapt_kernel import verify
from coadapt_kernel.files import Folder

PROMISES = Path(__file__).parents[1] / "promises"
CURRENT = PROMISES / f"store{connection.FORMAT}-adapter{adapter.FORMAT}-log{verify.FORMAT}.tar.xz"
CURRENT_TRAFFIC = PROMISES / "traffic" / f"traffic{log.FORMAT}-deliveries{Deliveries().format}.tar.xz"
REQUEST = "Item 3 is true"


def unpack(sample, folder):
    """The project, and the facts that were recorded with it."""
    with tarfile.open(sample) as archive:
        archive.extractall(folder, filter="data")
    return folder, json.loads((folder / "facts.json").read_text())


def facts(project):
    """What every stored format holds, read through today's code. Later fields are left out on purpose."""
    status, signed = coadapt.status(project), verify_log(Folder(project / ".coadapt" / "kernel"))
    with read_store(project / ".coadapt") as store:
        [run] = store.runs()
        winner, rows = store.candidate(status.result.winner), list(run.trials())
        episodes = [store.episode(row.episode, run.header.scorer) for row in rows]
        factors = adapter.Adapter.read(store.blobs.path(winner.weights)).factors
        turns = [
            step.reply.tokens for episode in episodes for step in episode.steps if hasattr(step, "reply")
        ]
        return {
            "result": status.result.model_dump(mode="json"),
            "history": [entry.event.kind for entry in run.history()],
            "tasks": digest([run.task(row.task).input for row in rows]),
            "episodes": digest([[episode.id, episode.answer, episode.value] for episode in episodes]),
            "tokens": digest([[turn.prompt, turn.reply, turn.logp_sampled] for turn in turns if turn]),
            "calls": [[step.call.name, step.outcome.output] for e in episodes for step in e.tool_steps],
            "winner": winner.id,
            "harness": sorted(winner.harness.files),
            "adapter": digest({name: [a.tolist(), b.tolist()] for name, (a, b) in factors.items()}),
            "diff": digest([edit.diff for born in status.lineage for edit in born.edits]),
            "log": [signed.entries, signed.root],
        }


def traffic_facts(project):
    with log.open_log(project / ".coadapt") as traffic:
        rated = traffic.page(None, 100)
    return {
        "exchanges": [
            [one.model_dump(mode="json", exclude_defaults=True) for one in its[:2]] for its in rated
        ],
        "deliveries": read_deliveries(project / ".coadapt").model_dump(mode="json", exclude_defaults=True),
    }
