"""Hints for the tasks that training cannot solve, after HarnessAdapt-RL."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Message
from coadapt.core.lab import Trial
from coadapt.loop.lab import RunLab
from coadapt.loop.schedules import Alternate
from coadapt.loop.slots import Improve, Phase, Turn
from coadapt.tailor.diagnosis.task_choice import unsolved
from coadapt.tailor.opinions import ask_proposer, describe_run, describe_task
from coadapt.tailor.proposers.checks import is_ours

_TEACHER = """An agent keeps failing this task. In two sentences at most, tell it how to go about such a task.
Give a strategy and not the answer. Reply with the hint alone."""


class Hinted(Alternate):
    """Like `alternate`, but in training the tasks that were never solved come with a hint from the proposer.

    Hints are used only in training. They are never part of the resulting agent.

    Example:
        ```toml
        [search]
        schedule = { use = "hinted", hints = 16 }

        [proposer]
        name = "a-strong-model"
        url = "http://127.0.0.1:8001/v1"
        ```
    """

    needs = ("proposer", "weights")
    hints: int = Field(default=32, ge=1)
    """The most tasks that get a hint in one run."""

    def __call__(self, phases: Sequence[Phase], rounds: int, episodes: int | None) -> list[Turn]:
        phases = [
            replace(phase, improver=_HintedTraining(phase.improver, self.hints))
            if phase.name == "weights"
            else phase
            for phase in phases
        ]
        return super().__call__(phases, rounds, episodes)


@dataclass(frozen=True)
class _HintedTraining:
    """Writes hints before each training. A task that has since been solved no longer gets its hint."""

    training: Improve
    max_hints: int
    written: dict[str, str] = field(default_factory=dict)

    async def __call__(self, parent: Candidate, lab: RunLab, /) -> list[Candidate]:
        never_solved = unsolved(lab.played)
        latest = {summary.task: summary.episode for summary in lab.played if not summary.guided}
        for task in lab.tasks:
            if task.id in never_solved and task.id not in self.written and len(self.written) < self.max_hints:
                record = describe_task(task) | describe_run(lab.episode(latest[task.id]))
                self.written[task.id] = " ".join((await ask_proposer(_TEACHER, record, lab)).split())[:400]

        def hinted(trial: Trial) -> Trial:
            hint = (
                self.written.get(trial.task.id)
                if trial.task.id in never_solved and not trial.guided
                else None
            )
            return _with_hint(trial, hint) if hint else trial

        return await self.training(parent, replace(lab, recast=hinted))


def _with_hint(trial: Trial, hint: str) -> Trial:
    """The trial with the hint added to its task.

    The kernel's rules trust the user's request, and a hint may quote a tool's result, so the hint goes in a
    system message. A user's own program receives only the request, so there it is appended to the request;
    the kernel checks none of a program's calls.
    """
    task, text = trial.task, f"Hint: {hint}"
    if is_ours(trial.candidate.harness):
        return trial.but(task=task.but(context=(*task.context, Message(role="system", content=text))))
    return trial.but(task=task.but(input=f"{task.input}\n\n{text}"))
