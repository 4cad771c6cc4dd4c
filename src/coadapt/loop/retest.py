"""The verdict of a run that goes on from another: which tasks test it, and what the earlier looks cost."""

from collections.abc import Awaitable, Callable, Sequence

from coadapt.core.candidate import Candidate
from coadapt.core.continued import Continued
from coadapt.core.errors import BadInput
from coadapt.core.history import notes_in
from coadapt.core.result import Effect, Result
from coadapt.core.task import Task
from coadapt.loop.lab import RunLab
from coadapt.stats import paired
from coadapt.stats.interval import TAIL
from coadapt.store.in_use import agent_of, run_in_use
from coadapt.store.run import Run
from coadapt.taskset.added import content_of
from coadapt.taskset.near_copies import apart_from
from coadapt.taskset.splits import MAX_TEST, MIN_TEST, question_of


def choose_test(test: Sequence[Task], earlier: Run, others: Sequence[Run]) -> Sequence[Task]:
    """The tasks of `test` that none of `others` has scored, if they are enough for a verdict, or else all.

    Raises:
        BadInput: They are too few, and tasks of the earlier test are gone, perhaps those that it failed.
    """
    last = next(run for run in reversed(earlier.line) if run.result() and run.tasks("test"))
    opened = last.tasks("test")
    unused = apart_from([task for run in others for task in _scored(run)], test)
    most, least = max(MAX_TEST, len(opened)), max(MIN_TEST, -(-len(_scored(last)) // 2))
    if len(unused) >= least and len({task.group or task.id for task in unused}) >= MIN_TEST:
        return unused[:most]
    if lost := set(map(content_of, opened)) - set(map(content_of, test)):
        raise BadInput(
            f"The tasks have changed since the run: {len(lost)} of its test tasks were changed or removed. "
            f"To go on, undo that, or give the test at least {least} tasks that it has not had."
        )
    return test[:most]


async def retest(
    lab: RunLab, winner: Candidate, earlier: Run, test: Callable[[], Awaitable[Result]]
) -> Result:
    """Have `test` compare the winner with the first run's start, unless an earlier run has done so."""
    known = _verdict_on(winner, lab.candidate(earlier.header.start), earlier, lab)
    result = _repeated(known, lab) if known else _with_looks(await test(), lab)
    notes, in_use = _against(run_in_use(earlier.line), result, lab.state.run)
    return result.but(
        continued=Continued(run=earlier.header.id, tested=not known, in_use=in_use),
        notes=tuple(dict.fromkeys([*result.notes, *notes])),
    )


def _verdict_on(winner: Candidate, start: Candidate, earlier: Run, lab: RunLab) -> Result | None:
    """The result of the test that judged `winner`, without the notes of that run's search.

    The search took the earlier winner's decoder off, so that agent without it is no new winner either.
    """
    for run in reversed(earlier.line):
        if (result := run.result()) and any(run.trials("test")):
            judged, noted = lab.candidate(result.winner), notes_in(run.history("noted"))
            if winner in (judged, judged.but(decoding=start.decoding)):
                return result.but(notes=tuple(note for note in result.notes if note not in noted))
    return None


def _repeated(known: Result, lab: RunLab) -> Result:
    """The earlier verdict, with this run's cost."""
    state = lab.state
    state.meter.update(phase="finished", current=known.winner)
    state.note("No new winner was found, so the test was not opened again. The verdict is the earlier one.")
    progress = state.meter.progress
    return known.but(
        **progress.model_dump(include={"episodes", "model_calls", "tokens", "usd"}),
        minutes=round(progress.elapsed_s / 60, 2),
        ending=state.ending,
        notes=(*notes_in(state.history), *known.notes),
    )


def _with_looks(result: Result, lab: RunLab) -> Result:
    """The kernel counts every opening of these tasks. One that `usd` ended before them saw nothing."""
    own = lab.state.run

    def asked(tasks: Sequence[Task]) -> set[tuple[str, str]]:
        return {(task.input, question_of(task)) for task in tasks}

    ours, others = asked(own.tasks("test")), lab.state.runner.store.runs()
    unseen = sum(bool(ours & asked(run.tasks("test"))) and not ours & asked(_scored(run)) for run in others)
    looks = max(result.test_openings - unseen, 1)
    note = (
        f"The interval allows for one look at the test, and this is look {looks}. Luck gives a false "
        f"`improved` in at most {TAIL:.1%} of looks, and so in up to {min(looks * TAIL, 1):.1%} "
        f"of searches that take {looks}. With enough added test tasks, `--more` uses those alone."
        if looks > 1
        else "No earlier opening had scored these test tasks."
    )
    return result.but(test_openings=looks, notes=(*result.notes, note))


def _against(in_use: Run, result: Result, run: Run) -> tuple[list[str], str | None]:
    """Compare the winner with the agent in use. Return notes, and the id of that run if its agent stays."""
    agent, theirs = agent_of(in_use), in_use.result()
    if theirs is None or agent in (result.winner, run.header.start):
        return [], None
    notes, lead = [], _lead(in_use, agent, run, result.winner)
    if lead:
        change = result.score_range.show_change(lead.gain, lead.interval)
        notes.append(f"Against the earlier winner's stored scores on the same tasks, the change is {change}.")
    is_unproven = result.start_stays or result.verdict != theirs.verdict == "improved"
    # Under an objective, a little score may be traded for cost.
    is_behind = lead and lead.interval[1] < 0 and not run.header.settings.get("objective")
    if not (is_unproven or is_behind):
        return notes, None
    stays = (
        f"The winner of run {in_use.header.id[:12]} stays in use, since the test speaks better of it. "
        f"`--agent {result.winner[:12]}` chooses the new one even so."
    )
    return [*notes, stays], in_use.header.id


def _lead(earlier: Run, old: str, run: Run, new: str) -> Effect | None:
    before, after = _shares(earlier, old), _shares(run, new)
    tasks = [task for task in run.tasks("test") if content_of(task) in before.keys() & after.keys()]
    if len(tasks) < MIN_TEST:
        return None
    olds, news = ([shares[content_of(task)] for task in tasks] for shares in (before, after))
    found = paired(olds, news, [task.group for task in tasks])
    return Effect.of(found.gain, found.interval, run.header.score_range)


def _shares(run: Run, candidate: str) -> dict[str, float]:
    """A candidate's test scores, as shares of the range, by the tasks' content."""
    return {
        content_of(task): run.header.score_range.share(row.value)
        for row in run.attempts("test", candidate)
        if row.value is not None and (task := run.task(row.task))
    }


def _scored(run: Run) -> list[Task]:
    names = {row.task for row in run.trials("test")}
    return [task for task in run.tasks("test") if task.id in names]
