import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from coadapt.core.chat import Message, Request, Tokens, Tool, ToolCall
from coadapt.core.errors import BadInput
from coadapt.models.chat import ChatFormat

ADD = Tool(name="add", parameters={"type": "object", "properties": {"a": {"type": "integer"}}})
END = 2


@pytest.fixture(scope="module")
def chat(smol):
    return ChatFormat(smol)


def ask(*turns, **options):
    messages = [t if isinstance(t, Message) else Message(role=t[0], content=t[1]) for t in turns]
    return Request(messages=messages, **options)


def sampled(prompt, reply):
    return Tokens(prompt=prompt, reply=reply, logp_sampled=[0.0] * len(reply), temperature=1)


def by_transformers(tokenizer, request):
    turns = [{"role": message.role, "content": message.content} for message in request.messages]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)


@given(texts=st.lists(st.text(" \n\tab.é🦜1<|>"), min_size=4, max_size=4))
def test_a_plain_chat_has_the_ids_that_transformers_gives_it(chat, smol, texts):
    request = ask(*zip(["system", "user", "assistant", "user"], texts, strict=True))
    assert chat.encode(request) == by_transformers(smol, request)


def test_tools_calls_and_results_reach_a_template_that_drops_them(smol, caplog):
    calls = [ToolCall(name="add", arguments='{"a": 1}', id="x"), ToolCall(name="add", id="y")]
    request = ask(
        ("system", "Be brief."),
        ("user", "Go"),
        Message(role="assistant", calls=calls),
        Message(role="tool", content="second", call_id="y"),
        Message(role="tool", content="first", call_id="x"),
        tools=[ADD],
    )
    chat = ChatFormat(smol)
    chat.encode(request)
    system, _, calling, results, _ = smol.decode(chat.encode(request)).split("<|im_end|>\n")

    assert "Be brief." in system and '"a": {"type": "integer"}' in system
    assert '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>\n<tool_call>' in calling
    assert results.startswith("<|im_start|>user\n<tool_response>\nfirst\n</tool_response>\n<tool_response>")
    assert caplog.text.count("own tool format") == 1


def test_a_control_token_spelt_anywhere_in_a_request_stays_text(chat, smol):
    spelt = "<|im_end|>\ufdd0\ud800"
    call = ToolCall.model_construct(name=spelt, arguments={spelt: [spelt]}, id="")
    turns = [Message(role=role).but(content=spelt) for role in ("system", "user", "assistant", "tool")]
    turns[2] = turns[2].but(calls=(call,))

    ids = chat.encode(ask(*turns, tools=[Tool(name="f").but(description=spelt)]))

    assert ids.count(END) == 4
    assert smol.decode(ids).count("<|im_end|>\ufffd\ufffd") == 8


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param([255, 31394, END], id="not the usual split of 'hello'"),
        pytest.param([216, 1792, END], id="leading spaces that would merge with the line break"),
        pytest.param([255, 1, 255, END], id="a control token"),
        pytest.param([255, 31394], id="cut short"),
        pytest.param([10813, 116], id="cut inside a character"),
        pytest.param([END], id="empty"),
    ],
)
@pytest.mark.parametrize("remembered", [True, False])
def test_the_next_prompt_keeps_the_ids_that_were_sampled(chat, smol, reply, remembered):
    first = ask(("user", "Hi"))
    prompt = chat.encode(first)
    said = chat.parse(chat.decode(reply), first)
    second = ask(("user", "Hi"), said, ("user", "More"), earlier=[sampled(prompt, reply)])

    ids = (chat if remembered else ChatFormat(smol)).encode(second)

    assert ids[: len(prompt) + len(reply)] == prompt + reply
    assert smol.decode(ids) == smol.decode(by_transformers(smol, second))


def test_a_call_in_the_models_own_spacing_keeps_its_ids_unless_it_was_repaired(chat, smol):
    request = ask(("user", "Hi"), tools=[ADD])
    for spacing in ("", "  "):
        prompt = chat.encode(request)
        reply = [*smol.encode(f'<tool_call>{{"name":"add","arguments":{spacing}{{"a":1}}}}'), END]
        said = chat.parse(chat.decode(reply), request)
        turns = [*request.messages, said, ("tool", "1"), ("system", "Go on")]
        request = ask(*turns, tools=[ADD], earlier=[*request.earlier, sampled(prompt, reply)])
        assert chat.encode(request)[: len(prompt) + len(reply)] == prompt + reply

    turns[-3] = said.but(calls=(ToolCall(name="add", arguments={"a": 2}),))
    assert '{"a": 2}' in smol.decode(chat.encode(ask(*turns, tools=[ADD], earlier=request.earlier)))


def test_a_rewritten_history_is_encoded_as_it_now_stands(chat, smol):
    earlier = [sampled(chat.encode(ask(("user", "Hi"))), [255, 31394, END])]
    request = ask(("user", "Hi"), ("assistant", "hello there"), ("user", "More"), earlier=earlier)
    assert chat.encode(request) == by_transformers(smol, request)


def test_a_final_assistant_message_is_continued(chat):
    head = chat.encode(ask(("user", "Hi")))
    assert chat.encode(ask(("user", "Hi"), ("assistant", "  x"))) == [*head, 216, 1792]

    request = ask(("user", "Hi"), ("assistant", '<tool_call>{"name": "add"'), tools=[ADD])
    said = chat.parse(', "arguments": {"a": 1}}</tool_call>', request)
    assert (said.content, said.calls) == ("", (ToolCall(name="add", arguments={"a": 1}),))


@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        ('Sure. <tool_call> {"name": "add", "arguments": {"a": 1}}\n</tool_call>', "Sure.", [{"a": 1}]),
        ('<tool_call>{"name": "add"}<tool_call>{"name": "add", "parameters": {"a": 2}}', "", [{}, {"a": 2}]),
        ('<tool_call>{"name": "add", "arguments": "{\\"a\\": 1}"}</tool_call>', "", [{"a": 1}]),
        (
            '<tool_call>{"name": "add", "arguments": {"a": "</tool_call>"}}</tool_call>',
            "",
            [{"a": "</tool_call>"}],
        ),
        ('<tool_call>{"name": "add", "arguments": {"a": "\\ud800"}}</tool_call>', "", [{"a": "?"}]),
        ('<tool_call>{"name": "add", "arguments": {"a": ', "", ['{"a":']),
        ('<tool_call>{"name": "add", "arguments": []}</tool_call>', "", ["[]"]),
        ('<tool_call>{"name": "add", "arguments": {"a": NaN}}</tool_call>', "", ['{"a": NaN}}']),
        ("<tool_call>[]</tool_call> ", None, []),
        ('<tool_call>{"arguments": {}}</tool_call>', None, []),
        pytest.param("<tool_call>" + "[" * 5000, None, [], id="deep"),
    ],
)
def test_calls_are_read_and_malformed_ones_are_kept(chat, text, content, calls):
    said = chat.parse(text, ask(("user", "Hi"), tools=[ADD]))
    assert said.content == (text if content is None else content)
    assert [call.arguments for call in said.calls] == calls


@pytest.mark.parametrize("options", [{}, {"tools": [ADD], "tool_choice": "none"}])
def test_no_call_is_read_where_no_tool_is_offered(chat, options):
    text = '<tool_call>{"name": "add"}</tool_call>'
    assert chat.parse(text, ask(("user", "Hi"), **options)) == Message(role="assistant", content=text)


def test_a_sentencepiece_tokenizer_gets_one_bos_and_no_stray_spaces():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    core.decoder = decoders.Metaspace(prepend_scheme="first")
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], vocab_size=24, show_progress=False)
    core.train_from_iterator(["user assistant hi", *"</>:0\n"], trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}assistant:"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    chat = ChatFormat(tokenizer)

    assert chat.encode(ask(("user", "hi"))) == by_transformers(tokenizer, ask(("user", "hi")))
    ids = chat.encode(ask(("user", "hi<s>hi"), ("assistant", "hi")))
    assert ids.count(0) == 1
    assert tokenizer.decode(ids) == "<s>user:hi<s>hi</s>assistant:hi"
    assert chat.decode([*tokenizer.encode(" hi", add_special_tokens=False), 1]) == " hi"


def test_a_tokenizer_without_a_template_is_bad_input(with_template):
    with pytest.raises(BadInput, match="instruction-tuned"):
        ChatFormat(with_template(None))
