"""Everything that a page shows of one run, as it stood at one moment."""

import json
from itertools import islice
from typing import NamedTuple

from pydantic import TypeAdapter

from coadapt.core.candidate import Candidate
from coadapt.core.chat import ToolCall
from coadapt.core.episode import Episode, Step, ToolStep, TurnStep
from coadapt.core.errors import CoadaptError
from coadapt.core.explanation import JOURNAL_KEY, Explanation
from coadapt.core.history import Rejected, notes_in, tasks_copied
from coadapt.core.kernel import Outcome
from coadapt.core.media import Media
from coadapt.core.memory import EXPERIMENTS_KEY, Experiment
from coadapt.core.result import Effect
from coadapt.pages.charts import Axis, axis
from coadapt.pages.curves import spend_curve, training_curves, validation_curve
from coadapt.pages.faults import faults
from coadapt.pages.gain import shares
from coadapt.pages.images import Images
from coadapt.pages.lineage import lineage
from coadapt.pages.tally import Pair, Tally, TaskChanges
from coadapt.store.database import Store
from coadapt.store.in_use import agent_of
from coadapt.store.run import Run, TrialRow
from coadapt_kernel.tools import STEP


class Denial(NamedTuple):
    row: TrialRow
    call: ToolCall
    outcome: Outcome


class View:
    """The data for a run's pages. Episodes and tasks are read on demand, and only if `Tally` shows them."""

    def __init__(self, store: Store, run: Run, live: bool = False) -> None:
        self._store, self._run = store, run
        self.images = Images(store.blobs, live)
        self.header = run.header
        self.scale = run.header.score_range
        self.result = run.result()
        self.progress = run.progress()
        self.tally = Tally(run, unsealed=self.result is not None)
        self.current = self.result.winner if self.result else self.progress.current
        self.start_stays = agent_of(run) != self.current

        history = run.history()
        self.lineage = lineage(history, self.current)
        self.faults = faults(history)
        self.validation_curve = validation_curve(history, self.header.start, self.scale)
        self.training_curves = training_curves(history, self.scale)
        self.spend_curve = spend_curve(self.tally.spending)
        self.rejected = [entry for entry in history if isinstance(entry.event, Rejected)]
        noted = notes_in(history)
        self.notes = list(dict.fromkeys([*(self.result.notes if self.result else ()), *noted]))

        self.effects: dict[str, Effect] = {}
        if self.result:
            self.effects = {"overall": Effect(gain=self.result.gain, interval=self.result.interval)}
            self.effects |= self.result.effects
        self.effect_axis = self._axis(self.effects)

        stored = run.recall(JOURNAL_KEY) if self.result else None
        self.explanation = Explanation.model_validate(stored) if stored else None
        self.shares = shares(self.explanation) if self.explanation else {}
        self.share_axis = self._axis(self.shares)
        kept = (run.recall(EXPERIMENTS_KEY) or {}).get("experiments", [])
        self.experiments = TypeAdapter(list[Experiment]).validate_python(kept)

    def episode(self, name: str) -> Episode | None:
        return self._store.episode(name, self.header.scorer) if self.tally.row(name) else None

    def request(self, row: TrialRow) -> str:
        """What the task behind a trial asked, or else its setup."""
        task = self._run.task(row.task)
        return (task.input or json.dumps(task.setup, ensure_ascii=False)) if task else ""

    def media(self, row: TrialRow) -> tuple[Media, ...]:
        """The images and files of the task behind a trial."""
        task = self._run.task(row.task)
        return task.all_media if task else ()

    def test_changes(self) -> TaskChanges:
        """The tasks that the result names as fixed and broken, with both attempts at each."""
        if self.result is None:
            return TaskChanges(0, [], [])
        old, new = (self.tally.attempts("test", name) for name in (self.header.start, self.current))
        fixed, broken = (
            [Pair(old[task], new[task]) for task in tasks if task in old and task in new]
            for tasks in (self.result.fixed, self.result.broken)
        )
        return TaskChanges(self.result.test_tasks, fixed, broken)

    def denials(self, limit: int) -> list[Denial]:
        """The agent's latest calls that the kernel denied, newest first."""
        denials = (
            Denial(row, *denial)
            for row in reversed(self.tally.denied)
            if (episode := self.episode(row.episode))
            for step in reversed(episode.steps)
            if (denial := _denial(step))
        )
        return list(islice(denials, limit))

    def copied_tasks(self) -> set[str]:
        """The training tasks whose text was written into the current agent's harness, or an ancestor's."""
        return tasks_copied(edit for node in self.lineage.path for edit in node.born.edits)

    def agent(self) -> Candidate | str:
        """The current agent, or why it cannot be read. One damaged file should not cost the whole page."""
        try:
            return self._store.candidate(self.current)
        except CoadaptError as error:
            return str(error)

    def _axis(self, effects: dict[str, Effect]) -> Axis:
        return axis([end for effect in effects.values() for end in effect.interval], self.scale.show_gain)


def _denial(step: Step) -> tuple[ToolCall, Outcome] | None:
    if isinstance(step, ToolStep) and step.outcome.status == "denied":
        return step.call, step.outcome
    if isinstance(step, TurnStep) and step.denied and step.receipt:
        outcome = Outcome(status="denied", output=step.observation, receipt=step.receipt)
        return ToolCall(name=STEP, arguments={"action": step.action}), outcome
    return None
