"""The list of answers from which a classifier chooses."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from coadapt.core.candidate import Harness
from coadapt.core.overlay import Overlay
from coadapt.core.task import Task
from coadapt.tailor.remedies.particulars import RARE
from coadapt.taskset import solution

MAX_ANSWERS = 200

_ONE_OF = "The answer is exactly one of: "
_LINE = re.compile(rf"(?m)^{_ONE_OF}[^\r\n]*")


def classes_of(tasks: Sequence[Task]) -> list[str]:
    """The possible answers if the tasks look like classification: few answers, nearly all seen twice."""
    counts = list(map(len, _by_answer(tasks).values()))
    return [] if len(counts) > MAX_ANSWERS or counts.count(1) > 0.1 * sum(counts) else _common_answers(tasks)


def answers_line(answers: Sequence[str]) -> str:
    return f"{_ONE_OF}{', '.join(answers)}."


def listed_answers(harness: Harness) -> list[str]:
    """Those to which the harness already holds every reply, if it does."""
    if 'SETTINGS["answers"]' in harness.files.get("action.py", ""):
        return list(json.loads(harness.files.get("settings.json", "{}")).get("answers", ()))
    return list(Overlay.of(harness).answers)


def with_line_of(answers: Sequence[str], harness: Harness) -> Harness:
    """Replace the line that lists the answers, wherever the harness has one."""
    line = answers_line(answers)
    return harness.with_files({path: _LINE.sub(lambda _: line, text) for path, text in harness.files.items()})


def with_new_answers(harness: Harness, tasks: Sequence[Task]) -> Harness:
    """Add the answers of `tasks` to a list that lacks them, as after new kinds of request have come."""
    listed = listed_answers(harness)
    answers = sorted({*listed, *_common_answers(tasks)})
    if not listed or not len(listed) < len(answers) <= MAX_ANSWERS:
        return harness
    harness = with_line_of(answers, harness)
    if (overlay := Overlay.of(harness)).answers:
        return overlay.but(answers=tuple(answers)).onto(harness)
    settings = json.loads(harness.files["settings.json"]) | {"answers": answers}
    return harness.with_files({"settings.json": json.dumps(settings, indent=2, ensure_ascii=False) + "\n"})


def _common_answers(tasks: Sequence[Task]) -> list[str]:
    """Those that are more than the words of one or two users."""
    return sorted(
        answer
        for answer, its in _by_answer(tasks).items()
        if not all(task.is_private for task in its) or len({task.group for task in its}) > RARE
    )


def _by_answer(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    found = defaultdict(list)
    for task in tasks:
        if (solved := solution(task)) and solved.answer:
            found[solved.answer].append(task)
    return found
