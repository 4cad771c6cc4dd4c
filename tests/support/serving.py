"""Inference servers for tests: a base model as GGUF for the real llama.cpp, and mocks of vLLM and SGLang.

The mocks follow the request and reply types of vLLM 0.32 and SGLang 1.0. They sample with transformers and
PEFT, and they fill a parameter that is left out from a generation config that would spoil the numbers.
"""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import gguf
import llguidance
import peft
import torch
import transformers
from aiohttp import web
from aiohttp.test_utils import TestServer

GENERATION_CONFIG = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0.1, "repetition_penalty": 1.1}


def base_gguf(network, path):
    """A Llama, Qwen 2 or Qwen 3 model with a byte-level tokenizer, in its own precision."""
    config, bpe = network.model.config, json.loads(network.tokenizer.backend_tokenizer.to_str())["model"]
    writer = gguf.GGUFWriter(path, family := config.model_type)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokens = network.tokenizer.convert_ids_to_tokens(range(network.vocabulary))
    special = network.tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if id in special else 1 for id in range(len(tokens))])
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(network.tokenizer.bos_token_id)
    writer.add_eos_token_id(network.tokenizer.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config.num_hidden_layers)
    for name, weight in network.model.named_parameters():
        if family == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            heads, half = weight.split(config.head_dim), config.head_dim // 2
            weight = torch.stack(
                [head[i + side] for head in heads for i in range(half) for side in (0, half)]
            )
        if "embed_tokens" in name or "lm_head" in name:
            weight = weight[: len(tokens)]
        halves = weight.dtype == torch.bfloat16 and weight.ndim == 2
        data = (weight.view(torch.uint8) if halves else weight.float()).numpy(force=True)
        kind = gguf.GGMLQuantizationType.BF16 if halves else None
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@dataclass
class Mock:
    """Its fields are the ways in which a real server may be set up, or go wrong."""

    network: object
    context: int = 2048
    raw_logprobs: bool = False
    llguidance: bool = True
    loads_adapters: bool = True
    ignores_adapters: bool = False
    omits_ids: bool = False
    script: list = field(default_factory=list)
    """For the next requests: ids to answer with, an HTTP status, or "abort"."""
    url: str = ""
    adapters: dict = field(default_factory=dict)
    names: list = field(default_factory=list)
    bodies: list = field(default_factory=list)
    keys: set = field(default_factory=set)

    async def models(self, request):
        self.keys.add(request.headers.get("Authorization"))
        cards = [{"id": "an-alias", "max_model_len": self.context}, *({"id": name} for name in self.adapters)]
        return web.json_response({"data": cards})

    async def load(self, request):
        body = await request.json()
        if not self.loads_adapters:
            raise web.HTTPNotFound
        base = transformers.AutoModelForCausalLM.from_pretrained(self.network.name, dtype=torch.float32)
        self.adapters[body["lora_name"]] = peft.PeftModel.from_pretrained(base, body["lora_path"])
        self.names.append(body["lora_name"])
        return web.Response(text="Success")

    async def unload(self, request):
        self.adapters.pop((await request.json())["lora_name"], None)
        return web.Response(text="Success")

    async def vllm(self, request):
        self.bodies.append(body := await request.json())
        if body["model"] not in ("an-alias", *self.adapters):
            return _error(404, f"The model `{body['model']}` does not exist.")
        grammar = (body.get("structured_outputs") or {}).get("grammar")
        limit = body.get("max_tokens", 16)
        ids, logp = self._draw(body["model"], body["prompt"], body, limit, body.get("seed", 0), grammar)
        choice = {
            "text": self.network.tokenizer.decode(ids),
            "token_ids": ids if body.get("return_token_ids") and not self.omits_ids else None,
            "logprobs": None if body.get("logprobs") is None else {"token_logprobs": logp},
            "finish_reason": "abort" if not ids else "length" if len(ids) == limit else "stop",
        }
        return web.json_response({"choices": [choice]})

    async def sglang(self, request):
        self.bodies.append(body := await request.json())
        if (name := body.get("lora_path")) and name not in self.adapters:
            return _error(400, f"Got LoRA adapter that has never been loaded: {name}")
        given = body["sampling_params"]
        limit, seed = given.get("max_new_tokens", 128), given.get("sampling_seed", 0)
        ids, logp = self._draw(name, body["input_ids"], given, limit, seed, given.get("ebnf"))
        meta = {"finish_reason": {"type": "abort" if not ids else "length" if len(ids) == limit else "stop"}}
        if body.get("return_logprob") and not self.omits_ids:
            meta["output_token_logprobs"] = [[score, id, None] for score, id in zip(logp, ids, strict=True)]
        return web.json_response({"text": self.network.tokenizer.decode(ids), "meta_info": meta})

    @torch.no_grad()
    def _draw(self, adapter, prompt, given, limit, seed, grammar):
        scripted = self.script.pop(0) if self.script else None
        if (
            isinstance(scripted, int)
            or len(prompt) + limit > self.context
            or (grammar and not self.llguidance)
        ):
            raise {503: web.HTTPServiceUnavailable}.get(scripted, web.HTTPBadRequest)
        if scripted == "abort":
            return [], []
        given, generator = GENERATION_CONFIG | given, torch.Generator().manual_seed(seed)
        model = (
            self.network.model if self.ignores_adapters else self.adapters.get(adapter, self.network.model)
        )
        matcher = grammar and llguidance.LLMatcher(self.network.lexicon, grammar)
        ids, logp = [], []
        while len(ids) < (len(scripted) if scripted else limit):
            raw = model(torch.tensor([prompt + ids])).logits[0, -1, : self.network.vocabulary]
            logits = _processed(raw, given, prompt + ids, matcher)
            drawn = (
                logits.softmax(-1).multinomial(1, generator=generator)
                if given["temperature"]
                else logits.argmax()
            )
            ids.append(scripted[len(ids)] if scripted else int(drawn))
            scores = (raw if self.raw_logprobs else logits).log_softmax(-1)
            logp.append(max(float(scores[ids[-1]]), -9999.0) if ids[-1] < len(scores) else -9999.0)
            text = self.network.tokenizer.decode(ids)
            if ids[-1] in given.get("stop_token_ids", ()) or any(
                stop in text for stop in given.get("stop", ())
            ):
                break
            if matcher and not scripted:
                matcher.consume_token(ids[-1])
        return ids, logp


def _processed(logits, given, seen, matcher):
    steps = [transformers.RepetitionPenaltyLogitsProcessor(float(given["repetition_penalty"]))]
    if given["temperature"]:
        steps += [transformers.TemperatureLogitsWarper(float(given["temperature"]))]
        steps += [transformers.TopKLogitsWarper(given["top_k"])] if given["top_k"] > 0 else []
        steps += [
            transformers.TopPLogitsWarper(given["top_p"]),
            transformers.MinPLogitsWarper(given["min_p"]),
        ]
    if matcher:
        logits = logits.masked_fill(
            torch.tensor(list(matcher.compute_logit_bias()))[: len(logits)] == 0, -torch.inf
        )
    known = torch.tensor([[id for id in seen if id < len(logits)]])
    return transformers.LogitsProcessorList(steps)(known, logits[None])[0]


def _error(status, message):
    return web.json_response({"error": {"message": message}}, status=status)


@asynccontextmanager
async def mock_server(kind, network, **setup):
    mock, app, prefix = Mock(network, **setup), web.Application(), "/v1" if kind == "vllm" else ""
    app.router.add_get("/v1/models", mock.models)
    app.router.add_post(f"{prefix}/load_lora_adapter", mock.load)
    app.router.add_post(f"{prefix}/unload_lora_adapter", mock.unload)
    app.router.add_post(*(("/v1/completions", mock.vllm) if kind == "vllm" else ("/generate", mock.sglang)))
    async with TestServer(app) as server:
        mock.url = str(server.make_url(""))
        yield mock
