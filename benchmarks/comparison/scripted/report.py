"""From curves to the comparison."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from coadapt.loop.budget import MIN_EPISODES
from comparison.scripted.runs import Curve, Runs
from comparison.scripted.tuning import GEPA, chosen

Json = dict[str, Any]
BySeed = Mapping[int, Curve]


def compare(runs: Runs, name: str, seeds: Sequence[int], on_harness: bool) -> Json:
    """Run whatever is not stored. coadapt is set against the best peer, and always against tuned GEPA."""
    best = chosen()[name]
    settings = {"gepa": GEPA, "gepa-tuned": best["gepa"], "dspy-tuned": best["dspy"]}
    peers = {system: {seed: runs.peer(name, seed, its) for seed in seeds} for system, its in settings.items()}
    ours = {seed: runs.ours(name, seed, runs.budget, on_harness) for seed in seeds}
    against = {}
    for rival in dict.fromkeys([best_of(peers), "gepa-tuned"]):
        thirds = {seed: max(curve.first_at // 3, MIN_EPISODES) for seed, curve in peers[rival].items()}
        hurried = {seed: runs.ours(name, seed, thirds[seed], on_harness) for seed in seeds}
        against[rival] = duel(peers[rival], ours, hurried)
    return {
        "start": fmean(curve.points[0][1] for curve in ours.values()),
        "systems": {system: _figures(curves) for system, curves in {**peers, "coadapt": ours}.items()},
        "best_peer": best_of(peers),
        "against": against,
        "behind_some_peer": [s for s in seeds if any(ours[s].final < its[s].final for its in peers.values())],
        "settings": settings,
    }


def best_of(peers: Mapping[str, BySeed]) -> str:
    """The peer with the highest mean final score on these seeds, and of equals the fastest."""
    figures = {system: _figures(curves) for system, curves in peers.items()}
    return max(peers, key=lambda system: (figures[system]["final"], -figures[system]["first_at"]))


def duel(peer: BySeed, ours: BySeed, hurried: BySeed) -> Json:
    """`hurried` are our runs with a third of the episodes at which the peer first had its final score."""
    seeds = {seed: _seed(peer[seed], ours[seed], hurried[seed]) for seed in ours}
    ratio = median(math.inf if row["ratio"] is None else row["ratio"] for row in seeds.values())
    return {
        "median_ratio": None if math.isinf(ratio) else ratio,
        "matched_with_a_third": [
            seed
            for seed, row in seeds.items()
            if row["third"] >= row["peer"] and 3 * row["third_spent"] <= row["peer_at"]
        ],
        "behind": [seed for seed, row in seeds.items() if row["ours"] < row["peer"]],
        "seeds": seeds,
    }


def render(worlds: Mapping[str, Json]) -> str:
    lines = []
    for name, world in worlds.items():
        lines.append(f"{name}, from {world['start']:.1%}. The best peer is {world['best_peer']}.")
        lines += [
            f"  {system:12}{its['final']:7.1%}, first at {its['first_at']:5.0f} of {its['episodes']:5.0f} "
            f"episodes, {its['requests']:.0f} requests"
            for system, its in world["systems"].items()
        ]
        for rival, its in world["against"].items():
            lines.append(f"  seed  {rival:>10}  first at  coadapt  matches at  ratio  given a third")
            lines += [
                f"  {seed:4}  {row['peer']:10.1%}  {row['peer_at']:8}  {row['ours']:7.1%}  "
                f"{_shown(row['ours_at'], 'd'):>10}  {_shown(row['ratio'], '.2f'):>5}  {row['third']:13.1%}"
                for seed, row in its["seeds"].items()
            ]
            lines.append(
                f"  Median ratio {_shown(its['median_ratio'], '.2f')}. Matched with a third on seeds "
                f"{its['matched_with_a_third']}. Behind on {its['behind']}."
            )
        lines.append(f"  Behind some peer on {world['behind_some_peer']}.")
    return "\n".join(lines)


def _seed(peer: Curve, ours: Curve, hurried: Curve) -> Json:
    """`ours_at` is None if our full run never has the peer's final score."""
    at = ours.reaches(peer.final)
    ratio = None if at is None else at / max(peer.first_at, 1)
    scores = {"peer": peer.final, "ours": ours.final, "third": hurried.final}
    return scores | {"peer_at": peer.first_at, "ours_at": at, "ratio": ratio, "third_spent": hurried.episodes}


def _figures(curves: BySeed) -> Json:
    """Means over the seeds."""
    return {
        "final": fmean(curve.final for curve in curves.values()),
        "first_at": fmean(curve.first_at for curve in curves.values()),
        "episodes": fmean(curve.episodes for curve in curves.values()),
        "requests": fmean(curve.requests for curve in curves.values()),
    }


def _shown(value: float | None, form: str) -> str:
    return "never" if value is None else format(value, form)
