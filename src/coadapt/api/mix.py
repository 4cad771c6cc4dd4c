"""`mix`: join, weaken or remove skills that were trained apart, with no further training."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from coadapt.core.errors import BadInput, require_count
from coadapt.project.value import PathLike
from coadapt.runtime.backends import require_torch
from coadapt.store.folders import require_empty, whole_folder

if TYPE_CHECKING:
    from coadapt.models.local.adapter import Adapter

MOST_ADAPTERS, MOST_RANK = 64, 1024


def mix(
    adapters: Mapping[PathLike, float], *, to: PathLike, rank: int | None = None, merged: bool = False
) -> Path:
    """Write the weighted sum of some adapters' changes to their model as one adapter, and return its folder.

    Args:
        adapters: PEFT folders of one model, each with its weight. A negative weight takes a skill out.
        to: A new or empty folder.
        rank: The rank to cut the sum back to. By default it is the sum of the ranks, at which it is exact.
        merged: Write a whole model, and not an adapter.

    Raises:
        BadInput: A folder is no plain LoRA adapter, or the adapters belong to different models.

    Example:
        ```python
        from pathlib import Path

        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        for word in ("yes", "no"):
            Path(f"{word}.csv").write_text(f"prompt,completion,label\\nIs it {word}?,{word},true\\n")
            coadapt.train(f"{word}.csv", model=model, to=word)
        coadapt.mix({"yes": 1, "no": -0.5}, to="mixed")
        ```
    """
    target = Path(to)
    require_empty(target)
    if not (isinstance(adapters, Mapping) and 0 < len(adapters) <= MOST_ADAPTERS):
        raise BadInput(f"Give from 1 to {MOST_ADAPTERS} adapters' folders, each with its weight.")
    for folder, weight in adapters.items():
        if not (isinstance(weight, int | float) and math.isfinite(weight)):
            raise BadInput(f"The weight of {folder} is {weight!r}. Give a number, such as 0.5 or -1.")
    require_count("rank", 1 if rank is None else rank, 1, MOST_RANK)
    require_torch()
    from coadapt.models.local.adapter import export_peft
    from coadapt.models.local.mixing import summed
    from coadapt.models.local.peft import PeftFolder, common_base

    folders = [PeftFolder.read(Path(folder).expanduser()) for folder in adapters]
    for folder, _, adapter in (one for one in folders if one.adapter.experts):
        raise BadInput(f"{folder} holds several experts. Name one, such as {folder / adapter.experts[0]}.")
    base = common_base(folders)
    mixed = summed(
        [(weight, one.adapter) for weight, one in zip(adapters.values(), folders, strict=True)], rank
    )
    with whole_folder(target) as draft:
        (_write_merged if merged else export_peft)(mixed, base, draft)
    return target


def _write_merged(adapter: "Adapter", base: str, folder: Path) -> None:
    """An adapter from elsewhere may leave layers out, and an untrained one stands in for those."""
    from coadapt.models.local.adapter import Adapter, export_merged
    from coadapt.models.local.mixing import summed
    from coadapt.models.local.network import Network

    if not base:
        raise BadInput(
            "No adapter names its model in adapter_config.json, so there is none to merge them into."
        )
    network = Network.load(base)
    export_merged(network, summed([(1.0, adapter), (1.0, Adapter.fresh(network, 1, 1, seed=0))]), folder)
