"""The official SDKs read the mock's three protocols, whole and streamed, and their strict types accept it."""

import anthropic
import openai
import pytest
from support.providers import Call, mock_provider
from support.providers.provider import embedding_of

ASKED = [{"role": "user", "content": "Add 2 and 3."}]
SAID = ["I will add them.", Call("add", {"a": 2, "b": 3}, id="c1")]
STRICT = {"api_key": "none", "_strict_response_validation": True}


@pytest.mark.parametrize("streamed", [False, True])
def test_chat_completions(streamed):
    with mock_provider(lambda _: SAID) as mock, openai.OpenAI(base_url=mock.url, **STRICT) as client:
        if streamed:
            with client.chat.completions.stream(model="m", messages=ASKED) as stream:
                reply = stream.get_final_completion()
        else:
            reply = client.chat.completions.create(model="m", messages=ASKED)

    message = reply.choices[0].message
    assert message.content == "I will add them."
    assert [(call.id, call.function.arguments) for call in message.tool_calls] == [("c1", '{"a": 2, "b": 3}')]
    assert (mock.requests[0].path, mock.requests[0].turns) == ("/v1/chat/completions", ASKED)


@pytest.mark.parametrize("streamed", [False, True])
def test_responses(streamed):
    said = [*SAID, Call("apply_patch", "*** Begin Patch"), Call("find", namespace="files")]
    with mock_provider(lambda _: said) as mock, openai.OpenAI(base_url=mock.url, **STRICT) as client:
        if streamed:
            with client.responses.stream(model="m", input=ASKED) as stream:
                reply = stream.get_final_response()
        else:
            reply = client.responses.create(model="m", input=ASKED)

    _, added, patched, found = reply.output
    assert reply.output_text == "I will add them."
    assert (added.call_id, added.arguments) == ("c1", '{"a": 2, "b": 3}')
    assert (patched.type, patched.input, found.namespace) == ("custom_tool_call", "*** Begin Patch", "files")


@pytest.mark.parametrize("streamed", [False, True])
def test_messages(streamed):
    with mock_provider(lambda _: SAID) as mock, anthropic.Anthropic(base_url=mock.origin, **STRICT) as client:
        if streamed:
            with client.messages.stream(model="m", messages=ASKED, max_tokens=99) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(model="m", messages=ASKED, max_tokens=99)

    said, used = reply.content
    assert (said.text, used.id, used.input) == ("I will add them.", "c1", {"a": 2, "b": 3})


def test_embeddings_and_counts():
    with (
        mock_provider(lambda _: "") as mock,
        openai.OpenAI(base_url=mock.url, api_key="none") as first,
        anthropic.Anthropic(base_url=mock.origin, api_key="none") as second,
    ):
        embedded = first.embeddings.create(model="m", input=["four", "and five"])
        counted = second.messages.count_tokens(model="m", messages=ASKED)

    assert [row.embedding for row in embedded.data] == [embedding_of("four"), embedding_of("and five")]
    assert (embedded.usage.prompt_tokens, counted.input_tokens) == (3, 12)
