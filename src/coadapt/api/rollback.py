"""`rollback`: undo the latest `apply`, or a server's latest change of agent."""

import logging
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.core.text_form import same_text
from coadapt.project.applied import Journal, patch_of, read_file
from coadapt.project.choosing import choose_agent, short
from coadapt.project.value import PathLike, store_of
from coadapt.store.database import read_store
from coadapt.traffic.deliveries import Delivery, change_deliveries, read_deliveries

logger = logging.getLogger(__name__)


def rollback(folder: PathLike = ".") -> str:
    """Undo the latest `apply` or the server's latest change of agent, whichever came last.

    A running server goes back to the agent before, and so do all other commands.

    Args:
        folder: The project's folder.

    Returns:
        The reversing patch of the files or of the harness. It is empty if only the weights differ.

    Raises:
        BadInput: There is nothing to undo, or a file has been edited since `apply`. Nothing is written.

    Example:
        ```python
        if coadapt.apply("my-project"):
            print(coadapt.rollback("my-project"))
        ```
    """
    journal, delivery = Journal(Path(folder)), read_deliveries(store_of(folder)).latest_change
    applied = journal.read()
    if delivery and not (applied and journal.path.stat().st_mtime > delivery.time_s):
        return _undo_delivery(delivery, store_of(folder))
    if not applied:
        raise BadInput(
            f"Nothing has been applied in {journal.root}, and no server has changed its agent, so there is "
            "nothing to roll back."
        )
    for change in applied[-1]:
        found = read_file(journal.root / change.path).text
        if not (same_text(found, change.before) or same_text(found, change.after)):
            raise BadInput(
                f"{journal.root / change.path} has changed since it was applied, so nothing was written. "
                f"Undo your change first. The old text is in {journal.path}."
            )
    journal.undo_latest()
    return patch_of([change.but(before=change.after, after=change.before) for change in applied[-1]])


def _undo_delivery(delivery: Delivery, folder: Path) -> str:
    """A run that is under way began from the agent that is now undone, so it is overruled too."""
    with read_store(folder) as store:
        last = max(run.number for run in store.runs())
        change_deliveries(folder, lambda journal: journal.without_latest().overruling(last))
        before = choose_agent(store).candidate
        logger.info(f"Agent {short(delivery.agent)} is out of service.")
        undone = store.candidate(delivery.agent) if delivery.run else before
        return undone.harness.diff(before.harness)
