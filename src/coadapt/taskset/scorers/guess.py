"""Picks the built-in scorer that suits a set of tasks, and checks that it tells right replies from wrong."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, filterfalse

from coadapt.core.chat import Message, Reply, Request, ToolCall
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Score, Task
from coadapt.taskset.references import ANY_CALL, Solution, answers, expected_calls, solution
from coadapt.taskset.scorers.maths import stated
from coadapt.taskset.scorers.number import Number
from coadapt.taskset.scorers.rules import RULES, ScoringRule

logger = logging.getLogger(__name__)

MOST_TRIED = 1000
"""How many distinct references a guess is tried on."""
_MOST_WORDS = 12
"""The longest reference, in words, that a model can be expected to repeat exactly."""

_MATHS = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|boxed|text|begin|infty|circ|left|cdot|times|pm|le|ge|log|ln|sin|cos|%|\$|!)"
    r"|^\$.+\$$|[π√∞]|sqrt\(|[\da-z)]\^[-\d{(a-z]|^[\[(] ?-?[\d./]+(?:, ?-?[\d./]+)+ ?[])]$"
    r"|^(?:[a-z] ?= ?-?[\d./]+|(?:[a-z] ?= ?)?-?\d*[a-z]?(?: ?[-+] ?\d*[a-z]| ?\+ ?\d+|(?<=[a-z]) ?- ?\d+)+)$"
)


def guess_scorer(tasks: Sequence[Task]) -> str:
    """Return the first likely scorer that works on every reference, or else "judge"."""
    known = [task for task in tasks if task.reference is not None]
    lacking = [task for task in tasks if task.reference is None]
    if any("rejected" in task.extra for task in lacking):
        return "judge"
    name = _first_to_pass(known) if known else "exact"
    if lacking and name != "judge":
        logger.warning(
            f"{len(lacking):,} of {len(tasks):,} tasks have no reference, such as {lacking[0].id!r}, and the "
            f"scorer {name!r} will refuse them. Add theirs, name the column under [columns], or set `scorer` "
            'to "judge" or to your own.'
        )
    return name


def _first_to_pass(known: Sequence[Task]) -> str:
    distinct = list({repr(task.reference): task for task in known}.values())
    notices = []
    for name in _likely(known, distinct):
        if (failed := _first_failure(RULES[name](distinct), distinct)) is None:
            return name
        notices.append(
            f"The scorer {name!r} cannot tell right from wrong on task {failed.id!r}, whose reference is "
            f"{failed.reference!r:.80}, so a judge will score these tasks. To use {name!r}, mend or remove "
            "such tasks, and set `scorer` in coadapt.toml."
        )
    if notices:
        logger.warning(notices[0])
    return "judge"


def _first_failure(rule: ScoringRule, tasks: Sequence[Task]) -> Task | None:
    """Find a task on which the rule rejects a right reply or accepts a wrong one."""

    def is_right(task: Task, reply: Solution) -> bool:
        verdict = rule(task, _episode(reply))
        return isinstance(verdict, Score) and verdict.value == 1

    def passes(task: Task) -> bool:
        if any(is_right(task, reply) for reply in _wrong_replies(task)):
            return False
        return all(is_right(task, reply) for reply in _right_replies(task))

    return next(chain(filterfalse(rule.accepts, tasks), filterfalse(passes, _varied(tasks))), None)


def _likely(known: Sequence[Task], distinct: Sequence[Task]) -> Iterator[str]:
    if any(task.reference == ANY_CALL or expected_calls(task.reference) is not None for task in distinct):
        yield "tool_calls"
    texts = [text for task in known for text in answers(task.reference)]
    # A number scorer would take the code 007 for 7, and the label "room 12" for any other 12.
    if all(map(Number.is_bare, set(texts))):
        yield "number"
    sample = texts[:: len(texts) // MOST_TRIED + 1]
    if 2 * sum(map(_is_maths, sample)) > len(sample):
        yield "math"
        return  # A text comparison would pass the check, but reject most right replies.
    labels = {text.casefold() for text in texts}
    are_letters = all(re.fullmatch(r"\(?[a-j]\)?", label) for label in labels)
    are_few = len(labels) <= len(texts) / 3 and all(len(label) <= 60 for label in labels)
    if len(labels) > 1 and (are_letters or are_few):
        yield "choice"
    if 5 * sum(map(_is_prose, known)) <= len(known):
        yield "exact"


def _is_maths(reference: str) -> bool:
    final = stated(reference)
    return (
        "\\boxed" in reference or Number.is_bare(final) or (len(final) < 200 and bool(_MATHS.search(final)))
    )


def _is_prose(task: Task) -> bool:
    text = task.reference if isinstance(task.reference, str) else ""
    return not text.startswith(("{", "[")) and len(text.split(maxsplit=_MOST_WORDS)) > _MOST_WORDS


def _varied(tasks: Sequence[Task]) -> list[Task]:
    """Pick up to `MOST_TRIED` tasks, starting with one for each shape of reference (1.5 is like 27.25)."""
    shapes = {re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", repr(t.reference)[-40:])): t for t in tasks}
    return list({id(task): task for task in (*shapes.values(), *tasks)}.values())[:MOST_TRIED]


def _right_replies(task: Task) -> Iterator[Solution]:
    right = solution(task) or Solution()
    if task.reference == ANY_CALL:
        yield Solution(calls=(ToolCall(name="any"),))
    elif right.calls or not right.answer:
        yield right.but(answer=right.answer or "No tool is needed.")
    else:
        yield right
        final = stated(right.answer)
        if "\n" not in final and len(final.split()) <= _MOST_WORDS and not re.search(r"(?i)answer", final):
            yield Solution(answer=f"Let me see.\nAnswer: {final}")


def _wrong_replies(task: Task) -> Iterator[Solution]:
    yield Solution()
    right = solution(task) or Solution()
    if right.calls or right.answer:
        yield Solution(answer="Answer: 8675309 zebras")
    if right.calls:
        yield Solution(calls=tuple(call.but(name=f"not_{call.name}") for call in right.calls))


def _episode(reply: Solution) -> Episode:
    said = Reply(message=Message(role="assistant", content=reply.answer, calls=reply.calls))
    steps = (ModelStep(request=Request(messages=(Message(role="user"),)), reply=said),) if reply.calls else ()
    return Episode(
        id="", candidate="", task="", seed=0, answer=reply.answer, steps=steps, mediation="observed"
    )
