"""The way from a request to a child that every method shares: ask, check, smoke-test, repair, enter."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.concurrency import in_parallel
from coadapt.core.errors import Refused
from coadapt.core.history import Born, Edit, Module, Rejected
from coadapt.core.lab import Answer, Attempts, Proposer, ProposerStep, Question, SearchLab, Trial
from coadapt.core.task import Task
from coadapt.tailor.proposers import checks, prompting
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.tailor.proposers.copying import copied, quoted
from coadapt.tailor.proposers.forms import FORMS, Form
from coadapt.tailor.proposers.prompting import clip, prompt

SMOKE_TASKS = 2
REQUESTS_AT_ONCE = 16

_SUMMARY = re.compile(r"<summary>(.+?)</summary>", re.DOTALL)
_OWNERS: dict[str, Module] = {
    "planning.py": "planning",
    "action.py": "action",
    "memory.py": "memory",
    "agent.py": "wiring",
}

PromptText = Callable[[bool], str]
"""A request, or a part of one. Given True it is short, for a proposer that the full one overflowed."""


class EditSpec(NamedTuple):
    """A change to make to `base`. `name`, `module` and `reason` describe it where the answer does not."""

    base: Harness
    job: str
    context: PromptText
    name: str
    reason: str
    module: Module = "planning"
    sources: tuple[Harness, ...] = ()
    """Other harnesses whose text it may take."""


class Exchange(NamedTuple):
    question: Question
    answer: Answer


class Draft(NamedTuple):
    """A child that the kernel has admitted, and that is not yet in the search."""

    child: Candidate
    edit: Edit


class Rejection(NamedTuple):
    """Why a proposal was rejected, and the proposal itself if a repair may start from it."""

    reason: str
    harness: Harness | None


@dataclass
class EditPipeline:
    """The work on one parent. Each request stands alone, so the proposer needs no memory."""

    author: BaseWriter
    parent: Candidate
    attempts: Attempts
    """The parent's, the most telling first."""
    lab: SearchLab
    form: Form = FORMS["files"]
    proposer: Proposer | None = None
    """Who answers, if not the lab's proposer."""
    asked: int = 0

    def __post_init__(self) -> None:
        self.author.archive.add(self.parent, (episode for _, episode in self.attempts))

    async def ask(self, step: ProposerStep, text: PromptText, base: Harness | None = None) -> Answer:
        return (await self._exchange(step, text, base or self.parent.harness)).answer

    async def request(self, order: EditSpec, setbacks: Sequence[Rejection] = ()) -> Exchange:
        def text(short: bool) -> str:
            return self.form.request(order.base, order.context(short), order.job, _repair(setbacks))

        return await self._exchange("write", text, order.base)

    async def requests(self, order: EditSpec, count: int) -> list[Exchange]:
        """They share all their text, so a local model reads it once and writes the replies together."""
        return await in_parallel(self.request, [order] * count, REQUESTS_AT_ONCE)

    async def write(self, order: EditSpec, repairs: int, first: Answer | None = None) -> Draft | None:
        """Have the order carried out, and mended up to `repairs` times. `first` is an answer in hand."""
        setbacks: list[Rejection] = []
        answer, attempt = first or (await self.request(order)).answer, order
        while answer.finish != "overflow" or self.is_usable(answer, "change"):
            outcome = await self.vet(answer, attempt)
            if isinstance(outcome, Draft):
                return outcome
            setbacks.append(outcome)
            if len(setbacks) > repairs or self.lab.allowance() < SMOKE_TASKS:
                break
            attempt = order._replace(base=outcome.harness or order.base)
            answer = (await self.request(attempt, setbacks)).answer
        return None

    async def vet(self, answer: Answer, order: EditSpec) -> Draft | Rejection:
        """Every check, the cheapest first, and then the smoke test. A rejection is recorded."""
        mendable, key = None, None
        edit = Edit(name=order.name, module=order.module, reason=_reason(answer, order), diff="")
        try:
            mendable = self.read(answer, order)
            edit = self.describe(mendable, edit)
            checks.check_contents(mendable, self.parent.harness)
            child = self.parent.but(harness=mendable)
            key = self._new_key(child)
            edit = edit.but(copies=self.copies(mendable, order))
            await self.lab.admit(child, self.parent)
            await self._smoke_test(child)
        except (InvalidEdit, Refused) as flaw:
            if key:
                self.author.verdicts[key] = f"It was rejected. {flaw}"
            self.lab.record(Rejected(parent=self.parent.id, reason=str(flaw), edits=(edit,)))
            unusable = isinstance(flaw, Refused) or mendable == self.parent.harness
            return Rejection(str(flaw), None if unusable else mendable)
        self.author.verdicts[key] = "It has been run already."
        return Draft(child, edit)

    def read(self, answer: Answer, order: EditSpec) -> Harness:
        """What an answer proposes, if that is safe to lay in a folder. Raises `InvalidEdit`."""
        harness = self.form.read(answer, order.base)
        checks.check_bounds(harness, self.parent.harness, self.author.archive.start)
        if "unseen" in self.lab.abilities and checks.OVERLAY in harness.files:
            raise InvalidEdit(f"Outside the harness: this agent has no {checks.OVERLAY}.")
        return harness

    def describe(self, harness: Harness, edit: Edit) -> Edit:
        """`edit` with its diff, and with the module whose code changed, if there is just one."""
        before = self.parent.harness
        owners = [_OWNERS[path] for path in checks.changed(before, harness) if path in _OWNERS]
        module = owners[0] if len(owners) == 1 else edit.module
        return edit.but(diff=clip(before.diff(harness), 100_000), module=module)

    def copies(self, harness: Harness, order: EditSpec) -> tuple[str, ...]:
        """A source's worked examples are allowed, but are flagged again in the lineage that takes them."""
        parent, tasks = self.parent.harness, self.lab.tasks
        seen = self.author.archive.tasks | self.author.surveyed
        named = copied(harness, [parent, *order.sources], tasks, seen, self.lab.tools)
        return tuple(dict.fromkeys([*named, *quoted(parent, harness, tasks)]))

    async def run(self, candidate: Candidate, tasks: Sequence[Task]) -> Attempts:
        episodes = await self.lab.run([Trial(candidate=candidate, task=task) for task in tasks])
        self.author.archive.add(candidate, episodes)
        return list(zip(tasks, episodes, strict=True))

    def enter(self, drafts: Sequence[Draft]) -> list[Candidate]:
        for child, edit in drafts:
            self.lab.record(Born(candidate=child.id, parent=self.parent.id, edits=(edit,)))
        return [draft.child for draft in drafts]

    def is_usable(self, answer: Answer, what: str) -> bool:
        if answer.finish != "overflow" and answer.text.strip():
            return True
        why = answer.text.strip() or "Its reply was empty, or met its limit before it began."
        reason = f"The proposer wrote no {what}. {why}"
        self.lab.record(Rejected(parent=self.parent.id, reason=reason))
        self.lab.note(reason)
        return False

    def is_born(self, candidate: Candidate) -> bool:
        events = (entry.event for entry in self.lab.history)
        return any(isinstance(event, Born) and event.candidate == candidate.id for event in events)

    async def _exchange(self, step: ProposerStep, text: PromptText, base: Harness) -> Exchange:
        """Ask, and if the request is too long for the proposer, ask once more in short."""
        self.asked += 1
        question = Question(
            step=step,
            instructions=self.form.instructions(base, self.lab.abilities, self.author.agent),
            text=text(False),
            seed=self.lab.seed(self.parent.id, self.author.names[0], self.asked),
            files=base.files,
            traces=prompting.traces(self.attempts, 2_000_000, 20_000),
            attempts=self.attempts,
        )
        ask = self.proposer or self.lab.ask
        if (answer := await ask(question)).finish == "overflow":
            answer = await ask(question := question.but(text=text(True)))
        return Exchange(question, answer)

    def _new_key(self, child: Candidate) -> tuple[str, str | None]:
        key = checks.essence(child.harness), child.weights
        if (verdict := self.author.verdicts.get(key, "")) or self.is_born(child):
            raise InvalidEdit(f"Repeated: this harness has been proposed before. {verdict}".strip())
        return key

    async def _smoke_test(self, child: Candidate) -> None:
        tried = []
        for task, _ in self.attempts[:SMOKE_TASKS]:
            [episode] = await self.lab.run([Trial(candidate=child, task=task)])
            if episode.stop in ("crashed", "time_limit"):
                raise InvalidEdit(f"Smoke test: {episode.error}")
            tried.append((task, episode))
        self.author.archive.add(child, (episode for _, episode in tried))
        if failed := failures(tried):
            self.author.archive.failures[child.id] = prompting.traces(failed[:1], 12_000)


def failures(attempts: Attempts) -> Attempts:
    return [(task, episode) for task, episode in attempts if episode.value is not None and episode.value < 1]


def mean_score(attempts: Attempts) -> float:
    """Over the episodes that have a score."""
    return fmean([episode.value for _, episode in attempts if episode.value is not None] or [0.0])


def _reason(answer: Answer, order: EditSpec) -> str:
    """A command that edits in place prints nothing but its summary."""
    summary = _SUMMARY.search(answer.text)
    printed = answer.text if answer.files not in (None, order.base.files) else ""
    return clip(" ".join((summary[1] if summary else printed.strip() or order.reason).split()), 600)


def _repair(setbacks: Sequence[Rejection]) -> str:
    if not setbacks:
        return ""
    reasons = "\n".join(f"{number}. {setback.reason}" for number, setback in enumerate(setbacks, 1))
    state = "What is shown above is your last attempt. Mend it." if setbacks[-1].harness else "Begin again."
    return prompt("repair", reasons=reasons, state=state)
