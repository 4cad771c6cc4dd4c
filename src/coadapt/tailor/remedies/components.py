"""Optional remedies that need a capable model or extra calls. They are tried only if named in `also`."""

import json
from collections.abc import Sequence
from importlib.resources import files

from coadapt.core.candidate import CONTROLLER_FILE, Harness
from coadapt.tailor.remedies import lessons
from coadapt.tailor.remedies.blocks import graft
from coadapt.tailor.remedies.edits import RemedyInput, add_to_prompt, configure
from coadapt.tailor.remedies.library import Remedy

RULES_STATED = 8
TURNS = 16
"""The smallest `max_turns` for a harness that has tools of its own, since calling them uses up turns."""


def explain_failures(harness: Harness, inputs: RemedyInput) -> Harness:
    return with_failures(harness, lessons.tool_failures(inputs.attempts, inputs.examples))


def with_failures(harness: Harness, failures: Sequence[lessons.ToolFailure]) -> Harness:
    if not failures:
        return harness
    for failure in failures[:RULES_STATED]:
        harness = add_to_prompt(harness, failure.rule)
    known = json.loads(harness.files.get("failures.json", "[]"))
    rows = [{"tool": one.tool, "pattern": one.pattern, "advice": one.advice} for one in failures]
    rows += [row for row in known if row not in rows]
    return graft(harness, "action", "explain_failures").with_files({"failures.json": _json(rows)})


def recall_lessons(harness: Harness, inputs: RemedyInput) -> Harness:
    learned = _with_lessons(harness, inputs)
    if not any(json.loads(learned.files["lessons.json"]).values()):
        return harness
    return graft(learned, "memory", *inputs.ranking, "recalling", "noting", "recall_lessons")


def state_stores(harness: Harness, inputs: RemedyInput) -> Harness:
    if not inputs.has_real_tools:
        return harness
    blocks = *inputs.ranking, "recalling", "noting", "own_tools", "state_stores"
    return configure(_with_more_turns(graft(_with_lessons(harness, inputs), "agent", *blocks)), turns_shown=3)


def evidence_board(harness: Harness, inputs: RemedyInput) -> Harness:
    if not inputs.has_real_tools:
        return harness
    harness = graft(harness, "agent", "noting", "own_tools", "evidence_board")
    return configure(_with_more_turns(harness), board_characters=2000)


def bridge(harness: Harness, inputs: RemedyInput) -> Harness:
    if not inputs.most_tools:
        return harness
    return configure(graft(harness, "agent", "noting", "asides", "bridge"), history_characters=2000)


def controller(harness: Harness, adapter: str, condense_above: int | None) -> Harness:
    """Put a trained controller in the loop. With no `condense_above`, it only checks calls."""
    grafted = graft(harness, "agent", "noting", "controller")
    hooks = (files("coadapt_guest") / "building-blocks" / "hooks.py").read_text(encoding="utf-8")
    grafted = grafted.with_files({"hooks.py": hooks, CONTROLLER_FILE: f"{adapter}\n"})
    return configure(grafted, condense_above=condense_above)


def rivals(harness: Harness, inputs: RemedyInput) -> Harness:
    return configure(graft(harness, "agent", "noting", "asides", "rivals"), vetoes=2, summary_above=2000)


def _with_lessons(harness: Harness, inputs: RemedyInput) -> Harness:
    """Add to `lessons.json`. Old lessons are kept, since a failure that a rule prevents is not seen again."""
    known = json.loads(harness.files.get("lessons.json", "{}"))
    learned = {
        "rules": {one.rule: one.cues for one in lessons.tool_failures(inputs.attempts, inputs.examples)},
        "procedures": {one.text: one.cues for one in lessons.procedures(inputs.examples)}
        | lessons.experience(inputs.attempts),
    }
    for kind, new in learned.items():
        cues = new | {row["text"]: row["cues"] for row in known.get(kind, [])}
        known[kind] = [{"text": text, "cues": cues[text]} for text in sorted(cues)]
    return configure(harness.with_files({"lessons.json": _json(known)}), lessons_shown=1)


def _with_more_turns(harness: Harness) -> Harness:
    turns = json.loads(harness.files.get("settings.json", "{}")).get("max_turns", TURNS)
    return configure(harness, max_turns=max(turns, TURNS))


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


_LOSES_TRACK = {"long_result", "overflow", "repeated_call", "overran", "lost_fact"}

# Each "loop" alternative replaces `agent.solve`, and calls the three modules as the starting harness does.
COMPONENTS = (
    Remedy(
        "explain-failures",
        "action",
        {"tool_error", "violation", "wrong_tool"},
        explain_failures,
        "The ways in which tools fail are stated beforehand, and a failure comes with its explanation.",
        on_request=True,
    ),
    Remedy(
        "recall-lessons",
        "memory",
        {"tool_error", "violation", "wrong_tool", "stopped_early", "no_call"},
        recall_lessons,
        "The model is shown the rule and the procedure that were learned on requests most like this one.",
        on_request=True,
    ),
    Remedy(
        "state-stores",
        "memory",
        _LOSES_TRACK | {"stopped_early", "wrong_answer"},
        state_stores,
        "The model keeps beliefs, progress and experience in stores, so that old turns can leave its view.",
        choice="loop",
        on_request=True,
    ),
    Remedy(
        "evidence-board",
        "memory",
        _LOSES_TRACK | {"wrong_answer"},
        evidence_board,
        "The harness pools what the calls found, without repeats, and shows what the model chose to keep.",
        choice="loop",
        on_request=True,
    ),
    Remedy(
        "bridge",
        "action",
        _LOSES_TRACK | {"wrong_tool", "wrong_arguments", "tool_error", "violation", "needless_call"},
        bridge,
        "A controller condenses a long history, and sends back a call that the history speaks against.",
        choice="loop",
        on_request=True,
    ),
    Remedy(
        "rivals",
        "planning",
        {
            "wrong_answer",
            "lost_fact",
            "answer_format",
            "stopped_early",
            "wrong_tool",
            "no_call",
            "long_result",
        },
        rivals,
        "A planner goes first, an expert sums up long results, and a critic can send the answer back.",
        choice="loop",
        on_request=True,
    ),
)
