"""A task is solved if the database ends up exactly as it should, by whatever calls."""

from typing import Any

from coadapt import Episode, Score, Task


def score(task: Task, episode: Episode) -> Score:
    reference: Any = task.reference
    wanted, found = _cells(reference["orders"]), _cells(episode.state)
    due = {(reference["order"], column) for column in reference["changes"]}
    wrong = {cell for cell in wanted if found.get(cell) != wanted[cell]}
    return Score(
        value=float(not wrong),
        feedback=" ".join(f"Order {o}: {c} should be {wanted[o, c]!r}." for o, c in sorted(wrong)),
        parts={"changes made": len(due - wrong) / len(due)},
    )


def _cells(orders: Any) -> dict[tuple[int, str], object]:
    return {(order["id"], column): value for order in orders for column, value in order.items()}
