"""A task's media on its way through a harness to the model."""

import json

import pytest
from support.endpoint import mock_endpoint
from support.pictures import data_url, picture_rows, png, seeing
from support.playing import Script, open_stage
from support.projects import write_project

import coadapt
from coadapt.core.candidate import Candidate
from coadapt.core.chat import Message, Request
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, BadRequest
from coadapt.core.media import Media
from coadapt.core.task import Task
from coadapt.rollout.executor import Executor
from coadapt.rollout.gateway import Limits
from coadapt.rollout.harness import HarnessAgent
from coadapt.rollout.media import EpisodeMedia
from coadapt.rollout.serving import WholeHarness
from coadapt.store.blobs import Blobs
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.taskset.scorers.judge import Judge
from coadapt_kernel.redaction import Secrets

FIRST, SECOND, OTHER = (Media.of(png(n), "image/png", f"cat_{n}.png") for n in range(3))
EARLIER = (
    Message(role="user", content="And this?", media=(FIRST,)),
    Message(role="assistant", content="No."),
)
TASK = Task(id="t", input="And this?", media=(SECOND,), context=EARLIER)
SENDING = """
import host
def solve(task):
    host.ask([{"role": "user", "content": "Look.", "media": %s}, {"role": "user", "content": task["input"]}])
    return str(task)
"""


def sent(request):
    return [[item.data for item in message.media] for message in request.messages]


def reporting(request):
    return repr(sent(request))


def sending(media):
    return seed_harness().with_files({"agent.py": SENDING % media})


async def test_the_seed_sends_media_unchanged_and_a_harness_can_send_only_its_own(tmp_path):
    async with open_stage(tmp_path) as stage:
        episode = await stage.play(seed_harness(), reporting, task=TASK)
        assert episode.answer == repr([[], [png(0)], [], [png(1)]])
        assert sent(episode.model_steps[0].request) == [[], [b""], [], [b""]]
        assert stage.blobs.get(SECOND.sha256) == png(1)

        placed = await stage.play(sending('task["media"]'), reporting, task=TASK)
        assert placed.model_steps[0].reply.message.content == repr([[png(1)], []])
        assert SECOND.sha256 in placed.answer
        assert "cat_" not in placed.answer

        stage.blobs.put(OTHER.data)
        for named in (
            {"sha256": OTHER.sha256},
            {"url": "https://example.invalid/a.png"},
            {"data": "made up"},
        ):
            refused = await stage.play(sending([{"type": "image/png", **named}]), "", task=TASK)
            assert (refused.stop, refused.steps) == ("crashed", ())
            assert "not among this task's media" in refused.error


async def test_serve_passes_a_clients_images_on_and_stores_none(tmp_path):
    async with open_stage(tmp_path) as stage:
        await stage.kernel.admit(candidate := Candidate(harness=seed_harness()), None)
        runner = Executor(
            HarnessAgent(stage.sandbox), Script([reporting]), stage.kernel, stage.blobs, Limits()
        )
        asked = Message(role="user", content="", media=(SECOND,))
        reply = await WholeHarness(runner, candidate)(Request(messages=(*EARLIER, asked)))

    assert reply.message.content == repr([[], [png(0)], [], [png(1)]])
    assert not any(stage.blobs.path(item.sha256).exists() for item in (FIRST, SECOND))


async def test_a_programs_file_with_a_secret_is_not_stored_and_an_edit_can_add_no_media(tmp_path):
    media = EpisodeMedia(TASK, Blobs(tmp_path), attach=False, secrets=Secrets(["hunter2hunter2"]))
    own = (OTHER, Media.of(b"key: hunter2hunter2", "text/plain"))
    request = Request(messages=(Message(role="user", content="And this?", media=own),))

    assert await media.complete(request) == request
    assert [path.name for path in tmp_path.iterdir()] == [OTHER.sha256]
    with pytest.raises(BadRequest, match="not among"):
        media.with_data(Request(messages=EARLIER))


def test_a_run_shows_a_hosted_model_each_image_up_to_the_sealed_test(tmp_path):
    with mock_endpoint(seeing) as endpoint:
        write_project(tmp_path, endpoint.url, picture_rows(tmp_path), tables="[budget]\nepisodes = 40\n")
        result = coadapt.evolve(tmp_path)

    assert (result.before, result.after, result.test_tasks) == (0, 1, 6)
    assert not any("shade_" in json.dumps(body) for body in endpoint.requests)
    assert {len(body["messages"]) for body in endpoint.requests} == {2}, "no example was made"
    assert coadapt.report(tmp_path).read_text().count('<img src="data:image/png') >= 4
    lines = list(coadapt.episodes(tmp_path))
    assert all(json.loads(line)["media"][0]["sha256"] and "base64" not in line for line in lines)


def test_a_table_reaches_anthropics_protocol_as_a_document(tmp_path):
    rows = [{"input": "Best month?", "attachment": data_url(b"May,7", "text/csv"), "reference": "May"}]
    with mock_endpoint(lambda body: "May") as endpoint:
        write_project(tmp_path, endpoint.url, rows, model='protocol = "anthropic"')
        assert coadapt.evaluate(tmp_path, tasks=rows).score == 1

    document = endpoint.requests[-1]["messages"][-1]["content"][-1]
    assert document["source"] == {"type": "text", "media_type": "text/plain", "data": "May,7"}


def test_media_that_a_provider_cannot_take_is_never_the_agents_zero(tmp_path):
    rows = [{"input": f"Sound {n}?", "reference": "yes"} for n in range(3)]
    rows[2]["attachment"] = data_url(b"fLaC\x00" + bytes(40), "audio/flac")
    with mock_endpoint(lambda body: "yes") as endpoint, pytest.raises(BadInput, match="cannot be sent"):
        coadapt.evaluate(write_project(tmp_path, endpoint.url), tasks=rows)


async def test_the_judge_sees_the_tasks_media():
    model = Script(["Fine.\nScore: 1"])
    await Judge(model.model(), "Be right.")(
        TASK, Episode(id="", candidate="", task="t", seed=0, answer="Yes")
    )
    assert sent(model.seen[0]) == [[], [png(0), png(1)]]


PARTS = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": data_url(png())}}]


@pytest.mark.parametrize(
    ("method", "row"),
    [
        ("grpo", {"question": "What?", "image": data_url(png()), "answer": "A"}),
        ("dpo", {"prompt": "What?", "image": data_url(png()), "chosen": "A", "rejected": "B"}),
        ("dpo", {"prompt": PARTS, "chosen": "A", "rejected": "B"}),
        ("rft", {"messages": [{"role": "user", "content": PARTS}, {"role": "assistant", "content": "A"}]}),
    ],
)
def test_train_refuses_media(tmp_path, method, row):
    (tmp_path / "data.jsonl").write_text(json.dumps(row))
    with pytest.raises(BadInput, match="`train` reads only text"):
        coadapt.train(data=tmp_path / "data.jsonl", model=str(tmp_path), to=tmp_path / "out", method=method)
