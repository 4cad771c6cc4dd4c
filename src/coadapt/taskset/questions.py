"""Multiple choice: the options go into the input, and the reference names the right one as it is shown."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from coadapt.core.errors import BadInput
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.taskset.columns import UnclearColumns, quoted
from coadapt.taskset.names import key
from coadapt.taskset.options import LABEL, NO_OPTIONS, Option, are_wrong_answers, read_options, spelled
from coadapt.taskset.row import Row


class ChoiceQuestion(NamedTuple):
    task: Task
    options: list[Option]
    where: str


Reading = Callable[[str, list[Option]], int | None]
"""One way in which a reference may name an option. It returns the option's index, or None."""


def with_options(tasks: list[Task], rows: list[Row], columns: Sequence[str], path: Path | str) -> list[Task]:
    """Add the options in each task's row to its input. All references are interpreted in the same way."""
    questions = [
        ChoiceQuestion(t, read_options(r, columns), r.where) for t, r in zip(tasks, rows, strict=True)
    ]
    if are_wrong_answers(columns):
        return list(map(_shuffled, questions))
    answered = [q for q in questions if q.options and q.task.reference is not None]
    if not answered and key(columns[0]).startswith(("ans", "sol")):  # They may all be right answers.
        problem = f"{path}: no column says which of {quoted(columns)} is right. Add one named `answer`."
        raise UnclearColumns(problem, NO_OPTIONS)
    reading = _reading(answered, path)
    if all(_is_shown(question, reading) for question in questions):
        return tasks
    return [_asked(question, reading) for question in questions]


def _reading(questions: list[ChoiceQuestion], path: Path | str) -> Reading:
    places = {
        reading: [reading(spelled(q.task.reference), q.options) for q in questions] for reading in _READINGS
    }
    fitting = [reading for reading, found in places.items() if None not in found]
    if not fitting:
        nearest = min(places.values(), key=lambda found: found.count(None))
        task, options, where = questions[nearest.index(None)]
        raise UnclearColumns(
            f"{where}: the reference {spelled(task.reference)[:60]!r} is not the letter, the place or the "
            f"text of one of the options {quoted([option.text for option in options])}. Mend the row.",
            NO_OPTIONS,
        )
    if fitting[0] is not _by_label and any(places[other] != places[fitting[0]] for other in fitting):
        raise BadInput(
            f"{path}: a reference such as {spelled(questions[0].task.reference)!r} could be "
            f"{' or '.join(_READINGS[reading] for reading in fitting)}. Write the right options as letters."
        )
    return fitting[0]


def _by_label(reference: str, options: list[Option]) -> int | None:
    found = re.fullmatch(rf"(?i:option|choice|answer|)[ _]?(?:{LABEL} ?(.*)|(\w+))", reference, re.DOTALL)
    label = (found[1] or found[3]).upper() if found else ""
    for place, option in enumerate(options):
        is_named = label in (option.label.upper(), ascii_uppercase[place : place + 1])
        if found and is_named and found[2] in (None, "", option.text):
            return place
    return None


def _by_text(reference: str, options: list[Option]) -> int | None:
    for spelling in (str, str.casefold):
        if spelling(reference) in (texts := [spelling(option.text) for option in options]):
            return texts.index(spelling(reference))
    return None


def _counted_from(first: int) -> Reading:
    def reading(reference: str, options: list[Option]) -> int | None:
        found = re.fullmatch(r"(\d{1,4})(?:\.0)?", reference)
        return int(found[1]) - first if found and 0 <= int(found[1]) - first < len(options) else None

    return reading


_READINGS: dict[Reading, str] = {
    _by_label: "an option's label",
    _by_text: "an option's text",
    _counted_from(0): "a place counted from 0",
    _counted_from(1): "a place counted from 1",
}


def _is_shown(question: ChoiceQuestion, reading: Reading) -> bool:
    """Whether the input already lists the options, under the labels that the reference uses."""
    text = question.task.input
    if reading is _by_text:
        return all(option.text in text for option in question.options)
    patterns = (rf"\b{re.escape(label)}\W+{re.escape(option)}" for label, option in question.options)
    return reading is _by_label and all(
        option.text in text and re.search(pattern, text)
        for option, pattern in zip(question.options, patterns, strict=True)
    )


def _asked(question: ChoiceQuestion, reading: Reading) -> Task:
    task, options, _ = question
    if not options:
        return task
    texts = [option.text for option in options]
    right = None if task.reference is None else reading(spelled(task.reference), options)
    if reading is not _by_text and len(texts) <= len(ascii_uppercase):
        return _lettered(task, texts, right)
    listing = "\n".join(f"- {text}" for text in texts)
    reference = None if right is None else texts[right]
    return task.but(input=f"{task.input}\n\n{listing}\n\nReply with the right option.", reference=reference)


def _shuffled(question: ChoiceQuestion) -> Task:
    """Mix the right answer with the wrong ones, in an order that depends only on the question."""
    task, wrong, _ = question
    if not wrong or task.reference is None:
        return task
    right, asked = spelled(task.reference), [task.input, *(item.key for item in task.media)]
    texts = sorted({right, *(option.text for option in wrong)}, key=lambda text: digest([*asked, text]))
    return _lettered(task, texts, texts.index(right))


def _lettered(task: Task, texts: list[str], right: int | None) -> Task:
    listing = "\n".join(f"{letter}. {text}" for letter, text in zip(ascii_uppercase, texts, strict=False))
    return task.but(
        input=f"{task.input}\n\n{listing}\n\nReply with the letter of the right option.",
        reference=None if right is None else ascii_uppercase[right],
    )
