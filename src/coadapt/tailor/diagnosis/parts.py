"""The parts of the slot `diagnosis`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import NamedTuple, get_args

from pydantic import Field

from coadapt.core.episode import Episode
from coadapt.core.history import Evidence, Fault, Module
from coadapt.core.lab import SearchLab
from coadapt.core.record import JsonObject
from coadapt.tailor.diagnosis.faults import OWNERS, diagnose
from coadapt.tailor.diagnosis.tool_calls import moves, own_tools
from coadapt.tailor.opinions import SENTENCE, Poll, ask_proposer, asked, conduct, labelled
from coadapt.tailor.slots import Diagnosis, FailureReport

_MODULES: dict[str, Module] = {name: name for name in get_args(Module)}
_VISIBLE = [kind for kind in OWNERS if kind not in ("violation", "crash")]
_WITHOUT_TOOLS = ["wrong_answer", "answer_format", "cut_off"]

_CRITIC = """An agent is a model inside a harness, and these runs of it failed. Say who answers for each:
planning (steps, checks, when to stop, the answer's form), action (how tools are described, called and
retried), memory (what the model is shown), wiring, or model (no edit to the harness would help).
Reply with one line for each run, as `number: owner: the smallest edit that would mend it`."""
_SELF_REPORT = Poll(
    "This was your own run, and it failed. In the first person and in a sentence, say what in your "
    "instructions, tools or memory helped or hindered you.",
    SENTENCE,
)


class Sign(NamedTuple):
    """One piece of a fault's evidence."""

    kind: str
    module: Module
    evidence: Evidence


class Rules(Diagnosis):
    """The first bad step of each episode that scored under 1, found by rules over its trace."""

    needs = ("scores",)

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        return _faults(_signs([*report.faults, *diagnose(report.attempts, lab.tools)]))


class Violations(Diagnosis):
    """The first call of each episode that the kernel denied, whatever else went wrong."""

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        signs = list(_signs(report.faults))
        for _, episode in report.attempts:
            if move := next((move for move in moves(episode) if move.status == "denied"), None):
                detail = f"{move.call.name} with {move.call.arguments}: {move.output}"
                signs.append(_sign("violation", episode, detail, move.step))
        return _faults(signs)


class Recurring(Diagnosis):
    """Of the faults so far, those of these `modules` that show on at least so many `tasks`."""

    modules: tuple[Module, ...] = tuple(_MODULES.values())
    tasks: int = Field(default=2, ge=1)

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        ours = (fault for fault in report.faults if fault.module in self.modules)
        return tuple(fault for fault in ours if len({each.task for each in fault.evidence}) >= self.tasks)


class Critic(Diagnosis):
    """The proposer reads failed runs. Those that it blames on the model are left to training.

    A kind of fault goes altogether if all of its runs that were read go.
    """

    needs = ("proposer",)
    runs: int = Field(default=12, ge=1)

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        if not (read := _some_of_each(report.faults, self.runs)):
            return ()
        runs: JsonObject = {
            str(n): _story(sign, report) | {"fault": sign.kind, "detail": sign.evidence.detail}
            for n, sign in enumerate(read, 1)
        }
        reply = await ask_proposer(_CRITIC, runs, lab)
        lines = re.findall(rf"(?im)^\W*(\d{{1,4}})\W+({'|'.join(_MODULES)}|model)\b\W*(.*)$", reply)
        rulings = {read[int(n) - 1]: (owner.lower(), edit) for n, owner, edit in lines if n in runs}
        if not rulings:
            lab.note("The critic's reply named no run, so the faults stand as the rules found them.")
        kept = {sign: ruling for sign, ruling in rulings.items() if ruling[0] in _MODULES}
        excused = {sign.kind for sign in rulings} - {sign.kind for sign in kept}
        owners = {sign.kind: _MODULES[owner] for sign, (owner, _) in reversed(kept.items())}
        advised = [_annotated(sign, "The critic advises", edit) for sign, (_, edit) in kept.items()]
        unread = [sign for sign in _signs(report.faults) if sign not in rulings and sign.kind not in excused]
        return _faults(sign._replace(module=owners.get(sign.kind, sign.module)) for sign in advised + unread)


class SelfReport(Diagnosis):
    """The agent's own account of some failed runs is added to their evidence."""

    runs: int = Field(default=6, ge=1)

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        read = _some_of_each(report.faults, self.runs)
        told: JsonObject = {"instructions": report.parent.harness.files.get("prompt.md", "")[:1500]}
        replies = await _SELF_REPORT([told | _story(sign, report) for sign in read], report.parent, lab)
        said = dict(zip(read, replies, strict=True))
        return _faults(_annotated(s, "The agent says", said.get(s, "")) for s in _signs(report.faults))


class SelfCheck(Diagnosis):
    """The agent's model checks each run against the request, and names its fault. It needs no score."""

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        has_tools = lab.tools or any(task.tools or own_tools(episode) for task, episode in report.attempts)
        possible = _VISIBLE if has_tools else _WITHOUT_TOOLS
        records = [asked(task) | conduct(episode) for task, episode in report.attempts]
        replies, signs = await _check(possible)(records, report.parent, lab), list(_signs(report.faults))
        kinds = [labelled(reply, "fault").lower().rstrip(".") for reply in replies]
        if not {"none", *possible} & set(kinds):
            lab.note("The agent's model gave no check of its own runs that could be read.")
        for (_, episode), reply, kind in zip(report.attempts, replies, kinds, strict=True):
            if kind in possible:
                signs.append(_sign(kind, episode, " ".join(reply.split())))
        return _faults(signs)


class Disagreement(Diagnosis):
    """A run that differs from the commonest run of its task is taken to be wrong. It needs no score."""

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        signs, groups = list(_signs(report.faults)), defaultdict(list)
        known = {sign.evidence.episode for sign in signs}
        for task, episode in report.attempts:
            groups[task.id].append(episode)
        for group in groups.values():
            [(usual, _)] = Counter(map(_outcome, group)).most_common(1)
            for episode in (episode for episode in group if episode.id not in known):
                pieces = zip(
                    ("wrong_tool", "wrong_arguments", "wrong_answer"), _outcome(episode), usual, strict=True
                )
                if found := next(
                    ((kind, ours, theirs) for kind, ours, theirs in pieces if ours != theirs), None
                ):
                    signs.append(_sign(found[0], episode, f"It gave {found[1]}, and another run {found[2]}."))
        return _faults(signs)


def _check(kinds: list[str]) -> Poll:
    return Poll(
        "Check one run of an agent against what was asked. Give your reason in a sentence. End with the line "
        f"`Fault: none` if it did all of it, and otherwise `Fault: x`, with x one of: {', '.join(kinds)}.",
        rf'{SENTENCE} "\nFault: " ({" | ".join(map(json.dumps, ["none", *kinds]))})',
    )


def _outcome(episode: Episode) -> tuple[str, str, str]:
    """The tools that were called, their arguments, and the answer."""
    names, arguments = ([getattr(call, key) for call in episode.calls] for key in ("name", "arguments"))
    return json.dumps(names), json.dumps(arguments, sort_keys=True), " ".join(episode.answer.lower().split())


def _sign(kind: str, episode: Episode, detail: str, step: int | None = None) -> Sign:
    step = max(len(episode.steps) - 1, 0) if step is None else step
    return Sign(
        kind, OWNERS[kind], Evidence(episode=episode.id, task=episode.task, step=step, detail=detail[:300])
    )


def _signs(faults: Iterable[Fault]) -> Iterator[Sign]:
    return (Sign(fault.kind, fault.module, evidence) for fault in faults for evidence in fault.evidence)


def _faults(signs: Iterable[Sign]) -> tuple[Fault, ...]:
    """The commonest first."""
    found = defaultdict(list)
    for kind, module, evidence in dict.fromkeys(signs):
        found[kind, module].append(evidence)
    faults = [Fault(kind=kind, module=module, evidence=tuple(all_)) for (kind, module), all_ in found.items()]
    return tuple(sorted(faults, key=lambda fault: -len(fault.evidence)))


def _some_of_each(faults: Iterable[Fault], count: int) -> list[Sign]:
    in_turn = chain.from_iterable(zip_longest(*(_signs([fault]) for fault in faults)))
    return list(filter(None, in_turn))[:count]


def _story(sign: Sign, report: FailureReport) -> JsonObject:
    task, episode = next(attempt for attempt in report.attempts if attempt[1].id == sign.evidence.episode)
    return asked(task) | conduct(episode)


def _annotated(sign: Sign, who: str, words: str) -> Sign:
    detail = f"{sign.evidence.detail} {who}: {' '.join(words.split())[:300]}"
    return sign._replace(evidence=sign.evidence.but(detail=detail)) if words.strip() else sign
