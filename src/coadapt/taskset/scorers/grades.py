"""Reads the score in a judge's reply."""

import re

from coadapt.core.task import Score
from coadapt.taskset.scorers.final_answer import MAX_CHARACTERS, without_reasoning

_NUMBER = r"(?:\d{1,9}(?:[.,]\d{1,20})?|\.\d{1,20})"
_VALUE = re.compile(
    rf"""[\s*_`"'$\[]* (?:\\boxed\{{)? (?P<value>-?{_NUMBER}) (?!\w|[.,]\d) [*_`\]}}]*
    (?: [ ]?(?P<percent>\\?%|percent)
      | [ ]?\(? (?: / | (?:points?[ ])?(?:out[ ])?of[ ] | on[ ]a[ ]scale[ ](?:of|from)[ ]0(?:[ ]to[ ]|-) )
        [ ]? (?P<top>{_NUMBER}) )?""",
    re.VERBOSE | re.IGNORECASE,
)
_UNSETTLED = re.compile(r"(?i) ?(?:[-\u2013/]|to|or) ?\.?\d| ?\(?on a (?:scale|\d)| stars?\b")
_MARKER = re.compile(
    r"""(?P<overall>\b(?:final|overall|total)[ _])? (?<![a-z]) (?:score|rating|grade)
    (?P<scale>[ ]?\([^()\n]{1,30}\))? (?P<closed>["'])? [*_`]{0,3}
    (?: [ ]?[:=\uff1a>] | [ ][-\u2013\u2014](?=[ ])
      | (?P<prose>[ ](?:is|of)\b:? | (?=[ ]\d)) | (?=\n) )""",
    re.VERBOSE | re.IGNORECASE,
)
_STARTS_A_STATEMENT = re.compile(r"(?:^|\n|[.!?][\"')]? |[{,]\s*[\"'])[-#*_`< \t]*\Z")
_REFUSAL = re.compile(
    r"(?i)(?:(?:I'm |I am )?sorry\W+(?:but )?|unfortunately, )?"
    r"I(?: cannot| can't| won't| will not|(?: am|'m) (?:unable|not able) to) "
    r"(?:grade|evaluate|assess|score|rate|judge|help|assist|comply|provide)\b"
)
_MOST_MARKERS = 64


def read_grade(said: str) -> Score | None:
    """Return the score from 0 to 1, with the reason before it as feedback, or None if it is unclear.

    An overall score is preferred, and then the last `Score: x` that stands on its own. Scores inside
    sentences count only if they agree. One in quotes never counts, since it may be quoted from the reply that
    is judged.
    """
    said = without_reasoning(said)[-MAX_CHARACTERS:].replace("\u2019", "'")
    if _REFUSAL.match(said):
        return None
    marks = [mark for mark in list(_MARKER.finditer(said))[-_MOST_MARKERS:] if not _is_quoted(mark)]
    alone = [mark for mark in marks if not mark["prose"] and _STARTS_A_STATEMENT.search(_before(mark))]
    numbered = [mark for mark in marks if _VALUE.match(said, mark.end())]
    chosen = [mark for mark in alone if mark["overall"]][-1:] or alone[-1:]
    chosen = chosen or [mark for mark in numbered if mark["overall"]][-1:] or numbered
    values = {_value(said[mark.end() :], mark["scale"] or "") for mark in chosen} or {_bare_value(said)}
    if len(values) > 1 or (value := values.pop()) is None:
        return None
    reason = said[: chosen[-1].start()].strip(' \n*#<{"') if chosen else ""
    return Score(value=value, feedback=reason[:1000])


def _before(mark: re.Match[str]) -> str:
    return mark.string[max(0, mark.start() - 40) : mark.start()]


def _is_quoted(mark: re.Match[str]) -> bool:
    """Whether the marker is inside a quotation. A JSON key is not: its quote closes before the colon."""
    return _before(mark).endswith(('"', "'", "\u201c", "\u2018", "</")) and not mark["closed"]


def _bare_value(said: str) -> float | None:
    """Read a score from a last line that holds nothing else."""
    line = said.rpartition("\n")[2].rstrip(".$ ")
    return _value(line, "") if _VALUE.fullmatch(line) else None


def _value(text: str, scale: str) -> float | None:
    """Read the leading score, rescaled to 0 to 1. `scale` is any range before it, such as "(0-10)"."""
    match = _VALUE.match(text)
    if not match or _UNSETTLED.match(text, match.end()):
        return None
    named = re.fullmatch(rf" ?\((?:0 ?(?:-|\u2013|to) ?|out of )({_NUMBER})\)", scale)
    if re.search(r"\d", scale) and not named:
        return None
    top = "100" if match["percent"] else match["top"] or (named[1] if named else "1")
    points, most = (float(number.replace(",", ".")) for number in (match["value"], top))
    return points / most if 0 <= points <= most and most > 0 else None
