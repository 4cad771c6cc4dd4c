"""Finds the final answer in a reply. Every scorer of text uses it."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import JsonValue

from coadapt.taskset.scorers.sentences import doubts, first_sentence

MAX_CHARACTERS = 32_000
"""Only this many characters at the end of a reply are searched."""
_MOST_MARKERS = 16
_MOST_OBJECTS = 64

_THOUGHT = r"(?:think|thinking|thought|reasoning|reflection|scratchpad|analysis)"
_REASONING = re.compile(rf"(?is)<({_THOUGHT})>.*?(?:</\1>|\Z)|\[THINK\].*?(?:\[/THINK\]|\Z)")
# A chat template may open the block itself, so that the reply only closes it.
_REASONING_END = re.compile(rf"(?i)</{_THOUGHT}>|<\|channel\|>final<\|message\|>")

_SAYS = r"""(?:[ ](?:to|for)[ ][^\n.:]{1,60}? | [ ](?:choice|option|letter) | [ ]\([^()\n]{1,30}\))?
    (?:,?[ ](?:therefore|then|here),?)? [*_"'`]{0,3} [ ]?
    (?: (?:is|should[ ]be|must[ ]be)\b | [:=\uff1a] | [-\u2013\u2014][ ] )"""
_MARKER = re.compile(
    rf"""(?<![a-z]) answer {_SAYS}
    | ^[#* ]{{0,8}} (?:final[ ])? answer [* ]{{0,4}} $
    | \banswer (?= [ ]\(?(?-i:[A-J])\)?\.?\Z )
    | \#{{4}} (?= [ ]?[-$]?\d[\d,./]{{0,40}} (?:(?<=\d)[ ][a-z]{{1,20}})? [ ]?$ | [^\n]{{1,200}}\Z )
    | \b(?:actually|wait|sorry|correction) [,:]?[ ] it(?:['\u2019]s|[ ]is|[ ]should[ ]be) \b
    | 答案 [是为:\uff1a]""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_NOT_MEANT = re.compile(
    r"""\b(?: (?:thought|if|whether|check|checking|verify|verifying|suppose|assume|to[ ](?:find|get|confirm)
                |(?:might|may|could)[ ](?:think|say|guess)) [ ](?:that[ ])? (?:the|my|our)
            | wrong|incorrect|tempting|naive|initial|previous|earlier|original|other|this|that|to )[ ]$""",
    re.VERBOSE | re.IGNORECASE,
)
# A field of an object that is not valid JSON.
_QUOTED_FIELD = re.compile(r"""(["'])(.{1,1000}?)\1\s*(?:\}|,\s*\1\w+\1:)""")
_NAMED_AFTER = re.compile(r"(?i) is (?:the|my|our) (?:(?:final|correct|right|best) )?answer\b")
_TAG = re.compile(r"(?i)<(?:final[_ ]?)?answer>|<\|begin_of_box\|>")
_TAG_END = re.compile(r"(?i)</(?:final[_ ]?)?answer>|<\|end_of_box\|>")
_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-z]) ?")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_MATHS_SPACE = r"(?:[\s$*]|\\[][(),; ]|\\q?quad)"
_BETWEEN_BOXES = re.compile(
    rf"{_MATHS_SPACE}*(?:[,;]|(?:,{_MATHS_SPACE}*)?(?:\\text\{{)? ?(or|and)(?: maybe| possibly)? ?\}}?)?"
    rf"{_MATHS_SPACE}*(?:[a-z] ?= ?)?"
)

_REMARK = re.compile(
    r"(?i)(?:\w+ly |indeed |also )?(?:correct|right|valid|consistent|reasonable|helpful|useful|clear|based"
    r"|verified|confirmed|unique|rounded|expressed|given|what|in (?:the form|simplest|lowest))\b"
)
_DECLINES = re.compile(r"(?i)(?:not|none|neither|unknown|unclear|impossible|i (?:do not|don't|can))\b")

_ANSWER_KEYS = (
    *("finalanswer", "answer", "correctanswer", "result", "label", "choice", "option", "intent", "category"),
    *("class", "classification", "prediction", "value", "total", "output", "response"),
)
_OTHER_KEYS = re.compile(r"confiden|certaint|probab|reason|explan|rationale|justif|thought|step|unit|note")
# Backslashes that a model left single in JSON, as in "\frac" and "\boxed".
_LATEX_ESCAPES = str.maketrans({"\f": r"\f", "\b": r"\b"})


class Span(NamedTuple):
    """A part of a reply that may hold its answer."""

    text: str
    marked: bool
    """Whether the reply itself marks this as the answer."""
    rest: str = ""
    """All the text after a marker such as "Answer:", for an answer that is longer than a sentence."""

    @property
    def is_remark(self) -> bool:
        """Whether it comments on the answer instead of giving it, as in "the answer is correct"."""
        return bool(self.rest and _REMARK.match(self.text))


def answer_spans(reply: str, nouns: str = "", opens_json: bool = True) -> Iterator[Span]:
    """The places to look, best first. A scorer takes the first in which it can read an answer of its kind.

    Marked places come first, from the last backwards: a box, an `<answer>` tag, a JSON field, or what
    follows "Answer:" or its like. A short one ends the search, since it overrules what came before it.
    Then come the places marked by one of `nouns`, a pattern such as `label|intent`, and last the whole reply.
    Without `opens_json`, an object is an answer itself, and does not stand for one of its fields.
    """
    text = without_reasoning(reply)[-MAX_CHARACTERS:]
    text = _with_objects_as_tags(text) if opens_json else text
    marked = [*_boxes(text), *_tags(text), *_statements(text, _MARKER)]
    hinted = list(_named_after(text))
    if nouns:
        hinted += _statements(text, re.compile(rf"\b(?:{nouns}){_SAYS}", re.VERBOSE | re.IGNORECASE))
    for _, span in sorted(marked, reverse=True):
        yield span
        if not span.is_remark and (len(span.text.split()) <= 3 or _DECLINES.match(span.text)):
            yield Span(span.rest, marked=False)
            return
    yield from (span for _, span in sorted(hinted, reverse=True))
    yield Span(text, marked=False)


def without_reasoning(reply: str) -> str:
    """Remove `<think>` blocks and similar ones from `reply`. An unclosed block runs to the end."""
    return _REASONING_END.split(_REASONING.sub("", reply))[-1].strip()


def _last(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    return list(pattern.finditer(text))[-_MOST_MARKERS:]


def _statements(text: str, marker: re.Pattern[str]) -> Iterator[tuple[int, Span]]:
    for match in _last(marker, text):
        rest = re.sub(r"^(?:[:\uff1a]|[*_]+(?=[\s:])|\s)+", "", text[match.end() :])
        if rest and not _NOT_MEANT.search(text[max(0, match.start() - 40) : match.start()]):
            field = _QUOTED_FIELD.match(rest)
            yield match.start(), Span(field[2] if field else first_sentence(rest), marked=True, rest=rest)


def _named_after(text: str) -> Iterator[tuple[int, Span]]:
    """The clause before "is the answer"."""
    for match in _last(_NAMED_AFTER, text):
        before = text[max(0, match.start() - 200) : match.start()]
        clause = re.split(r"(?i)\n|[.!?:;]\s|(?<=[a-z]{2}), |\b(?:so|thus|therefore|that) ", before)[-1]
        yield match.start(), Span(clause.strip(), marked=True)


def _tags(text: str) -> Iterator[tuple[int, Span]]:
    for match in _last(_TAG, text):
        inside = _TAG_END.split(text[match.end() :], maxsplit=1)[0]
        yield match.start(), Span(inside.strip(), marked=True)


def _boxes(text: str) -> Iterator[tuple[int, Span]]:
    r"""Yield each `\boxed` answer. Boxes with only "or", "and" or a comma between them are one answer."""
    joined: list[tuple[int, str, int]] = []
    for match in _last(_BOX, text):
        inside, end = _boxed(text, match.end())
        if not inside:
            continue
        is_near = joined and match.start() - joined[-1][2] < 60
        if is_near and (between := _BETWEEN_BOXES.fullmatch(text, joined[-1][2], match.start())):
            before = joined.pop()[1]
            inside = (
                inside if inside == before else f"{before}{' or' if between[1] == 'or' else ','} {inside}"
            )
        joined.append((match.start(), inside, end))
    for start, inside, end in joined:
        yield start, Span(inside + doubts(text[end:]), marked=True)


def _boxed(text: str, start: int) -> tuple[str, int]:
    """The argument that starts at `start`, and where it ends. It is empty if it is never closed."""
    if not text.startswith("{", start):
        bare = re.match(r"[-\d.]*\d", text[start:])
        return (bare[0], start + bare.end()) if bare else ("", start)
    depth = 0
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return re.sub(r"^- ", "-", text[start + 1 : brace.start()].strip()), brace.end()
    return "", start


def _with_objects_as_tags(text: str) -> str:
    """Replace each JSON object that has an answer by an `<answer>` tag, so its other fields are not read."""
    decoder, parts, done = json.JSONDecoder(parse_float=str, strict=False), [], 0
    for opening in list(re.finditer(r'\{\s*"', text))[:_MOST_OBJECTS]:
        if opening.start() < done:
            continue
        try:
            value, end = decoder.raw_decode(text, opening.start())
            answer = _answer_in(value)
        except (ValueError, RecursionError):
            continue
        if answer is not None:
            parts += [text[done : opening.start()], f"<answer>{answer}</answer>"]
            done = end
    return "".join([*parts, text[done:]])


def _answer_in(value: JsonValue) -> str | None:
    if isinstance(value, dict):
        fields = {re.sub(r"[\W_]", "", key.lower()): field for key, field in value.items()}
        keys = [key for key in _ANSWER_KEYS if key in fields][:1]
        keys = keys or [key for key in fields if not _OTHER_KEYS.search(key)]
        return _answer_in(fields[keys[0]]) if len(keys) == 1 else None
    if isinstance(value, list):
        return ", ".join(_answer_in(item) or "" for item in value)
    return value.translate(_LATEX_ESCAPES) if isinstance(value, str) else json.dumps(value)
