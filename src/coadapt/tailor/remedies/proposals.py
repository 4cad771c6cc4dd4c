"""Turn diagnosed faults into edited harnesses.

A weak model may gain nothing from any single edit, while a strong one may be harmed by all but one. So all
the relevant remedies together are proposed first, followed in turn by variations of that set and by single
remedies. Only a remedy that the user named comes before them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coadapt.core.candidate import Harness
from coadapt.core.history import Edit, Fault
from coadapt.core.interleaving import interleaved
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.library import REMEDIES, Remedy


class Proposal(NamedTuple):
    """An edited harness, and the edits that made it."""

    harness: Harness
    edits: tuple[Edit, ...]


def propose_edits(
    harness: Harness, inputs: RemedyInput, library: Sequence[Remedy] = REMEDIES
) -> list[Proposal]:
    """Distinct edits of `harness` for the faults in `inputs`, the most promising first."""
    proposals = {harness.id: Proposal(harness, ())}
    for selected in _combinations(harness, inputs, library):
        proposal = apply(harness, selected, inputs, library)
        proposals.setdefault(proposal.harness.id, proposal)
    return list(proposals.values())[1:]


def apply(
    harness: Harness, selected: Sequence[str], inputs: RemedyInput, library: Sequence[Remedy] = REMEDIES
) -> Proposal:
    """Apply the named remedies, with those that they need, in the library's order."""
    edits = []
    for remedy in _with_needs(selected, library):
        edited = remedy.change(harness, inputs)
        if edited != harness:
            edits.append(_describe(remedy, harness, edited, inputs))
        harness = edited
    return Proposal(harness, tuple(edits))


def _combinations(harness: Harness, inputs: RemedyInput, library: Sequence[Remedy]) -> Iterator[list[str]]:
    relevant = [
        remedy
        for remedy in sorted(
            library, key=lambda remedy: (not remedy.on_request, -_episode_count(_addressed(remedy, inputs)))
        )
        if _addressed(remedy, inputs)
        and any(edit.name == remedy.name for edit in apply(harness, [remedy.name], inputs, library).edits)
    ]
    combined = _compatible(relevant, library)
    variations = [_compatible([one, *relevant], library) for one in relevant if one.name not in combined]
    singles = [[remedy.name] for remedy in relevant]
    yield from ([remedy.name] for remedy in relevant if remedy.on_request)
    yield combined
    yield _compatible([remedy for remedy in relevant if not remedy.on_request], library)
    yield from filter(None, interleaved(variations, singles))


def _compatible(remedies: Sequence[Remedy], library: Sequence[Remedy]) -> list[str]:
    """The names of the remedies in order, less any that is an alternative to one already taken or needed."""
    taken: dict[str, str] = {}
    for remedy in remedies:
        wanted = {r.choice or r.name: r.name for r in _with_needs([remedy.name], library)}
        if all(taken.get(choice, name) == name for choice, name in wanted.items()):
            taken |= wanted
    return list(taken.values())


def _with_needs(selected: Sequence[str], library: Sequence[Remedy]) -> list[Remedy]:
    """The named remedies and those that they need, which come earlier in the library."""
    names = set(selected)
    for remedy in reversed(library):
        if remedy.name in names:
            names.add(remedy.needs)
    return [remedy for remedy in library if remedy.name in names]


def _addressed(remedy: Remedy, inputs: RemedyInput) -> list[Fault]:
    return [fault for fault in inputs.faults if fault.kind in remedy.treats]


def _episode_count(faults: Sequence[Fault]) -> int:
    return sum(len(fault.evidence) for fault in faults)


def _describe(remedy: Remedy, before: Harness, after: Harness, inputs: RemedyInput) -> Edit:
    faults = ", ".join(f"{fault.kind} in {len(fault.evidence)}" for fault in _addressed(remedy, inputs))
    return Edit(
        name=remedy.name,
        module=remedy.module,
        reason=f"{remedy.why} Seen: {faults} of the failed episodes." if faults else remedy.why,
        diff=before.diff(after),
        copies=inputs.particulars.copied(before, after),
    )
