"""The proposer's prompts, and the harnesses and findings that go into them."""

from collections.abc import Sequence
from importlib.resources import files
from string import Template

from coadapt.core.candidate import Harness
from coadapt.core.episode import Episode
from coadapt.core.history import Fault
from coadapt.core.interleaving import interleaved
from coadapt.core.lab import Attempts
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.outcomes import successes
from coadapt.tailor.excerpts import as_json, clip
from coadapt.tailor.proposers.checks import MODULES, is_ours
from coadapt.tailor.proposers.listing import within

ROOM, SHORT_ROOM = 100_000, 16_000
"""The most characters of files in a request, and in one for a proposer whose context has overflowed."""

_LACKS = {
    "grammar": "This model cannot follow a `grammar`: passing one ends the episode.",
    "continue": "This model cannot go on from a reply that you begin, so do not end `messages` with one.",
}
_NO_FORCED_CALL = (
    '\nThis model cannot be forced to call a tool, so do not use `call_first` or `tool_choice="required"`. '
    "Ask for the call in the prompt instead.\n"
)


def prompt(name: str, /, **fields: object) -> str:
    text = (files(__package__) / "prompts" / f"{name}.md").read_text(encoding="utf-8")
    return Template(text).substitute(fields)


def instructions(harness: Harness, abilities: frozenset[str], agent: str = "") -> str:
    """The proposer's system prompt: its job, and what this kind of harness can do.

    `agent` describes the agent's model and limits.
    """
    role = prompt("role", agent=agent)
    if "no_forced_call" in abilities:
        role += _NO_FORCED_CALL
    if not is_ours(harness):
        return f"{role}\n{prompt('function' if 'function_agent' in abilities else 'program')}"
    extras = "".join(
        prompt(ability) if ability in abilities else f"- {lack}\n" for ability, lack in _LACKS.items()
    )
    return f"{role}\n{prompt('interface', abilities=extras.rstrip(), modules=', '.join(MODULES))}"


def listing(harness: Harness, evidence: str = "", short: bool = False) -> str:
    """The harness as text. `evidence`, the rest of the request, decides what is shown of a large one."""
    return within(harness, evidence, SHORT_ROOM if short else ROOM)


def findings(attempts: Attempts, faults: Sequence[Fault]) -> str:
    solved = len(successes(attempts))
    lines = []
    for fault in faults:
        details = dict.fromkeys(evidence.detail for evidence in fault.evidence if evidence.detail)
        lines.append(f"- {fault.kind} ({fault.module}): {len(fault.evidence)}")
        lines += [f"  - {as_json(detail, 600)}" for detail in list(details)[:3]]
    return "\n".join([f"{solved} of {len(attempts)} episodes succeeded. First bad steps:", *lines])


def sample(attempts: Attempts, faults: Sequence[Fault]) -> Attempts:
    """Reorder the attempts so that the first few include a success and a failure of each kind."""
    by_id = {episode.id: (task, episode) for task, episode in attempts}
    groups = [[by_id[evidence.episode] for evidence in fault.evidence] for fault in faults]
    groups.insert(1, list(successes(attempts)))
    ordered = [*interleaved(*groups), *attempts]
    return list({episode.id: (task, episode) for task, episode in ordered}.values())


def survey(tasks: Sequence[Task], guided: Attempts) -> str:
    """List tasks that were not run, and the tool results of `guided` episodes, which follow a reference."""
    lines = [
        f"- {as_json(task.input or task.setup, 300)} -> {as_json(task.reference, 200)}" for task in tasks
    ]
    for task, episode in guided:
        lines.append(f"\nWhat the tools say to the reference's calls for {as_json(task.input, 300)}:")
        lines += [
            f"- {as_json([step.call.name, step.call.arguments], 300)} -> {as_json(step.outcome.output, 600)}"
            for step in episode.tool_steps
        ]
    return "\n".join(lines) or "There are no more."


def outcomes(attempts: Attempts) -> str:
    """Each attempt in four short lines, for a model that is too small to read a full trace."""
    return "\n\n".join(
        f"Request: {clip(task.input or episode.opening, 400)}\n"
        f"The assistant: {clip(_actions(episode), 300)}\n"
        f"Expected: {as_json(task.reference, 200)}\n"
        f"Score: {episode.value} {clip(episode.score.feedback, 200) if episode.score else ''}".rstrip()
        for task, episode in attempts
    )


def _actions(episode: Episode) -> str:
    calls = [f"{call.name}({as_json(call.arguments, 200)})" for call in episode.calls]
    replies = [f"{turn.action} -> {clip(turn.observation, 80)} |" for turn in episode.turns[:-1]]
    return " ".join([*calls, *replies, episode.answer]).strip() or "(nothing)"
