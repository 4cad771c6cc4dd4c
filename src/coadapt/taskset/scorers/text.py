"""Scorers that compare the answer with the reference as text."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from coadapt.core.episode import Episode
from coadapt.core.task import Score, Task
from coadapt.taskset.references import answers
from coadapt.taskset.scorers.final_answer import answer_spans, without_reasoning
from coadapt.taskset.scorers.sentences import claim

RIGHT = Score(value=1.0)

# Chinese, Japanese and Thai put no spaces between words, so their letters never extend a match.
_IN_WORD = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
# Editors and web pages put in curly quotes and no-break spaces, which a reader cannot tell from typed ones.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\u202f", "''\"\"  ")
_WRAPPED = re.compile(
    r"""```(?:\w*\n)?(.+)``` | \*\*(.+)\*\* | \*(.+)\* | `(.+)` | "(.+)" | '(.+)' | \$(.+)\$ | \\\((.+)\\\)
    | \\text(?:bf)?\{(.+)\} | (.+)\. | (.+)\*\*""",
    re.VERBOSE | re.DOTALL,
)
_MOST_WRAPPINGS = 4
_APPOSITION = re.compile(r", (?:the|an?) (?!.*\bor\b).*")


@dataclass(frozen=True)
class Exact:
    """Scores 1 if the reply, or the final answer that it marks, equals the reference. Case matters.

    Quotes, emphasis and a full stop around the answer are ignored. A list or an object is compared as JSON.

    Example:
        ```toml
        scorer = "exact"
        ```
    """

    needs = "text, a number or JSON"

    def accepts(self, task: Task) -> bool:
        return bool(answers(task.reference))

    def __call__(self, task: Task, episode: Episode) -> Score:
        right = answers(task.reference)
        if isinstance(task.reference, bool):
            right.append(str(task.reference))  # As Python and pandas write it.
        structures = {_canonical(text) for text in right if text[0] in "{["} - {None}
        forms = set(_forms(_typed(episode.answer), wants_json=bool(structures)))
        if not isinstance(task.reference, str):
            structures.add(_canonical(json.dumps(task.reference)))
        if any(_typed(text) in forms for text in right) or not structures.isdisjoint(map(_canonical, forms)):
            return RIGHT
        reply = without_reasoning(episode.answer)
        return wrong(reply, found=any(mentions(reply, text) for text in right))


@dataclass(frozen=True)
class Contains:
    """Scores 1 if the reply contains the reference as whole words, in any case.

    The reference `5` is not found in `15`, `5.2` or `-5`.

    Example:
        ```toml
        scorer = "contains"
        ```
    """

    needs = "text or a number"

    def accepts(self, task: Task) -> bool:
        return bool(answers(task.reference))

    def __call__(self, task: Task, episode: Episode) -> Score:
        right, reply = answers(task.reference), without_reasoning(episode.answer)
        if episode.answer.strip() in right or any(mentions(reply, text) for text in right):
            return RIGHT
        return wrong(reply, found=any(mentions(words(reply), words(t)) for t in right if t[0].isalpha()))


def wrong(reply: str, found: bool, fault: str = "The answer is wrong.") -> Score:
    """Return a score of 0.

    `found` says that the right answer is in the reply, so only the format is wrong.
    """
    if not reply.strip():
        return Score(value=0.0, feedback="No answer was given.")
    if found:
        feedback = "The reply holds the right answer, but not alone and in the expected form."
        return Score(value=0.0, feedback=feedback, parts={"found": 1.0})
    return Score(value=0.0, feedback=fault)


def mentions(reply: str, text: str) -> bool:
    return bool(text) and re.search(whole(folded(text)), folded(reply)) is not None


def whole(text: str) -> str:
    """A pattern for `text` that does not match inside a word or a number: 5 is not in 15, 5.2 or -5."""
    before = f"(?<!{_IN_WORD})" if re.match(_IN_WORD, text[0]) else ""
    after = f"(?!{_IN_WORD})" if re.match(_IN_WORD, text[-1]) else ""
    if text[0].isdigit():
        before += r"(?<!\d[.,])(?<!(?<!\w)-)"
    if text[-1].isdigit():
        after += r"(?![.,]\d)"
    return before + re.escape(text) + after


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_AS_TYPED).casefold().split())


def words(text: str) -> str:
    """`text` without its case or punctuation."""
    return " ".join(re.sub(r"[\W_]", " ", folded(text)).split())


def _forms(reply: str, wants_json: bool) -> Iterator[str]:
    """Yield the whole reply and its marked answer, with and without quotes, emphasis and full stop."""
    texts = [reply, without_reasoning(reply)]
    if wants_json and texts[1].count("```") == 2:
        texts.append(texts[1].split("```")[1].removeprefix("json"))
    for span in answer_spans(reply, opens_json=not wants_json):
        texts += [span.text, _APPOSITION.sub("", claim(span.text)), span.rest] if span.marked else []
        if not span.is_remark:
            break
    for text in texts:
        yield (text := text.strip())
        for _ in range(_MOST_WRAPPINGS):
            if wrapped := _WRAPPED.fullmatch(text):
                yield (text := wrapped[wrapped.lastindex or 0].strip())


def _typed(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_AS_TYPED)


def _canonical(text: str) -> str | None:
    """Normalise JSON text, so that 1.0 equals 1 but `true` does not."""
    try:
        value = json.loads(text, parse_float=lambda s: int(float(s)) if float(s).is_integer() else float(s))
        return json.dumps(value, sort_keys=True)
    except (ValueError, RecursionError):
        return None
