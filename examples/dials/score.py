"""Two parts, weighed by the task's dials. Praise takes words, so they pull apart."""

import functools
import threading
from typing import Any

import transformers

from coadapt import Episode, Score, Task

FULL_LENGTH = 16
_LOCK = threading.Lock()


def score(task: Task, episode: Episode) -> Score:
    """`warm` grows with the length, and with the chance that DistilBERT's SST-2 finds the reply positive."""
    length = min(len(episode.answer.split()) / FULL_LENGTH, 1)
    with _LOCK:
        (found,) = _classifier()(episode.answer, truncation=True)
    positive = found["score"] if found["label"] == "POSITIVE" else 1 - found["score"]
    parts = {"warm": positive * length**0.5, "brief": 1 - length}
    weights = task.dials if any(task.dials.values()) else dict.fromkeys(parts, 1)
    return Score(
        value=sum(weights[name] * parts[name] for name in parts) / sum(weights.values()), parts=parts
    )


@functools.cache
def _classifier() -> Any:
    transformers.logging.disable_progress_bar()
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return transformers.pipeline("text-classification", name, device="cpu")
