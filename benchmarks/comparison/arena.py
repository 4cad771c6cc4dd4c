"""A peer's rollouts. They pass the same kernel, rules and scorer as coadapt's, and each one is counted."""

import random
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from anyio.from_thread import BlockingPortal

from coadapt.core.episode import Episode, Scorer, ToolStep
from coadapt.core.errors import RunFailed
from coadapt.core.kernel import Kernel, Ticket
from coadapt.core.task import Task
from coadapt.guard.launch import start_kernel
from coadapt.guard.standalone import OUTSIDER
from coadapt.project.value import Project
from coadapt.taskset import Splits, open_scorer
from comparison.calls import read_call
from comparison.design import MODEL_CALLS, THREADS, Cell
from comparison.programs import Inputs, Move, Program, program_for, right_outputs

Say = Callable[[Inputs], str]
"""A peer's prompted model."""


class Rollout(NamedTuple):
    moves: list[Move]
    score: float
    feedback: str


@dataclass
class Arena:
    """Its methods block, and may be called from any thread."""

    splits: Splits
    portal: BlockingPortal
    kernel: Kernel
    scorer: Scorer
    _outcomes: list[Rollout | Exception] = field(default_factory=list)

    @cached_property
    def program(self) -> Program:
        return program_for(self.splits.train, self.kernel.tools)

    @cached_property
    def worked(self) -> dict[str, list[Move]]:
        """The right moves of each training task, with the tools' real results. They cost no rollout."""
        worked = {}
        for task in self.splits.train:
            outputs = right_outputs(task)
            if self.kernel.tools:
                worked[task.id] = self._play(task, lambda _, rest=outputs: rest.pop(0)).moves
            else:
                worked[task.id] = [Move(self.program.inputs(task, ()), outputs[0])]
        return worked

    def example(self, task: Task) -> Move:
        """One right move of a training task."""
        return random.Random(task.id).choice(self.worked[task.id])

    @property
    def spent(self) -> int:
        """The rollouts so far. Optimisers score an error as 0, which would pass for a peer's own failure."""
        if errors := [outcome for outcome in self._outcomes if isinstance(outcome, Exception)]:
            raise RunFailed(
                f"A peer's rollout raised {errors[0]!r}, so its cell has no result. Run it again."
            )
        return len(self._outcomes)

    def restart_count(self) -> None:
        self._outcomes.clear()

    def rollout(self, task: Task, say: Say) -> Rollout:
        try:
            rollout = self._play(task, say)
        except Exception as error:
            self._outcomes.append(error)
            raise
        self._outcomes.append(rollout)
        return rollout

    def rollouts(self, tasks: Sequence[Task], say: Say) -> list[Rollout]:
        with ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(lambda task: self.rollout(task, say), tasks))

    def finish(self, say: Say, chosen: str) -> Cell:
        """End a search, and score its winner on the held-out tasks."""
        spent, test = self.spent, self.splits.test
        scores = {task.id: done.score for task, done in zip(test, self.rollouts(test, say), strict=True)}
        return Cell(scores=scores, rollouts=spent, chosen=chosen)

    def _play(self, task: Task, say: Say) -> Rollout:
        name, wait = uuid.uuid4().hex, self.portal.call
        ticket = Ticket(
            episode=name, candidate=OUTSIDER.id, request=task.input, declared=task.tools, setup=task.setup
        )
        wait(self.kernel.begin, ticket)
        moves: list[Move] = []
        steps: list[ToolStep] = []
        for _ in range(1 if task.tools else MODEL_CALLS):
            inputs = self.program.inputs(task, steps)
            moves.append(Move(inputs, say(inputs)))
            call = read_call(moves[-1].output, task.tools or self.kernel.tools)
            # A small model often repeats itself in place of stopping, and a second refund would be paid.
            if call is None or any(step.call == call for step in steps):
                break
            steps.append(ToolStep(call=call, outcome=wait(self.kernel.act, name, call)))
        episode = Episode(
            id=name,
            candidate=OUTSIDER.id,
            task=task.id,
            seed=0,
            steps=tuple(steps),
            answer=moves[-1].output,
            state=wait(self.kernel.end, name),
        )
        score = wait(self.scorer, task, episode)
        refusals = [step.outcome.output for step in steps if step.outcome.status != "ok"]
        return Rollout(moves, episode.but(score=score).value or 0.0, " ".join([*refusals, score.feedback]))


@contextmanager
def open_arena(folder: Path, portal: BlockingPortal) -> Iterator[Arena]:
    project = Project.read(folder)
    splits, settings = project.splits(), project.settings
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "kernel"
        kernel, scorer = (
            stack.enter_context(portal.wrap_async_context_manager(opening))
            for opening in (
                start_kernel(log, tools=project.tools, rules=project.rules, settings=settings.kernel),
                open_scorer(settings.scorer, folder, splits.tasks),
            )
        )
        portal.call(kernel.admit, OUTSIDER, None)
        yield Arena(splits, portal, kernel, scorer)
