"""Start one model and its decoders, with no project, kernel or harness."""

import hashlib
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from coadapt.core.chat import Backend
from coadapt.core.errors import BadInput
from coadapt.core.part import validate
from coadapt.decode import Decoders, Decoding
from coadapt.models.hosted import Endpoint, HostedModel
from coadapt.models.hosted.providers import is_hosted
from coadapt.project.settings import LocalModel
from coadapt.runtime.backends import load_network, require_torch

File = str | Path
Table = Mapping[str, Any]


@asynccontextmanager
async def open_bare_model(
    model: File | Table, settings: Decoding, adapter: File | None
) -> AsyncIterator[tuple[Decoders, Path | None]]:
    table = dict(model) if isinstance(model, Mapping) else {"name": str(model)}
    chosen = (
        validate(Endpoint, table, "The model")
        if is_hosted(table)
        else validate(LocalModel, table, "The model")
    )
    if isinstance(chosen, LocalModel) and chosen.server:
        raise BadInput("The model: only a project samples through a `server`. Leave it out.")
    adapter = adapter or (
        chosen.adapter if isinstance(chosen, LocalModel) and isinstance(chosen.adapter, str) else None
    )
    settings.check(Path(), local=isinstance(chosen, LocalModel))
    async with AsyncExitStack() as stack:
        weights = (
            _by_hash(Path(adapter), chosen.name, Path(stack.enter_context(TemporaryDirectory())))
            if adapter
            else None
        )
        backend: Backend
        if isinstance(chosen, Endpoint):
            backend = await stack.enter_async_context(HostedModel(chosen))
        else:
            require_torch()
            from coadapt.models.local.engine import LocalEngine

            network = load_network(chosen.name, chosen)
            engine = LocalEngine(network, network.memory.for_cache(chosen.cache_gb))
            backend = await stack.enter_async_context(aclosing(engine))
        yield await stack.enter_async_context(Decoders.open(backend, settings)), weights


def _by_hash(adapter: Path, model: str, folder: Path) -> Path:
    """Copy an adapter to a file that is named by its hash, as the engine requires."""
    if adapter.is_dir():
        require_torch()
        from coadapt.models.local.peft import PeftFolder

        (peft := PeftFolder.read(adapter)).require_base(model)
        data = peft.adapter.to_bytes()
    elif adapter.is_file():
        data = adapter.read_bytes()
    else:
        raise BadInput(
            f"The adapter {adapter} is not a file. Give a PEFT folder, or a file that coadapt wrote."
        )
    path = folder / f"{hashlib.sha256(data).hexdigest()}.{adapter.name[-64:]}"
    path.write_bytes(data)
    return path
