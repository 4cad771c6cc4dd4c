"""A frozen base model, and the one thread that computes with it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import llguidance
import llguidance.hf
import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from torch import Tensor, nn

from coadapt.core.errors import BadInput
from coadapt.models.chat import ChatFormat
from coadapt.models.local import anatomy, kernels
from coadapt.models.local.experts import Experts
from coadapt.models.local.families import FAMILIES, UNADAPTED
from coadapt.models.local.findings import MISFITS, Findings, examine
from coadapt.models.local.hub import from_disk_or_hub, read_language_model
from coadapt.models.local.images import Images
from coadapt.models.local.kernels import Kernels
from coadapt.models.local.limits import MemoryLimits
from coadapt.models.local.loading import computing
from coadapt.models.local.matrices import Matrices
from coadapt.models.local.output import Output
from coadapt.models.local.process import keep_freed_memory
from coadapt.models.local.twins import remaining_parameters

T = TypeVar("T")

# The largest share of 16-bit weights that may need a float32 copy, because no kernel multiplies by them.
_MOST_WIDENED = 0.2


class Network:
    """A transformers causal language model with frozen weights, shared by the engine and the trainer.

    Use `Network.load` to read one from a folder or from the Hugging Face Hub.

    Args:
        name: The model's name, for messages.
        model: The transformers model. It is put in eval mode, and its gradients are turned off.
        tokenizer: Its transformers tokenizer.

    Attributes:
        vocabulary: The number of real tokens. The output head is often padded, and its extra logits are
            dropped.
        context: The most tokens that the model can attend to.
        short_context: The length beyond which LongRoPE gives every position other angles, or None.
    """

    def __init__(self, name: str, model: Any, tokenizer: Any) -> None:
        self.name = name
        self.model = model.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.device: torch.device = model.device
        self.memory = MemoryLimits(self.device)
        self.dtype: torch.dtype = model.dtype
        self.config = config = model.config.get_text_config()
        if getattr(config, "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # Some releases default to SDPA, which drops the cap.
        self.family = FAMILIES.get(config.model_type)
        self.decoder = anatomy.decoder_of(model)
        self.short_context = anatomy.short_context_of(config)
        self._windowed = self.family.windowed if self.family else True
        self.vocabulary: int = min(len(tokenizer), config.vocab_size)
        self.context: int = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="device")

    @classmethod
    def load(cls, name: str | Path, device: str | None = None, dtype: torch.dtype | None = None) -> Self:
        """Load a model. A copy that was downloaded before is used without asking the network.

        Args:
            name: A name on the Hugging Face Hub, or a folder. Code that comes with a model is never run.
            device: A torch device, such as `"cpu"`. The default is CUDA if there is one, then MPS, then the
                CPU.
            dtype: The type of the weights. The default is the one that runs fastest on the device.

        Raises:
            BadInput: The model cannot be found or read, or is not a causal language model.

        Example:
            ```python
            from coadapt.models.local.network import Network

            network = Network.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
            print(network.vocabulary, network.context)
            ```
        """
        keep_freed_memory()
        transformers.logging.disable_progress_bar()
        place = torch.device(device) if device else best_device()
        read = partial(
            read_language_model, dtype=dtype or ("auto" if place.type == "cpu" else native_dtype(place))
        )
        try:
            model, tokenizer = from_disk_or_hub(str(name), read)
            tokenizer.name_or_path = str(name)
            network = cls(str(name), model.to(place), tokenizer)
            if dtype is None and not network.kernels and network.dtype != native_dtype(place):
                # Casting the model would round its rotary frequencies too.
                return cls.load(name, device, native_dtype(place))
            _ = network.findings
        except (OSError, ImportError, SafetensorError, StrictDataclassError, *MISFITS) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise BadInput(
                f"Cannot load the model {str(name)!r}: {reason}. Give the hub name or the folder of a "
                "transformers causal language model, or the `url` of a served one. If the download cache "
                "is read-only, set HF_HOME."
            ) from error
        return network

    @cached_property
    def kernels(self) -> Kernels | None:
        """The compiled CPU kernels, or None if they cannot run this model."""
        fits = self.dtype == torch.float32 or (self.dtype == torch.bfloat16 and self._mostly_matrices())
        return kernels.library() if self.device.type == "cpu" and fits else None

    @property
    def precision(self) -> torch.dtype:
        """The type of the hidden states. The CPU kernels use float32, whatever the weights' `dtype`."""
        return torch.float32 if self.kernels else self.dtype

    @cached_property
    def matrices(self) -> Matrices:
        return Matrices(self.kernels)

    @cached_property
    def findings(self) -> Findings:
        """What trials show of the model's code."""
        with computing():
            return examine(self.model, self._windowed)

    @property
    def output(self) -> Output:
        """How the model makes its logits. Raises `BadInput` if only its own forward pass can."""
        if self.findings.output is None:
            raise BadInput(f"{self.name!r} makes its logits in a way that coadapt cannot train.")
        return self.findings.output

    @cached_property
    def windows(self) -> list[int | None]:
        """How many of the latest tokens each layer attends to, or None where it sees them all."""
        return anatomy.windows_of(self.config, self._windowed)

    def embed(self, ids: Tensor) -> Tensor:
        """What the model's token embedding gives for `ids`, in the hidden states' precision."""
        return self.images.embed(ids, self.model.get_input_embeddings()).to(self.precision)

    @cached_property
    def images(self) -> Images:
        return Images(self.name, self.model, self.decoder, self.precision)

    async def run(self, fn: Callable[..., T], *args: Any) -> T:
        """Run `fn(*args)` on the thread that owns the device. Calls run one at a time, in order."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, computing()(fn), *args)

    @cached_property
    def all_linears(self) -> dict[str, nn.Linear]:
        """The language model's linear layers, without the head, by their names in the model."""
        return anatomy.linears_of(self.model)

    @cached_property
    def linears(self) -> dict[str, nn.Linear]:
        """Those of `all_linears` that an adapter covers. In nearly every family, that is all of them."""
        left_out = UNADAPTED.get(self.config.model_type)
        return {name: x for name, x in self.all_linears.items() if name.rpartition(".")[2] != left_out}

    @cached_property
    def experts(self) -> dict[nn.Module, Experts]:
        """The experts whose weights are narrower than the hidden states, by the modules that hold them."""
        modules = self.decoder.modules() if self.dtype != self.precision else ()
        return {module: Experts(module) for module in modules if Experts.can_run(module)}

    @cached_property
    def chat(self) -> ChatFormat:
        return ChatFormat(self.tokenizer, self.images)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The tokens that end a reply."""
        declared = self.model.generation_config.eos_token_id
        ids = {*self.chat.stop_ids, *(declared if isinstance(declared, list) else [declared])}
        return frozenset(id for id in ids if id is not None and id < self.vocabulary)

    @cached_property
    def lexicon(self) -> llguidance.LLTokenizer:
        """The bytes of every token, in the form that grammars are matched against."""
        return llguidance.hf.from_tokenizer(self.tokenizer, eos_token=sorted(self.stop_ids))

    def _mostly_matrices(self) -> bool:
        kept = {x for x in self.decoder.modules() if isinstance(x, nn.Embedding) or Experts.can_run(x)}
        widened = remaining_parameters(self.decoder, kept | set(self.all_linears.values()))
        return bool(sum(x.numel() for x in widened) <= _MOST_WIDENED * self.decoder.num_parameters())


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def native_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies in it. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
