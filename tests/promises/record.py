"""Record the public surface, and a sample project if today's stored formats have none.

    PYTHONPATH=tests python tests/promises/record.py [--afresh]

Without `--afresh` this only adds. With it, both are replaced, which suits only what was never released.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

from support.samples import CURRENT, CURRENT_TRAFFIC, PROMISES, facts, traffic_facts
from support.surface import surface
from support.tiny import tiny_model
from support.traffic import exchange, record

import coadapt
from coadapt.core.chat import MadeCall, Tool
from coadapt.traffic.deliveries import Attempt, Canary, Deliveries, Delivery, change_deliveries

# A store and a log hold the project's path, so it is one that says nothing of whoever records.
FOLDER = Path("/tmp/coadapt-sample")
FILES = {
    "README": "The private keys in .coadapt/ were made for this test sample, and guard nothing.\n",
    "coadapt.toml": """\
tasks = "tasks.jsonl"
tools = "tools.py"
model = { name = "model", device = "cpu" }
train = { learning_rate = 0.02, rank = 2, alpha = 4, samples = 1, tasks_per_update = 12, minibatch_tasks = 2 }
limits = { reply_tokens = 24, model_calls = 2 }
search = { rounds = 1, children = 1 }
budget = { episodes = 200 }
""",
    "tools.py": 'def check() -> str:\n    """Check."""\n    return "ok"\n',
    "tasks.jsonl": "".join(
        json.dumps({"input": f"Item {n} is true", "reference": "yes"}) + "\n" for n in range(24)
    ),
}


def record_surface(afresh):
    path = PROMISES / "surface.txt"
    kept = [] if afresh else path.read_text().splitlines()
    path.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))


def record_sample():
    FOLDER.mkdir()
    try:
        for name, text in FILES.items():
            (FOLDER / name).write_text(text)
        tiny_model(FOLDER / "model", hidden_size=16, intermediate_size=32, num_hidden_layers=1)
        coadapt.evolve(FOLDER)
        coadapt.prune(FOLDER)
        (FOLDER / ".coadapt" / "report.html").unlink()
        shutil.rmtree(FOLDER / ".coadapt" / "reports")
        (FOLDER / "facts.json").write_text(json.dumps(facts(FOLDER), indent=1))
        with tarfile.open(CURRENT, "w:xz") as archive:
            archive.add(FOLDER, ".", filter=_anonymous)
    finally:
        shutil.rmtree(FOLDER)


def record_traffic():
    FOLDER.mkdir()
    try:
        calls, tools = (MadeCall(name="pay", arguments={"amount": 5}, output="Paid."),), (Tool(name="look"),)
        full = exchange(
            "Pay 5", "Done.", calls=calls, tools=tools, user="ann", conversation="c", agent="a", canary="b"
        )
        record(
            FOLDER,
            (full, {"score": 0, "comment": "Say how much.", "reference": "Paid 5."}),
            (exchange("Hi"), None),
        )
        first, second = Delivery(agent="a", run=None), Delivery(agent="b", run="r", time_s=1)
        journal = Deliveries(
            served=(first,),
            overrules=1,
            canary=Canary(delivery=second, share=0.1, feedback=1),
            attempts=(Attempt(time_s=1, feedback=1, usd=0.5, failed=False),),
        )
        change_deliveries(FOLDER / ".coadapt", lambda _: journal)
        (FOLDER / "facts.json").write_text(json.dumps(traffic_facts(FOLDER), indent=1))
        CURRENT_TRAFFIC.parent.mkdir(exist_ok=True)
        with tarfile.open(CURRENT_TRAFFIC, "w:xz") as archive:
            archive.add(FOLDER, ".", filter=_anonymous)
    finally:
        shutil.rmtree(FOLDER)


def _anonymous(entry):
    if "__pycache__" in entry.name:
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    afresh = sys.argv[1:] == ["--afresh"]
    record_surface(afresh)
    if afresh or not CURRENT.exists():
        record_sample()
    if afresh or not CURRENT_TRAFFIC.exists():
        record_traffic()
