"""The steps that every proposer shares: ask for an edit, check it, smoke-test it, repair it, record it."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import mean_value
from coadapt.core.errors import Refused
from coadapt.core.history import Born, Edit, Module, Rejected, is_born
from coadapt.core.lab import Answer, Attempts, Proposer, ProposerStep, Question, SearchLab, Trial, Tryout
from coadapt.core.overlay import with_deletions
from coadapt.core.task import Task
from coadapt.core.text_form import plain
from coadapt.tailor.diagnosis.outcomes import failures
from coadapt.tailor.excerpts import clip
from coadapt.tailor.proposers import checks, replies
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.tailor.proposers.copying import copied, quoted
from coadapt.tailor.proposers.forms import FORMS, Form
from coadapt.tailor.proposers.listing import NOT_WHOLE
from coadapt.tailor.proposers.lookups import ROUNDS, Lookup, lookups_in, results
from coadapt.tailor.proposers.prompting import prompt
from coadapt.tailor.proposers.traces import write_traces
from coadapt.tailor.proposers.tryout import EditTryout

SMOKE_TASKS = 2
REQUESTS_AT_ONCE = 16

_SUMMARY = re.compile(r"<summary>(.+?)</summary>", re.DOTALL)
_MODULE_OF_FILE: dict[str, Module] = {
    "planning.py": "planning",
    "action.py": "action",
    "memory.py": "memory",
    "agent.py": "wiring",
}

PromptText = Callable[[bool], str]
"""Builds a request, or a part of one. Given True, it builds a short one for a proposer that overflowed."""


class EditSpec(NamedTuple):
    """A change to ask for in `base`. `name`, `module` and `reason` describe it where the answer does not."""

    base: Harness
    job: str
    context: PromptText
    name: str
    reason: str
    module: Module = "planning"
    sources: tuple[Harness, ...] = ()
    """Other harnesses whose text the edit may reuse."""


class Exchange(NamedTuple):
    question: Question
    answer: Answer


class Draft(NamedTuple):
    """A child that the kernel has admitted, but that has not yet been recorded as born."""

    child: Candidate
    edit: Edit


class Rejection(NamedTuple):
    """Why a proposal was rejected, and the proposal itself if a repair may start from it."""

    reason: str
    harness: Harness | None


@dataclass
class EditPipeline:
    """Makes and checks edits of one parent. Each request is complete, so the proposer needs no memory."""

    writer: BaseWriter
    parent: Candidate
    attempts: Attempts
    """The parent's episodes, the most informative first."""
    lab: SearchLab
    form: Form = FORMS["files"]
    proposer: Proposer | None = None
    """Answers the requests, in place of the lab's proposer."""
    _tried: set[str] = field(default_factory=set)
    """The tasks on which the proposer has run its edits. It saw their traces."""
    _shown: str = ""
    """The text of the latest request."""

    def __post_init__(self) -> None:
        self.writer.archive.add(self.parent, (episode for _, episode in self.attempts))

    async def ask(self, step: ProposerStep, text: PromptText, base: Harness | None = None) -> Answer:
        return (await self._exchange(step, text, base or self.parent.harness)).answer

    async def request(self, spec: EditSpec, rejections: Sequence[Rejection] = ()) -> Exchange:
        def text(short: bool) -> str:
            return self.form.request(spec.base, spec.context(short), spec.job, _repair(rejections), short)

        tryout = EditTryout(self.attempts, self.lab, partial(self._admitted, spec))
        return await self._exchange("write", text, spec.base, tryout)

    async def requests(self, spec: EditSpec, count: int) -> list[Exchange]:
        """Ask for the same edit `count` times at once. A local model reads the shared text only once."""
        return await in_parallel(self.request, [spec] * count, REQUESTS_AT_ONCE)

    async def write(self, spec: EditSpec, repairs: int, first: Answer | None = None) -> Draft | None:
        """Ask for an edit, and for up to `repairs` corrections of it. Returns None if none is accepted.

        If `first` is given, it is used as the first answer.
        """
        rejections: list[Rejection] = []
        rounds: list[list[Lookup]] = []
        answer, attempt = await self._after_lookups(spec, rejections, rounds, first), spec
        while not answer.is_refusal or self.is_usable(answer, "change"):
            outcome = await self.check(answer, attempt)
            if isinstance(outcome, Draft):
                return outcome
            rejections.append(outcome)
            if len(rejections) > repairs or answer.is_out_of_money or self.lab.allowance() < SMOKE_TASKS:
                break
            attempt = spec._replace(base=outcome.harness or spec.base)
            answer = await self._after_lookups(attempt, rejections, rounds)
        return None

    async def check(self, answer: Answer, spec: EditSpec) -> Draft | Rejection:
        """Run every check, the cheapest first, and then the smoke test. A rejection is recorded."""
        proposed, key = None, None
        edit = Edit(name=spec.name, module=spec.module, reason=_reason(answer, spec), diff="")
        try:
            proposed = self.read(answer, spec)
            edit = self.describe(proposed, edit)
            checks.check_contents(proposed, self.parent.harness)
            child = self.parent.but(harness=proposed)
            key = self._new_key(child)
            edit = edit.but(copies=self.copies(proposed, spec))
            await self.lab.admit(child, self.parent)
            await self._smoke_test(child)
        except (InvalidEdit, Refused) as error:
            if key:
                self.writer.outcomes[key] = f"It was rejected. {error}"
            self.lab.record(Rejected(parent=self.parent.id, reason=str(error), edits=(edit,)))
            unusable = isinstance(error, Refused) or proposed == self.parent.harness
            return Rejection(str(error), None if unusable else proposed)
        self.writer.outcomes[key] = "It has been run already."
        return Draft(child, edit)

    def read(self, answer: Answer, spec: EditSpec) -> Harness:
        """The harness that an answer proposes, if it is safe to write to a folder. Raises `InvalidEdit`."""
        harness = self.form.read(answer, spec.base)
        start, editable = self.writer.archive.start, self.lab.editable
        harness = with_deletions(harness, start) if editable else harness
        checks.check_bounds(harness, self.parent.harness, start, editable)
        for path in replies.rewritten(answer, spec.base) if NOT_WHOLE in self._shown else ():
            if plain(spec.base.files[path]).rstrip() not in self._shown and not path.endswith(
                "examples.json"
            ):
                raise InvalidEdit(f"Unseen: you have not seen all of {path}, so change it with <edit>.")
        if "function_agent" in self.lab.abilities and checks.OVERLAY in harness.files:
            raise InvalidEdit(f"Outside the harness: this agent has no {checks.OVERLAY}.")
        return harness

    def describe(self, harness: Harness, edit: Edit) -> Edit:
        """`edit` with its diff filled in, and with its module if the code of exactly one module changed."""
        before = self.parent.harness
        owners = [
            _MODULE_OF_FILE[path] for path in checks.changed(before, harness) if path in _MODULE_OF_FILE
        ]
        module = owners[0] if len(owners) == 1 else edit.module
        return edit.but(diff=clip(before.diff(harness), 100_000), module=module)

    def copies(self, harness: Harness, spec: EditSpec) -> tuple[str, ...]:
        """The ids of the training tasks that the edit quotes. Raises `InvalidEdit` if it hard-codes one.

        Worked examples taken from `spec.sources` are allowed, but are flagged again for this child.
        """
        parent, tasks = self.parent.harness, self.lab.tasks
        seen = self.writer.archive.tasks | self.writer.surveyed | self._tried
        named = copied(harness, [parent, *spec.sources], tasks, seen, self.lab.tools)
        return tuple(dict.fromkeys([*named, *quoted(parent, harness, tasks)]))

    async def run(self, candidate: Candidate, tasks: Sequence[Task]) -> Attempts:
        """Run a candidate on the tasks, and add its scores to the archive."""
        episodes = await self.lab.run([Trial(candidate=candidate, task=task) for task in tasks])
        self.writer.archive.add(candidate, episodes)
        return list(zip(tasks, episodes, strict=True))

    def record_children(self, drafts: Sequence[Draft]) -> list[Candidate]:
        """Record the drafts as born, and return their candidates."""
        for child, edit in drafts:
            self.lab.record(Born(candidate=child.id, parent=self.parent.id, edits=(edit,)))
        return [draft.child for draft in drafts]

    def is_usable(self, answer: Answer, what: str) -> bool:
        """Whether the answer has any text. If not, the user is told that the proposer wrote no `what`."""
        if not answer.is_refusal and answer.text.strip():
            return True
        why = answer.text.strip() or "Its reply was empty, or met its limit before it began."
        reason = f"The proposer wrote no {what}. {why}"
        self.lab.record(Rejected(parent=self.parent.id, reason=reason))
        self.lab.note(reason)
        return False

    async def _after_lookups(
        self,
        spec: EditSpec,
        rejections: Sequence[Rejection],
        rounds: list[list[Lookup]],
        answer: Answer | None = None,
    ) -> Answer:
        """Ask for the edit, and again with whatever the proposer wants to see, which `rounds` keeps."""
        fuller = spec._replace(context=lambda short: spec.context(short) + results(rounds, spec.base, short))
        answer = answer or (await self.request(fuller, rejections)).answer
        while len(rounds) < ROUNDS and (lookups := lookups_in(answer, spec.base)):
            rounds.append(lookups)
            answer = (await self.request(fuller, rejections)).answer
        return answer

    async def _admitted(self, spec: EditSpec, files: dict[str, str], seen: Collection[str]) -> Candidate:
        """Check an unfinished edit as a finished one is checked, by a proposer that has `seen` more tasks."""
        if files == spec.base.files == self.parent.harness.files:
            return self.parent
        harness = spec.base if files == spec.base.files else self.read(Answer(files=files), spec)
        checks.check_contents(harness, self.parent.harness)
        self._tried.update(seen)
        self.copies(harness, spec)
        await self.lab.admit(child := self.parent.but(harness=harness), self.parent)
        return child

    async def _exchange(
        self, step: ProposerStep, text: PromptText, base: Harness, tryout: Tryout | None = None
    ) -> Exchange:
        """Ask the proposer. If the request is too long or is flagged, ask once more with the short text."""
        self.writer.asked += 1
        question = Question(
            step=step,
            instructions=self.form.instructions(base, self.lab.abilities, self.writer.agent),
            text=self.writer.archive.lessons() + text(False),
            seed=self.lab.seed(self.parent.id, self.writer.names[0], self.writer.asked),
            files=base.files,
            traces=write_traces(self.attempts, 2_000_000, 20_000),
            attempts=self.attempts,
            patterns=tuple(self.lab.editable.patterns) if self.lab.editable else (),
            tryout=tryout,
        )
        ask = self.proposer or self.lab.ask
        if (answer := await ask(question)).is_refusal:
            answer = await ask(question := question.but(text=text(True)))
        self._shown = question.text
        self._tried.update(answer.tried)
        if answer.is_out_of_money:
            self.lab.note(
                "The proposer was stopped before it had finished, since one request may spend only half of "
                "what the search has left of `usd` under [budget]."
            )
        return Exchange(question, answer)

    def _new_key(self, child: Candidate) -> tuple[str, str | None]:
        key = checks.normalized_hash(child.harness), child.weights
        if (earlier := self.writer.outcomes.get(key, "")) or is_born(child.id, self.lab.history):
            raise InvalidEdit(f"Repeated: this harness has been proposed before. {earlier}".strip())
        return key

    async def _smoke_test(self, child: Candidate) -> None:
        tried = []
        for task, _ in self.attempts[:SMOKE_TASKS]:
            [episode] = await self.lab.run([Trial(candidate=child, task=task)])
            if episode.stop in ("crashed", "time_limit"):
                raise InvalidEdit(f"Smoke test: {episode.error}")
            tried.append((task, episode))
        self.writer.archive.add(child, (episode for _, episode in tried))
        if failed := failures(tried):
            self.writer.archive.failures[child.id] = write_traces(failed[:1], 12_000)


def flagged(attempts: Attempts) -> int:
    return sum(episode.is_flagged for _, episode in attempts)


def mean_score(attempts: Attempts) -> float:
    return mean_value(episode for _, episode in attempts)


def _reason(answer: Answer, spec: EditSpec) -> str:
    """The edit's description. All that a command prints is its summary, if it edited the files in place."""
    summary = _SUMMARY.search(answer.text)
    printed = answer.text if answer.files not in (None, spec.base.files) else ""
    return clip(" ".join((summary[1] if summary else printed.strip() or spec.reason).split()), 600)


def _repair(rejections: Sequence[Rejection]) -> str:
    if not rejections:
        return ""
    reasons = "\n".join(f"{number}. {rejection.reason}" for number, rejection in enumerate(rejections, 1))
    state = "What is shown above is your last attempt. Mend it." if rejections[-1].harness else "Begin again."
    return prompt("repair", reasons=reasons, state=state)
