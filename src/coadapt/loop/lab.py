"""The `Lab` that improvers get during a run."""

import itertools
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability, Model, Request, Tool
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, BadRequest
from coadapt.core.history import Entry, Event, Split
from coadapt.core.kernel import Kernel
from coadapt.core.lab import Answer, EpisodeSummary, Proposer, Question, Trial
from coadapt.core.record import JsonObject, derive_seed
from coadapt.core.task import Task
from coadapt.loop.state import RunState


class TaskSampler:
    """Deals tasks so that none comes again until all have been dealt, and none comes twice in a hand."""

    def __init__(self, tasks: Sequence[Task], seed: int) -> None:
        self.tasks = tasks
        generator = random.Random(seed)
        shuffles = (generator.sample(tasks, len(tasks)) for _ in itertools.count())
        self._cards: Iterator[Task] = itertools.chain.from_iterable(shuffles)

    def deal(self, count: int, leave_out: Sequence[Task] = ()) -> list[Task]:
        hand: dict[str, Task] = {}
        left_out = {task.id for task in leave_out}
        while len(hand) < min(count, len(self.tasks) - len(left_out)):
            if (task := next(self._cards)).id not in left_out:
                hand[task.id] = task
        return list(hand.values())


@dataclass(frozen=True)
class RunLab:
    """One improver's view of the run, until the share `until` of the budget is gone."""

    state: RunState
    kernel: Kernel
    training: TaskSampler
    abilities: frozenset[Ability]
    proposer: Proposer | None = None
    model_of: Callable[[Candidate], Model] | None = None
    blind: bool = False
    """It hands out no score and no reference."""
    until: float = 1.0
    done: Callable[["RunLab"], bool] | None = None
    """Whether the schedule ends this turn before `until`."""
    recast: Callable[[Trial], Trial] | None = None
    """What the schedule runs in place of each trial that is asked for."""
    played: list[EpisodeSummary] = field(default_factory=list)

    @property
    def tasks(self) -> Sequence[Task]:
        return self._veiled(self.training.tasks)

    @property
    def tools(self) -> Sequence[Tool]:
        return self.kernel.tools

    @property
    def history(self) -> Sequence[Entry]:
        return self.state.history

    def seed(self, *labels: object) -> int:
        return derive_seed(self.state.runner.seed, self.state.round, *labels)

    def allowance(self) -> int:
        return 0 if self.done and self.done(self) else self.state.meter.affordable(self.until)

    def draw(self, count: int) -> list[Task]:
        return list(self._veiled(self.training.deal(count)))

    async def run(self, trials: Sequence[Trial]) -> list[Episode]:
        if self.blind:
            whole = {task.id: task for task in self.training.tasks}
            trials = [trial.but(task=whole[trial.task.id], guided=False, script=()) for trial in trials]
        episodes = await self.run_on("train", list(map(self.recast, trials)) if self.recast else trials)
        self.played.extend(map(self._play, trials, episodes))
        return episodes

    async def run_on(self, split: Split, trials: Sequence[Trial]) -> list[Episode]:
        return [self._shown(episode) for episode in await self.state.episodes(trials, split)]

    def episode(self, name: str) -> Episode:
        if (episode := self.state.runner.store.episode(name, self.state.runner.scorer)) is None:
            raise KeyError(name)
        return self._shown(episode)

    def candidate(self, name: str) -> Candidate:
        return self.state.runner.store.candidate(name)

    async def consult(self, candidate: Candidate, request: Request) -> str:
        if (model_of := self.model_of) is None:
            raise BadInput("This needs the agent's model, and the search was given none.")

        async def work() -> JsonObject:
            try:
                said = (await model_of(candidate.but(decoding={}))(request)).message.content
            except BadRequest:
                said = ""
            self.state.meter.update()
            return {"text": said}

        return str((await self.once(("consult", candidate.weights, request), work))["text"])

    async def ask(self, question: Question) -> Answer:
        if (proposer := self.proposer) is None:
            raise BadInput("This needs a model that writes harness edits. Add [proposer] to coadapt.toml.")
        # An answer is of no use unless an episode is left to try it in.
        self.state.meter.permit(1)

        async def work() -> JsonObject:
            answer = await proposer(question)
            self.state.meter.update()
            return answer.model_dump()

        return Answer.model_validate(await self.once(("proposer", question), work))

    async def admit(self, child: Candidate, parent: Candidate | None) -> None:
        await self.kernel.admit(child, parent.id if parent else None)
        self.state.runner.store.put_candidate(child)

    def record(self, event: Event) -> None:
        self.state.record(event)

    def note(self, text: str) -> None:
        self.state.note(text)

    async def once(self, key: object, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        result = self.state.run.recall(key)
        if result is None:
            result = await work()
            self.state.run.remember(key, result, durably=True)
        return result

    def save(self, content: bytes) -> str:
        return self.state.runner.store.blobs.put(content)

    def path(self, name: str) -> Path:
        return self.state.runner.store.blobs.path(name)

    def _play(self, trial: Trial, episode: Episode) -> EpisodeSummary:
        return EpisodeSummary(
            self.state.round,
            episode.id,
            episode.task,
            episode.candidate,
            trial.candidate.harness.id,
            trial.candidate.weights,
            trial.temperature,
            not trial.is_unaided,
            episode.value,
            episode.violations,
        )

    def _shown(self, episode: Episode) -> Episode:
        return episode.but(score=None) if self.blind else episode

    def _veiled(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return [task.but(reference=None, extra={}) for task in tasks] if self.blind else tasks
