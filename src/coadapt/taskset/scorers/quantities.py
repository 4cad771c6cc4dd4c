"""Finds the numbers in a text, however they are written, and compares them."""

import re
from fractions import Fraction
from typing import NamedTuple

from coadapt.taskset.scorers.latex import without_markup, without_text_commands

_SCALES = {"k": 10**3, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_NUMBER = re.compile(
    r"""
    (?P<sign>(?<![\w)%^])-)? [$€£¥]?
    (?<![\d^]) (?<!\^-) (?<![a-z_])               # Not the 2 of m^2 or CO2.
    (?: (?:(?P<whole>\d{1,30})[ ])? (?P<above>\d{1,30}) [ ]?/[ ]? (?P<below>0*[1-9]\d{0,30}) (?!\.?\d)
      | (?P<digits> (?: \d{1,3}(?:,\d{3}){1,30}(?!\d) | \d{1,2}(?:,\d\d){1,9},\d{3}(?!\d) | \d{1,200}(?!\d) )
                    (?:\.\d{1,200})?
                  | (?<![\w.])\.\d{1,200} )
        (?P<power>e[-+]?\d{1,3}(?!\d))? )
    (?: (?P<percent>[ ]?(?:%|per[ ]?cent\b)) | (?P<scale>[ ](?:thousand|(?:m|b|tr)illion)\b|(?-i:k)\b) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SPELLINGS = (
    (r"[ \t]+", " "),
    (r"(?<=\d)(?=\\frac\{\d+\}\{\d+\})", " "),
    (r"\\frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\^\{(-?\d+)\}", r"^\1"),
    (r"(?<=\d) ?(?:\\times|\\cdot|[x\u00d7*·]) ?10\^(-?\d{1,3})(?!\d)", r"e\1"),
    (r"(?i)(?:\bnegative|(?:^|(?<=\bis ))minus) (?=\d)", "-"),
    (r"(?<=[$€£¥]) (?=\d)", ""),
    (r"(?<=[$€£¥])\d{1,3}(?: \d{3})+(?!\d)|\b\d{1,3}(?: 000)+\b", lambda match: match[0].replace(" ", ",")),
)

# These forms count only if they are the whole text. In prose, "3,4" and "1 200" may be two numbers.
_SPACED = re.compile(r"-?\d{1,3}(?:\s\d{3})+(?:[.,]\d+)?")
DECIMAL_COMMA = re.compile(r"-?(?:\d+,(?!\d{3}\b)\d+|0,\d+|\d{1,3}(?:[.\s]\d{3})+,\d+) ?[%€]?")


class Quantity(NamedTuple):
    value: Fraction
    decimals: int
    percent: bool
    scale: int = 1
    """What `value` was multiplied by, for a word such as "million"."""


class Mention(NamedTuple):
    """A number with the text on each side of it."""

    before: str
    quantity: Quantity
    after: str
    """The text up to the next number."""


def mentions_of_numbers(text: str) -> list[Mention]:
    """Every number in `text`, in order. Each one's `after` is the next one's `before`."""
    text = without_text_commands(without_markup(text))
    if _SPACED.fullmatch(text) or DECIMAL_COMMA.fullmatch(text):
        text = re.sub(r"[\s.]" if "," in text else r"\s", "", text).replace(",", ".")
    for pattern, plain in _SPELLINGS:
        text = re.sub(pattern, plain, text)
    matches = list(_NUMBER.finditer(text))
    ends, starts = [0, *(m.end() for m in matches)], [*(m.start() for m in matches), len(text)]
    gaps = [text[end:start] for end, start in zip(ends, starts, strict=True)]
    return [Mention(gaps[n], _quantity(match), gaps[n + 1]) for n, match in enumerate(matches)]


def quantities(text: str) -> list[Quantity]:
    return [mention.quantity for mention in mentions_of_numbers(text)]


def same(one: Quantity, other: Quantity, places: int) -> bool:
    """Whether two numbers are equal.

    A fraction with no finite decimal may be rounded to `places` or more, if that is within 1%. 50% equals
    both 50 and 0.5, unless it is compared with another percentage.
    """
    if one.percent != other.percent:
        share, plain = (one, other) if one.percent else (other, one)
        if same(Quantity(share.value / 100, share.decimals + 2, False), plain, places):
            return True
    if one.value.denominator == other.value.denominator == 1:
        return one.value == other.value
    close = abs(one.value - other.value) * 10**12 <= abs(other.value)
    return close or _is_rounded(one, other.value, places) or _is_rounded(other, one.value, places)


def _is_rounded(written: Quantity, value: Fraction, places: int) -> bool:
    endless = 10**400 % value.denominator != 0
    near = abs(written.value - value) * 100 <= abs(value)
    return endless and near and written.decimals >= places and round(value, written.decimals) == written.value


def _quantity(match: re.Match[str]) -> Quantity:
    digits = (match["digits"] or "").replace(",", "")
    if digits:
        value = Fraction(digits + (match["power"] or ""))
    else:
        value = int(match["whole"] or 0) + Fraction(int(match["above"]), int(match["below"]))
    scale = _SCALES.get((match["scale"] or "").strip().lower(), 1)
    signed = -value if match["sign"] else value
    return Quantity(signed * scale, len(digits.partition(".")[2]), bool(match["percent"]), scale)
