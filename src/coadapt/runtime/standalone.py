"""The executor and the lab for `coadapt.train`, which has a model but no harness, kernel or tools."""

import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coadapt.core.account import Role
from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability, Backend, Message, Reply, Request, Tool, Usage
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadRequest, RunFailed
from coadapt.core.history import Entry, Event, Refitted, Trained
from coadapt.core.lab import Answer, EpisodeSummary, Question, Trial
from coadapt.core.record import JsonObject, derive_seed, digest
from coadapt.core.task import Task
from coadapt.evaluation.notes import unscored_notes
from coadapt.evaluation.runner import Runner
from coadapt.store.blobs import Blobs, write_whole
from coadapt.taskset import solution


@dataclass(frozen=True)
class BareExecutor:
    """Runs a trial as one request and one reply. A tool call in the reply is recorded, and never run."""

    backend: Backend
    blobs: Blobs
    reply_tokens: int

    async def __call__(self, trial: Trial, name: str, seed: int) -> Episode:
        task, candidate = trial.task, trial.candidate
        weights = self.blobs.path(candidate.weights) if candidate.weights else None
        episode = Episode(id=name, candidate=candidate.id, task=task.id, seed=seed, mediation="observed")
        request = Request(
            messages=(*task.context, Message(role="user", content=task.input)),
            tools=task.tools,
            max_tokens=self.reply_tokens,
            temperature=trial.temperature,
            seed=seed,
        )
        try:
            if trial.guided and (solved := solution(task)):
                reply = Reply(message=Message(role="assistant", content=solved.answer, calls=solved.calls))
            elif trial.script:
                reply = Reply(message=trial.script[0])
            else:
                reply = await self.backend.model(weights)(request)
        except BadRequest as error:
            return episode.but(stop="context_limit", error=str(error))
        return episode.but(
            steps=(ModelStep(request=request, reply=reply),),
            answer=reply.message.content,
            stop="called" if reply.message.calls else "answered",
        )


@dataclass
class StandaloneLab:
    """A `Lab` whose budget is a number of updates.

    It stores every result, so running again resumes. Of the adapters, it keeps only the latest and `start`.
    """

    blobs: Blobs
    root_seed: int
    updates: int
    on_update: Callable[[Trained], None]
    tasks: Sequence[Task] = ()
    deal: Callable[[int], list[Task]] = lambda count: []
    runner: Runner | None = None
    """The runner, or None if the model learns from given replies and samples nothing."""
    tools: Sequence[Tool] = ()
    abilities: frozenset[Ability] = frozenset({"train"})
    history: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    played: list[EpisodeSummary] = field(default_factory=list)
    start: str | None = None
    """The adapter that training began with, which a baseline may need to the end."""
    _episodes: dict[str, Episode] = field(default_factory=dict)
    _candidates: dict[str, Candidate] = field(default_factory=dict)
    _saved: set[str] = field(default_factory=set)

    def acts_outside(self, tool: str) -> bool:
        return False

    def seed(self, *labels: object) -> int:
        return derive_seed(self.root_seed, *labels)

    def allowance(self) -> int:
        """Episodes are not limited until the last update has been made."""
        made = sum(isinstance(entry.event, Trained) for entry in self.history)
        return 2**31 if made < self.updates else 0

    def draw(self, count: int) -> list[Task]:
        return self.deal(count)

    async def run(self, trials: Sequence[Trial]) -> list[Episode]:
        if self.runner is None:
            raise RunFailed("This run learns from given replies, and has no model to sample from.")
        episodes = await self.runner(trials)
        for trial, episode in zip(trials, episodes, strict=True):
            if episode.score is None and not trial.unscored:
                self.runner.settle(episode)
                self.note(*unscored_notes([episode]))
            self._episodes[episode.id], self._candidates[trial.candidate.id] = episode, trial.candidate
            self.played.append(EpisodeSummary.of(trial, episode, 0))
        return episodes

    def episode(self, name: str) -> Episode:
        return self._episodes[name]

    def candidate(self, name: str) -> Candidate:
        return self._candidates[name]

    async def ask(self, question: Question) -> Answer:
        raise RunFailed("`train` changes no harness, so it has no proposer to ask.")

    async def admit(self, child: Candidate, parent: Candidate) -> None:
        if (
            parent.weights
            and parent.weights not in (child.weights, self.start)
            and child.weights in self._saved
        ):
            self.path(parent.weights).unlink(missing_ok=True)

    def record(self, event: Event) -> None:
        if isinstance(event, Trained | Refitted):
            self.history.append(Entry(round=0, event=event))
        if isinstance(event, Trained):
            self.on_update(event)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            logging.getLogger(__name__).warning(text)

    async def once(self, key: object, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        path = self.blobs.folder / f"{digest(key)}.json"
        if not path.exists():
            write_whole(path, json.dumps(await work()).encode())
        try:
            result: JsonObject = json.loads(path.read_bytes())
        except ValueError:
            raise RunFailed(f"{path} is damaged. Restore it, or train into another folder.") from None
        return result

    def charge(self, role: Role, usage: Usage) -> None:
        """Training on its own keeps no account."""

    def save(self, content: bytes) -> str:
        self._saved.add(name := self.blobs.put(content))
        return name

    def path(self, name: str) -> Path:
        return self.blobs.path(name)
