"""One decoding method on one prompt, and the fitting of steering vectors and value heads."""

import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from coadapt.core.chat import Backend, Message, Reply, Request
from coadapt.core.errors import BadInput
from coadapt.core.part import validate
from coadapt.decode import Decoders, Decoding, states
from coadapt.decode.branches import Floats
from coadapt.decode.fitted import Vectors
from coadapt.models.hosted import Endpoint, HostedModel
from coadapt.project.settings import LocalModel
from coadapt.runtime.backends import require_torch
from coadapt.runtime.runtime import wait_for
from coadapt.taskset import read_tasks
from coadapt.taskset.text import read_text

File = str | Path
Table = Mapping[str, Any]

MAX_PROMPTS = 4096
_SAMPLES, _SAMPLE_TOKENS = 4, 64


def generate(
    prompt: str,
    model: File | Table,
    decoding: Table | None = None,
    adapter: File | None = None,
    **sampling: Any,
) -> Reply:
    """The reply to `prompt` from `model`, a local model's name or a [model] table, under a [decoding] table.

    `sampling` holds fields of `Request`, such as `temperature`, `max_tokens` and `seed`.
    """
    if not prompt.strip():
        raise BadInput("The prompt is empty. Give the text that the model is to answer.")
    messages = (Message(role="user", content=prompt),)
    request = validate(Request, {"messages": messages, **sampling}, "The request")
    settings = validate(Decoding, dict(decoding or {}), "The decoding")
    if settings.choose:
        raise BadInput("Choosing among methods takes tasks, as in `coadapt evolve`. Here, give one `method`.")

    async def answer() -> Reply:
        async with _open(model, settings, adapter) as (decoders, weights):
            if settings.method and not weights and decoders.needs_adapter(settings.fixed):
                raise BadInput(
                    f"Here {settings.method} compares an adapter with its base model. Give `adapter`."
                )
            return await decoders.model(weights, settings.fixed)(request)

    return wait_for(answer())


def fit_vectors(model: File, harmful: File, harmless: File, to: File, aligned: File | None = None) -> None:
    """Write the vectors of `inferaligner`. Their directions are those of `aligned`, or else of `model`."""
    _check_place(to)
    kinds = _prompts(Path(harmful)), _prompts(Path(harmless))

    async def measure(name: File) -> tuple[Floats, Floats]:
        async with _open(name, Decoding(), None) as (decoders, _):
            first, second = [await states.last_states(decoders.context.engine, None, kind) for kind in kinds]
            return first, second

    target = wait_for(measure(model))
    source = wait_for(measure(aligned)) if aligned else target
    if source[0].shape != target[0].shape:
        raise BadInput(f"{aligned} differs from {model} in depth or width. Give a model of the same shape.")
    Vectors.fit(target, source).write(Path(to))


def fit_head(
    model: File,
    prompts: File,
    guide: str | Table | Sequence[str | Table],
    to: File,
    adapter: File | None = None,
) -> None:
    """Write the value head of `re-control`, from a few samples for each prompt and their rewards."""
    _check_place(to)
    settings = validate(Decoding, {"guide": guide}, "The guide")
    if not settings.guide:
        raise BadInput("A value head is fitted to the rewards of a guide. Give one.")
    requests = [
        request.but(temperature=1.0, max_tokens=_SAMPLE_TOKENS, seed=seed)
        for seed, request in enumerate(_prompts(Path(prompts)) * _SAMPLES)
    ]

    async def fit() -> None:
        async with _open(model, settings, adapter) as (decoders, weights):
            (await states.fit_head(decoders.context, weights, requests)).write(Path(to))

    wait_for(fit())


@asynccontextmanager
async def _open(
    model: File | Table, settings: Decoding, adapter: File | None
) -> AsyncIterator[tuple[Decoders, Path | None]]:
    table = dict(model) if isinstance(model, Mapping) else {"name": str(model)}
    chosen = (
        validate(Endpoint, table, "The model") if "url" in table else validate(LocalModel, table, "The model")
    )
    if isinstance(chosen, LocalModel) and chosen.server:
        raise BadInput("The model: only a project samples through a `server`. Leave it out.")
    settings.check(Path(), local=isinstance(chosen, LocalModel))
    async with AsyncExitStack() as stack:
        weights = (
            _by_hash(Path(adapter), Path(stack.enter_context(TemporaryDirectory()))) if adapter else None
        )
        backend: Backend
        if isinstance(chosen, Endpoint):
            backend = await stack.enter_async_context(HostedModel(chosen))
        else:
            require_torch()
            from coadapt.models.local.engine import LocalEngine
            from coadapt.models.local.network import Network

            engine = LocalEngine(Network.load(chosen.name, chosen.device), int(chosen.cache_gb * 2**30))
            backend = await stack.enter_async_context(aclosing(engine))
        yield await stack.enter_async_context(Decoders.open(backend, settings)), weights


def _by_hash(adapter: Path, folder: Path) -> Path:
    """The engine takes an adapter only under the name of its hash, so a file of any other name is copied."""
    if not adapter.is_file():
        raise BadInput(f"The adapter {adapter} is not a file. Give the safetensors file that coadapt wrote.")
    data = adapter.read_bytes()
    path = folder / f"{hashlib.sha256(data).hexdigest()}.{adapter.name[-64:]}"
    path.write_bytes(data)
    return path


def _prompts(path: Path) -> list[Request]:
    """One from each line of a `.txt` file, or from each task of any other."""
    if path.suffix.lower() == ".txt":
        chats = [
            [Message(role="user", content=line.strip())]
            for line in read_text(path).splitlines()
            if line.strip()
        ]
    else:
        tasks = read_tasks(path, own_scorer=True)  # A prompt needs no reference.
        chats = [[*task.context, Message(role="user", content=task.input)] for task in tasks]
    if not 0 < len(chats) <= MAX_PROMPTS:
        raise BadInput(f"{path} has {len(chats)} prompts. Give from 1 to {MAX_PROMPTS}.")
    return [Request(messages=tuple(chat)) for chat in chats]


def _check_place(to: File) -> None:
    if Path(to).exists() or not Path(to).parent.is_dir():
        raise BadInput(
            f"Cannot write {to}: it exists already, or its folder does not. Give a new file's name."
        )
