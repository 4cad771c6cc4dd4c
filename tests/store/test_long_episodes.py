"""What a long episode takes on disk, in memory and on a page grows with its length, and nothing is lost."""

import json
import pickle
import random
import re
import sqlite3
import zlib
from contextlib import closing

import aiohttp
import pytest
from support.endpoint import mock_endpoint
from support.long_episodes import SHAPES, TURN_BYTES, long_episode, said
from support.playing import open_stage
from support.programs import playing, write_program
from support.stored_run import StoredRun
from yarl import URL

from coadapt.core.candidate import Harness
from coadapt.core.chat import Message, Reply, Request, Tool, ToolCall
from coadapt.core.deltas import DeltaDecoder, DeltaEncoder
from coadapt.core.episode import Episode, ModelStep, ToolStep
from coadapt.core.kernel import Outcome, Receipt
from coadapt.core.task import Score, Task
from coadapt.pages.live import serve
from coadapt.store.database import write_store
from coadapt.store.episodes import decode, encode


@pytest.fixture
def store(tmp_path):
    with write_store(tmp_path / ".coadapt") as store:
        yield store


@pytest.mark.parametrize("tokens", [False, True], ids=["hosted", "local"])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_episode_is_read_back_whole_from_little_more_than_what_its_turns_brought(store, shape, tokens):
    def on_disk():
        return sum(path.stat().st_size for path in store.folder.glob("store.sqlite*"))

    episode, before = long_episode(shape, 80, tokens), on_disk()

    store.put_episode(episode)

    assert on_disk() - before < (8 if tokens else 2) * 80 * TURN_BYTES
    assert store.episode(episode.id) == episode


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_turns_take_four_times_the_room_even_before_they_are_compressed(shape):
    short, long = (encode(long_episode(shape, length, tokens=True)) for length in (20, 80))

    assert 3 < len(long) / len(short) < 5
    assert 3 < len(zlib.decompress(long)) / len(zlib.decompress(short)) < 5


@pytest.mark.parametrize("kind", [str, tuple])
def test_a_sequence_is_restored_however_it_was_spliced_from_earlier_ones(kind):
    noise, sequences = random.Random(0), ["", "ab" * 700]
    for _ in range(200):
        fresh = "".join(noise.choices("a\0é😀", k=noise.choice([0, 1, 255, 256, 900])))
        parts = [fresh, *(text[noise.randint(0, 300) :][:4000] for text in noise.choices(sequences, k=3))]
        sequences.append("".join(noise.sample(parts, 4)))
    wholes = [text if kind is str else tuple(map(ord, text)) for text in sequences]

    written = json.dumps(list(map(DeltaEncoder().encode, wholes)))

    assert list(map(DeltaDecoder().decode, json.loads(written))) == wholes


def test_steps_that_are_read_back_share_their_messages_tools_and_ids():
    first, *_, last = decode(encode(long_episode("appended", 5, tokens=True))).steps

    assert first.request.messages[1] is last.request.messages[1]
    assert first.request.tools[0] is last.request.tools[0]
    assert first.reply.tokens.prompt[9] is last.reply.tokens.prompt[9] and first.reply.tokens.prompt[9] > 256


def test_messages_and_tools_that_only_python_takes_for_equal_stay_apart():
    arguments = [
        {"a": 1, "b": 0},
        {"b": 0, "a": 1},
        {"a": True, "b": 0},
        {"a": 1.0, "b": 0},
        '{"a": 1, "b": 0}',
    ]
    calls = [ToolCall(name="f", arguments=given) for given in arguments]
    request = Request(
        messages=[*(Message(role="assistant", calls=[call]) for call in calls), *said("é\0😀\n" * 300, "")],
        tools=[Tool(name="f", parameters=given) for given in arguments[:-1]],
    )
    asked = ModelStep(request=request, reply=Reply(message=request.messages[0]), repaired=request.messages[1])
    outcome = Outcome(status="ok", output="done", receipt=Receipt(index=1, leaf="", signature=""))
    steps = [asked, ToolStep(call=calls[0], outcome=outcome), asked]
    episode = Episode(
        id="e", candidate="c", task="t", seed=1, steps=steps, state=[{}], score=Score(value=0.1)
    )

    assert decode(encode(episode)).model_dump_json() == episode.model_dump_json()


def test_an_episode_with_any_byte_changed_or_cut_off_is_never_misread():
    body = encode(episode := long_episode("one growing message", 2))

    for place in range(len(body)):
        assert decode(body[:place] + bytes([body[place] ^ 0x55]) + body[place + 1 :]) in (None, episode)
        assert decode(body[:place]) is None


def test_a_damaged_long_episode_counts_as_absent(store, caplog):
    store.put_episode(episode := long_episode("appended", 40))
    with closing(sqlite3.connect(store.folder / "store.sqlite", isolation_level=None)) as database:
        database.execute("UPDATE episodes SET body = substr(body, 1, 9000)")

    assert store.episode(episode.id) is None and "is damaged" in caplog.text


CHAT = """
history = []
for turn in range(20):
    history.append({"role": "user", "content": f"{turn:05}" * 2000})
    %s
"""


def is_held_once(episode):
    """Twenty messages of 10 kB, where the steps together name 210. A cluster sends an episode pickled."""
    return len(episode.steps) == 20 and len(pickle.dumps(episode)) < 250_000


async def test_a_running_harness_holds_each_message_once(tmp_path):
    code = "import host\n" + CHAT % "host.ask(history)"
    harness = Harness(files={"agent.py": "def solve(task):" + f"\n{code}".replace("\n", "\n    ")})
    async with open_stage(tmp_path) as stage:
        assert is_held_once(await stage.play(harness, "Go on."))


async def test_a_running_program_holds_each_message_once(tmp_path):
    unconfined = "[kernel.sandbox]\naccept_unsandboxed = true"
    with mock_endpoint(lambda body: "Go on.") as endpoint:
        write_program(tmp_path, endpoint.url, CHAT % "chat(*history)", tables=unconfined)
        async with playing(tmp_path) as play:
            assert is_held_once(await play())


async def page_of(store, episode):
    made = StoredRun(store).search()
    made.run.add_tasks("train", [Task(id=episode.task, input="Go.")])
    store.put_episode(episode)
    made.run.add_trial(episode.but(candidate=made.winner), "train", 1, guided=False)
    async with serve(store.folder, 0) as address, aiohttp.ClientSession(URL(address).origin()) as session:
        return await (await session.get(f"/episodes/{episode.id}", raise_for_status=True)).text()


async def test_the_live_page_shows_each_message_once(store):
    episode = long_episode("appended", 30)

    page = await page_of(store, episode)

    assert [page.count(message.content) for message in episode.steps[-1].request.messages] == [1] * 31
    assert re.findall(r"(\d+) messages? shown above", page) == [str(n) for n in range(2, 31)]


async def test_the_live_page_shows_what_a_growing_message_gains_and_not_all_of_it_each_time(store):
    episode = long_episode("one growing message", 150)

    page = await page_of(store, episode)

    assert all(turn in page for turn in episode.steps[-1].request.messages[0].content.splitlines())
    assert len(page) < 1_500_000  # Its prompts have 13 million characters.
