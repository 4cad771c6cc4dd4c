"""The base classes of the parts that edit a harness: choose tasks, diagnose, propose and screen.

To write a part of your own, subclass one of them, declare its settings as fields, and name it in `[search]`
as `"file.py:Class"`. It runs in coadapt's own process, with no sandbox. For a run to resume, it must take its
seeds from `lab.seed`, and put any other work that is not repeatable inside `lab.once`.
"""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

from coadapt.core.candidate import Candidate
from coadapt.core.history import Edit, Entry, Fault
from coadapt.core.lab import Attempts, SearchLab, Trial
from coadapt.core.objective import Objective
from coadapt.core.part import Part
from coadapt.tailor.remedies.proposals import Proposal

Need = Literal["scores", "proposer", "pupil", "weights", "harness", "objective", "team"]
"""Something that a part can require of the project.

- `scores`: the search may read scores, so it is not `blind`.
- `proposer`: the project has a `[proposer]`.
- `pupil`: the proposer is a local model, which can be trained.
- `weights`: the run trains the agent's weights.
- `harness`: the agent is a coadapt harness, and not the user's own program under `[agent]`.
- `objective`: the project has an `[objective]`.
- `team`: the project has `[roles]`, which a coadapt harness runs.
"""

Propose = Callable[[Candidate, Attempts, Sequence[Fault], SearchLab], Awaitable[list[Proposal]]]
"""A function from a parent, its episodes and their faults to edited harnesses, the most promising first."""


class SearchPart(Part):
    """Base class of every part that `[search]` can name."""

    needs: ClassVar[tuple[Need, ...]] = ()
    """What the part requires. A project that lacks any of it is refused before anything is spent."""


class FailureReport(NamedTuple):
    """What is known of a parent's failures in this round."""

    parent: Candidate
    """The candidate whose harness is being edited."""
    attempts: Attempts
    """This round's training tasks, each paired with the parent's episode on it."""
    faults: tuple[Fault, ...]
    """The faults found in those episodes so far."""


class TaskChoice(SearchPart):
    """Base class for `[search] tasks`, which chooses the training tasks on which a parent is diagnosed.

    Example:
        ```python
        from coadapt.core.lab import Trial


        class Longest(TaskChoice):
            async def __call__(self, parent, count, lab):
                tasks = sorted(lab.tasks, key=lambda task: -len(task.input))[:count]
                return [Trial(candidate=parent, task=task) for task in tasks]
        ```
    """

    @abstractmethod
    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        """Choose the trials whose episodes the next edit is based on.

        Args:
            parent: The candidate to run.
            count: About how many trials to return.
            lab: Holds the training tasks and the run's history.

        Returns:
            At least one trial of `parent`. The search runs them.
        """


class Diagnosis(SearchPart):
    """Base class for `[search] diagnosis`, the parts that find the faults in a parent's episodes.

    The parts run in order, and each one's result replaces the faults found so far.

    Example:
        ```python
        class Commonest(Diagnosis):
            async def __call__(self, report, lab):
                return report.faults[:1]
        ```
    """

    @abstractmethod
    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        """Add to, filter or annotate the faults.

        Args:
            report: The parent, its episodes, and the faults that earlier parts found.
            lab: Can ask the proposer or the agent's model.

        Returns:
            All the faults to keep, the most important first. If the last part returns none, no edit is
                proposed.
        """


@dataclass(frozen=True)
class ProposerContext:
    """What a `Drafter` or a `Writer` is given when a run opens it."""

    library: Propose
    """The remedy library for the project's kind of agent."""
    has: frozenset[Need]
    """The needs that the project meets."""
    root: Path
    """The project's folder."""
    agent: str = ""
    """A description of the agent's model and limits, for a proposer's prompt."""
    objective: Objective | None = None
    """The project's `[objective]`, if it has one."""


class ChildWriter(Protocol):
    """What `Writer.open` returns: the object that makes children, and keeps state, during one run."""

    async def prepare(self, lab: SearchLab) -> None:
        """Called before each parent is run. Raise `RunFailed` here if the writer cannot work."""

    def claim(self, quota: int, history: Sequence[Entry]) -> int:
        """How many of the `quota` children still to be made it asks for, given the run's `history`."""
        ...

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        """Make children of `parent`.

        Args:
            parent: The candidate whose harness is to be edited.
            attempts: Training tasks, each paired with the parent's episode on it.
            faults: The faults found in those episodes.
            quota: The most children to return.
            lab: Runs episodes, asks the proposer, and records events.

        Returns:
            Children that were admitted with `lab.admit`, smoke-tested, and recorded with a `Born` event.
        """
        ...


class Source(SearchPart):
    """Base class for `[search] proposers`, the parts that propose edits. Subclass `Drafter` or `Writer`."""

    making: ClassVar[float] = 0.35
    """The share of a turn's budget that it wants for making children. The rest is for comparing them."""


class Drafter(Source):
    """Base class for proposers whose edits cost little to make.

    It returns any number of proposals. The search admits and smoke-tests as many as it has room for.

    Example:
        ```python
        from coadapt.core.history import Edit
        from coadapt.tailor.remedies.proposals import Proposal


        class AddLine(Drafter):
            line: str

            def open(self, context):
                async def propose(parent, attempts, faults, lab):
                    old = parent.harness
                    new = old.with_files({"prompt.md": old.files["prompt.md"] + self.line})
                    edit = Edit(name="add-line", module="planning", reason=self.line, diff=old.diff(new))
                    return [Proposal(new, (edit,))]

                return propose
        ```
    """

    @abstractmethod
    def open(self, context: ProposerContext) -> Propose:
        """Called once at the start of a run.

        Args:
            context: The remedy library, and facts about the project.

        Returns:
            An async function of `(parent, attempts, faults, lab)` that returns proposals, the best first.
        """


class Writer(Source):
    """Base class for proposers that spend budget on each child, such as those that ask a model.

    The search tells it how many children to make, and it admits and tests them itself.

    Example:
        ```python
        from coadapt.tailor.proposers import Forge


        class Briefed(Writer):
            needs = ("proposer",)
            advice: str

            def open(self, context):
                return Forge(agent=f"{context.agent} {self.advice}")
        ```
    """

    @abstractmethod
    def open(self, context: ProposerContext) -> ChildWriter | None:
        """Called once at the start of a run.

        Args:
            context: The remedy library, and facts about the project.

        Returns:
            The object that makes this run's children, or None if the part has nothing to do in this project.
        """


class Screen(SearchPart):
    """Base class for `[search] screens`, the parts that filter out children before the selection.

    Override `objection` to judge a child by its edits alone, or `__call__` to compare or run the children.

    Example:
        ```python
        class SmallEdits(Screen):
            characters: int = 2000

            def objection(self, edits):
                size = sum(len(edit.diff) for edit in edits)
                return f"Its diff has {size} characters." if size > self.characters else ""
        ```
    """

    @property
    def surplus(self) -> int:
        """How many children to propose for each one that goes on to the selection."""
        return 1

    def objection(self, edits: Sequence[Edit]) -> str:
        """The reason to reject a child with these edits, or an empty string to accept it."""
        return ""

    async def __call__(
        self, report: FailureReport, children: list[Candidate], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        """Filter the children.

        Args:
            report: The parent, its episodes and their faults.
            children: The children that passed the earlier screens. There is at least one.
            quota: About how many children the selection has room for.
            lab: Runs episodes, asks the proposer, and records events.

        Returns:
            The children that go on.
        """
        return children
