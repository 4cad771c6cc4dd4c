"""The `math` scorer: fractions, roots, intervals, tuples, equations and the like, as in the MATH data set."""

import re
from dataclasses import dataclass

from coadapt.core.episode import Episode
from coadapt.core.task import Score, Task
from coadapt.taskset.references import answers
from coadapt.taskset.scorers.final_answer import Span, answer_spans
from coadapt.taskset.scorers.latex import (
    compact,
    expression,
    is_mathematics,
    without_markup,
    without_text_commands,
)
from coadapt.taskset.scorers.number import Undecided, is_one_number, score_number
from coadapt.taskset.scorers.quantities import quantities
from coadapt.taskset.scorers.sentences import MAX_CHARACTERS, claim, last_sentence
from coadapt.taskset.scorers.text import RIGHT, words, wrong

_PLACES = 6
"""The decimal places to which a decimal must agree with a fraction. It is math-verify's default."""

_PLAIN_NUMBER = re.compile(
    r"""-? (?: (?:\d{1,3}(?:,\d{3})+|\d*) (?:\.\d+)? (?:[ ]?\\times[ ]?10\^\{-?\d+\})?
             | \d*[ ]?\\frac\{\d+\}\{\d+\} | \d+/\d+ ) %?""",
    re.VERBOSE,
)
# Names, option letters, times and dates. As mathematics, "east" would equal "seat", and 4:30 would be 2:15.
_IN_WORDS = re.compile(
    r"(?=.*[^\W\d]{3})[^\W\d][^\d\\^=+*/()<>]*|\(?[A-J]\)?|\d\d?:\d\d ?[apAP]\.?[mM]\.?|\d{4}-\d\d-\d\d"
)
_BOXED = re.compile(r"\\boxed\{(?:[^{}]|\{[^{}]*\})+\}")
_SIGN_OF_MATHS = r"[\d$\\=π√∞]"


@dataclass(frozen=True)
class Math:
    """Scores 1 if the reply's final answer is mathematically equal to the reference.

    Both may be in LaTeX or plain text. If the reference is a worked solution, its final answer is used.

    Example:
        ```toml
        scorer = "math"
        ```
    """

    needs = "a short answer, or a worked solution that ends in \\boxed{...}"

    def accepts(self, task: Task) -> bool:
        texts = answers(task.reference)
        return bool(texts) and all(_is_short(t) or _BOXED.search(t) or _is_short(stated(t)) for t in texts)

    def __call__(self, task: Task, episode: Episode) -> Score | Undecided:
        verdicts = [_compare(episode.answer, stated(text), task.input) for text in answers(task.reference)]
        undecided = [verdict for verdict in verdicts if isinstance(verdict, Undecided)]
        if RIGHT in verdicts or not undecided:
            return RIGHT if RIGHT in verdicts else verdicts[0]
        return Undecided(undecided[0].answer, tuple(text for one in undecided for text in one.references))


def stated(reference: str) -> str:
    """The final answer of a worked solution. Any other reference is its own answer."""
    if not re.search(r"(?i)\\boxed|\\fbox|answer|####", reference):
        return reference
    marked = [span for span in answer_spans(reference) if span.marked and not span.is_remark]
    return marked[0].text if marked else reference


def _is_short(answer: str) -> bool:
    return len(answer) < MAX_CHARACTERS and "\n\n" not in answer


def _compare(reply: str, reference: str, question: str) -> Score | Undecided:
    spans = list(answer_spans(reply))
    if reference in (reply.strip(), spans[0].text, spans[0].rest):
        return RIGHT
    if _IN_WORDS.fullmatch(name := " ".join(_as_text(reference).split())):
        return RIGHT if _names(spans, name) else wrong(reply, found=False)
    right = expression(reference)
    if _PLAIN_NUMBER.fullmatch(right) and is_one_number(right):
        return score_number(reply, quantities(right), question, _PLACES)
    given = next(filter(None, map(_read, spans)), "")
    if not given:
        return wrong(reply, found=False, fault="The reply gives no final answer.")
    return RIGHT if compact(given) == compact(right) else Undecided(given, (right,))


def _read(span: Span) -> str | None:
    text = span.text if span.marked else last_sentence(span.text, _SIGN_OF_MATHS) or span.text
    if len(text) > MAX_CHARACTERS:
        return None
    latex = expression(text)
    return latex if is_mathematics(latex) or (span.marked and re.search(_SIGN_OF_MATHS, latex)) else None


def _names(spans: list[Span], name: str) -> bool:
    """Whether the final answer is `name`, in any case."""
    span = next(span for span in spans if not span.is_remark or words(span.text) == words(name))
    said = _as_text(span.text[:MAX_CHARACTERS] if span.marked else last_sentence(span.text, r"\w"))
    # An option's letter may come with the option's text.
    letter = re.sub(r"^(\(?[A-J])\)(?!.*\b[A-J]\)).*", r"\1", said)
    return _letters(name) in map(_letters, (said, claim(said), letter, said.rpartition(" is ")[2]))


def _as_text(latex: str) -> str:
    return without_text_commands(without_markup(latex))


def _letters(text: str) -> str:
    return re.sub(r"^(?:the|an?|option) (?=\w)| ", "", words(text))
