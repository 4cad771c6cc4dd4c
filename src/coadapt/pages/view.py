"""Everything that a page shows of one run."""

from collections import Counter
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from pydantic import TypeAdapter

from coadapt.core.chat import ToolCall
from coadapt.core.episode import Step, ToolStep, TurnStep
from coadapt.core.explanation import COST_KEY, JOURNAL_KEY, Explanation, ExplanationCost
from coadapt.core.history import Born, Entry, Rejected, Split, Tried, notes_in, tasks_copied
from coadapt.core.kernel import Outcome
from coadapt.core.memory import EXPERIMENTS_KEY, Experiment
from coadapt.core.result import Effect
from coadapt.core.task import Task
from coadapt.core.text import as_text
from coadapt.pages import curves, words
from coadapt.pages.charts import Axis, Chart, axis
from coadapt.pages.costs import Costs, costs
from coadapt.pages.faults import Causes, Faults, causes, faults
from coadapt.pages.gain import shares
from coadapt.pages.lineage import MAX_CANDIDATES, Lineage, lineage, title_of
from coadapt.pages.source import Source
from coadapt.pages.tally import Pair, Tally, TaskChanges
from coadapt.store.database import Store
from coadapt.store.in_use import agent_of, stage_of
from coadapt.store.run import Run
from coadapt.store.trials import TrialRow, Wanted
from coadapt_kernel.tools import STEP


class Denial(NamedTuple):
    row: TrialRow
    call: ToolCall
    outcome: Outcome


class View(Source):
    """A run. Until it has its result, nothing of its test can be reached from here."""

    kind = "run"

    def __init__(
        self, store: Store, run: Run, job: str = "", live: bool = False, whole: bool = False
    ) -> None:
        """`job` is what the store's writer was doing just before the run was read."""
        super().__init__(store, live, whole)
        self.run, self.header, self.result, self.progress = run, run.header, run.result(), run.progress()
        self.id, self.scale, self.scorer = run.header.id, run.header.score_range, run.header.scorer
        self.stage, self.tools, self.trials = stage_of(run, job), run.tools(), run.all_trials()
        self.tally = Tally(run, unsealed=self.result is not None)
        self.current = run.winner()
        self.start_stays = agent_of(run) != self.current

    def row(self, episode: str) -> TrialRow | None:
        return self.tally.row(episode)

    def task(self, row: TrialRow) -> Task:
        return self.run.task(row.task) or Task(id=row.task)

    def name_of(self, candidate: str) -> str:
        return self.names.get(candidate, "A variant")

    def attempts(self) -> list[TrialRow]:
        splits: tuple[Split, ...] = ("test", "validation")
        return [row for split in splits for row in self.tally.attempts(split, self.current).values()]

    def facts(self) -> dict[str, str]:
        result, total, standing = self.result, self.costs.total, self.trials.standings(self.current)
        facts = {"When": words.moment(self.header.started), "Model": self.model}
        facts["Outcome"] = words.headline(result) if result else self.stage.capitalize()
        if result:
            facts["Tasks"] = words.count(result.test_tasks, "test task")
            facts |= {"Baseline": self.scale.show(result.before), "Score": self.scale.show(result.after)}
            facts["Gain"] = words.change(self.effects["overall"], self.scale)
        if its := standing.get(self.current):
            facts["Validation score"] = f"{self.scale.show(its.score)} of {its.tasks:,}"
            facts["An episode"] = words.cost(its.tokens, its.usd)
        facts |= {"Episodes": f"{self.progress.episodes:,}", "Model calls": f"{total.requests:,}"}
        facts["Dollars"] = self.costs.dollars(total.usd) if total.usd else ""
        return facts | {"Time": words.duration(self.progress.elapsed_s)}

    @property
    def model(self) -> str:
        table = self.header.settings.get("model")
        return self.header.model or (as_text(table.get("name", "")) if isinstance(table, dict) else "")

    @property
    def headline(self) -> str:
        if self.result:
            return words.headline(self.result)
        return "No verdict yet" if self.stage == "running" else "The run has stopped"

    @cached_property
    def names(self) -> dict[str, str]:
        """The name of each agent that has one, by its id. Namesakes get the start of their ids in front."""
        names: dict[str, str] = {}
        for event in (entry.event for kind in ("born", "tried") for entry in self.run.history(kind)):
            if isinstance(event, Born | Tried):
                title = title_of(event) if isinstance(event, Born) else event.edit.name
                names.setdefault(event.candidate, title)
        for cell, name in self.result.candidates.items() if self.result else ():
            names.setdefault(name, words.COMBINATIONS.get(cell, "Winner"))
        uses = Counter(names.values())
        return {key: f"{key[:6]} {name}" if uses[name] > 1 else name for key, name in names.items()}

    @cached_property
    def history(self) -> list[Entry]:
        return self.run.history()

    @cached_property
    def lineage(self) -> Lineage:
        limit = None if self.whole else MAX_CANDIDATES
        return lineage(self.history, self.current, self.trials.standings(), limit)

    @cached_property
    def validation_curve(self) -> Chart | None:
        return curves.validation_curve(self.history, self.lineage.nodes, self.scale)

    @cached_property
    def training_curves(self) -> list[Chart]:
        return curves.training_curves(self.history, self.scale)

    @cached_property
    def costs(self) -> Costs:
        explained = ExplanationCost.model_validate(self.run.recall(COST_KEY) or {})
        return costs(self.progress, self.run.spending(), explained)

    @cached_property
    def effects(self) -> dict[str, Effect]:
        if not (result := self.result):
            return {}
        return {"overall": Effect(gain=result.gain, interval=result.interval)} | result.effects

    @cached_property
    def explanation(self) -> Explanation | None:
        stored = self.run.recall(JOURNAL_KEY) if self.result else None
        return Explanation.model_validate(stored) if stored else None

    @cached_property
    def shares(self) -> dict[str, Effect]:
        return shares(self.explanation) if self.explanation else {}

    @cached_property
    def experiments(self) -> list[Experiment]:
        kept = (self.run.recall(EXPERIMENTS_KEY) or {}).get("experiments", [])
        return TypeAdapter(list[Experiment]).validate_python(kept)

    def axis(self, effects: dict[str, Effect]) -> Axis:
        return axis([end for effect in effects.values() for end in effect.interval], self.scale.show_gain)

    def notes(self) -> tuple[list[str], list[str]]:
        """The reasons for an `invalid` verdict, which are what its test noted, and then all other notes."""
        searched = notes_in(self.history)
        notes = list(dict.fromkeys([*(self.result.notes if self.result else ()), *searched]))
        if not (self.result and self.result.verdict == "invalid"):
            return [], notes
        return [note for note in reversed(notes) if note not in searched], list(dict.fromkeys(searched))

    def front(self) -> curves.Front | None:
        return curves.front(self.lineage.nodes.values(), self.scale)

    def faults(self) -> Faults | None:
        return faults(self.history)

    def causes(self) -> Causes | None:
        """Why the start and the current agent fail: on the test once it is open, and else on validation."""
        split: Split = "test" if self.result else "validation"
        agents = dict.fromkeys([self.header.start, self.current])
        return causes(self, [list(self.tally.attempts(split, name).values()) for name in agents])

    def rejected(self) -> list[Entry]:
        return [entry for entry in self.history if isinstance(entry.event, Rejected)]

    def test_changes(self) -> TaskChanges:
        """The tasks that the result names as fixed and broken, with both attempts at each."""
        if self.result is None:
            return TaskChanges(0, [], [])
        old, new = (self.tally.attempts("test", name) for name in (self.header.start, self.current))
        fixed, broken = (
            [Pair(old[task], new[task]) for task in tasks if task in old and task in new]
            for tasks in (self.result.fixed, self.result.broken)
        )
        return TaskChanges(self.result.test_tasks, fixed, broken)

    def denials(self, limit: int) -> list[Denial]:
        """The agent's latest calls that the kernel denied, newest first."""
        denials = (
            Denial(row, *denial)
            for row in self.trials.newest(Wanted(outcome="denied"), 100 * limit).values()
            if not row.guided and (episode := self.episode(row))
            for step in reversed(episode.steps)
            if (denial := _denial(step))
        )
        return list(islice(denials, limit))

    def copied_tasks(self) -> set[str]:
        """The training tasks whose text was written into the current agent's harness, or an ancestor's."""
        return tasks_copied(edit for node in self.lineage.path for edit in node.born.edits)

    def maker_of(self, edit: str) -> str:
        """The latest of the current agent's ancestors that an edit of this name made, or else that agent."""
        makers = (
            node for node in reversed(self.lineage.path) if any(one.name == edit for one in node.born.edits)
        )
        return next((node.born.candidate for node in makers), self.current)


def _denial(step: Step) -> tuple[ToolCall, Outcome] | None:
    if isinstance(step, ToolStep) and step.outcome.status == "denied":
        return step.call, step.outcome
    if isinstance(step, TurnStep) and step.denied and step.receipt:
        outcome = Outcome(status="denied", output=step.observation, receipt=step.receipt)
        return ToolCall(name=STEP, arguments={"action": step.action}), outcome
    return None
