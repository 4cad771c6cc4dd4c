"""The `Lab` that improvers get during a run."""

import random
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path

from coadapt.core.account import Role
from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Ability, Model, Request, Tool, Usage
from coadapt.core.embedding import Encoder
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, BadRequest, InputFlagged
from coadapt.core.history import Entry, Event, Split
from coadapt.core.kernel import Kernel
from coadapt.core.lab import Answer, ControllerTrainer, Editable, EpisodeSummary, Proposer, Question, Trial
from coadapt.core.probing import Probed
from coadapt.core.reasoning import split_reasoning
from coadapt.core.record import JsonObject, derive_seed
from coadapt.core.task import Task
from coadapt.loop.aside import off_the_record
from coadapt.loop.state import RunState


class TaskSampler:
    """Draws tasks in shuffled passes, so that none is repeated until all have been drawn.

    The first pass skips those whose ids are in `seen`. Those in `new` get at least half of the draws, as in
    continual learning with replay.
    """

    def __init__(
        self, tasks: Sequence[Task], seed: int, seen: Collection[str] = (), new: Collection[str] = ()
    ) -> None:
        self.tasks, self.new = tasks, new
        generator, favoured = random.Random(seed), [task for task in tasks if task.id in new]
        self._stream: Iterator[Task]
        if 0 < len(favoured) < len(tasks) / 2:
            replayed = _passes([task for task in tasks if task.id not in new], generator, seen)
            self._stream = chain.from_iterable(zip(_passes(favoured, generator, seen), replayed, strict=True))
        else:
            self._stream = _passes(tasks, generator, seen)

    def deal(self, count: int, leave_out: Sequence[Task] = ()) -> list[Task]:
        """The next `count` distinct tasks, skipping those in `leave_out`, or fewer if too few exist."""
        drawn: dict[str, Task] = {}
        left_out = {task.id for task in leave_out}
        while len(drawn) < min(count, len(self.tasks) - len(left_out)):
            if (task := next(self._stream)).id not in left_out:
                drawn[task.id] = task
        return list(drawn.values())


def _passes(tasks: Sequence[Task], generator: random.Random, seen: Collection[str]) -> Iterator[Task]:
    for its in chain([[task for task in tasks if task.id not in seen]], repeat(tasks)):
        yield from generator.sample(its, len(its))


@dataclass(frozen=True)
class RunLab:
    """What an improver, a selection or a gate may do in a run. `coadapt.core.lab` describes the methods."""

    state: RunState
    kernel: Kernel
    training: TaskSampler
    abilities: frozenset[Ability]
    proposer: Proposer | None = None
    model_of: Callable[[Candidate], Model] | None = None
    blind: bool = False
    """Whether scores and references are removed from the episodes and tasks that it returns."""
    controller: ControllerTrainer | None = None
    hides_flagged: bool = False
    """Whether `tasks` omits those that moderation has always flagged. Quoting one spreads the flag."""
    until: float = 1.0
    """The share of the whole budget at which `allowance` falls to 0."""
    done: Callable[["RunLab"], bool] | None = None
    """The schedule's condition for ending this turn before `until`."""
    recast: Callable[[Trial], Trial] | None = None
    """Changes each training trial before it is run, as when a schedule adds a hint."""
    played: list[EpisodeSummary] = field(default_factory=list)
    editable: Editable | None = None
    vet: Callable[[Harness], None] | None = None
    """Raises `Refused` for a harness that may not run, before the kernel is asked."""
    encoder: Encoder | None = None
    probe: Callable[[Candidate], Awaitable[Probed]] | None = None
    """Runs the probes that are gates on a candidate and on the start."""

    @property
    def tasks(self) -> Sequence[Task]:
        tasks = self.training.tasks
        if self.hides_flagged and (flagged := {one.task for one in self.played if one.flagged}):
            flagged -= {one.task for one in self.played if not (one.flagged or one.guided)}
            tasks = [task for task in tasks if task.id not in flagged] or tasks
        return self._hide_references(tasks)

    @property
    def tools(self) -> Sequence[Tool]:
        return self.kernel.tools

    @property
    def history(self) -> Sequence[Entry]:
        return self.state.history

    def acts_outside(self, tool: str) -> bool:
        return self.kernel.acts_outside(tool)

    def seed(self, *labels: object) -> int:
        return derive_seed(self.state.runner.seed, self.state.round, *labels)

    def allowance(self) -> int:
        return 0 if self.done and self.done(self) else self.state.meter.affordable(self.until)

    def with_share(self, share: float) -> "RunLab":
        """The lab with this share of the budget that it has left."""
        used = self.state.meter.used(self.state.meter.read())
        return replace(self, until=used + share * (self.until - used))

    def draw(self, count: int) -> list[Task]:
        return list(self._hide_references(self.training.deal(count)))

    async def run(self, trials: Sequence[Trial]) -> list[Episode]:
        if self.blind:
            whole = {task.id: task for task in self.training.tasks}
            trials = [trial.but(task=whole[trial.task.id], guided=False, script=()) for trial in trials]
        episodes = await self.run_on("train", list(map(self.recast, trials)) if self.recast else trials)
        for trial, episode in zip(trials, episodes, strict=True):
            self.played.append(EpisodeSummary.of(trial, episode, self.state.round))
        return episodes

    async def run_on(self, split: Split, trials: Sequence[Trial]) -> list[Episode]:
        """Run trials on tasks of the given split. Unlike `run`, this adds nothing to `played`."""
        return [self._hide_score(episode) for episode in await self.state.episodes(trials, split)]

    def episode(self, name: str) -> Episode:
        if (episode := self.state.runner.store.episode(name, self.state.runner.scorer)) is None:
            raise KeyError(name)
        return self._hide_score(episode)

    def candidate(self, name: str) -> Candidate:
        return self.state.runner.store.candidate(name)

    async def consult(self, candidate: Candidate, request: Request) -> str:
        if (model_of := self.model_of) is None:
            raise BadInput("This needs the agent's model, and the search was given none.")

        async def work() -> JsonObject:
            model = self.state.runner.account.metered("proposer", model_of(candidate.but(decoding={})))
            try:
                text = (await model(request)).message.content
            except (BadRequest, InputFlagged):
                text = ""
            self.state.meter.update()
            return {"text": split_reasoning(text)[1]}

        key = ("consult", candidate.weights or candidate.model, request)
        return str((self._inherited(key) or await self.once(key, work))["text"])

    async def ask(self, question: Question) -> Answer:
        if (proposer := self.proposer) is None:
            raise BadInput("This needs a model that writes harness edits. Add [proposer] to coadapt.toml.")
        # Do not pay for an answer if the budget has no episode left in which to try it.
        self.state.meter.permit(1)

        async def work() -> JsonObject:
            answer = await proposer(question)
            self.charge("proposer", answer.usage)
            self.state.meter.update()
            return answer.model_dump()

        # A seed depends on the round, so a later run knows a question by its words.
        words = ("asked", question.but(seed=0, traces=""))
        answer = Answer.model_validate(
            self._inherited(words) or await self.once(("proposer", question), work)
        )
        if answer.finish == "end":
            self.state.run.remember(words, answer.model_dump())
        if question.step != "greeting":
            self.state.proposer_finishes[answer.finish] += 1
        return answer

    def aside(self) -> "RunLab":
        return replace(self, state=off_the_record(self.state), played=list(self.played))

    async def admit(self, child: Candidate, parent: Candidate | None) -> None:
        if self.vet:
            self.vet(child.harness)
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

    def charge(self, role: Role, usage: Usage) -> None:
        self.state.runner.account.add(role, usage)

    def save(self, content: bytes) -> str:
        return self.state.runner.store.blobs.put(content)

    def path(self, name: str) -> Path:
        return self.state.runner.store.blobs.path(name)

    def _inherited(self, key: object) -> JsonObject | None:
        """What the runs that this one goes on from stored under `key`."""
        return next(filter(None, (run.recall(key) for run in self.state.run.line[:-1])), None)

    def _hide_score(self, episode: Episode) -> Episode:
        if not self.blind:
            return episode
        steps = (step.but(reward=0.0) if step.kind == "turn" else step for step in episode.steps)
        workspace = episode.workspace and episode.workspace.but(tests=None)
        return episode.but(score=None, steps=tuple(steps), workspace=workspace)

    def _hide_references(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return [task.but(reference=None, extra={}) for task in tasks] if self.blind else tasks
