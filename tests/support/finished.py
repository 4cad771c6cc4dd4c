"""Runs that are put straight into a project's store, for the commands that come after a run."""

from support.stored_run import result

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.history import Born, Edit, Entry
from coadapt.project.value import store_of
from coadapt.store.database import write_store
from coadapt.store.progress import Progress
from coadapt.store.run import Header


def agent_with(files, **more):
    return Candidate(harness=Harness(files=files), **more)


def add_run(folder, start, winner, verdict="improved", also=()):
    """A run that leads from `start` to `winner`, unfinished if there is no verdict. Returns its id."""
    with write_store(store_of(folder)) as store:
        inputs = {"number": str(len(store.runs()))}
        run = store.open_run(Header(inputs=inputs, settings={}, start=start.id, tasks={}, started="today"))
        store.put_candidate(start)
        for child in (*also, winner) if winner != start else also:
            store.put_candidate(child)
            edit = Edit(name="edit", module="action", reason="why", diff=start.harness.diff(child.harness))
            run.add_entry(Entry(round=1, event=Born(candidate=child.id, parent=start.id, edits=(edit,))))
        run.set_progress(Progress(current=winner.id))
        if verdict:
            run.finish(result(verdict=verdict, winner=winner.id, candidates={"base": start.id}))
        return run.header.id
