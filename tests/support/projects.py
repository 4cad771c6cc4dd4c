"""Small projects for end-to-end tests, and the command line run as a user runs it."""

import json
import re
import sys
import tomllib

from support import warm

COMMAND = [sys.executable, "-m", "coadapt"]
NO_TORCH = "import sys; sys.modules['torch'] = None; from coadapt.cli.main import main; main()"


def sums(count=40):
    return [{"question": f"What is {n} + {n + 1}?", "answer": str(2 * n + 1)} for n in range(10, 10 + count)]


def wordy(body):
    """A model that knows every sum, but buries it in words until it is told to mark the answer."""
    total = sum(map(int, re.findall(r"\d+", body["messages"][-1]["content"])))
    marked = "Answer:" in body["messages"][0]["content"]
    return f"Let me see.\nAnswer: {total}" if marked else f"I make that {total} in all"


def write_project(folder, url, rows=None, top="", model="", tables="[budget]\nepisodes = 60\n"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows or sums()))
    where = f'name = "mock"\nurl = "{url}"' if str(url).startswith("http") else f'name = "{url}"'
    (folder / "coadapt.toml").write_text(f'tasks = "tasks.jsonl"\n{top}\n[model]\n{where}\n{model}\n{tables}')
    return folder


def write_example(text, folder):
    """`text` as a project file, with any required keys that it lacks, and the data files that it names."""
    table = tomllib.loads(text)
    needed = {"tasks": 'tasks = "tasks.csv"\n', "model": 'model.name = "a-model"\n'}
    (folder / "coadapt.toml").write_text(
        "".join(line for key, line in needed.items() if key not in table) + text
    )
    for name in re.findall(r'"([\w-]+\.(?:jsonl|csv|npz))"', text):
        (folder / name).touch()
    for name in [*re.findall(r'adapter = "([\w/-]+)"', text), *table.get("train", {}).get("start", ())]:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in ("adapter_config.json", "adapter_model.safetensors"):
            (folder / name / file).touch()


def write_scorer(folder, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    (folder / "score.py").write_text(f"def score(task, episode):\n{body}")


def coadapt_command(*arguments, **options):
    return warm.python("-m", "coadapt", *arguments, **options)


def outcome(result):
    """All of a result that a repeat of its run must give again."""
    return result.model_dump(exclude={"minutes", "model_calls"})
