"""An overlay edits a request twice: as a `Request`, and as it came over HTTP. The two must agree."""

import copy

import pytest

from coadapt.core.chat import Message, ToolCall
from coadapt.core.original import Original
from coadapt.core.overlay import Overlay, Worked
from coadapt.models.hosted.protocols import PROTOCOLS
from coadapt.models.http import completions, messages, responses
from coadapt.models.http.wire import StoredChat
from coadapt.rollout.overlay import apply_overlay, repair

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
FUNCTION = {"name": "add", "description": "Old.", "parameters": SCHEMA}
USER = {"role": "user", "content": "2 + 3?"}
BODIES = [
    (completions, {"messages": [USER], "tools": [{"type": "function", "function": FUNCTION}]}),
    (
        completions,
        {"messages": [{"role": "developer", "content": "Be brief."}, USER], "functions": [FUNCTION]},
    ),
    (
        responses,
        {"input": "2 + 3?", "instructions": "Be brief.", "tools": [{"type": "function", **FUNCTION}]},
    ),
    (responses, {"input": [{"role": "developer", "content": "Be brief."}, USER], "tools": [FUNCTION]}),
    (
        messages,
        {
            "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
            "messages": [USER],
            "tools": [{"name": "add", "description": "Old.", "input_schema": SCHEMA}],
            "max_tokens": 9,
        },
    ),
]
EXAMPLE = Worked(
    task="t",
    messages=(
        Message(role="user", content="1 + 1?"),
        Message(role="assistant", calls=(ToolCall(name="add", arguments={"a": 1}, id="x"),)),
        Message(role="tool", content="2", call_id="x"),
        Message(role="assistant", content="It is 2."),
    ),
)
WRITTEN = '{"name": "add", "arguments": {"a": "2"}}'
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "s"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"}


def read(protocol, body):
    return protocol.read(Original(protocol.NAME, body), StoredChat()).request


def gist(request):
    system = " ".join(message.content for message in request.messages if message.role == "system").split()
    turns = [
        (message.role, message.content, [(call.name, call.arguments) for call in message.calls])
        for message in request.messages
        if message.role != "system"
    ]
    return system, turns, request.tools


@pytest.mark.parametrize(("protocol", "body"), BODIES)
def test_the_edited_body_reads_as_the_edited_request_and_keeps_all_else(protocol, body):
    body = body | {"model": "m", "novel": {"a": 1}}
    before = copy.deepcopy(body)
    overlay = Overlay(instructions="Add up.", descriptions={"add": "New."}, examples=(EXAMPLE,))

    edited = apply_overlay(read(protocol, body), overlay)

    assert gist(read(protocol, edited.original.body)) == gist(edited) != gist(read(protocol, body))
    assert (edited.original.body["novel"], body) == ({"a": 1}, before)
    assert apply_overlay(read(protocol, body), Overlay()).original.body == before


@pytest.mark.parametrize(
    ("protocol", "body", "response", "kept"),
    [
        (
            *BODIES[0],
            {"choices": [{"message": {"content": WRITTEN, "reasoning_details": [THOUGHT]}}]},
            THOUGHT,
        ),
        (
            *BODIES[2],
            {
                "output": [
                    REASONING,
                    {"type": "message", "content": [{"type": "output_text", "text": WRITTEN}]},
                ]
            },
            REASONING,
        ),
        (*BODIES[4], {"content": [THOUGHT, {"type": "text", "text": WRITTEN}]}, THOUGHT),
    ],
)
def test_a_repaired_reply_keeps_the_providers_reasoning(protocol, body, response, kept):
    provider = PROTOCOLS[protocol.NAME]

    repaired = repair(
        provider.read(response).but(original=response), read(protocol, body), Overlay(mend_calls=True)
    )

    message = provider.read(repaired.original).message
    (call,) = message.calls
    assert (message.content, call.name, call.arguments, bool(call.id)) == ("", "add", {"a": 2}, True)
    assert str(kept) in str(repaired.original)


def test_every_choice_is_repaired():
    response = {"choices": [{"message": {"content": text}} for text in ("red", "It is blue.", "Say red.")]}
    reply, overlay = (
        PROTOCOLS["openai"].read(response).but(original=response),
        Overlay(answers=("red", "blue")),
    )

    choices = repair(reply, read(*BODIES[0]), overlay).original["choices"]

    assert [choice["message"]["content"] for choice in choices] == ["red", "blue", "red"]
