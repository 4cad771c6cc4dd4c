"""The parts that the slots' docstrings show work as they are written."""

import inspect
import re
import textwrap
from types import SimpleNamespace

from support.decoding import chat
from support.proposing import events, heeded

import coadapt
from coadapt.core.chat import Message, Reply
from coadapt.core.part import load
from coadapt.decode import Decoders, Decoding
from coadapt.decode.branches import Branches
from coadapt.decode.decoder import Decoder
from coadapt.decode.guides import Guide
from coadapt.loop.slots import Gate, Schedule, Selection
from coadapt.tailor.slots import Diagnosis, Drafter, Screen, TaskChoice, Writer

SEARCH = """
schedule = "parts.py:Even"
tasks = "parts.py:Longest"
diagnosis = ["rules", "parts.py:Commonest"]
proposers = [{ use = "parts.py:AddLine", line = "odd even" }, { use = "parts.py:Briefed", advice = "Dare." }]
screens = ["parts.py:SmallEdits"]
selection = "parts.py:OneStage"
gates = [{ use = "parts.py:Short", characters = 500 }]
"""


def write_examples(folder, *slots):
    blocks = [
        f"from {slot.__module__} import *\n"
        + textwrap.dedent(re.search(r"(?s)```python\n(.*)\n +```", inspect.getdoc(slot))[1])
        for slot in slots
    ]
    (folder / "parts.py").write_text("\n".join(blocks))


def test_a_search_runs_on_the_examples_alone(tmp_path):
    write_examples(tmp_path, Schedule, TaskChoice, Diagnosis, Drafter, Writer, Screen, Selection, Gate)
    requests = []

    def propose(body):
        requests.append(body["messages"][0]["content"])
        return "I have no idea."

    with heeded(tmp_path, propose, SEARCH):
        result = coadapt.evolve(tmp_path, only="harness")

    assert result.verdict == "improved"
    assert [gated.reason[:14] for gated in events(tmp_path, "gated")] == ["Its prompt has"]
    assert any("Dare." in request for request in requests)


async def test_the_example_decoder_and_guide_prefer_the_shortest_reply(tmp_path):
    write_examples(tmp_path, Decoder, Guide)

    async def model(request):
        return Reply(message=Message(role="assistant", content=["three", "four", "no", "five"][request.seed]))

    backend = SimpleNamespace(model=lambda weights: model)
    decoders = Decoders(backend, Decoding(guide={"use": "parts.py:Brief"}), tmp_path)
    branches = Branches(decoders.context, None, chat("Say a word."))

    reply = await load("parts.py:Shortest", tmp_path)()(branches)

    assert reply.message.content == "no"
    assert list(await branches.rewards([reply])) == [-2]
