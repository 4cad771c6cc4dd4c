import copy

import pytest


@pytest.fixture(scope="session")
def smol():
    from transformers import AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        return AutoTokenizer.from_pretrained(name, local_files_only=True)
    except OSError:
        return AutoTokenizer.from_pretrained(name)


@pytest.fixture(scope="session")
def _spare(smol):
    spare = copy.deepcopy(smol)
    spare.add_tokens(["[TOOL_CALLS]", "[ARGS]", "<|observation|>", "<|user|>"], special_tokens=True)
    spare.add_tokens(["<tool_call>", "</tool_call>", "</tool_response>"])
    return spare


@pytest.fixture
def with_template(_spare):
    """SmolLM2's vocabulary, and a few other models' tokens, under another chat template."""

    def put(template):
        _spare.chat_template = template
        return _spare

    return put
