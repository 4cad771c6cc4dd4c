"""Samples from llama.cpp's server. It loads adapters only as it starts, so each adapter gets a process.

The processes map one GGUF file, so on a CPU they share the base weights. Each listens on a Unix socket in a
private folder, and needs neither a port nor a key.
"""

import asyncio
import json
import math
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from tenacity import AsyncRetrying, RetryError, retry_if_exception_type, stop_after_delay, wait_fixed

from coadapt.core.chat import Request
from coadapt.core.errors import BadInput, RunFailed
from coadapt.models.hosted.failures import Transient
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.network import Network
from coadapt.models.served.gguf_adapter import write_gguf
from coadapt.models.served.settings import Server
from coadapt.models.served.wire import AdapterLost, Connection, Drawn, ServerSampler, connect

# Runs the server, and kills its process group when standard input closes, as it does however coadapt exits.
_KILL_ON_EXIT = 'exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$@" </dev/null 3<&-'
_POLL_S = 0.05
# The server's own parser answers 500 to a reply that is not valid UTF-8. This one reads nothing.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})


class LlamaCpp:
    """Starts llama.cpp's server by running its `command` in the folder `root`."""

    # Most builds have only GBNF, and they abort when they are sent a grammar for llguidance.
    grammar_flag: str | None = None
    advice = "converted to GGUF in 16 bits or as Q8_0"

    def __init__(self, server: Server, network: Network, root: Path) -> None:
        self._server, self._network, self._root = server, network, root

    @asynccontextmanager
    async def serve(self, adapter: Adapter | None) -> AsyncIterator[ServerSampler]:
        with tempfile.TemporaryDirectory(prefix="coadapt-") as name:
            socket, log, lora = (Path(name, file) for file in ("server.sock", "log", "adapter.gguf"))
            command = [*self._server.command, "--host", str(socket)]
            if adapter:
                await asyncio.to_thread(write_gguf, adapter, self._network.model.config, lora)
                command += ["--lora", str(lora)]
            with _server_process(command, self._root, log) as process:
                async with connect(self._server, socket) as connection:
                    context = await self._context_once_ready(connection, process, log)
                    yield ServerSampler(partial(_draw, connection, process, adapter is not None), context)

    async def _context_once_ready(
        self, connection: Connection, process: subprocess.Popen[bytes], log: Path
    ) -> int:
        def read(props: Any) -> int:
            return int(props["default_generation_settings"]["n_ctx"])

        async def ask() -> int:
            if process.poll() is not None:
                last_lines = "\n".join(log.read_text(errors="replace").strip().splitlines()[-6:])
                raise BadInput(
                    f"{self._server} ended with status {process.returncode} as it started. Check `command` "
                    f"under [model.server]. It said:\n{last_lines}"
                )
            return await connection.ask("/props", None, read)

        polling = AsyncRetrying(
            retry=retry_if_exception_type(Transient),
            wait=wait_fixed(_POLL_S),
            stop=stop_after_delay(self._server.timeout_s),
        )
        try:
            return await polling(ask)
        except RetryError:
            raise RunFailed(f"{self._server} was not ready in time. Raise `timeout_s`.") from None


@contextmanager
def _server_process(command: list[str], folder: Path, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["/bin/sh", "-c", _KILL_ON_EXIT, "sh", *command],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        yield process


async def _draw(
    connection: Connection,
    process: subprocess.Popen[bytes],
    adapted: bool,
    prompt: Sequence[int],
    request: Request,
) -> Drawn:
    body = {
        "prompt": list(prompt),
        "n_predict": request.max_tokens,
        # Only these run, in this order, which turns off top-k, min-p, the penalties and the rest.
        "samplers": ["temperature", "top_p"],
        "temperature": request.temperature,
        "top_p": request.top_p,
        "dynatemp_range": 0.0,
        "mirostat": 0,
        "seed": request.seed,
        "stop": list(request.stop),
        "ignore_eos": False,
        "lora": [{"id": 0, "scale": 1.0}] if adapted else [],
        "cache_prompt": True,
        "chat_parser": _NO_PARSER,
        "return_tokens": True,
        "n_probs": 1,
        # After greedy sampling every probability is 1, so there the model's own are asked for.
        "post_sampling_probs": request.temperature > 0,
    }
    try:
        return await connection.ask("/completion", body, _read)
    except Transient:
        if process.poll() is None:
            raise
        raise AdapterLost(f"no reply, as it ended with status {process.returncode}") from None


def _read(reply: Any) -> Drawn:
    """Read a reply. A token has no log-probability if it ends within a character or ends a stop string."""
    ids, entries = tuple(reply["tokens"]), reply.get("completion_probabilities", [])
    aligned = takewhile(lambda pair: pair[0] == pair[1]["id"], zip(ids, entries, strict=False))
    logp = [entry["logprob"] if "logprob" in entry else math.log(entry["prob"]) for _, entry in aligned]
    return Drawn(ids, tuple(logp))
