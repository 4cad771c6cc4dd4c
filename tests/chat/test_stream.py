"""Content found token by token, held to parsing the whole reply again after each token."""

import importlib.util
import random
from pathlib import Path

import pytest
import transformers
from support.tiny import CHATML, tiny_tokenizer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from coadapt.core.chat import Message, Request, Tool
from coadapt.models.chat import ChatFormat
from coadapt.models.chat.vocabulary import Vocabulary

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
TOOLS = (Tool(name="f"),)
CALLS = {
    "smollm2": '<tool_call>{"name": "f"}</tool_call>',
    "qwen3_thinking_2507": '<tool_call>\n{"name": "f"}\n</tool_call>',
    "qwen3_coder": "<tool_call>\n<function=f></function></tool_call>",
    "glm5": "<tool_call>f</tool_call>",
    "mistral_medium_3_5": "[TOOL_CALLS]f[ARGS]{}",
    "olmo3_instruct": "<function_calls>f()</function_calls>",
}
WORDS = ["a", "b", "ab", " ", "\n", "é", "🦜", "\ufffd", "\u2003", "<", "[", "<|im_start|>", "<tool_call>"]
WORDS += ["<think>", "</think>", "</think>", "<thinking>", "</thinking>", "[THINK]", "[/THINK]"]


def sentencepiece():
    words = ["<unk>", "<|im_start|>", "<|im_end|>", *"▁ab0<", *(f"<0x{byte:02X}>" for byte in range(256))]
    core = Tokenizer(models.BPE({word: id for id, word in enumerate(words)}, [], byte_fallback=True))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    core.decoder = decoders.Sequence(steps)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|im_start|>", eos_token="<|im_end|>", chat_template=CHATML
    )


def asking(prefix="", **settings):
    begun = [Message(role="assistant", content=prefix)] if prefix else []
    return Request(messages=[Message(role="user", content="Hi"), *begun], **settings)


def slowly(chat, ids, request):
    """The content of the reply that ends after `ids`."""
    text = chat.decode(ids)
    for stop in request.stop:
        text = text.partition(stop)[0]
    return chat.parse(text, request).content


def random_reply(rng, tokenizer, call):
    vocabulary, ids = Vocabulary(tokenizer), []
    for word in rng.choices([*WORDS, call, call, call[:6]], k=rng.randint(1, 7)):
        spelt = vocabulary.encode(word, continues=True)
        ids += spelt[: rng.randint(1, len(spelt))] if rng.random() < 0.2 else spelt
    return ids


@pytest.mark.parametrize("name", [*CALLS, "sentencepiece"])
def test_the_pieces_start_the_content_wherever_the_reply_ends(name):
    tokenizer = sentencepiece() if name == "sentencepiece" else tiny_tokenizer()
    if name in CALLS:
        tokenizer.chat_template = (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
    chat, rng, call = ChatFormat(tokenizer), random.Random(name), CALLS.get(name, CALLS["smollm2"])
    streamed = 0
    for _ in range(150):
        prefix = rng.choice(["", "", "", "", "a ", call[:3], call, "<think>a", "<think>a</think> b"])
        stop = rng.sample(["ab", "b\n", "é🦜", "ink>a", "<t"], rng.choice([0, 0, 1, 2]))
        request = asking(prefix, stop=stop, tools=rng.choice([(), TOOLS]))
        ids, stream, said = random_reply(rng, tokenizer, call), chat.stream(request), ""
        for end, id in enumerate(ids, 1):
            said += stream.add([id])
            assert not said or slowly(chat, ids[:end], request).startswith(said), (request, chat.decode(ids))
        assert chat.stream(request).add(ids) == said
        streamed += bool(said)
    assert streamed >= 5


@pytest.mark.parametrize(
    ("settings", "written", "pieces"),
    [
        ({}, [" a", " ", "<tool_call>"], [" a", " ", "<tool_call>"]),
        ({"stop": ["END"]}, ["a E", "N", "o", " EN", "D b"], ["a ", "", "ENo", " ", ""]),
        ({}, ["\n<thi", "nk>a</th", "ink>\n", "\nb", " c"], ["", "", "", "b", " c"]),
        ({}, [" <thi", "s"], ["", " <this"]),
        ({"tools": TOOLS}, ["a ", "<to", "p ", "<tool_call>", "b"], ["a", "", " <top", "", ""]),
        ({"tools": TOOLS}, ["<think><tool_call></think> a"], ["a"]),
        ({"tools": TOOLS, "prefix": "<tool"}, ["s", " a"], ["s", " a"]),
        ({"prefix": "<think>"}, ["a", "</think>b"], ["", "b"]),
    ],
)
def test_text_is_passed_on_as_soon_as_it_is_settled(smol, settings, written, pieces):
    stream = ChatFormat(smol).stream(asking(**settings))
    assert [stream.add(smol.encode(text)) for text in written] == pieces


def test_a_character_is_passed_on_with_its_last_byte():
    tokenizer = tiny_tokenizer()
    stream = ChatFormat(tokenizer).stream(asking())
    assert [stream.add([id]) for id in tokenizer.encode("🦜é")] == ["", "", "", "🦜", "", "é"]


@pytest.mark.parametrize("word", ["a", " ", "\ufffd"])
def test_the_decoding_grows_in_step_with_the_reply(word, monkeypatch):
    tokenizer, sizes = tiny_tokenizer(), []
    stream, decode = ChatFormat(tokenizer).stream(asking(tools=TOOLS)), tokenizer.decode
    monkeypatch.setattr(tokenizer, "decode", lambda ids, **how: sizes.append(len(ids)) or decode(ids, **how))

    stream.add(ids := tokenizer.encode(word) * 500)

    assert len(ids) / 2 <= sum(sizes) <= 3 * len(ids)
