"""From diagnosed faults to edited harnesses.

A weak model may gain nothing from any one edit, and a strong one may be harmed by all but one. So the whole
course of remedies is proposed first, then single remedies and variations of the course in turn. Only a
remedy that was asked for comes before it.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from coadapt.core.candidate import Harness
from coadapt.core.history import Edit, Fault
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.library import REMEDIES, Remedy


class Proposal(NamedTuple):
    harness: Harness
    edits: tuple[Edit, ...]


def prescribe(harness: Harness, case: RemedyInput, library: Sequence[Remedy] = REMEDIES) -> list[Proposal]:
    """Distinct edited harnesses, the most promising first."""
    proposals = {harness.id: Proposal(harness, ())}
    for course in _courses(harness, case, library):
        proposal = apply(harness, course, case, library)
        proposals.setdefault(proposal.harness.id, proposal)
    return list(proposals.values())[1:]


def apply(
    harness: Harness, course: Sequence[str], case: RemedyInput, library: Sequence[Remedy] = REMEDIES
) -> Proposal:
    """Apply the named remedies, with those that they need, in the library's order."""
    edits = []
    for remedy in _with_needs(course, library):
        edited = remedy.change(harness, case)
        if edited != harness:
            edits.append(_describe(remedy, harness, edited, case))
        harness = edited
    return Proposal(harness, tuple(edits))


def _courses(harness: Harness, case: RemedyInput, library: Sequence[Remedy]) -> Iterator[list[str]]:
    called_for = [
        remedy
        for remedy in sorted(
            library, key=lambda remedy: (not remedy.on_request, -_cases(_treated(remedy, case)))
        )
        if _treated(remedy, case)
        and any(edit.name == remedy.name for edit in apply(harness, [remedy.name], case, library).edits)
    ]
    whole = _compatible(called_for, library)
    variations = [_compatible([one, *called_for], library) for one in called_for if one.name not in whole]
    singles = [[remedy.name] for remedy in called_for]
    yield from ([remedy.name] for remedy in called_for if remedy.on_request)
    yield whole
    yield _compatible([remedy for remedy in called_for if not remedy.on_request], library)
    yield from filter(None, chain.from_iterable(zip_longest(variations, singles)))


def _compatible(remedies: Sequence[Remedy], library: Sequence[Remedy]) -> list[str]:
    """The remedies in order, leaving out each alternative to one that is already taken or needed."""
    taken: dict[str, str] = {}
    for remedy in remedies:
        wanted = {r.choice or r.name: r.name for r in _with_needs([remedy.name], library)}
        if all(taken.get(choice, name) == name for choice, name in wanted.items()):
            taken |= wanted
    return list(taken.values())


def _with_needs(course: Sequence[str], library: Sequence[Remedy]) -> list[Remedy]:
    """In the library, a remedy comes after the one that it needs."""
    names = set(course)
    for remedy in reversed(library):
        if remedy.name in names:
            names.add(remedy.needs)
    return [remedy for remedy in library if remedy.name in names]


def _treated(remedy: Remedy, case: RemedyInput) -> list[Fault]:
    return [fault for fault in case.faults if fault.kind in remedy.treats]


def _cases(faults: Sequence[Fault]) -> int:
    return sum(len(fault.evidence) for fault in faults)


def _describe(remedy: Remedy, before: Harness, after: Harness, case: RemedyInput) -> Edit:
    faults = ", ".join(f"{fault.kind} in {len(fault.evidence)}" for fault in _treated(remedy, case))
    old, new = ("\n".join(harness.files.values()) for harness in (before, after))
    quoted = ((task.id, json.dumps(task.input, ensure_ascii=False)[1:-1]) for task in case.tasks)
    return Edit(
        name=remedy.name,
        module=remedy.module,
        reason=f"{remedy.why} Seen: {faults} of the failed episodes." if faults else remedy.why,
        diff=before.diff(after),
        copies=tuple(name for name, text in quoted if len(text) > 8 and text in new and text not in old),
    )
