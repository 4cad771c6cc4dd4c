"""What a model is given for a client's request: its options, its media, and what cannot be translated."""

import base64
import json

import pytest

from coadapt.core.chat import Message
from coadapt.core.media import Media

HI = [{"role": "user", "content": "Hi"}]
CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"
BYTES = b"\x89PNG\xfb\xff\xfe!"
DATA = base64.b64encode(BYTES).decode()
ADDRESS = "https://files.example/a"
PNG, PDF = Media.of(BYTES, "image/png"), Media.of(BYTES, "application/pdf", "a.pdf")
PNG_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
PNG_PART = {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"}


def body_of(route, fields):
    return {"model": "m", "input" if route == RESPONSES else "messages": HI} | fields


def saying(route, *parts):
    return {"input" if route == RESPONSES else "messages": [{"role": "user", "content": list(parts)}]}


@pytest.fixture
def read(server, secret, model, post):
    async def read(route, fields):
        status, text = await post(server, secret, body_of(route, fields), route)
        assert status == 200, text
        return model.requests[-1]

    return read


CHAT_OPTIONS = {
    "reasoning_effort": "none",
    "verbosity": "low",
    "parallel_tool_calls": False,
    "frequency_penalty": 0.5,
    "logit_bias": {"7": -100},
    "new_knob": 0,
}
THINKING = {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.parametrize(
    ("route", "fields", "options"),
    [
        (CHAT, CHAT_OPTIONS, CHAT_OPTIONS),
        (
            RESPONSES,
            {"reasoning": {"effort": "low", "summary": "auto"}, "text": {"verbosity": "high"}},
            {"reasoning_effort": "low", "verbosity": "high"},
        ),
        (
            MESSAGES,
            {
                "thinking": THINKING,
                "output_config": {"effort": "max"},
                "top_k": 5,
                "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
            },
            {"thinking": THINKING, "reasoning_effort": "max", "top_k": 5, "parallel_tool_calls": False},
        ),
        (
            CHAT,
            {"presence_penalty": 0.0, "logit_bias": {}, "audio": None, "modalities": ["text"], "user": "u"},
            {},
        ),
        (
            RESPONSES,
            {
                "reasoning": {"summary": "auto"},
                "parallel_tool_calls": True,
                "store": False,
                "background": False,
                "include": ["reasoning.encrypted_content"],
                "prompt_cache_key": "k",
                "client_metadata": {"a": "b"},
            },
            {},
        ),
        (
            MESSAGES,
            {
                "thinking": {"type": "adaptive"},
                "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
                "metadata": {"user_id": "u"},
            },
            {},
        ),
    ],
)
async def test_exactly_the_fields_that_shape_the_reply_become_options(read, route, fields, options):
    assert (await read(route, fields)).options == options


@pytest.mark.parametrize(
    ("route", "part", "media"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": PNG_PART["image_url"]}}, PNG),
        (CHAT, {"type": "image_url", "image_url": {"url": ADDRESS}}, Media(type="image/*", url=ADDRESS)),
        (
            CHAT,
            {"type": "input_audio", "input_audio": {"data": DATA, "format": "mp3"}},
            Media.of(BYTES, "audio/mpeg"),
        ),
        (CHAT, {"type": "file", "file": {"file_data": DATA, "filename": "a.pdf"}}, PDF),
        (RESPONSES, PNG_PART, PNG),
        (RESPONSES, PNG_PART | {"image_url": "data:image/png;base64,iVBO\nR_v__iE"}, PNG),
        (
            RESPONSES,
            {"type": "input_file", "file_data": f"data:application/pdf;base64,{DATA}", "filename": "a.pdf"},
            PDF,
        ),
        (RESPONSES, {"type": "input_file", "file_url": ADDRESS}, Media(type="*/*", url=ADDRESS)),
        (MESSAGES, PNG_BLOCK, PNG),
        (
            MESSAGES,
            {"type": "document", "title": "A", "source": {"type": "text", "data": "ø"}},
            Media.of("ø".encode(), "text/plain", "A"),
        ),
        (
            MESSAGES,
            {"type": "document", "source": {"type": "url", "url": ADDRESS}},
            Media(type="application/pdf", url=ADDRESS),
        ),
    ],
)
async def test_media_reaches_the_model_beside_the_text(read, route, part, media):
    request = await read(route, saying(route, {"type": "text", "text": "Look."}, part))
    assert request.messages == (Message(role="user", content="Look.", media=(media,)),)


async def test_the_result_of_a_tool_may_be_an_image(read):
    output = {"type": "function_call_output", "call_id": "c", "output": [PNG_PART]}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [PNG_BLOCK]}

    for route, fields in ((RESPONSES, {"input": [output]}), (MESSAGES, saying(MESSAGES, result))):
        assert (await read(route, fields)).messages == (Message(role="tool", call_id="c", media=(PNG,)),)


async def test_an_image_of_15_mib_arrives_whole(read):
    picture = bytes(range(256)) * 15 * 2**12
    part = PNG_PART | {"image_url": f"data:image/png;base64,{base64.b64encode(picture).decode()}"}
    assert (await read(RESPONSES, saying(RESPONSES, part))).messages[0].media[0].data == picture


async def test_json_mode_asks_for_any_object(read):
    request = await read(CHAT, {"response_format": {"type": "json_object"}})
    assert request.json_schema == {"type": "object"}


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        (CHAT, {"structured_outputs": {"choice": ["a"]}}, "`structured_outputs.choice`"),
        (CHAT, {"response_format": {"type": "regex"}}, "'regex'"),
        (CHAT, {"web_search_options": {}}, "`web_search_options`"),
        (CHAT, {"modalities": ["text", "audio"]}, "`modalities`"),
        (CHAT, {"top_p": 0}, "`top_p` = 0"),
        (CHAT, {"tool_choice": "any"}, "'any'"),
        (CHAT, saying(CHAT, {"type": "video_url", "video_url": {"url": ADDRESS}}), "'video_url'"),
        (CHAT, saying(CHAT, {"type": "file", "file": {"file_id": "f"}}), "`file_id`"),
        (
            RESPONSES,
            {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}},
            "'web_search'",
        ),
        (RESPONSES, {"tools": [{"type": "shell"}], "tool_choice": "required"}, "'shell'"),
        (RESPONSES, {"input": None, "prompt": {"id": "p"}}, "`prompt`"),
        (RESPONSES, {"input": [{"type": "compaction", "encrypted_content": "e"}]}, "'compaction'"),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, "item reference"),
        (RESPONSES, {"reasoning": {"mode": "pro"}}, "`reasoning.mode`"),
        (RESPONSES, {"previous_response_id": "resp_0"}, "previous_response_id"),
        (RESPONSES, saying(RESPONSES, {"type": "input_image", "file_id": "f"}), "`file_id`"),
        (RESPONSES, saying(RESPONSES, PNG_PART | {"image_url": "data:image/png;base64,!"}), "base64"),
        (MESSAGES, {"max_tokens": 0}, "`max_tokens` = 0"),
        (MESSAGES, {"mcp_servers": [{"authorization_token": "t"}]}, "`mcp_servers`"),
        (
            MESSAGES,
            {
                "tools": [{"type": "bash_20250124", "name": "bash"}],
                "tool_choice": {"type": "tool", "name": "bash"},
            },
            "'bash_20250124'",
        ),
        (MESSAGES, saying(MESSAGES, {"type": "web_search_tool_result", "content": {}}), "web_search_tool"),
    ],
)
async def test_what_cannot_be_translated_is_named_and_only_a_relaying_model_is_asked(
    server, secret, model, relaying, post, route, fields, named
):
    body = body_of(route, fields)

    status, text = await post(server, secret, body, route)
    with server.door(relaying) as other:
        assert (await post(server, other, body, route))[0] == 200

    assert (status, model.requests) == (400, [])
    assert named in json.loads(text)["error"]["message"]
    (request,) = relaying.requests
    assert named in request.original.untranslatable
    assert (request.original.body, request.options) == (body, {})
