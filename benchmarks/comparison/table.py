"""From cells to the comparison."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from coadapt.stats import mean_interval, paired
from comparison.design import Cell

PEERS = ("gepa", "bootstrap", "random-search", "knn", "mipro")
OURS, HALF, TRAINED = "coadapt", "coadapt-half", "coadapt-weights"

Json = dict[str, Any]


def summarise(cells: Mapping[str, Mapping[str, Cell]]) -> Json:
    """`cells` is by task set, then by system. A set has a lead only once we and every peer have run on it."""
    complete = {name: row for name, row in cells.items() if row.keys() >= {OURS, *PEERS}}
    # Chosen on the held-out tasks, which can only favour the peers.
    best = {name: max(PEERS, key=lambda peer: _score(row[peer])) for name, row in complete.items()}
    pairs = {name: (row[best[name]], row[OURS]) for name, row in complete.items()}
    leads = {name: _lead([pair]) for name, pair in pairs.items()}
    return {
        "lead": {name: lead["gain"] for name, lead in leads.items()},
        "lead_interval": {name: lead["interval"] for name, lead in leads.items()},
        "mean_lead": _lead(list(pairs.values())) if pairs else None,
        "best_peer": best,
        "rollouts_to_match": {name: _to_match(row, row[best[name]]) for name, row in complete.items()},
        "cells": {
            name: {system: _figures(cell) for system, cell in row.items()} for name, row in cells.items()
        },
    }


def render(summary: Json) -> str:
    lines = []
    for name, row in summary["cells"].items():
        lines.append(name)
        for system, cell in row.items():
            low, high = cell["interval"]
            lines.append(
                f"  {system:16}{cell['score']:6.1%} ({low:.1%} to {high:.1%}), {cell['rollouts']} rollouts"
            )
        if name in summary["lead"]:
            low, high = summary["lead_interval"][name]
            lead = f"{summary['lead'][name]:+.1%} ({low:+.1%} to {high:+.1%})"
            lines.append(f"  lead over {summary['best_peer'][name]}: {lead}")
    return "\n".join(lines)


def _lead(pairs: Sequence[tuple[Cell, Cell]]) -> Json:
    """The second cell of each pair against the first, task by task, over all their tasks."""
    scores = [(peer.scores[task], ours.scores[task]) for peer, ours in pairs for task in peer.scores]
    comparison = paired(*zip(*scores, strict=True))
    return {"gain": comparison.gain, "interval": comparison.interval}


def _to_match(row: Mapping[str, Cell], peer: Cell) -> Json:
    """The rollouts of our cheapest run that scored as much as the peer, if any did."""
    enough = [row[run].rollouts for run in (HALF, OURS) if run in row and _score(row[run]) >= _score(peer)]
    return {"coadapt": min(enough, default=None), "peer": peer.rollouts}


def _figures(cell: Cell) -> Json:
    interval = mean_interval(list(cell.scores.values()))
    return {"score": _score(cell), "interval": interval, "rollouts": cell.rollouts, "chosen": cell.chosen}


def _score(cell: Cell) -> float:
    return fmean(cell.scores.values())
