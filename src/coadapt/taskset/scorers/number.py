"""The `number` scorer: the number that a reply settles on, however it is written."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from coadapt.core.episode import Episode
from coadapt.core.task import Score, Task
from coadapt.taskset.references import answers
from coadapt.taskset.scorers.text import RIGHT, wrong

_NUMBER = re.compile(
    r"""
    (?P<sign>(?<![\w)%])-)? [$€£¥]?
    (?<![\d^]) (?<![a-z_])                        # Not the 2 of m^2 or CO2.
    (?: (?:(?P<whole>\d{1,30})[ ])? (?P<above>\d{1,30}) [ ]?/[ ]? (?P<below>0*[1-9]\d{0,30}) (?!\.?\d)
      | (?P<digits> (?: \d{1,3}(?:,\d{3}){1,30}(?!\d) | \d{1,2}(?:,\d\d){1,9},\d{3}(?!\d) | \d{1,200}(?!\d) )
                    (?:\.\d{1,200})?
                  | (?<![\w.])\.\d{1,200} )
        (?P<power>e[-+]?\d{1,3}(?!\d))? )
    (?P<percent>[ ]?(?:%|per[ ]?cent\b))?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MARKER = re.compile(r"####|\\boxed\{|\banswer\b[*\s]{0,4}(?:is\b[\s:]{0,4}|[:=])", re.IGNORECASE)
_SPELLINGS = (
    ("\u2013", "-"),
    (r"(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\\(?=[$%])", ""),
    (r"(?<=\d)(?:\{,\}|\\,|['\u2019_\u00a0\u2009\u202f])(?=\d{3}(?!\d))", ","),
)
_FULL_WIDTH = str.maketrans({chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)} | {"\u2212": "-"})
_VULGAR = re.compile(r"(\d?)([¼-¾⅐-⅞])")

# These forms are read only in a text that is nothing else: in prose, "3,4" and "1 200" may be two numbers.
_ACCOUNTING = re.compile(r"\(([$€£]?\d[\d.,]*)\)|(\d[\d.,]*)-")
_SPACED = re.compile(r"-?\d{1,3}(?:\s\d{3})+(?:[.,]\d+)?")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+,(?!\d{3}\b)\d+|0,\d+|\d{1,3}(?:[.\s]\d{3})+,\d+) ?[%€]?")
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class Quantity(NamedTuple):
    value: Fraction
    decimals: int
    percent: bool


@dataclass(frozen=True)
class Number:
    """The reply's number is the one it marks as its answer, or else its last. Units are ignored."""

    decimal_commas: bool = False
    """Some reference has one, so 1.234 and 1,234 could each mean two things."""

    @classmethod
    def from_tasks(cls, tasks: Sequence[Task]) -> "Number":
        return cls(any(_DECIMAL_COMMA.fullmatch(text) for task in tasks for text in answers(task.reference)))

    @property
    def needs(self) -> str:
        return "one number" + " (beside decimal commas, 1.234 and 1,234 are ambiguous)" * self.decimal_commas

    def accepts(self, task: Task) -> bool:
        texts = answers(task.reference)
        if self.decimal_commas and any(map(_EITHER_WAY.fullmatch, texts)):
            return False
        return bool(texts) and all(len(quantities(text)) == 1 for text in texts)

    def __call__(self, task: Task, episode: Episode) -> Score:
        right = [quantities(_signed(text))[0] for text in answers(task.reference)]
        given = quantities(episode.answer)
        if not given:
            return wrong(episode.answer, found=False, fault="The reply has no number.")
        final = _marked(episode.answer) or given[-1]
        if any(_same(final, quantity) for quantity in right):
            return RIGHT
        return wrong(episode.answer, found=any(_same(one, other) for one in given for other in right))

    @staticmethod
    def is_bare(text: str) -> bool:
        """Whether `text` is a number with no words around it and no zeros before it."""
        return re.fullmatch(r"(?!0\d)[-+\u2212$€£¥]{0,2}[\d.][-+\d.,_/eE\s]*[%€]?", _signed(text)) is not None


def quantities(text: str) -> list[Quantity]:
    """Every number in `text`, in order."""
    text = _VULGAR.sub(_as_fraction, text.strip().translate(_FULL_WIDTH))
    if _SPACED.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text):
        text = re.sub(r"[\s.]" if "," in text else r"\s", "", text).replace(",", ".")
    for pattern, plain in _SPELLINGS:
        text = re.sub(pattern, plain, text)
    return [_quantity(match) for match in _NUMBER.finditer(text)]


def _as_fraction(match: re.Match[str]) -> str:
    fraction = unicodedata.normalize("NFKC", match[2]).replace("\u2044", "/")
    return f"{match[1]} {fraction}" if match[1] else fraction


def _signed(reference: str) -> str:
    """A spreadsheet may show -5 as (5) or as 5-."""
    negative = _ACCOUNTING.fullmatch(reference)
    return f"-{negative[1] or negative[2]}" if negative else reference


def _quantity(match: re.Match[str]) -> Quantity:
    digits = (match["digits"] or "").replace(",", "")
    if digits:
        value = Fraction(digits + (match["power"] or ""))
    else:
        value = int(match["whole"] or 0) + Fraction(int(match["above"]), int(match["below"]))
    return Quantity(-value if match["sign"] else value, len(digits.partition(".")[2]), bool(match["percent"]))


def _marked(reply: str) -> Quantity | None:
    """The first number after the last "answer is" or its like, or the result if a sum follows it."""
    *before, rest = _MARKER.split(reply)
    sentence = re.split(r"\n|[.!?]\s", rest.strip(), maxsplit=1)[0]
    found = quantities(sentence.rpartition("=")[2]) if before else []
    return found[0] if found else None


def _same(one: Quantity, other: Quantity) -> bool:
    """50% is both 50 and 0.5, unless it is compared with another percentage."""
    if one.percent != other.percent:
        share, plain = (one, other) if one.percent else (other, one)
        if _same(Quantity(share.value / 100, share.decimals + 2, False), plain):
            return True
    if one.value.denominator == other.value.denominator == 1:
        return one.value == other.value
    close = abs(one.value - other.value) * 10**12 <= abs(other.value)
    return close or _is_rounded(one, other.value) or _is_rounded(other, one.value)


def _is_rounded(written: Quantity, value: Fraction) -> bool:
    """A fraction with no finite decimal may be rounded to two places or more, if that is within 1%."""
    endless = 10**400 % value.denominator != 0
    near = abs(written.value - value) * 100 <= abs(value)
    return endless and near and written.decimals >= 2 and round(value, written.decimals) == written.value
