"""Reads LoRA adapters in PEFT's format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from safetensors import SafetensorError

from coadapt.core.errors import BadInput
from coadapt.models.local.adapter import Adapter, Factors
from coadapt.models.local.mixing import side_by_side
from coadapt.models.local.network import Network

CONFIG = "adapter_config.json"
_FIRST_FACTOR = ".lora_A.weight"


class PeftFolder(NamedTuple):
    folder: Path
    base: str
    """The name of the model that it was trained on. It is empty if the folder does not say."""
    adapter: Adapter

    @classmethod
    def read(cls, folder: Path) -> "PeftFolder":
        """A folder of such folders is read as one adapter, with each as the expert of its name."""
        if not (folder / CONFIG).exists() and (inner := sorted(folder.glob(f"*/{CONFIG}"))):
            experts = {path.parent.name: cls.read(path.parent) for path in inner}
            base = common_base(list(experts.values()))
            return cls(folder, base, side_by_side({name: one.adapter for name, one in experts.items()}))
        try:
            config = json.loads((folder / CONFIG).read_text(encoding="utf-8-sig"))
            tensors = safetensors.torch.load_file(folder / "adapter_model.safetensors")
            firsts = (key.split(".", 2)[-1] for key in list(tensors) if key.endswith(_FIRST_FACTOR))
            factors = {
                name: Factors(
                    *(tensors.pop(f"base_model.model.{name}.lora_{x}.weight").float() for x in "AB")
                )
                for name in (first.removesuffix(_FIRST_FACTOR) for first in firsts)
            }
            if tensors or any(config.get(key) for key in ("use_rslora", "rank_pattern", "alpha_pattern")):
                raise ValueError("it holds more than plain LoRA")
            if {len(a) for a, _ in factors.values()} != {config["r"]}:
                raise ValueError("its matrices do not have the rank `r`")
            adapter = Adapter(factors, int(config["r"]), float(config["lora_alpha"]))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
            raise BadInput(
                f"{folder} is no LoRA adapter in PEFT's format ({error}). Give a folder such as "
                "`coadapt train` writes."
            ) from error
        return cls(folder, str(config.get("base_model_name_or_path") or ""), adapter)

    def require_base(self, model: str) -> None:
        """A model's folder may have moved, so only the last part of a name counts."""
        if self.base and model and Path(self.base).name.casefold() != Path(model).name.casefold():
            raise BadInput(
                f"{self.folder} is an adapter of {self.base!r}, and not of {model!r}. Adapters of different "
                "models cannot be mixed or exchanged, so train it again on that model."
            )


def common_base(folders: Sequence[PeftFolder]) -> str:
    """The model that they all belong to. Raises `BadInput` if they differ in its name or its shape."""
    base, shapes = next((one.base for one in folders if one.base), ""), dict[str, object]()
    for one in folders:
        one.require_base(base)
        for name, (a, b) in one.adapter.factors.items():
            if shapes.setdefault(name, (len(b), a.shape[1])) != (len(b), a.shape[1]):
                raise BadInput(
                    f"{one.folder} and {folders[0].folder} differ in the shape of {name}, so they are "
                    "adapters of different models. Mix those of one model."
                )
    return base


def read_peft(folder: Path, network: Network) -> Adapter:
    """Read an adapter that covers every linear layer of `network` but the head, as `coadapt train` writes."""
    adapter = PeftFolder.read(folder).adapter
    if missing := network.linears.keys() - adapter.factors.keys():
        raise BadInput(
            f"{folder} is no LoRA on every linear layer of {network.name!r} (it lacks {min(missing)}). Give "
            "a folder that `coadapt train` wrote for that model."
        )
    adapter.check_fits(network)
    return adapter
