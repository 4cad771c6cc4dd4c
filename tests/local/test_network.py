import asyncio
import shutil
import threading
from pathlib import Path

import pytest
from support.tiny import tiny_model

from coadapt.core.errors import BadInput, BadRequest
from coadapt.models.local import hub
from coadapt.models.local.grammar import masks
from coadapt.models.local.network import Network


@pytest.mark.parametrize("name", ["", "absent", "not a name"])
def test_a_folder_with_no_model_is_bad_input(tmp_path, name):
    with pytest.raises(BadInput, match="Cannot load the model"):
        Network.load(tmp_path / name)


def test_a_cut_off_download_is_bad_input(network, tmp_path):
    weights = Path(shutil.copytree(network.name, tmp_path / "cut")) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])

    with pytest.raises(BadInput, match="Cannot load the model"):
        Network.load(weights.parent)


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_model_saved_without_its_tokenizer_is_bad_input(tmp_path, family):
    for file in tiny_model(tmp_path, family).glob("tokenizer*"):
        file.unlink()

    with pytest.raises(BadInput, match=r"Cannot load the model.*tokenizer"):
        Network.load(tmp_path)


@pytest.mark.parametrize("family", ["llama", "qwen2"])
@pytest.mark.parametrize("unfetched", ["tokenizer*", "tokenizer.json", "model.safetensors"])
def test_an_interrupted_download_is_taken_up_again(tmp_path, monkeypatch, family, unfetched):
    for file in tiny_model(tmp_path, family).glob(unfetched):
        file.unlink()
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda name, file: str(tmp_path / file))

    network = Network.load("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu")

    assert network.tokenizer.encode("hello there") == [28120, 665]


async def test_all_work_runs_on_one_thread_beside_the_event_loop(network):
    threads = set(await asyncio.gather(*(network.run(threading.get_ident) for _ in range(8))))

    assert len(threads) == 1
    assert threading.get_ident() not in threads


def test_masks_allow_what_can_come_next_and_the_stop_token_where_the_reply_may_end(network):
    one, seven, stop = network.tokenizer.convert_tokens_to_ids(["1", "7", "<|im_end|>"])
    grammar = "start: /[17]{1,2}/"

    allowed = masks(network, grammar, [seven, one, stop])

    assert [set(row.nonzero()[:, 0].tolist()) for row in allowed] == [
        {one, seven},
        {one, seven, stop},
        {stop},
    ]
    with pytest.raises(BadRequest, match="at place 2"):
        masks(network, grammar, [seven, one, one])
