"""The built-in parts of `[search] diagnosis`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from pydantic import Field

from coadapt.core.episode import Episode
from coadapt.core.history import Diagnosed, Evidence, Fault, Module
from coadapt.core.interleaving import interleaved
from coadapt.core.lab import Attempts, SearchLab
from coadapt.core.record import JsonObject
from coadapt.tailor.diagnosis.calls import violations
from coadapt.tailor.diagnosis.faults import diagnose
from coadapt.tailor.diagnosis.kinds import ONLY_IN, OWNERS, environments_of
from coadapt.tailor.diagnosis.tool_calls import own_tools
from coadapt.tailor.opinions import (
    SENTENCE,
    AgentQuestion,
    ask_proposer,
    describe_outcome,
    describe_run,
    describe_task,
    labelled,
)
from coadapt.tailor.slots import Diagnosis, FailureReport

_MODULES: dict[str, Module] = {name: name for name in get_args(Module)}
_NEED_MORE_THAN_THE_TRACE = {"violation", "crash", "lost_fact", "failed_tests", "lost_reward"}
_WITHOUT_TOOLS = {"wrong_answer", "answer_format", "cut_off"}

_CRITIC = """An agent is a model inside a harness, and these runs of it failed. Say who answers for each:
planning (steps, checks, when to stop, the answer's form), action (how tools are described, called and
retried), memory (what the model is shown), wiring, or model (no edit to the harness would help).
Reply with one line for each run, as `number: owner: the smallest edit that would mend it`."""
_PATTERNS = """These `runs` of an agent failed. Name the pattern of each failure in a few words, so that runs
with one cause get one name. Use a `known` name where it fits.
Reply with one line for each run, as `number: name`."""
_SELF_REPORT = AgentQuestion(
    "This was your own run, and it failed. In the first person and in a sentence, say what in your "
    "instructions, tools or memory helped or hindered you.",
    SENTENCE,
)


class Finding(NamedTuple):
    """One episode's evidence for a fault, with the fault's kind and module."""

    kind: str
    module: Module
    evidence: Evidence


class Rules(Diagnosis):
    """Finds the step that decided each failed episode, by fixed rules over its trace.

    Each kind of bad step, such as `unknown_tool` or `stopped_early`, belongs to one module of the harness. No
    model is asked.

    Example:
        ```toml
        [search]
        diagnosis = ["rules"]
        ```
    """

    needs = ("scores",)

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        return _faults(_findings([*report.faults, *diagnose(report.attempts, lab.tools)]))


class Violations(Diagnosis):
    """Reports the first call or action that the kernel denied in each episode, whatever else went wrong.

    Example:
        ```toml
        [search]
        diagnosis = ["violations"]
        ```
    """

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        findings = list(_findings(report.faults))
        for _, episode in report.attempts:
            for step, kind, detail in violations(episode)[:1]:
                findings.append(_finding(kind, episode, detail, step))
        return _faults(findings)


class Recurring(Diagnosis):
    """Keeps only the faults found so far that appear on several tasks and belong to the given modules.

    Example:
        ```toml
        [search]
        diagnosis = ["rules", { use = "recurring", modules = ["action"], tasks = 3 }]
        ```
    """

    modules: tuple[Module, ...] = tuple(_MODULES.values())
    """The modules whose faults are kept, out of `planning`, `action`, `memory` and `wiring`."""
    tasks: int = Field(default=2, ge=1)
    """The fewest different tasks on which a fault must appear."""

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        ours = (fault for fault in report.faults if fault.module in self.modules)
        return tuple(fault for fault in ours if len({each.task for each in fault.evidence}) >= self.tasks)


class Critic(Diagnosis):
    """Has the proposer read failed episodes, and say whether the harness or the model is at fault.

    Episodes that it blames on the model are dropped, and left to training. For the others it names the module
    and suggests an edit. A kind of fault is dropped entirely if every episode of that kind that it judged is
    blamed on the model.

    Example:
        ```toml
        [search]
        diagnosis = ["rules", "critic"]

        [proposer]
        name = "a-strong-model"
        url = "http://127.0.0.1:8001/v1"
        ```
    """

    needs = ("proposer",)
    runs: int = Field(default=12, ge=1)
    """The most failed episodes that the proposer reads. They are spread over the kinds of fault."""

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        if not (read := _some_of_each(report.faults, self.runs)):
            return ()
        runs: JsonObject = {
            str(n): _describe(finding, report) | {"fault": finding.kind, "detail": finding.evidence.detail}
            for n, finding in enumerate(read, 1)
        }
        reply = await ask_proposer(_CRITIC, runs, lab)
        lines = re.findall(rf"(?im)^\W*(\d{{1,4}})\W+({'|'.join(_MODULES)}|model)\b\W*(.*)$", reply)
        rulings = {read[int(n) - 1]: (owner.lower(), edit) for n, owner, edit in lines if n in runs}
        if not rulings:
            lab.note("The critic's reply named no run, so the faults stand as the rules found them.")
        kept = {finding: ruling for finding, ruling in rulings.items() if ruling[0] in _MODULES}
        excused = {finding.kind for finding in rulings} - {finding.kind for finding in kept}
        owners = {finding.kind: _MODULES[owner] for finding, (owner, _) in reversed(kept.items())}
        advised = [_annotated(finding, "The critic advises", edit) for finding, (_, edit) in kept.items()]
        unread = [
            finding
            for finding in _findings(report.faults)
            if finding not in rulings and finding.kind not in excused
        ]
        return _faults(
            finding._replace(module=owners.get(finding.kind, finding.module)) for finding in advised + unread
        )


class Patterns(Diagnosis):
    """Has the proposer name each failure's pattern, reusing the names so far. `bandit` makes each an arm.

    With no proposer it changes nothing.

    Example:
        ```toml
        [search]
        tasks = "bandit"
        diagnosis = ["rules", { use = "patterns", runs = 24 }]
        ```
    """

    runs: int = Field(default=16, ge=1)
    """The most failed episodes that the proposer reads. They are spread over the kinds of fault."""

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        if not (lab.proposer and (read := _some_of_each(report.faults, self.runs))):
            return report.faults
        earlier = (entry.event for entry in lab.history if isinstance(entry.event, Diagnosed))
        known = {one.evidence.pattern for event in earlier for one in _findings(event.faults)} - {""}
        runs: JsonObject = {str(n): _describe(finding, report) for n, finding in enumerate(read, 1)}
        reply = await ask_proposer(_PATTERNS, {"known": [*sorted(known)], "runs": runs}, lab)
        lines = re.findall(r"(?m)^\W*(\d{1,4})\W+(\w[\w -]{0,59})", reply)
        names = {read[int(n) - 1]: name.strip().lower() for n, name in lines if n in runs}
        return _faults(
            one._replace(evidence=one.evidence.but(pattern=names.get(one, "")))
            for one in _findings(report.faults)
        )


class SelfReport(Diagnosis):
    """Asks the agent's model what helped or hindered it in failed episodes, and adds that to the evidence.

    A proposer reads these accounts. The remedy library does not.

    Example:
        ```toml
        [search]
        diagnosis = ["rules", { use = "self_report", runs = 4 }]
        ```
    """

    runs: int = Field(default=6, ge=1)
    """The most failed episodes to ask about. They are spread over the kinds of fault."""

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        read = _some_of_each(report.faults, self.runs)
        context: JsonObject = {"instructions": report.parent.harness.files.get("prompt.md", "")[:1500]}
        replies = await _SELF_REPORT(
            [context | _describe(finding, report) for finding in read], report.parent, lab
        )
        said = dict(zip(read, replies, strict=True))
        return _faults(_annotated(s, "The agent says", said.get(s, "")) for s in _findings(report.faults))


class SelfCheck(Diagnosis):
    """Has the agent's model check each episode against the request, and name any fault. Needs no score.

    Example:
        ```toml
        [search]
        diagnosis = ["self_check"]
        ```
    """

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        possible = _visible_faults(report.attempts, has_tools=bool(lab.tools))
        records = [describe_task(task) | describe_run(episode) for task, episode in report.attempts]
        replies, findings = (
            await _check(possible)(records, report.parent, lab),
            list(_findings(report.faults)),
        )
        kinds = [labelled(reply, "fault").lower().rstrip(".") for reply in replies]
        if not {"none", *possible} & set(kinds):
            lab.note("The agent's model gave no check of its own runs that could be read.")
        for (_, episode), reply, kind in zip(report.attempts, replies, kinds, strict=True):
            if kind in possible:
                findings.append(_finding(kind, episode, " ".join(reply.split())))
        return _faults(findings)


class Disagreement(Diagnosis):
    """Treats an episode as faulty if it differs from the most common outcome on its task. Needs no score.

    It compares the tools called, their arguments and the answer. It needs several episodes of each task,
    which `tasks = "coreset"` provides.

    Example:
        ```toml
        [search]
        tasks = "coreset"
        diagnosis = ["disagreement"]
        ```
    """

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        findings, groups = list(_findings(report.faults)), defaultdict(list)
        known = {finding.evidence.episode for finding in findings}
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
                    findings.append(
                        _finding(found[0], episode, f"It gave {found[1]}, and another run {found[2]}.")
                    )
        return _faults(findings)


def _visible_faults(attempts: Attempts, has_tools: bool) -> list[str]:
    """The kinds of fault that these episodes can have, and that their traces would show."""
    has_tools = has_tools or any(task.tools or own_tools(episode) for task, episode in attempts)
    usual = set(OWNERS).difference(*ONLY_IN.values()) if has_tools else _WITHOUT_TOOLS
    possible = usual.union(*(ONLY_IN[kind] for kind in environments_of(attempts)))
    return [kind for kind in OWNERS if kind in possible - _NEED_MORE_THAN_THE_TRACE]


def _check(kinds: list[str]) -> AgentQuestion:
    return AgentQuestion(
        "Check one run of an agent against what was asked. Give your reason in a sentence. End with the line "
        f"`Fault: none` if it did all of it, and otherwise `Fault: x`, with x one of: {', '.join(kinds)}.",
        rf'{SENTENCE} "\nFault: " ({" | ".join(map(json.dumps, ["none", *kinds]))})',
    )


def _outcome(episode: Episode) -> tuple[str, str, str]:
    """The tools that were called, their arguments, and the answer."""
    names, arguments = ([getattr(call, key) for call in episode.calls] for key in ("name", "arguments"))
    return json.dumps(names), json.dumps(arguments, sort_keys=True), " ".join(episode.answer.lower().split())


def _finding(kind: str, episode: Episode, detail: str, step: int | None = None) -> Finding:
    step = max(len(episode.steps) - 1, 0) if step is None else step
    return Finding(
        kind, OWNERS[kind], Evidence(episode=episode.id, task=episode.task, step=step, detail=detail[:300])
    )


def _findings(faults: Iterable[Fault]) -> Iterator[Finding]:
    return (Finding(fault.kind, fault.module, evidence) for fault in faults for evidence in fault.evidence)


def _faults(findings: Iterable[Finding]) -> tuple[Fault, ...]:
    """Group findings into faults, the most frequent first."""
    found = defaultdict(list)
    for kind, module, evidence in dict.fromkeys(findings):
        found[kind, module].append(evidence)
    faults = [Fault(kind=kind, module=module, evidence=tuple(all_)) for (kind, module), all_ in found.items()]
    return tuple(sorted(faults, key=lambda fault: -len(fault.evidence)))


def _some_of_each(faults: Iterable[Fault], count: int) -> list[Finding]:
    """Up to `count` findings, taken from each fault in turn."""
    return interleaved(*(_findings([fault]) for fault in faults))[:count]


def _describe(finding: Finding, report: FailureReport) -> JsonObject:
    task, episode = next(attempt for attempt in report.attempts if attempt[1].id == finding.evidence.episode)
    return describe_task(task) | describe_run(episode, finding.evidence.step) | describe_outcome(episode)


def _annotated(finding: Finding, who: str, words: str) -> Finding:
    detail = f"{finding.evidence.detail} {who}: {' '.join(words.split())[:300]}"
    return finding._replace(evidence=finding.evidence.but(detail=detail)) if words.strip() else finding
