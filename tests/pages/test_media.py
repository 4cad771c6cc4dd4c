"""Media, reasoning and cut replies in what is stored and shown."""

import json

import aiohttp
import pytest
from support.pictures import data_url, png
from support.stored_run import StoredRun

import coadapt
from coadapt.core.chat import Message, Reply, Request
from coadapt.core.episode import ModelStep
from coadapt.core.media import Media
from coadapt.pages import images
from coadapt.pages.html import write_report
from coadapt.pages.live import serve
from coadapt.store.database import write_store
from coadapt.store.spans import trace_of

PHOTO, SENT = Media.of(png(200, 90), "image/png", 'a"><b>.png'), Media.of(png(20, 60), "image/png")
DRAWING = Media.of(b"<svg onload='alert(1)'/>", "image/png", "drawing.svg")
REMOTE = Media(type="image/png", url="https://example.invalid/x.png")


def with_media(store):
    """A finished run in which one test task has an image, and its episode has more media."""
    made = StoredRun(store).search().unseal().finish()
    made.run.add_tasks("test", [made.run.task("test-0").but(media=(PHOTO,))])
    asked = Message(role="user", content="Look.", media=(PHOTO, SENT, DRAWING, REMOTE))
    said = Message(role="assistant", content="It is", reasoning="Let me <think>")
    step = ModelStep(request=Request(messages=(asked,)), reply=Reply(message=said, finish="length"))
    store.put_episode(store.episode(made.after[0]).but(steps=(step,)))
    for item in (PHOTO, SENT, DRAWING):
        store.blobs.put(item.data)
    return made


@pytest.fixture
def made(store):
    return with_media(store)


def test_the_report_embeds_real_images_once_and_only_names_the_rest(made):
    page = write_report(made.store, made.run).read_text()

    assert page.count("<img") == 2
    assert all(f'<img src="{data_url(item.data)}"' in page for item in (PHOTO, SENT))
    assert f"drawing.svg · image/png · {DRAWING.sha256[:12]}" in page
    assert f"<figcaption>image/png · {REMOTE.url}</figcaption>" in page
    assert '"><b>.png' not in page
    assert "<pre>Let me &lt;think&gt;</pre>" in page
    assert page.count(">cut off at the limit") == 1


def test_a_missing_image_and_one_past_the_reports_limit_are_named(made, monkeypatch):
    made.store.blobs.path(SENT.sha256).unlink()
    monkeypatch.setattr(images, "MAX_EMBEDDED_BYTES", len(PHOTO.data) - 1)
    page = write_report(made.store, made.run).read_text()

    assert "<img" not in page
    assert all(item.sha256[:12] in page for item in (PHOTO, SENT))


async def test_the_live_page_serves_no_blob_but_images(made):
    async with serve(made.store.folder, 0) as address, aiohttp.ClientSession() as client:
        home = address.partition("/#")[0]
        page = await (await client.get(f"{home}/episodes/{made.after[0]}")).text()
        image = await client.get(f"{home}/images/{SENT.sha256}")

        assert f'<img src="/images/{SENT.sha256}"' in page
        assert (image.content_type, await image.read()) == ("image/png", SENT.data)
        for name in (DRAWING.sha256, made.store.files()[made.start][0], "..%2Fstore.sqlite", "0" * 64):
            assert (await client.get(f"{home}/images/{name}")).status == 404


def test_spans_refer_to_media_and_keep_reasoning_apart(made):
    trace = trace_of(made.store.episode(made.after[0]), made.run.task("test-0"), "a-model", {}, 0)
    chat = trace["resourceSpans"][0]["scopeSpans"][0]["spans"][1]
    values = {pair["key"]: pair["value"].get("stringValue") for pair in chat["attributes"]}
    (asked,), (said,) = (json.loads(values[f"gen_ai.{side}.messages"]) for side in ("input", "output"))

    image = {"modality": "image", "mime_type": "image/png"}
    assert asked["parts"][2] == {"type": "file", "file_id": SENT.sha256, **image}
    assert asked["parts"][4] == {"type": "uri", "uri": REMOTE.url, **image}
    assert [part["type"] for part in said["parts"]] == ["reasoning", "text"]


def test_prune_keeps_the_media_that_episodes_and_tasks_name_and_no_other(tmp_path):
    with write_store(tmp_path / ".coadapt") as store:
        made, of_a_task = with_media(store), Media.of(png(1), "image/png")
        made.run.add_tasks("train", [made.run.task("train-0").but(media=(of_a_task,))])
        kept, spare = store.blobs.put(of_a_task.data), store.blobs.put(png(2))

    assert coadapt.prune(tmp_path).files == 1
    left = {path.name for path in store.blobs.folder.iterdir()}
    assert spare not in left
    assert left >= {kept, PHOTO.sha256, SENT.sha256, DRAWING.sha256}
