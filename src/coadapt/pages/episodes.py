"""The list of a run's episodes, narrowed by any of its filters together."""

from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from coadapt.core.history import Split
from coadapt.core.record import Record
from coadapt.pages.view import View
from coadapt.store.trials import Outcome, TrialRow, Wanted

PAGE_SIZE = 100

_BLANK = BeforeValidator(lambda value: value or None)
"""A form sends a field that was left blank."""


class Filters(Record):
    q: str = Field(default="", max_length=500)
    """Words that must all be in a task's id or input, in any case."""
    split: Annotated[Split | None, _BLANK] = None
    only: Annotated[Outcome | None, _BLANK] = None
    candidate: str = ""
    task: str = ""


class Listing(NamedTuple):
    rows: list[TrialRow]
    matching: int
    total: int
    older: int | None
    """The `before` of the next page. New episodes cannot shift a page that is named by it."""


def listing(view: View, filters: Filters, before: int | None) -> Listing:
    wanted = Wanted(filters.split, filters.only, filters.candidate, _tasks(view, filters))
    found = view.trials.newest(wanted, PAGE_SIZE + 1, before)
    older = list(found)[PAGE_SIZE - 1] if len(found) > PAGE_SIZE else None
    counts = view.trials.count(wanted), view.trials.count(Wanted())
    return Listing(list(found.values())[:PAGE_SIZE], *counts, older)


def _tasks(view: View, filters: Filters) -> list[str] | None:
    if not (words := filters.q.casefold().split()):
        return [filters.task] if filters.task else None
    texts = {name: f"{name} {text}".casefold() for name, text in view.run.inputs().items()}
    named = [filters.task] if filters.task else texts
    return [name for name in named if all(word in texts.get(name, "") for word in words)]
