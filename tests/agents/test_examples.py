"""Each program in examples/ runs, unmodified, against a mock."""

import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.endpoint import mock_endpoint
from support.programs import playing

import coadapt
from coadapt.core.chat import ToolCall

pytestmark = pytest.mark.usefixtures("sandboxed")

EXAMPLES = Path(__file__).parents[2] / "examples"


def router(body):
    return "card_arrival" if "come in the post" in body["messages"][-1]["content"] else "no idea"


def clerk(body):
    if seen := re.search(r"Observation:\s*(\d+)", body["messages"][-1]["content"][-1]["text"]):
        return ToolCall(name="final_answer", arguments={"answer": seen[1]})
    return ToolCall(name="in_stock", arguments={"item": re.search(r"many (\w+)s do we", json.dumps(body))[1]})


def courier(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    return ToolCall(name="carrier_of", arguments={"order": int(re.search(r"\d+", last["content"])[0])})


@pytest.mark.parametrize(
    ("name", "package", "model", "calls"),
    [
        ("openai-sdk", "openai", router, []),
        ("smolagents", "smolagents", clerk, ["in_stock", "final_answer"]),
        ("pydantic-ai", "pydantic_ai", courier, ["carrier_of"]),
    ],
)
async def test_an_example_solves_its_first_task_both_cold_and_warm(tmp_path, name, package, model, calls):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    folder = shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns(".*"))
    task, project = coadapt.tasks(folder / "tasks.csv")[0], folder / "coadapt.toml"
    with mock_endpoint(model) as endpoint:
        table = f'[model]\nname = "mock"\nurl = "{endpoint.url}"\npatience_s = 5\n\n'
        project.write_text(re.sub(r"(?s)\[model\].*?\n\n", table, project.read_text()))
        async with playing(folder) as play:
            episodes = [await play(task.input) for _ in range(2)]

    for episode in episodes:
        assert (episode.error, episode.answer) == ("", task.reference)
        assert [call.name for call in episode.calls] == calls
