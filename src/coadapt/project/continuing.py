"""Which run `evolve --more` goes on from, and whether the project still allows that."""

from coadapt.core.errors import BadInput
from coadapt.core.record import digest
from coadapt.loop.budget import MIN_EPISODES, Budget
from coadapt.project.choosing import runs_of, short
from coadapt.project.fingerprint import changes
from coadapt.project.sealing import seal, seal_like
from coadapt.project.value import Project
from coadapt.store.database import DATABASE, Store, read_store
from coadapt.store.in_use import last_in_line, run_in_use
from coadapt.store.run import Header, Run
from coadapt.taskset import Splits

MAY_CHANGE = {"budget", "tasks"}
"""The inputs that may differ from the earlier run's. Of tasks, `with_added` allows only additions."""
MOST_EPISODES = 10**9


def check_more(more: object) -> None:
    if type(more) is not int or not MIN_EPISODES <= more <= MOST_EPISODES:
        raise BadInput(
            f"`more` is a whole number of episodes, from {MIN_EPISODES} to {MOST_EPISODES:,}, and not "
            f"{more!r:.40}. Fewer cannot find and confirm a gain, and a few hundred are usual."
        )


def seal_to_go_on(project: Project) -> tuple[Project, Splits, str]:
    """Seal with the latest run's splits. Also return `Header.drawn_from`, which is "" for the same tasks."""
    if not (project.store / DATABASE).exists():
        raise _nothing_finished()
    with read_store(project.store) as store:
        latest = _latest(project, store)
        if latest.header.traffic:
            raise BadInput("A run on traffic goes on from the agent in use already. Leave out `--more`.")
        sealed, splits = seal(project)
        if digest(splits.but(notes=())) == latest.header.inputs["tasks"]:
            return sealed, splits, ""
        return *seal_like(project, latest), digest(project.splits().but(notes=()))


def going_on(header: Header, more: int, project: Project, store: Store) -> tuple[Header, Run]:
    """The header of the run that spends `more` episodes, and the run that it goes on from.

    The same request resumes an unfinished one. Any other goes on from where that stopped.
    """
    latest = _latest(project, store)
    _require_unchanged(header, latest, store)
    earlier = None if latest.result() else latest.earlier
    if earlier and (resumed := header.after(earlier.header, more)).id == latest.header.id:
        return resumed, earlier
    return header.after(latest.header, more), latest


def budget_for(more: int, budget: Budget, earlier: Run) -> Budget:
    """`minutes` applies anew. `usd` caps all the runs of a line together, so that none adds to the bill."""
    if budget.usd is None:
        return budget.but(episodes=more)
    spent_usd = sum(run.progress().usd for run in earlier.line)
    test_usd = max(sum(row.usd for row in run.trials("test")) for run in earlier.line)
    if spent_usd + test_usd >= budget.usd:
        raise BadInput(
            f"`usd` under [budget] caps a run together with those that go on from it. ${spent_usd:.4f} of "
            f"${budget.usd:g} is spent, and a test has cost ${test_usd:.4f}. Raise it to go on."
        )
    return budget.but(episodes=more, usd=budget.usd - spent_usd)


def _latest(project: Project, store: Store) -> Run:
    stored = store.runs()
    if not (finished := [run for run in runs_of(project, stored, store.folder) or stored if run.result()]):
        raise _nothing_finished()
    latest = last_in_line(run_in_use(finished), stored)
    if not latest.header.scorer:
        raise BadInput(
            f"Run {short(latest.header.id)} was stored by coadapt 0.1.0, whose scores are not used again. "
            "To build on its winner's harness, run `coadapt apply`, and then `coadapt evolve` alone."
        )
    return latest


def _require_unchanged(header: Header, latest: Run, store: Store) -> None:
    old, new = latest.header.project_inputs, header.inputs
    if not (changed := sorted({*changes(old, new), *changes(new, old)} - MAY_CHANGE)):
        return
    advice = ["To go on, undo that, or use the release of coadapt that made the run."]
    if "search" in changed and isinstance(search := latest.header.settings.get("search"), dict):
        advice.append(f'Its `method` under [search] was "{search.get("method")}".')
    if "phases" in changed:
        advice.append("Give `--only` as it was given then.")
    if "harness" in changed and (store.folder / "applied.json").exists():
        advice.append("`coadapt rollback` undoes an `apply`.")
    raise BadInput(
        f"Changed since run {short(latest.header.id)}: {', '.join(changed)}. {' '.join(advice)} "
        "Without `--more`, `coadapt evolve` starts a new run."
    )


def _nothing_finished() -> BadInput:
    return BadInput("`--more` goes on from a finished run, and there is none. Run `coadapt evolve` first.")
