"""The `number` scorer: finds a reply's final number, however it is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from coadapt.core.episode import Episode
from coadapt.core.task import Score, Task
from coadapt.taskset.references import answers
from coadapt.taskset.scorers.final_answer import MAX_CHARACTERS, Span, answer_spans, without_reasoning
from coadapt.taskset.scorers.latex import compact, expression, is_mathematics, without_markup
from coadapt.taskset.scorers.quantities import (
    DECIMAL_COMMA,
    Mention,
    Quantity,
    mentions_of_numbers,
    quantities,
    same,
)
from coadapt.taskset.scorers.sentences import OR, claim, last_sentence
from coadapt.taskset.scorers.text import RIGHT, wrong

_DIGIT = r"[\d¼-¾⅐-⅞]"
_ACCOUNTING = re.compile(r"\(([$€£]?\d[\d.,]*)\)|(\d[\d.,]*)-")
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = re.compile(r"-?\$?(?:\d{1,200}|\d{1,3}(?:,\d{3}){1,30})(?:\.\d{1,200})?%?")

_OPERATOR = r"(?:[-+*/\u00d7÷·±]|\*\*|\\(?:times|cdot|div|pm))"
_SYMBOL = r"(?:\\(?!approx|le|ge|checkmark|end|\\)[a-z]|[π√]|pi\b|sqrt)"
_JOINS = re.compile(rf"[ )]*(?:{_OPERATOR}|x)[ (]*|[:(]")
_OPERAND_BEFORE = re.compile(
    rf"(?:(?:\b[a-z]|[π)}}]|\bpi) ?{_OPERATOR} ?|[√^±]|\\(?!approx)[a-z]+[ _]?[\[{{(]?|[}}^_]\{{"
    r"|\b(?:sqrt|log|ln|sin|cos|tan|exp) ?\(?|root of )$"
)
_OPERAND_AFTER = re.compile(
    rf"[!^]|_\{{?\d|[abeinxyz]\b(?!\.m)|\([a-z]\W| ?(?:{_OPERATOR} ?)?{_SYMBOL}| ?{_OPERATOR} ?[abinxyz]\b"
    r"| (?:squared|cubed|factorial)\b"
)
_NOT_ASSERTED = re.compile(
    r"(?i)(?:(?:\bnot|n['\u2019]t|\bnever)(?: be| equal(?: to)?)?|\b(?:rather|more|less|fewer|greater) than"
    r"|\binstead of|\bstep|\bout of|\bconfidence(?: is| of|:)?|(?<![-=])[<>≠]|\\neq?|!=) ?$"
)
_NOT_THE_ANSWER = re.compile(
    r"(?i) (?:sure|confident|certain|confidence|decimal places?|is (?:wrong|incorrect|not the answer))\b"
)
_CLAUSE_END = re.compile(r"[,;] |\n|\b(?:so|and|or|then|but)\b")
_EQUALS = re.compile(r"=|≈|\\approx")

_UNIT = re.compile(rf"(?i) ?(?!{OR}|(?:and|to|if|depending)\b)[a-z]+")
_NAME = r"(?:[a-z][ ]?=[ ]?)?"
_ALTERNATIVE = re.compile(
    rf"(?i)(?:.*[^a-z])?(?:{OR}|otherwise)[ ,]*"
    rf"(?:(?:about|around|even|else|it is|it's|the answer is) )?{_NAME}"
)
_LISTED = re.compile(rf"(?i) ?(?:[,;|&]|,? ?and|\n[-*•]?)? ?{_NAME}")
_COLUMN = re.compile(r"(?m)^(?:[-*•] )?[\d.,]+\n(?:[-*•] )?[\d.,]+\Z")
_OPEN_ENDED = re.compile(r"(?i)(?: [a-z]+)? or (?:more|less|fewer|higher|lower|greater|above|below)\b")


class Undecided(NamedTuple):
    """An answer that only math-verify can compare with the references. Both are in LaTeX."""

    answer: str
    references: tuple[str, ...]


@dataclass(frozen=True)
class Number:
    """Scores 1 if the reply's final number equals the reference.

    That is the number which the reply marks as its answer, or else the one that it ends on. Thousands
    separators, fractions, exponents and words such as "million" are understood, and units are ignored.

    Example:
        ```toml
        scorer = "number"
        ```
    """

    decimal_commas: bool = field(default=False, repr=False)
    """True if some reference has a decimal comma, which makes references such as 1.234 ambiguous.

    It decides which references are accepted, and changes no score.
    """

    @classmethod
    def from_tasks(cls, tasks: Sequence[Task]) -> "Number":
        return cls(any(DECIMAL_COMMA.fullmatch(text) for task in tasks for text in answers(task.reference)))

    @property
    def needs(self) -> str:
        return "one number" + " (beside decimal commas, 1.234 and 1,234 are ambiguous)" * self.decimal_commas

    def accepts(self, task: Task) -> bool:
        texts = answers(task.reference)
        if self.decimal_commas and any(map(_EITHER_WAY.fullmatch, texts)):
            return False
        return bool(texts) and all(map(is_one_number, texts))

    def __call__(self, task: Task, episode: Episode) -> Score | Undecided:
        right = [quantities(_signed(text))[0] for text in answers(task.reference)]
        return score_number(episode.answer, right, task.input, places=2)

    @staticmethod
    def is_bare(text: str) -> bool:
        """Whether `text` is a number with no words around it and no zeros before it."""
        bare = re.fullmatch(r"(?!0\d)[-+\u2212$€£¥]{0,2}[\d.][-+\d.,_/eE\s]*[%€]?", _signed(text))
        return bare is not None and is_one_number(text)


def is_one_number(text: str) -> bool:
    if _PLAIN.fullmatch(text):
        return True
    found = mentions_of_numbers(text)
    return len(found) == 1 and not _is_operand(found, 0)


def score_number(reply: str, right: Sequence[Quantity], question: str, places: int) -> Score | Undecided:
    """Compare the number in `reply` with those that are `right`. See `same` for `places`."""

    def is_right(given: Quantity) -> bool:
        # To "how many millions?", both 29 and "29 million" are answers.
        in_scale = given.scale > 1 and re.search(r"(?i)(?:illion|thousand)s?\b", question)
        readings = [given, given._replace(value=given.value / given.scale)] if in_scale else [given]
        return any(same(reading, other, places) for reading in readings for other in right)

    readings = (_read(span, question) for span in answer_spans(reply))
    final = next(filter(None, readings), None)
    if isinstance(final, str):
        # Repeating the expression from the question is not an answer.
        if not is_mathematics(final) or compact(final) in compact(without_markup(question)):
            return wrong(reply, found=False, fault="The reply gives an expression, not its value.")
        return Undecided(final, tuple(str(quantity.value) for quantity in right))
    if final and all(map(is_right, final)):
        return RIGHT
    found = any(map(is_right, quantities(without_reasoning(reply)[-MAX_CHARACTERS:])))
    return wrong(
        reply, found, "The answer is wrong." if final else "The reply gives no number as its answer."
    )


def _read(span: Span, question: str) -> list[Quantity] | str | None:
    """Return the number in `span` with any alternatives offered beside it, or an expression such as 2^5."""
    sentence = claim(span.text if span.marked else _conclusion(span.text), _DIGIT)
    found = mentions_of_numbers(sentence)
    asserted = [n for n in range(len(found)) if _is_asserted(found, n)]
    if not asserted:
        return None
    index = asserted[0] if len(asserted) == 1 else _likeliest(found, asserted, span, sentence, question)
    if _is_operand(found, index):
        return expression(sentence)
    return [found[index].quantity, *_alternatives(found, index)]


def _conclusion(text: str) -> str:
    column = _COLUMN.search(text[-100:])
    return column[0] if column else last_sentence(text, _DIGIT)


def _likeliest(found: list[Mention], among: list[int], span: Span, sentence: str, question: str) -> int:
    """Pick a marked answer's first number or a plain reply's last, unless it only repeats the question."""
    asked = {quantity.value for quantity in quantities(question[-MAX_CHARACTERS:].replace("/", ";"))}
    bold = {q.value for text in re.findall(r"\*\*(.+?)\*\*", sentence) for q in quantities(text)}

    def rank(index: int) -> tuple[bool, ...]:
        before, value = found[index].before, found[index].quantity.value
        leads = span.marked and index == 0 and not re.search(r"\w", before)
        return leads, value in bold, value not in asked or before.rstrip().endswith("=")

    return max(among if span.marked else reversed(among), key=rank)


def _is_asserted(found: list[Mention], index: int) -> bool:
    """Whether the number is claimed as a result: not negated, a bound, or on the left of an equation."""
    before, _, after = found[index]
    if _NOT_ASSERTED.search(before[-30:]) or _NOT_THE_ANSWER.match(after) or _OPEN_ENDED.match(after):
        return False
    clause = _CLAUSE_END.split("0".join(mention.after for mention in found[index:]), maxsplit=1)[0]
    if not _is_operand(found, index):
        return not re.search(r"=.*0", clause)
    return not any("0" in result for result in _EQUALS.split(clause)[1:])


def _is_operand(found: list[Mention], index: int) -> bool:
    """Whether the number is only a part of an expression, as 29 is of 29π."""
    before, _, after = found[index]
    joined = (index > 0 and _JOINS.fullmatch(before)) or (index + 1 < len(found) and _JOINS.fullmatch(after))
    return bool(joined or _OPERAND_BEFORE.search(before[-30:]) or _OPERAND_AFTER.match(after))


def _alternatives(found: list[Mention], index: int) -> list[Quantity]:
    """Return the different numbers that are offered as alternatives next to this one."""
    first = last = index
    while first > 0 and _are_rivals(found[first - 1], found[first]):
        first -= 1
    while last + 1 < len(found) and _are_rivals(found[last], found[last + 1]):
        last += 1
    others = found[first : last + 1]
    return [other.quantity for other in others if not same(other.quantity, found[index].quantity, places=1)]


def _are_rivals(left: Mention, right: Mention) -> bool:
    """True of "29 or 30", "29 to 31" and "29, 30", but not of "120 minutes, or 2 hours"."""
    units = [unit[0] if (unit := _UNIT.match(mention.after)) else "" for mention in (left, right)]
    gap, lead = left.after.removeprefix(units[0]), left.before.lower()
    is_range = gap == " to " and not re.search(r"\b(?:from|add\w*|of) $", lead)
    if is_range or (gap == " and " and lead.endswith("between ")) or _ALTERNATIVE.fullmatch(gap):
        return units[0] == units[1] or not (all(units) or units[1] == " cents")
    # A unit followed by a space does not make a list: "4 by 5".
    return units[0] == units[1] and _LISTED.fullmatch(gap) is not None and not (units[0] and gap == " ")


def _signed(reference: str) -> str:
    """Rewrite a spreadsheet's negative numbers, such as (5) and 5-, as -5."""
    negative = _ACCOUNTING.fullmatch(reference)
    return f"-{negative[1] or negative[2]}" if negative else reference
