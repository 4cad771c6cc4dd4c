"""Low-rank adapters (LoRA): a layer's weight is `W + (alpha / rank) B A`, and `B` starts at zero."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from coadapt.core.chat import Gates
from coadapt.core.errors import BadInput
from coadapt.models.local.network import Network

FORMAT = 1
SHARED = "shared"
"""The expert that is on for every request."""

_LIKE_LLAMA = re.compile(r"model\.layers\.\d+\.(self_attn|mlp)\.\w+_proj")


class Factors(NamedTuple):
    """The two matrices of one layer's adapter. `a` is [rank, input] and `b` is [output, rank]."""

    a: Tensor
    b: Tensor


@dataclass(frozen=True, eq=False)
class Adapter:
    """A LoRA adapter for the linear layers of a language model, except its output head.

    Example:
        ```python
        from pathlib import Path

        from coadapt.models.local.adapter import Adapter, export_peft
        from coadapt.models.local.network import Network

        network = Network.load("HuggingFaceTB/SmolLM2-135M-Instruct")
        adapter = Adapter.fresh(network, rank=8, alpha=16, seed=0)
        export_peft(adapter, network.name, Path("adapter"))
        ```
    """

    factors: Mapping[str, Factors]
    """The float32 matrices of each layer, by the layer's name in `Network.linears`."""
    rank: int
    """The inner dimension of each pair of matrices."""
    alpha: float
    """Sets the adapter's strength: `B A` is multiplied by `alpha / rank`."""
    experts: tuple[str, ...] = ()
    """If given, the rank is cut into equal blocks of these names, which each request turns on or off."""

    @classmethod
    def fresh(cls, network: Network, rank: int, alpha: float, seed: int) -> Self:
        """Make an untrained adapter, which does not change the model's output.

        `B` is zero, and `A` is uniform within 1 / sqrt(input) of zero, as in PEFT.

        Args:
            network: The model to adapt.
            rank: The inner dimension of each pair of matrices.
            alpha: `B A` is multiplied by `alpha / rank`.
            seed: The seed for the values of `A`.
        """
        if not network.linears:
            raise BadInput(f"{network.name!r} has no linear layers to adapt. Choose another model to train.")
        generator = torch.Generator().manual_seed(seed)
        factors = {}
        for name, linear in network.linears.items():
            bound = linear.in_features**-0.5
            a = torch.empty(rank, linear.in_features, dtype=torch.float32)
            a.uniform_(-bound, bound, generator=generator)
            factors[name] = Factors(a, a.new_zeros(linear.out_features, rank))
        return cls(factors, rank, alpha)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read an adapter's file, and check its content against its name.

        Args:
            path: A file that is named by its SHA-256, with or without a suffix.

        Raises:
            BadInput: The file cannot be read, does not match its name, or is not an adapter.
        """
        try:
            data = path.read_bytes()
        except OSError as error:
            raise BadInput(f"Cannot read the adapter {path}: {error.strerror}.") from error
        if hashlib.sha256(data).hexdigest() != path.name.partition(".")[0]:
            raise BadInput(f"The adapter {path} does not match the hash in its name. Restore the file.")
        try:
            return cls.from_bytes(data)
        except (SafetensorError, KeyError, ValueError) as error:
            raise BadInput(f"{path} is not an adapter that this coadapt can read: {error}") from error

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `to_bytes`."""
        tensors = safetensors.torch.load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        about = json.loads(header["__metadata__"]["coadapt"])
        if about["format"] != FORMAT:
            raise ValueError(f"its format is {about['format']}, not {FORMAT}")
        names = sorted(key.removesuffix(".a") for key in tensors if key.endswith(".a"))
        factors = {name: Factors(tensors[f"{name}.a"], tensors[f"{name}.b"]) for name in names}
        return cls(factors, about["rank"], about["alpha"], tuple(about.get("experts", ())))

    def to_bytes(self) -> bytes:
        """Return the adapter as a safetensors file. Equal adapters give equal bytes."""
        about: dict[str, object] = {"format": FORMAT, "rank": self.rank, "alpha": float(self.alpha)}
        about |= {"experts": self.experts} if self.experts else {}
        # One key only, because safetensors writes its metadata in no fixed order.
        return safetensors.torch.save(self._tensors("{}.a", "{}.b"), {"coadapt": json.dumps(about)})

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def shares(self, gates: Gates) -> Tensor:
        """How far each column of `B` is on under these gates. An expert that they do not name is off."""
        on = {SHARED: 1.0, **dict(gates)}
        shares = torch.tensor([on.get(name, 0.0) for name in self.experts] or [1.0])
        return shares.repeat_interleave(self.rank // len(shares))

    def gated(self, gates: Gates) -> "Adapter":
        """Return the plain adapter that its experts amount to under these gates."""
        shares = self.shares(gates)
        kept = shares.nonzero()[:, 0] if shares.any() else torch.arange(self.rank // len(self.experts))
        factors = {name: Factors(a[kept], (b * shares)[:, kept]) for name, (a, b) in self.factors.items()}
        return Adapter(factors, len(kept), self.scale * len(kept))

    def expert(self, name: str) -> "Adapter":
        """Return one expert alone, as a plain adapter."""
        return self.gated(((SHARED, 0.0), (name, 1.0)))

    def check_fits(self, network: Network) -> None:
        """Raise `BadInput` if the adapter was made for a model of another shape.

        It may cover more than `network.linears`, as those of earlier releases cover a vision tower too.
        Nothing applies such factors, so they must be untrained.
        """
        ours = {name: (b.shape[0], a.shape[1]) for name, (a, b) in self.factors.items()}
        modules = network.model.named_modules()
        theirs = {name: tuple(x.weight.shape) for name, x in modules if isinstance(x, nn.Linear)}
        if not (network.linears.keys() <= ours.keys() and ours.items() <= theirs.items()):
            raise BadInput(f"The adapter does not fit {network.name!r}. Use the model it was trained on.")
        if unused := [
            name for name in ours.keys() - network.all_linears.keys() if self.factors[name].b.any()
        ]:
            raise BadInput(
                f"The adapter changes {min(unused)}, outside the language model of {network.name!r}. "
                "Merge it into the model with PEFT, and use that as the base."
            )

    def merged(self, name: str, weight: Tensor) -> Tensor:
        """Return `weight` plus this adapter's change to the layer `name`, summed in float32."""
        a, b = (factor.detach().to(weight.device) for factor in self.factors[name])
        return torch.addmm(weight.float(), b, a, alpha=self.scale).to(weight.dtype)

    def _tensors(self, *keys: str) -> dict[str, Tensor]:
        return {
            key.format(name): factor.detach().to("cpu", torch.float32).contiguous()
            for name, factors in self.factors.items()
            for key, factor in zip(keys, factors, strict=True)
        }


@lru_cache(maxsize=256)
def experts_in(path: Path) -> tuple[str, ...]:
    """The experts of the adapter in a file, from its header alone. `Adapter.read` reports a damaged one."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return tuple(json.loads(file.metadata()["coadapt"]).get("experts", ()))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return ()


def export_peft(adapter: Adapter, base_name: str, folder: Path) -> None:
    """Write an adapter as a folder that `peft.PeftModel.from_pretrained` loads.

    An adapter with experts gets one such folder for each, under the expert's name.

    Args:
        adapter: The adapter to write.
        base_name: The name of the model that it was trained on, which goes into the adapter's config.
        folder: Where to write it. The folder is made if it does not exist.
    """
    if adapter.experts:
        for name in adapter.experts:
            export_peft(adapter.expert(name), base_name, folder / name)
        return
    folder.mkdir(parents=True, exist_ok=True)
    tensors = adapter._tensors("base_model.model.{}.lora_A.weight", "base_model.model.{}.lora_B.weight")
    (folder / "adapter_model.safetensors").write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_name,
        "r": adapter.rank,
        "lora_alpha": int(adapter.alpha) if adapter.alpha == int(adapter.alpha) else adapter.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": _target_modules(adapter),
        "inference_mode": True,
    }
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def export_merged(network: Network, adapter: Adapter, folder: Path) -> None:
    """Write a whole model with the adapter merged in, which transformers loads without PEFT.

    Args:
        network: The model that the adapter was trained on. It is not changed.
        adapter: The adapter to merge.
        folder: Where to write the model and its tokenizer.

    Raises:
        BadInput: The adapter was made for a model of another shape.
    """
    adapter.check_fits(network)
    state = network.model.state_dict()
    for name in adapter.factors:
        state[f"{name}.weight"] = adapter.merged(name, state[f"{name}.weight"])
    network.model.save_pretrained(folder, state_dict=state)
    network.tokenizer.save_pretrained(folder)
    network.images.save_processor(folder)


def _target_modules(adapter: Adapter) -> list[str]:
    """PEFT adapts each module whose name ends in one of these.

    The last part of a name serves where every layer is laid out like Llama's, and servers expect it there.
    Elsewhere it could also match a vision tower's layer, a router or the experts, so names are given whole.
    """
    ends = Counter(name.rpartition(".")[2] for name in adapter.factors)
    like_llama = all(map(_LIKE_LLAMA.fullmatch, adapter.factors)) and "down_proj" in ends
    return sorted(ends if like_llama and len(set(ends.values())) == 1 else adapter.factors)
