"""A project whose agent leaves a mark outside before it answers, and ways to read a cluster's evidence."""

import json
import re
from collections import Counter

from support.projects import write_project

from coadapt.core.chat import ToolCall
from coadapt.store.database import read_store

TOOLS = '''
def note(text: str) -> str:
    """Write a line in the ledger."""
    with open({ledger!r}, "a") as file:
        print(text, file=file)
    return "noted"
'''


def question_in(body):
    return next(m["content"] for m in reversed(body["messages"]) if m["role"] == "user")


def has_noted(body):
    return body["messages"][-1]["role"] == "tool"


def noting(body):
    """A model that notes each question, and then buries its answer in words until it is told to mark it."""
    question = question_in(body)
    if body.get("tools") and not has_noted(body):
        return ToolCall(name="note", arguments={"text": question[-40:].replace("\n", " ")})
    total = sum(map(int, re.findall(r"\d+", question)))
    return (
        f"Answer: {total}" if "Answer:" in body["messages"][0]["content"] else f"I make that {total} in all"
    )


def noting_project(folder, url, ledger, model="", tables=""):
    budget = "[budget]\nepisodes = 60\n"
    write_project(folder, url, top='tools = "tools.py"', model=model, tables=budget + tables)
    (folder / "tools.py").write_text(TOOLS.format(ledger=str(ledger)))
    return folder


def stored_episodes(folder):
    with read_store(folder / ".coadapt") as store:
        run = store.runs()[-1]
        return {row.episode: store.episode(row.episode, run.header.scorer) for row in run.trials()}


def repeated_effects(folder, ledger):
    """How many more lines the ledger has than the stored episodes have calls."""
    calls = [call.arguments["text"] for e in stored_episodes(folder).values() for call in e.calls]
    return (Counter(ledger.read_text().splitlines()) - Counter(calls)).total()


def worker_logs(folder):
    logs = sorted(folder.glob(".coadapt/kernel/workers/*/log.jsonl"))
    return {log.parent.name: [json.loads(line) for line in log.read_text().splitlines()] for log in logs}
