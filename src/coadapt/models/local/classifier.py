"""A Hugging Face sequence classifier or reward model, as a function from texts to numbers."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from coadapt.core.chat import Message
from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.models.chat import plain
from coadapt.models.local.hub import from_disk_or_hub
from coadapt.models.local.layers import packed_twin
from coadapt.models.local.loading import computing

_BATCH = 16
_LONGEST = 4096

Text = str | tuple[str, str]


class Classifier:
    """Scores a text by the model's one output, or by the log-odds of `label` if it has several.

    A text that is too long is cut at the start.
    """

    @computing()
    def __init__(self, name: str, label: str | None = None, device: torch.device | None = None) -> None:
        model, self._tokenizer = read_classifier(name)
        self._model = packed_twin(model.to(device or "cpu").eval().requires_grad_(False))
        self._tokenizer.truncation_side, self._tokenizer.padding_side = "left", "right"
        config = model.config
        positions = getattr(config, "max_position_embeddings", None) or _LONGEST
        self._longest = min(self._tokenizer.model_max_length, positions, _LONGEST)
        # A causal model finds a text's end by its config's pad token, so we have to pad with that one.
        pad = self._tokenizer.pad_token_id
        self._batch = _BATCH if pad is not None and pad == getattr(config, "pad_token_id", None) else 1
        labels = {text.casefold(): index for index, text in config.id2label.items()}
        if config.num_labels > 1 and (label or "").casefold() not in labels:
            raise BadInput(f"Say which `label` of {name!r} is the good one. {suggest(label or '', labels)}")
        self._label = labels[label.casefold()] if label and config.num_labels > 1 else None

    def text(self, chat: Sequence[Message], reply: str) -> Text:
        """Return the model's input for a reply.

        That is the chat in the model's template. With no template, a reward model gets the request and the
        reply, and a classifier gets the reply alone.
        """
        if not self._tokenizer.chat_template:
            asked = next((message.content for message in reversed(chat) if message.role == "user"), "")
            reply = reply or " "  # Some tokenizers make no token of an empty text, and no model reads that.
            return (asked, reply) if self._label is None else reply
        turns = [*plain.alternate(plain.lower_tools(chat, ())), Message(role="assistant", content=reply)]
        rows = [{"role": turn.role, "content": self._escaped(turn.content)} for turn in turns]
        return str(self._tokenizer.apply_chat_template(rows, tokenize=False))

    @torch.inference_mode()
    def score(self, texts: Sequence[Text]) -> tuple[list[float], int]:
        """A number for each text, and how many tokens were read."""
        scores, tokens = [], 0
        for start in range(0, len(texts), self._batch):
            inputs = self._tokenizer(
                list(texts[start : start + self._batch]),
                add_special_tokens=not self._tokenizer.chat_template,
                padding=self._batch > 1,
                truncation=True,
                max_length=self._longest,
                return_tensors="pt",
            ).to(self._model.device)
            tokens += int(inputs["attention_mask"].sum())
            logits = self._model(**inputs).logits.float()
            if self._label is None:
                scores += logits[:, 0].tolist()
            else:
                others = torch.cat((logits[:, : self._label], logits[:, self._label + 1 :]), dim=1)
                scores += (logits[:, self._label] - others.logsumexp(1)).tolist()
        return scores, tokens

    def _escaped(self, text: str) -> str:
        """Only the template may write a control token, or a reply could forge turns of its own."""
        for token in self._tokenizer.all_special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text


def read_classifier(name: str) -> tuple[Any, Any]:
    def read(place: str) -> Any:
        model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
            place, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            raise ValueError(f"it has no trained {missing[0]}")
        return model

    transformers.logging.disable_progress_bar()
    try:
        return from_disk_or_hub(name, read)
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise BadInput(
            f"Cannot load the guide {name!r}: {reason}. Give the hub name or the folder of a "
            'sequence-classification model, or a function as "file.py:name".'
        ) from error
