"""The process in which math-verify compares expressions.

For each line of JSON that holds an answer and its references, it writes one that says whether they are equal.
math-verify's own deadlines are off, since they run on the wall clock. The pool stops a long comparison.
"""

import json
import logging
import re
import resource
from contextlib import suppress
from typing import Any

import math_verify  # type: ignore[import-untyped]

from coadapt.taskset.scorers.worker import private_pipes, send

_MAX_MEMORY_BYTES = 2**31

# Only LaTeX, which a grammar reads: math-verify reads plain expressions with SymPy's `eval`.
# Its removal of units is off, since that takes 2ab and 2t for 2.
_LATEX = math_verify.LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=math_verify.LatexNormalizationConfig(
        units=False, malformed_operators=True, nits=True
    ),
)
_BASE = re.compile(r"\d_\{?(\d+)")


def is_equal(answer: str, reference: str) -> bool:
    """Compare with math-verify. "x or y" is right if the pair equals the reference, or if each one does."""
    bases = _BASE.findall(answer), _BASE.findall(reference)
    if bases[0] and bases[0] != bases[1]:  # math-verify drops the 8 of 52_8.
        return False
    right, offered = _parse(reference), answer.split(" or ")
    return _verify(right, answer) or (len(offered) > 1 and all(_verify(right, one) for one in offered))


def serve() -> None:
    requests, replies = private_pipes()
    logging.disable(logging.WARNING)
    with suppress(ValueError, OSError):  # A lower limit is set already, or the system has none.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    # Warm up, so that lazy loading does not count against the first reply's deadline.
    is_equal(r"\sqrt{4}x", "x+x")
    send(replies, {"version": ""})
    for answer, references in map(json.loads, requests):
        send(replies, {"equal": any(is_equal(answer, reference) for reference in references)})


def _verify(right: list[Any], answer: str) -> bool:
    given = _parse(answer)
    return bool(math_verify.verify(right, given, allow_set_relation_comp=True, timeout_seconds=None))


def _parse(latex: str) -> list[Any]:
    boxed = rf"$\boxed{{{latex}}}$"
    return list(math_verify.parse(boxed, [_LATEX], extraction_mode="first_match", parsing_timeout=0))


if __name__ == "__main__":
    serve()
