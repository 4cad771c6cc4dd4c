import copy

import pytest


@pytest.fixture(scope="session")
def smol():
    from coadapt.models.local.network import Network

    return Network.load("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu").tokenizer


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
