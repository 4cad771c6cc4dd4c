"""The tutorial, typed in as it is written, with a scripted model in place of the reader's."""

import csv
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.endpoint import mock_endpoint
from support.manual import ROOT, examples

from coadapt.guard.programs import probe_sandbox

AGENT = ROOT / "examples" / "openai-sdk"
PROMPT = (AGENT / "prompt.md").read_text()
QUEUES = dict(csv.reader((AGENT / "tasks.csv").read_text().splitlines()))


def unsure(body):
    """A model that knows every queue, but names it only once its prompt says more than it did."""
    message = body["messages"][-1]["content"].removeprefix("Message: ").strip()
    is_told_more = body["messages"][0]["content"].strip() != PROMPT.strip()
    return QUEUES[message] if is_told_more and message in QUEUES else "I am not sure."


class Terminal:
    def __init__(self, folder, stack, model_url):
        self.folder, self.shown, self._stack = folder, {}, stack
        self._addresses = {"http://127.0.0.1:8000/v1": model_url, "--port 8100": "--port 0"}
        self._environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def follow(self, language, text):
        for written, ours in self._addresses.items():
            text = text.replace(written, ours)
        if language == "toml":
            (self.folder / text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "python":
            self.shown["python"] = self._run(f"python -c {shlex.quote(text)}")
        elif language == "sh":
            for line in text.replace("|\n", "| ").splitlines():
                self._type(line)

    def _type(self, line):
        if line.startswith("cd "):
            self.folder /= line.removeprefix("cd ")
        elif line.startswith("coadapt serve"):
            server = self._stack.enter_context(self._start(f"exec {line}"))
            self._stack.callback(server.terminate)
            self._addresses["http://127.0.0.1:8100/v1"] = re.search(r"http\S+/v1", server.stdout.readline())[
                0
            ]
        else:
            self.shown[line.partition(' "')[0]] = self._run(line)

    def _start(self, line):
        return subprocess.Popen(
            line, shell=True, cwd=self.folder, env=self._environment, stdout=subprocess.PIPE, text=True
        )

    def _run(self, line):
        with self._start(line) as process:
            shown = process.communicate()[0]
        assert process.returncode == 0, f"{line}\n{shown}"
        return shown


def test_the_tutorial_leads_from_an_agent_to_a_better_one_that_is_served(tmp_path):
    if not probe_sandbox().sufficient:
        pytest.skip("this machine gives programs no sandbox")
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    with mock_endpoint(unsure) as endpoint, ExitStack() as stack:
        terminal = Terminal(tmp_path, stack, endpoint.url)
        for language, text in examples(ROOT / "docs" / "tutorial.md"):
            terminal.follow(language, text)

    assert "32 tasks, which suit the scorer 'choice'" in terminal.shown["coadapt tasks tasks.csv"]
    assert terminal.shown["python"] == "improved: from 0% to 100% on 10 tasks\n"
    assert "+++ b/" in terminal.shown["coadapt diff"]
    assert terminal.shown["echo"] == "card_arrival\n"
