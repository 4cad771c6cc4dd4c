"""vLLM and SGLang, against mocks. Samples are held to a plain pass of transformers, or of PEFT."""

import asyncio
from contextlib import asynccontextmanager

import pytest
import torch
from support.local import ask, assert_faithful, rescored, saved, trained_adapter
from support.serving import mock_server
from support.tiny import tiny_model

from coadapt.core.errors import BadInput, ContextOverflow, Outage, Unsupported
from coadapt.core.original import Original
from coadapt.models.local.network import Network
from coadapt.models.relay import SideRequest
from coadapt.models.served.adapters import KEPT
from coadapt.project.settings import read_settings

both = pytest.mark.parametrize("kind", ["vllm", "sglang"])
GRAMMAR = 'start: "The answer is " /[a-z]{3}/ "."'


@pytest.fixture
def served(network, backend_for, monkeypatch):
    monkeypatch.setattr("coadapt.models.served.audit._PROBES", 1)

    @asynccontextmanager
    async def opened(kind="vllm", holds=network, server=None, **setup):
        async with (
            mock_server(kind, holds, **setup) as mock,
            backend_for(network, kind=kind, url=mock.url + "/v1/", **server or {}) as backend,
        ):
            yield mock, backend

    return opened


@both
async def test_samples_have_the_log_probabilities_that_the_trainer_will_find(served, network, kind):
    async with served(kind) as (_, backend):
        settings = [{"temperature": 0}, {"temperature": 0.5}, {"temperature": 1.3, "grammar": GRAMMAR}]
        replies = [await backend.model()(ask(**each)) for each in settings]
        nucleus = await backend.model()(ask(temperature=1, top_p=0.5))

        assert (backend.abilities, backend.computed_tokens) == ({"grammar", "continue", "train"}, 0)
    for reply in replies:
        assert_faithful(network, reply.tokens)
    assert replies[2].message.content.startswith("The answer is ")
    assert [reply.tokens.shaped for reply in (*replies, nucleus)] == [False, False, False, True]


@both
async def test_each_adapter_answers_under_a_new_name_and_none_is_left_behind(served, network, tmp_path, kind):
    paths = [saved(trained_adapter(network, seed), tmp_path) for seed in range(KEPT + 1)]
    async with served(kind) as (mock, backend):
        for path in [*paths, paths[0]]:
            replies = await asyncio.gather(*(backend.model(path)(ask(max_tokens=2)) for _ in range(2)))

            assert_faithful(network, replies[0].tokens, mock.adapters[mock.names[-1]])
            assert len(mock.adapters) <= KEPT
    # The canary, each version once, and the first again after it was put away.
    assert len(set(mock.names)) == len(mock.names) == 1 + len(paths) + 1
    assert not mock.adapters
    assert not list((tmp_path / ".coadapt" / "served").iterdir())


@both
@pytest.mark.parametrize(
    ("setup", "complaint"),
    [
        ({"raw_logprobs": True}, "does not sample as .* started with"),
        ({"ignores_adapters": True}, "answers without it"),
        ({"loads_adapters": False}, "did not load an adapter .* --enable-lora"),
        ({"omits_ids": True}, "without the fields that coadapt needs, such as token ids"),
    ],
)
async def test_a_server_that_would_spoil_training_is_refused_at_the_start(served, kind, setup, complaint):
    with pytest.raises(BadInput, match=complaint):
        async with served(kind, **setup):
            pass


async def test_a_server_with_other_weights_is_refused(served, tmp_path):
    other = Network.load(tiny_model(tmp_path / "other", initializer_range=0.3), "cpu", torch.float32)

    with pytest.raises(BadInput, match="must hold the same model"):
        async with served(holds=other):
            pass


async def test_a_later_adapter_is_checked_too_even_if_it_changes_little(served, network, tmp_path):
    slight = saved(trained_adapter(network, size=0.003), tmp_path)
    async with served() as (mock, backend):
        mock.ignores_adapters = True

        with pytest.raises(BadInput, match=r"answers without it: .* off by 0\.0"):
            await backend.model(slight)(ask())


@both
async def test_without_llguidance_no_grammar_is_declared_and_one_is_still_obeyed(
    served, network, kind, caplog
):
    async with served(kind, llguidance=False) as (mock, backend):
        sent = len(mock.bodies)
        reply = await backend.model()(ask(grammar=GRAMMAR, temperature=1))

        assert (backend.abilities, len(mock.bodies)) == ({"continue", "train"}, sent)
    assert_faithful(network, reply.tokens)
    assert "start it with --" in caplog.text
    assert "the local engine answers those" in caplog.text


@both
async def test_the_ids_are_kept_as_they_were_drawn(served, network, kind):
    letters = network.tokenizer.convert_tokens_to_ids(list("yes"))
    assert letters != network.tokenizer.encode("yes")
    async with served(kind) as (mock, backend):
        mock.script = [[*letters, 1, *letters, 2], [*letters, *letters]]
        ended = await backend.model()(ask(temperature=1))
        stopped = await backend.model()(ask(temperature=1, stop=("sy",)))

    assert (ended.tokens.reply, ended.finish) == ((*letters, 1, *letters, 2), "end")
    assert (stopped.tokens.reply, stopped.finish) == ((*letters, letters[0]), "stop")
    assert (stopped.message.content, stopped.usage.reply_tokens) == ("ye", 4)
    assert_faithful(network, ended.tokens)
    assert_faithful(network, stopped.tokens)


async def test_a_servers_reply_comes_whole_with_its_reasoning_apart_and_counts_stay_here(served, network):
    ids, pieces = (*network.tokenizer.encode("<think>no</think> yes"), 2), []
    async with served() as (mock, backend):
        mock.script, sent = [list(ids)], len(mock.bodies)
        count = await backend.relay(SideRequest("/responses/input_tokens", Original("responses", {}), ask()))
        with pytest.raises(Unsupported, match="`frequency_penalty`"):
            await backend.model()(ask(options={"frequency_penalty": 1}))
        reply = await backend.model()(ask(max_tokens=40, on_text=pieces.append))

    assert [len(body["prompt"]) for body in mock.bodies[sent:]] == [count.body["input_tokens"]]
    assert (reply.message.reasoning, reply.message.content) == ("no", "yes")
    assert (reply.tokens.reply, pieces) == (ids, [])


@pytest.mark.parametrize("odd", ["padding", "early", "ungrammatical", "refused"])
async def test_a_reply_that_the_trainer_could_not_score_is_drawn_here_instead(served, network, odd):
    script = {"padding": [5, network.vocabulary + 1], "early": [5, 0], "ungrammatical": [5], "refused": 400}
    async with served() as (mock, backend):
        mock.script = [script[odd]]
        reply = await backend.model()(ask(grammar=GRAMMAR if odd == "ungrammatical" else None))

        assert backend.computed_tokens
    assert_faithful(network, reply.tokens)


async def test_the_servers_shorter_context_is_kept(served, network):
    length = len(network.chat.encode(ask("7" * 50)))
    async with served(context=length + 3) as (_, backend):
        reply = await backend.model()(ask("7" * 50, max_tokens=99))
        for text in ("7" * 51, "7" * 99):
            with pytest.raises(ContextOverflow):
                await backend.model()(ask(text))

        assert (len(reply.tokens.reply), reply.finish, backend.computed_tokens) == (1, "length", 0)


@both
async def test_an_overload_an_abort_and_a_restart_are_outlasted(served, network, tmp_path, kind):
    path = saved(trained_adapter(network), tmp_path)
    async with served(kind) as (mock, backend):
        first = await backend.model(path)(ask(temperature=1, max_tokens=3))
        mock.script = [503, "abort"]
        second = await backend.model(path)(ask(temperature=1, max_tokens=3))
        mock.adapters.clear()
        third = await backend.model(path)(ask(temperature=1, max_tokens=3))

    assert first.tokens == second.tokens == third.tokens
    assert [reply.usage.requests for reply in (first, second, third)] == [1, 3, 2]
    assert backend.requests == 6
    assert rescored(network, first.tokens)[0, first.tokens.reply[0]] != pytest.approx(
        first.tokens.logp_sampled[0], abs=1e-3
    )


async def test_a_server_that_stays_down_is_an_outage(served):
    async with served(server={"patience_s": 0}) as (mock, backend):
        mock.script = [503]

        with pytest.raises(Outage, match="run the same command"):
            await backend.model()(ask())


async def test_only_the_key_that_is_named_is_sent(served, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another-providers-key")
    monkeypatch.setenv("CLUSTER_KEY", "ours")
    async with served() as (unnamed, _), served(server={"api_key_env": "CLUSTER_KEY"}) as (named, _):
        assert (unnamed.keys, named.keys) == ({None}, {"Bearer ours"})


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('{kind = "vllm"}', "give the `url` of a running vllm server"),
        ('{kind = "llama.cpp", url = "http://127.0.0.1:8080"}', "coadapt has to start it"),
        ('{kind = "sglang", url = "http://127.0.0.1:1/?key=k"}', "leave out its query"),
        ('{kind = "vllm", ulr = "x"}', "Did you mean `url`"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, table, complaint):
    (tmp_path / "coadapt.toml").write_text(f'tasks = "t.csv"\n[model]\nname = "m"\nserver = {table}')

    with pytest.raises(BadInput, match=complaint):
        read_settings(tmp_path)
