"""Calls that need a person's approval, as the live page shows and answers them. These functions block."""

import json
import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from coadapt.core.errors import BadInput
from coadapt.guard.asked import Asked, AskedCalls
from coadapt.guard.control import Operator
from coadapt.guard.layout import Layout, server_folder
from coadapt.guard.standalone import OUTSIDER
from coadapt.store.database import DATABASE, read_store
from coadapt.store.lock import TEST, last_job
from coadapt_kernel.files import Folder

MAX_DENIED = 20

_LOOK_ALIKES = ("CYRILLIC", "GREEK")


class Calls(NamedTuple):
    """`sealed` counts the waiting calls that are not shown, since they could reveal a task of the test."""

    waiting: list[Asked]
    denied: list[Asked]
    """The latest of those that do not wait, newest first."""
    sealed: int


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._folder, kernel = folder, Folder(folder / "kernel")
        self._log, self._servers = AskedCalls(kernel), AskedCalls(server_folder(kernel))

    def calls(self) -> Calls:
        asked = self._log.read()
        # Looked at after the log, so that a call from the test is never taken for one from the search.
        is_testing = bool(asked) and self._is_testing()
        shown = [call for call in asked if not is_testing or call.candidate == OUTSIDER.id]
        hidden = sum(call.waits for call in asked) - sum(call.waits for call in shown)
        shown += self._servers.read()
        waiting, denied = [call for call in shown if call.waits], [call for call in shown if not call.waits]
        return Calls(waiting, denied[::-1][:MAX_DENIED], hidden)

    def answer(self, ticket: str, order: Literal["approve", "deny"], waiting: bool) -> str:
        """Answer a call, and say what was done. What is signed comes from the log, never from the browser.

        `waiting` says how the call was shown. If its wait has run out since, it is not the same decision.
        """
        calls = self.calls()
        call = next(
            (one for one in (calls.waiting if waiting else calls.denied) if one.ticket == ticket), None
        )
        if call is None:
            raise BadInput(
                "That call no longer waits: it was answered, its time ran out, or its kernel ended."
            )
        Operator(Layout.of_project(self._folder.parent)).answer(call, order)
        if order == "deny":
            return f"You denied {call.tool}."
        return (
            f"You approved {call.tool}." if waiting else f"{call.tool} may run once in the next five minutes."
        )

    def _is_testing(self) -> bool:
        if (job := last_job(self._folder)) == TEST:
            return True
        if not (job and (self._folder / DATABASE).exists()):
            return False
        with read_store(self._folder) as store:
            run = store.run(job)
            return bool(run and not run.result() and (run.progress().phase == "test" or run.tasks("test")))


def arguments_of(call: Asked) -> Iterator[tuple[str, str, bool]]:
    """Each argument's name and value, and whether that is a text. Any other value is given as JSON."""
    for name, value in json.loads(call.arguments).items():
        is_text = isinstance(value, str)
        yield name, value if is_text else json.dumps(value, ensure_ascii=False, indent=2), is_text


def legible(text: str) -> Iterator[tuple[str, bool]]:
    """The text in pieces, with True for each that is spelled out so that a person reads what will run.

    That is each character that hides or reorders text, and each look-alike letter in a Latin word.
    """
    for word in re.findall(r"[^\W\d_]+|[\W\d_]+", text):
        is_latin = bool(re.search("[A-Za-z]", word))
        for hides, run in groupby(word, partial(_hides, among_latin=is_latin)):
            piece = "".join(run)
            yield (ascii(piece)[1:-1] if hides else piece), hides


def _hides(character: str, among_latin: bool) -> bool:
    if not character.isprintable():
        return character not in "\n\t"
    name = unicodedata.name(character, "")
    return "VARIATION SELECTOR" in name or "FILLER" in name or (among_latin and name.startswith(_LOOK_ALIKES))
