"""A teacher's hints on the tasks that training cannot solve, after HarnessAdapt-RL. None is ever shipped."""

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
from coadapt.tailor.opinions import ask_proposer, asked, conduct
from coadapt.tailor.proposers.checks import is_ours

_TEACHER = """An agent keeps failing this task. In two sentences at most, tell it how to go about such a task.
Give a strategy and not the answer. Reply with the hint alone."""


class Hinted(Alternate):
    """As `alternate`. In training, up to `hints` tasks that were never yet solved come with a hint."""

    needs = ("proposer", "weights")
    hints: int = Field(default=32, ge=1)

    def __call__(self, phases: Sequence[Phase], rounds: int, episodes: int | None) -> list[Turn]:
        phases = [
            replace(phase, improver=_Coach(phase.improver, self.hints)) if phase.name == "weights" else phase
            for phase in phases
        ]
        return super().__call__(phases, rounds, episodes)


@dataclass(frozen=True)
class _Coach:
    """Hints are written before each training starts, and withdrawn once their task has been solved."""

    training: Improve
    most: int
    written: dict[str, str] = field(default_factory=dict)

    async def __call__(self, parent: Candidate, lab: RunLab, /) -> list[Candidate]:
        stuck = unsolved(lab.played)
        latest = {play.task: play.episode for play in lab.played if not play.guided}
        for task in lab.tasks:
            if task.id in stuck and task.id not in self.written and len(self.written) < self.most:
                record = asked(task) | conduct(lab.episode(latest[task.id]))
                self.written[task.id] = " ".join((await ask_proposer(_TEACHER, record, lab)).split())[:400]

        def hinted(trial: Trial) -> Trial:
            hint = self.written.get(trial.task.id) if trial.task.id in stuck and not trial.guided else None
            return _with_hint(trial, hint) if hint else trial

        return await self.training(parent, replace(lab, recast=hinted))


def _with_hint(trial: Trial, hint: str) -> Trial:
    """The kernel's rules trust the request, and a hint may quote a tool's result, so it goes as system text.

    A program is given nothing but the request, and the kernel rules on none of its calls.
    """
    task, text = trial.task, f"Hint: {hint}"
    if is_ours(trial.candidate.harness):
        return trial.but(task=task.but(context=(*task.context, Message(role="system", content=text))))
    return trial.but(task=task.but(input=f"{task.input}\n\n{text}"))
