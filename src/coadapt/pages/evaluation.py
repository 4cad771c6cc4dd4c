"""Everything that a page shows of one evaluation."""

from collections.abc import Iterable
from functools import cached_property

from coadapt.core.task import Task
from coadapt.pages import words
from coadapt.pages.faults import Causes, causes
from coadapt.pages.source import Source
from coadapt.pages.tally import Pair, TaskChanges
from coadapt.store.database import Store
from coadapt.store.evaluations import EvaluatedTasks, StoredEvaluation
from coadapt.store.trials import TrialRow


class EvaluationView(Source):
    kind = "evaluation"

    def __init__(self, store: Store, stored: StoredEvaluation) -> None:
        super().__init__(store, live=True, whole=True)
        self.stored, self.result = stored, stored.result
        self.id, self.scale, self.scorer = stored.id, stored.result.score_range, stored.scorer
        self.current, self.tools = stored.result.agent, stored.tools

    @cached_property
    def _kept(self) -> EvaluatedTasks:
        return self._store.evaluated_tasks(self.stored)

    @cached_property
    def _tasks(self) -> dict[str, Task]:
        return {task.id: task for task in self._kept.tasks}

    def row(self, episode: str) -> TrialRow | None:
        return next(
            (row for row in (*self._kept.trials, *self._kept.baseline) if row.episode == episode), None
        )

    def task(self, row: TrialRow) -> Task:
        return self._tasks[row.task]

    def name_of(self, candidate: str) -> str:
        return "The agent" if candidate == self.current else "The baseline"

    def attempts(self) -> list[TrialRow]:
        return list(self._kept.trials)

    @property
    def headline(self) -> str:
        result = self.result
        return (
            words.VERDICTS[result.verdict]
            if result.verdict
            else f"The agent scores {self.scale.show(result.score)}"
        )

    def facts(self) -> dict[str, str]:
        result, scale = self.result, self.scale
        facts = {"When": words.moment(self.stored.finished), "Model": self.stored.model}
        facts["Outcome"] = self.headline if result.verdict else "Scored"
        facts["Tasks"] = words.count(result.tasks, f"{result.split} task")
        facts["Tasks"] += f", {result.repeats} times each" * (result.repeats > 1)
        low, high = map(scale.show, result.score_interval)
        facts |= {"Score": scale.show(result.score), "95% interval": f"{low} to {high}"}
        if result.before is not None and result.gain is not None:
            facts["Baseline"] = scale.show(result.before)
            facts["Gain"] = scale.show_change(result.gain, result.interval)
        reused = f", {result.reused:,} of them reused" if result.reused else ""
        return facts | {
            "An episode": words.cost(result.cost.tokens, result.cost.usd),
            "Episodes": f"{result.episodes:,}{reused}",
            "Model calls": f"{result.model_calls:,}",
            "Dollars": words.dollars(result.usd) if result.usd else "",
            "Time": words.duration(60 * result.minutes),
        }

    def changes(self) -> TaskChanges:
        """The tasks that it names as fixed and broken, each with the repeat in which the two differ most."""
        pairs = list(map(Pair, self._kept.baseline, self._kept.trials))
        by_gain = sorted(pairs, key=lambda pair: (pair.after.value or 0) - (pair.before.value or 0))
        fixed, broken = _last_of(self.result.fixed, by_gain), _last_of(self.result.broken, by_gain[::-1])
        return TaskChanges(self.result.tasks, fixed, broken)

    def causes(self) -> Causes | None:
        return causes(self, [*filter(None, [self._kept.baseline]), self._kept.trials])


def _last_of(tasks: Iterable[str] | None, pairs: Iterable[Pair]) -> list[Pair]:
    by_task = {pair.after.task: pair for pair in pairs}
    return [by_task[task] for task in tasks or ()]
