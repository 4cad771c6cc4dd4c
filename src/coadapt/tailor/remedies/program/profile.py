"""What can be learned about a user's program from its recorded chats. Its code is never read."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Tool
from coadapt.core.episode import Episode
from coadapt.core.lab import Attempts, Lab, Trial
from coadapt.core.overlay import EDITABLE, Overlay, Worked, editable_files
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.kinds import environments_of
from coadapt.tailor.diagnosis.outcomes import successes
from coadapt.tailor.diagnosis.stepped import plays
from coadapt.tailor.diagnosis.tool_calls import own_tools
from coadapt.tailor.diagnosis.turns import turns_of
from coadapt.tailor.remedies.examples import MAX_CHARACTERS, MAX_EXAMPLES, can_be_followed
from coadapt.taskset import solution

MAX_GUIDED = 16
PROSE = {"", ".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2"}


@dataclass(frozen=True)
class ProgramProfile:
    scope: str
    """The opening text of the chat that produces the answer, if the program also has other chats."""
    prompt_file: str | None
    """The path, in the harness, of an editable file whose text appears in that chat."""
    tools: Sequence[Tool]
    examples: Sequence[Worked]


async def profile_program(parent: Candidate, attempts: Attempts, lab: Lab) -> ProgramProfile:
    episodes = [episode for _, episode in attempts if episode.model_steps]
    tools = {tool.name: tool for episode in episodes for tool in own_tools(episode)}
    return ProgramProfile(
        scope=Overlay.of(parent.harness).scope or _scope(episodes),
        prompt_file=_prompt_file(parent.harness, episodes),
        tools=list(tools.values()),
        examples=await _examples(parent, attempts, lab),
    )


def _scope(episodes: Sequence[Episode]) -> str:
    chats = [[step.request.messages[0].content for step in episode.model_steps] for episode in episodes]
    shared = _shared_start(*(openings[-1] for openings in chats))
    others = {opening for openings in chats for opening in openings if not opening.startswith(shared)}
    # Just long enough to tell the chats apart, so that it still matches after an edit later in the prompt.
    length = max((len(_shared_start(shared, other)) + 1 for other in others), default=0)
    return shared[: max(length, min(24, len(shared.partition("\n")[0])))] if others else ""


def _shared_start(*texts: str) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)


def _prompt_file(harness: Harness, episodes: Sequence[Episode]) -> str | None:
    shown = [message.content for e in episodes for message in e.model_steps[-1].request.messages]
    for name, text in editable_files(harness).items():
        longest = max(re.split(r"[{}$\r\n\ufeff]", text), key=len).strip()
        if PurePosixPath(name).suffix in PROSE and longest and any(longest in one for one in shown):
            return EDITABLE + name
    return None


async def _examples(parent: Candidate, attempts: Attempts, lab: Lab) -> list[Worked]:
    """Worked examples in the program's own chat format: its successes, then other tasks' references."""
    solved = [(task, episode) for task, episode in successes(attempts) if _may_show(task)]
    known, kinds = {task.id for task, _ in solved}, environments_of(attempts)
    others = [t for t in lab.tasks if t.id not in known and _may_show(t) and can_be_followed(t, kinds)]
    others = random.Random(lab.seed("examples")).sample(others, min(len(others), MAX_EXAMPLES))
    written = []
    if not kinds and (template := _template(attempts)):
        written = [_from_template(task, *template) for task in others]
    else:
        trials = [Trial(candidate=parent, task=task, guided=True) for task in others]
        trials = trials[: min(lab.allowance() // 2, MAX_GUIDED)]
        guided = list(zip(others, await lab.run(trials), strict=False))
        solved += [attempt for attempt in successes([*attempts, *guided]) if attempt in guided]
    # The overlay shows an example to every task, so it may call no tool that only some tasks have.
    offers = Counter(tool.name for task in lab.tasks for tool in task.tools)
    rare = {name for name, count in offers.items() if count < len(lab.tasks)} - {t.name for t in lab.tools}
    solved = [(task, e) for task, e in solved if not any(call.name in rare for call in e.calls)]
    examples = [*(_recorded(task, episode) for task, episode in solved), *written]
    return [
        one for one in examples if one and len(one.model_dump_json(exclude_defaults=True)) <= MAX_CHARACTERS
    ]


def _may_show(task: Task) -> bool:
    return not (task.all_media or task.is_private)


def _template(attempts: Attempts) -> tuple[str, str] | None:
    """The text before and after a task's input, if the program makes one plain call and prints the reply."""
    templates = Counter[tuple[str, str]]()
    for task, episode in attempts:
        if len(steps := episode.model_steps) == 1 and not steps[0].request.tools:
            before, found, after = steps[0].request.messages[-1].content.partition(task.input)
            if found and episode.answer == steps[0].delivered.content.strip():
                templates[before, after] += 1
    return next((template for template, count in templates.most_common(1) if 2 * count > len(attempts)), None)


def _from_template(task: Task, before: str, after: str) -> Worked | None:
    if not (solved := solution(task)) or solved.calls:
        return None
    asked = Message(role="user", content=before + task.input + after)
    return Worked(task=task.id, messages=(asked, Message(role="assistant", content=solved.answer)))


def _recorded(task: Task, episode: Episode) -> Worked | None:
    """The last chat of an episode, from the message that holds the task to the last reply."""
    if not episode.model_steps:
        return None
    last = episode.model_steps[-1]
    chat = [*last.request.messages, last.delivered]
    # A conversation or a game is shown whole or not at all, and a program may not keep it in one chat.
    turns = turns_of(task, episode)
    asked = [i for i, message in enumerate(chat) if message.role == "user"]
    starts = [i for i in asked[: len(asked) - len(turns) + 1] if turns[0].request in chat[i].content]
    if len(asked) < len(turns) or any(play.is_refused for play in plays(turns)):
        return None
    # An example holds only text. Without its image, it would teach the model to guess.
    if not starts or any(message.media for message in chat):
        return None
    # Hosted models want each call to have an id of its own, and a result.
    chat = [*chat, *(Message(role="tool", content="Done.", call_id=call.id) for call in chat[-1].calls)]
    prefix = f"ex_{digest(task.id)[:6]}_"
    renamed = (
        message.but(
            calls=tuple(call.but(id=prefix + call.id) for call in message.calls),
            call_id=message.call_id and prefix + message.call_id,
            reasoning="",
            opaque="",
        )
        for message in chat[starts[-1] :]
    )
    return Worked(task=task.id, messages=tuple(renamed))
