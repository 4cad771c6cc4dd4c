"""Every harness that was tried, with its scores on training tasks. Of validation it knows only who survived.

Nothing here is stored: a resumed run builds it again from the same episodes and answers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.episode import Episode
from coadapt.core.history import Born, Entry, Rejected, Selected
from coadapt.tailor.proposers.checks import changed
from coadapt.tailor.proposers.prompting import clip

SHOWN = 12
SHOWN_IN_FULL = 3


@dataclass
class Archive:
    candidates: dict[str, Candidate] = field(default_factory=dict)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """By candidate, then by task."""
    failures: dict[str, str] = field(default_factory=dict)
    """A trace of each child that failed a smoke task. Mending one fault may only uncover the next."""

    def add(self, candidate: Candidate, episodes: Iterable[Episode]) -> None:
        self.candidates[candidate.id] = candidate
        scored = {episode.task: episode.value for episode in episodes if episode.value is not None}
        self.scores.setdefault(candidate.id, {}).update(scored)

    @property
    def start(self) -> Harness:
        return next(iter(self.candidates.values())).harness

    @property
    def tasks(self) -> set[str]:
        return {task for scores in self.scores.values() for task in scores}

    def wins(self, one: str, other: str) -> int:
        """On how many of the tasks that both have run `one` scores higher."""
        theirs = self.scores[other]
        return sum(score > theirs[task] for task, score in self.scores[one].items() if task in theirs)

    def front(self) -> list[str]:
        """The Pareto front, with each task an objective. Two candidates are compared where both have run."""
        return [
            name
            for name in self.scores
            if not any(self.wins(other, name) and not self.wins(name, other) for other in self.scores)
        ]

    def complement(self, parent: Candidate, history: Sequence[Entry]) -> tuple[Candidate, Candidate] | None:
        """The survivor of another branch that best fills `parent`'s gaps, and their last common ancestor."""
        selections = [entry.event for entry in history if isinstance(entry.event, Selected)]
        survivors, line = selections[-1].survivors if selections else (), _ancestry(parent.id, history)
        rivals = [name for name in survivors if name in self.scores and self.wins(parent.id, name)]
        for name in sorted(rivals, key=lambda name: -self.wins(name, parent.id)):
            fork = next((one for one in _ancestry(name, history) if one in line and one in self.scores), None)
            if fork and self.wins(name, parent.id):
                partner, ancestor = self.candidates[name], self.candidates[fork]
                if ancestor.harness not in (parent.harness, partner.harness):
                    return partner, ancestor
        return None

    def describe(self, parent: Candidate, history: Sequence[Entry]) -> str:
        """The latest children and their fates, and in full those that have something to teach."""
        events = [entry.event for entry in history]
        judged = {its.candidate for event in events if isinstance(event, Selected) for its in event.standings}
        kept = {name for event in events if isinstance(event, Selected) for name in event.survivors}
        front, lines = self.front(), []
        children = (
            event.candidate for event in events if isinstance(event, Born) and event.parent == parent.id
        )
        failed = [name for name in children if name in self.failures][-SHOWN_IN_FULL:]
        for born in [event for event in events if isinstance(event, Born) and event.edits][-SHOWN:]:
            name = born.candidate
            fate = "survived" if name in kept else "lost" if name in judged else "not yet judged"
            fate += ", and is the harness above" if name == parent.id else ""
            edits = "; ".join(f"{edit.name} ({edit.module}): {clip(edit.reason, 400)}" for edit in born.edits)
            lines.append(f"- [{fate}{self._record(name)}] {edits}")
            wins = self.wins(name, parent.id) if name in front else 0
            if wins or name in failed:
                diff = clip(parent.harness.diff(self.candidates[name].harness), 4000)
                lines.append(f"<diff>\n{diff}</diff>")
            if wins:
                lines.append(f"It beats the harness above on {wins} training tasks.")
            if name in failed:
                lines.append(f"It still failed this one:\n{self.failures[name]}")
        reasons = dict.fromkeys(event.reason for event in events if isinstance(event, Rejected))
        lines += [f"- [rejected] {clip(reason, 400)}" for reason in list(reasons)[-SHOWN:]]
        return "\n".join(lines) or "Nothing has been tried yet."

    def _record(self, name: str) -> str:
        scores = self.scores.get(name)
        return f"; scored {sum(scores.values()):g} on {len(scores)} training tasks" if scores else ""


def merge(ours: Harness, theirs: Harness, ancestor: Harness) -> Harness | None:
    """Both sides' changes, file by file. None where they changed one file in different ways."""
    paths = changed(ancestor, theirs)
    if set(paths) & set(changed(ancestor, ours)) & set(changed(ours, theirs)):
        return None
    kept = {path: text for path, text in ours.files.items() if path not in paths}
    return Harness(files=kept | {path: theirs.files[path] for path in paths if path in theirs.files})


def _ancestry(name: str, history: Sequence[Entry]) -> list[str]:
    """The candidate, its parent, and so on back to the start."""
    births = [entry.event for entry in reversed(history) if isinstance(entry.event, Born)]
    parents = {born.candidate: born.parent for born in births}
    line = [name]
    while (parent := parents.get(line[-1])) and parent not in line:
        line.append(parent)
    return line
