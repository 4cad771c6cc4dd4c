"""Samples from a vLLM or SGLang server, which is already running and loads PEFT adapters on request."""

import asyncio
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from coadapt.core.chat import Request
from coadapt.core.errors import BadInput
from coadapt.models.hosted.failures import Transient
from coadapt.models.local.adapter import Adapter, export_peft
from coadapt.models.local.network import Network
from coadapt.models.served.settings import Server
from coadapt.models.served.wire import AdapterLost, Connection, Drawn, ServerRefusal, ServerSampler, connect

_UNLOAD_DEADLINE_S = 10


class _RunningServer(ABC):
    """What vLLM and SGLang share. Adapters go under `folder`, which the server must see at the same path."""

    grammar_flag: str | None
    advice: str
    _adapter_routes: str
    _adapter_flags: str

    def __init__(self, server: Server, network: Network, folder: Path) -> None:
        self._server, self._network, self._folder = server, network, folder

    @asynccontextmanager
    async def serve(self, adapter: Adapter | None) -> AsyncIterator[ServerSampler]:
        async with connect(self._server) as connection:
            base, context = await self._base(connection)
            if adapter is None:
                yield ServerSampler(partial(self._draw, connection, base, None), context)
                return
            # A server keys its prefix cache by this name, and other runs may share the server.
            name = f"coadapt-{secrets.token_hex(8)}"
            try:
                await self._load(connection, name, adapter)
                yield ServerSampler(partial(self._draw, connection, base, name), context)
            finally:
                await self._unload(connection, name)

    @abstractmethod
    async def _draw(
        self, connection: Connection, base: str, adapter: str | None, prompt: Sequence[int], request: Request
    ) -> Drawn: ...

    def _sampling(self, request: Request) -> dict[str, Any]:
        """Set every sampling parameter, since the server takes any other from the generation config."""
        return {
            "n": 1,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "top_k": -1,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "frequency_penalty": 0.0,
            "presence_penalty": 0.0,
            "stop": list(request.stop),
            "stop_token_ids": sorted(self._network.stop_ids),
            "ignore_eos": False,
            "skip_special_tokens": False,
        }

    async def _base(self, connection: Connection) -> tuple[str, int]:
        """Return the server's name for the base model, which it lists first, and its context length."""

        def read(models: Any) -> tuple[str, int]:
            return models["data"][0]["id"], int(models["data"][0]["max_model_len"])

        try:
            return await connection.ask("/v1/models", None, read)
        except ServerRefusal as refusal:
            raise BadInput(f"{self._server} lists no models ({refusal}). Check `url`.") from None

    async def _load(self, connection: Connection, name: str, adapter: Adapter) -> None:
        path = self._folder / name
        await asyncio.to_thread(export_peft, adapter, self._network.name, path)
        body = {"lora_name": name, "lora_path": str(path)}
        try:
            # vLLM answers 500 to an adapter whose rank is too high, which no retry will fix.
            await connection.send(f"{self._adapter_routes}/load_lora_adapter", body, retry_5xx=False)
        except ServerRefusal as refusal:
            raise BadInput(
                f"{self._server} did not load an adapter of rank {adapter.rank} ({refusal}). Start it with "
                f"{self._adapter_flags}, where it can read {self._folder} at that path."
            ) from None

    async def _unload(self, connection: Connection, name: str) -> None:
        try:
            with suppress(Transient, ServerRefusal, TimeoutError):
                async with asyncio.timeout(_UNLOAD_DEADLINE_S):
                    await connection.send(f"{self._adapter_routes}/unload_lora_adapter", {"lora_name": name})
        finally:
            shutil.rmtree(self._folder / name, ignore_errors=True)


class Vllm(_RunningServer):
    grammar_flag = "--structured-outputs-config.backend guidance"
    advice = "started with --logprobs-mode processed_logprobs"
    _adapter_routes = "/v1"
    _adapter_flags = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora and a high enough --max-lora-rank"

    async def _draw(
        self, connection: Connection, base: str, adapter: str | None, prompt: Sequence[int], request: Request
    ) -> Drawn:
        body = self._sampling(request) | {
            "model": adapter or base,
            "prompt": list(prompt),
            "max_tokens": request.max_tokens,
            "min_tokens": 0,
            "seed": request.seed,
            "logprobs": 0,
            "return_token_ids": True,
            "structured_outputs": request.grammar and {"grammar": request.grammar},
        }
        try:
            return await connection.ask("/v1/completions", body, self._read)
        except ServerRefusal as refusal:
            if refusal.status == 404 and adapter:
                raise AdapterLost(str(refusal)) from None
            raise

    @staticmethod
    def _read(reply: Any) -> Drawn:
        choice = reply["choices"][0]
        if choice["finish_reason"] not in ("stop", "length"):
            raise Transient(f"a reply that ended in {choice['finish_reason']!r}")
        return Drawn(tuple(choice["token_ids"]), tuple(choice["logprobs"]["token_logprobs"]))


class Sglang(_RunningServer):
    grammar_flag = "--grammar-backend llguidance"
    advice = "started without SGLANG_RETURN_ORIGINAL_LOGPROB"
    _adapter_routes = ""
    _adapter_flags = "--enable-lora, --lora-target-modules all and a high enough --max-lora-rank"

    async def _draw(
        self, connection: Connection, base: str, adapter: str | None, prompt: Sequence[int], request: Request
    ) -> Drawn:
        sampling = self._sampling(request) | {
            "max_new_tokens": request.max_tokens,
            "min_new_tokens": 0,
            "sampling_seed": request.seed,
            "ebnf": request.grammar,
        }
        body = {
            "input_ids": list(prompt),
            "sampling_params": sampling,
            "return_logprob": True,
            "lora_path": adapter,  # Despite the key, this is the adapter's name.
        }
        try:
            return await connection.ask("/generate", body, self._read)
        except ServerRefusal as refusal:
            if "never been loaded" in refusal.message:
                raise AdapterLost(str(refusal)) from None
            raise

    @staticmethod
    def _read(reply: Any) -> Drawn:
        finish = reply["meta_info"]["finish_reason"]
        if finish["type"] == "abort":
            raise Transient(f"an aborted reply ({str(finish.get('message'))[:200]!r})")
        entries = reply["meta_info"]["output_token_logprobs"]
        return Drawn(tuple(entry[1] for entry in entries), tuple(entry[0] for entry in entries))
