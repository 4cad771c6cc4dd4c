"""Keeps what one user wrote out of a harness, which serves all the others."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from coadapt.core.candidate import Harness
from coadapt.core.errors import Refused
from coadapt.core.task import Task
from coadapt.core.text import as_text
from coadapt.tailor.proposers.copying import phrases_of, words_of
from coadapt.tailor.remedies.blocks import library_text
from coadapt.tailor.remedies.particulars import RARE, particulars_of

QUOTE_WORDS, FEWEST_WORDS, SHORTEST_ANSWER = 6, 3, 8

_MARKED = re.compile(r"(?<![\w.-])[\w-]{2,}\.[a-z]{2,}\b|\b[A-Z]{6,}\b|\b\w{15,}")
"""A host's name, or a word that stands out by its capitals or its length."""


def is_anonymous(task: Task) -> bool:
    """Whether it is a single turn with no name, number or address in it, and so may be a worked example."""
    is_single = all(message.role == "system" for message in task.context)
    return is_single and not (task.recorded and task.recorded.calls) and not particulars_of(_asked(task))


@dataclass
class UsersWords:
    """The check that every candidate of a run on traffic passes before it may run, whoever wrote it.

    A harness may not gain a phrase, an answer, a name, a code or an address that at most `RARE` users wrote.
    """

    start: Harness
    tasks: Sequence[Task]
    known: str = ""
    """Text that is the project's own, such as its tools' descriptions."""
    _passed: set[str] = field(default_factory=set)

    def __call__(self, harness: Harness) -> None:
        """Raise `Refused` if `harness` has a user's words. The message does not repeat them."""
        if harness.id not in self._passed and (task := self._quoted_in(harness)):
            raise Refused(
                f"It copies words that a user wrote, in task {task.id[:60]!r}. A harness serves other users, "
                "so say what holds for all of them, in your own words."
            )
        self._passed.add(harness.id)

    def _quoted_in(self, harness: Harness) -> Task | None:
        old = "\n".join([*self.start.files.values(), library_text(), self.known])
        old_lines = set(old.splitlines())
        lines = [
            line for text in harness.files.values() for line in text.splitlines() if line not in old_lines
        ]
        if not (new := _all_phrases("\n".join(lines)) - _all_phrases(old)):
            return None
        authors, allowed = defaultdict[str, dict[str, Task]](dict), set[str]()
        for task in self.tasks:
            asked = new.intersection(_quotes_of_request(task))
            allowed |= set() if task.is_private else asked
            said = new.intersection(_quotes(as_text(task.extra.get("comment", "")))) if task.recorded else ()
            for phrase in (*asked, *said):
                authors[phrase][task.group or task.id] = task
        rare = (its for phrase, its in sorted(authors.items()) if len(its) <= RARE and phrase not in allowed)
        return next((task for its in rare for task in its.values()), None)


def _all_phrases(text: str) -> set[str]:
    words = words_of(text).split()
    return {phrase for length in range(1, QUOTE_WORDS + 1) for phrase in phrases_of(words, length)}


def _quotes_of_request(task: Task) -> Iterator[str]:
    calls = task.recorded.calls if task.recorded else ()
    texts = [task.input, *(message.content for message in task.context), *(call.output for call in calls)]
    answers = [
        as_text(answer) for answer in (task.reference, task.extra.get("rejected")) if answer is not None
    ]
    for text in (*texts, *answers, *(as_text(call.arguments) for call in calls)):
        yield from _quotes(text)
    yield from (words_of(answer).strip() for answer in answers if len(answer) >= SHORTEST_ANSWER)


def _quotes(text: str) -> Iterator[str]:
    """Each run of words, and each single name or code, by which a copy of `text` would be known."""
    if len(words := words_of(text).split()) >= FEWEST_WORDS:
        yield from phrases_of(words, min(len(words), QUOTE_WORDS))
    yield from (words_of(one).strip() for one in {*particulars_of(text), *_MARKED.findall(text)})


def _asked(task: Task) -> str:
    return f"{task.input}\n{as_text(task.reference)}"
