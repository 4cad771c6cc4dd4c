"""Keeps a logged reply that was rated as bad from being used as a reference."""

import logging
from pathlib import Path

from pydantic import JsonValue

from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.taskset.row import plain_name

logger = logging.getLogger(__name__)

RATINGS = frozenset({"feedback", "userfeedback", "rating", "userrating", "thumbs", "thumbsup", "vote"})
_COMMENTS = RATINGS | {"comment", "comments", "usercomment", "correction"}

_LOGGED = {"", "label", "response", "reply", "assistant", "completion", "output"}
_BAD = {"bad", "down", "thumbsdown", "downvote", "negative", "dislike", "disliked", "no", "false", "wrong"}
_BAD |= {"incorrect", "unhelpful", "nothelpful", "poor", "rejected"}


def without_bad_replies(tasks: list[Task], path: Path | str, column: str | None) -> list[Task]:
    """Moves each badly rated reply to `extra["rejected"]`. `column` is where the references came from.

    Numbers are read on a scale that ends at 1, 5, 10 or 100, whichever holds them all. Its lower half is bad.
    """
    source = plain_name(column or "")
    if source not in _LOGGED:
        return tasks
    # Beside a `label` column, a rating describes the input, as in a file of product reviews.
    names = {"label"} if source == "label" else set(RATINGS)
    labels = (cell for task in tasks for name, cell in task.extra.items() if plain_name(name) == "label")
    if all(str(label).lower() in {"true", "false"} for label in labels):
        names.add("label")
    ratings = [_ratings(task.extra, names) for task in tasks]
    highest = max((r for found in ratings for r in found if isinstance(r, float)), default=1.0)
    top = top_of(highest)
    bad = {
        index
        for index, found in enumerate(ratings)
        if tasks[index].reference is not None and any(is_bad(rating, top) for rating in found)
    }
    if bad:
        logger.warning(f"{path}: {len(bad)} of the replies were rated bad, so their tasks have no reference.")
    return [
        task.but(reference=None, extra=task.extra | {"rejected": task.reference}) if index in bad else task
        for index, task in enumerate(tasks)
    ]


def _ratings(cells: dict[str, JsonValue], names: frozenset[str] | set[str]) -> list[float | str]:
    found: list[float | str] = []
    for name, value in cells.items():
        if plain_name(name) not in names:
            continue
        if isinstance(value, dict):
            found += _ratings(value, RATINGS | {"score", "value"})
        elif value is not None:
            try:
                found.append(float(str(value)))
            except ValueError:
                found.append(str(value))
    return found


def top_of(highest: float) -> int:
    """Where the scale of some ratings ends."""
    return next((top for top in (1, 5, 10) if highest <= top), 100)


def is_bad(rating: float | str, top: int) -> bool:
    if isinstance(rating, float):
        return rating <= top / 2
    return "👎" in rating or plain_name(rating) in _BAD


def comments_on(task: Task) -> JsonObject:
    """What people said of the task, in the columns named for that. No other column is shown to a model."""
    return {name: value for name, value in task.extra.items() if plain_name(name) in _COMMENTS}
