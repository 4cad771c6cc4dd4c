"""Choose what a run is given of the earlier ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import or_
from statistics import fmean

from coadapt.core.interleaving import interleaved
from coadapt.core.memory import Experiment, Provenance, Recollection, RememberedRun, Winner
from coadapt.tailor.memory.screening import HeldOut
from coadapt.tailor.remedies.components import COMPONENTS
from coadapt.tailor.remedies.library import REMEDIES

MOST_WINNERS = 3
MOST_LESSONS = 16
MOST_IDEAS = 50

LIBRARY = (*REMEDIES, *COMPONENTS)
_REMEDY_NAMES = {remedy.name for remedy in LIBRARY}


def are_remedies(names: Iterable[str]) -> bool:
    return _REMEDY_NAMES.issuperset(names)


def bundle_key(names: Iterable[str]) -> str:
    return " ".join(sorted(set(names)))


def recollect(newest_first: Sequence[RememberedRun], held_out: HeldOut) -> Recollection:
    """Runs that share training tasks with this one come first, and then the newest."""
    runs, withheld = [], 0
    for run in sorted(newest_first, key=lambda run: not held_out.shares_training(run)):
        is_exposing = held_out.is_exposed_by(run)
        runs.append(held_out.remeasured(run.without_text() if is_exposing else run))
        withheld += is_exposing
    experiments = [one for run in runs for one in run.experiments if one.tasks]
    effects = defaultdict(list)
    for one in experiments:
        effects[bundle_key(one.edits)].append(one.observed)
    related = list(filter(held_out.shares_training, runs))
    tried = dict.fromkeys(one.hypothesis for run in related for one in run.experiments)
    ideas = {idea.text: idea for run in related for idea in run.ideas if idea.text not in tried}
    return Recollection(
        runs=len(runs),
        withheld=withheld,
        provenance=reduce(or_, (run.provenance for run in runs), Provenance()),
        winners=tuple(islice(_winners(runs), MOST_WINNERS)),
        effects={key: fmean(observed) for key, observed in effects.items()},
        lessons=_lessons(experiments),
        ideas=tuple(islice(ideas.values(), MOST_IDEAS)),
        tried=tuple(tried),
    )


def _winners(runs: Sequence[RememberedRun]) -> Iterator[Winner]:
    seen = []
    for run in runs:
        line = [one for one in run.experiments if one.in_winner]
        kept = _REMEDY_NAMES.difference(run.dropped)
        steps = (tuple(name for name in one.edits if name in kept) for one in line)
        winner = Winner(steps=tuple(filter(None, steps)), patch=run.patch)
        if (winner.steps or winner.patch) and sum(one.observed for one in line) > 0 and winner not in seen:
            seen.append(winner)
            yield winner


def _lessons(experiments: Sequence[Experiment]) -> tuple[Experiment, ...]:
    """Edits that won and edits that lost, in turn. One whose text is withheld teaches only by its name."""
    distinct: dict[object, Experiment] = {}
    for one in experiments:
        if one.hypothesis or one.diff or are_remedies(one.edits):
            distinct.setdefault((one.edits, one.diff), one)
    won = [one for one in distinct.values() if one.observed > 0]
    lost = [one for one in distinct.values() if one.observed <= 0]
    return tuple(interleaved(won, lost)[:MOST_LESSONS])
