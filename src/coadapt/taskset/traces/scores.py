"""Turns the scores of traces, whatever their scale, into feedback."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.traffic import Feedback
from coadapt.taskset.ratings import RATINGS, is_bad, top_of
from coadapt.taskset.row import plain_name
from coadapt.taskset.traces.payloads import answer_in
from coadapt.taskset.traces.spans import Mark

_OF_USERS = RATINGS | {"userscore"}
_GOOD = {
    "good",
    "up",
    "thumbsup",
    "upvote",
    "positive",
    "like",
    "liked",
    "yes",
    "true",
    "correct",
    "helpful",
    "pass",
}


def feedback_by_trace(
    marks: Sequence[Mark], score: str | None, where: Path | str
) -> defaultdict[str, Feedback]:
    """`score` names the one to use. A correction, or a comment alone, counts under any name."""
    name = _chosen(sorted({mark.name for mark in marks if mark.value is not None}), score, where)
    numbers = [number for mark in marks if mark.name == name and (number := _number(mark.value)) is not None]
    top = max(top_of(max(numbers, default=1)), *numbers, 1)
    bottom = min(*numbers, 0, -top) if min(numbers, default=0) < 0 else 0
    given = defaultdict(list)
    for mark in marks:
        number = _number(mark.value)
        share = _share_of_word(mark.value) if number is None else (number - bottom) / (top - bottom)
        is_used = mark.name == name or mark.value is None
        said = Feedback(score=share, comment=mark.comment) if is_used else Feedback()
        given[mark.trace].append(said.but(reference=answer_in(mark.correction)))
    return defaultdict(Feedback, {trace: Feedback.merged(its) for trace, its in given.items()})


def _chosen(names: list[str], score: str | None, where: Path | str) -> str | None:
    if score is not None and score not in names:
        raise BadInput(f"{where}: no score is named {score!r}. {suggest(score, names)}")
    likely = [name for name in names if plain_name(name) in _OF_USERS] or names
    if score is None and len(likely) > 1:
        raise BadInput(
            f"{where}: the traces have the scores {', '.join(map(repr, likely[:10]))}. Say which is the "
            "feedback, with `coadapt traffic import FILE --score NAME`."
        )
    return score or next(iter(likely), None)


def _number(value: JsonValue) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, str | int | float) and abs(number := float(value)) < 1e18:
            return number
    return None


def _share_of_word(value: JsonValue) -> float | None:
    if not isinstance(value, str):
        return None
    return 0.0 if is_bad(value, 1) else 1.0 if "👍" in value or plain_name(value) in _GOOD else None
