"""The `choice` scorer: the one label that a reply picks."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from coadapt.core.episode import Episode
from coadapt.core.task import Score, Task
from coadapt.taskset.references import answers
from coadapt.taskset.scorers.text import RIGHT, folded, whole, wrong

_MARKED = re.compile(
    r"\b(?:answer|label|category|intent|class|choice)\b[*\s\"]{0,4}(?:is\b:?|[:=])\s*(.+?)(?=[.!?]\s|\n|$)",
    re.IGNORECASE,
)
_DENIED = re.compile(r"(?:\bnot|n't) (?:an? )?[(\"'*]*$", re.IGNORECASE)
# "A" and "I" are words too, when an ordinary word follows them.
_ARTICLE = re.compile(
    r"(?:(?:^|(?<=[.!?:] ))A|\bI)(?= (?!(?:or|and|is|because|since)\b)[a-z]|')", re.MULTILINE
)
_WRAPPING = " .!?,:;*`\"'()[]"


@dataclass(frozen=True)
class Choice:
    """A reply must name the right label and no other, either in all or where it states its answer."""

    labels: tuple[str, ...]

    needs = "a label or a letter"

    @classmethod
    def from_tasks(cls, tasks: Sequence[Task]) -> "Choice":
        labels = {_label(text) for task in tasks for text in answers(task.reference)} - {""}
        if labels and labels <= set(string.ascii_lowercase):
            # An option may be offered and never be right.
            labels |= {letter for letter in "abcdefghij" if letter <= max("d", *labels)}
        return cls(tuple(sorted(labels)))

    def accepts(self, task: Task) -> bool:
        texts = answers(task.reference)
        return bool(texts) and all(0 < len(_label(text)) <= 200 for text in texts)

    def __call__(self, task: Task, episode: Episode) -> Score:
        right, reply = {_label(text) for text in answers(task.reference)}, episode.answer
        named = self._named(reply)
        picked = {label for span in _MARKED.findall(reply) for label in self._named(span)} or named
        if picked and picked <= right:
            return RIGHT
        if len(picked) > 1:
            parts = {"found": 1.0} if named & right else {}
            return Score(value=0.0, feedback="The reply names several labels instead of one.", parts=parts)
        fault = "The label is wrong." if picked else "The reply names none of the labels."
        return wrong(reply, found=False, fault=fault)

    def _named(self, text: str) -> set[str]:
        if _label(text) in self.labels:
            return {_label(text)}
        if all(label in string.ascii_lowercase and len(label) == 1 for label in self.labels):
            text = _ARTICLE.sub("", text)
            matches = re.finditer(r"(?<![\w'])(?:[A-Z](?![\w'])|[a-z](?=\)))", text)
        else:
            text = _spaced(text)
            matches = self._pattern.finditer(text)
        found = (
            m[0].lower() for m in matches if not _DENIED.search(text[max(0, m.start() - 12) : m.start()])
        )
        return set(found).intersection(self.labels)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Longest first, so that "card not working" is not also found in "virtual card not working"."""
        return re.compile("|".join(map(whole, sorted(self.labels, key=len, reverse=True))))


def _label(text: str) -> str:
    return _spaced(text).strip(_WRAPPING)


def _spaced(text: str) -> str:
    return folded(re.sub(r"_|(?<=\w)-(?=\w)", " ", text))
