"""The search for each peer's best settings, on seeds that are not the published ones."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from comparison.scripted.runs import Runs, Settings, world_of

SEEDS = range(200, 208)
FIRST_SEEDS, FINALISTS = 2, 8
"""Every setting runs on the first seeds, and the best of them on all."""
TIE = 0.0025
"""Of settings whose final scores are this close to the highest, the fastest is the best."""
CHOSEN = Path(__file__).with_name("best_settings.json")

GEPA: Settings = {"package": "gepa", "use": "optimise"}


def chosen() -> dict[str, dict[str, Settings]]:
    """By world, and then by package."""
    return json.loads(CHOSEN.read_text())


def tune(runs: Runs, names: Sequence[str]) -> dict[str, dict[str, Settings]]:
    return {
        name: {"gepa": _best(runs, name, _gepa_grid(name)), "dspy": _best(runs, name, _dspy_grid())}
        for name in names
    }


def _gepa_grid(name: str) -> list[Settings]:
    """GEPA merges and selects whole components, so those settings matter only where there are several."""
    several = len(world_of(name, SEEDS[0]).start) > 1
    axes = {
        "reflection_minibatch_size": [3, 8, 32, 128],
        "validation": [200, 64, 24],
        "ties": [False, True],
        "candidate_selection_strategy": ["pareto", "current_best"],
        "cache_evaluation": [True],
    }
    if several:
        axes |= {"use_merge": [False, True], "module_selector": ["round_robin", "all"]}
    return [GEPA | dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _dspy_grid() -> list[Settings]:
    """The three optimisers that ask a proposer, other than `dspy.GEPA`, which is GEPA."""
    options: list[Settings] = [
        {"use": "infer_rules", "rules": 50},
        {"use": "mipro", "validation": 64, "view": 60},
        {"use": "simba"},
    ]
    return [{"package": "dspy"} | option for option in options]


def _best(runs: Runs, name: str, grid: list[Settings]) -> Settings:
    finalists = _ranked(runs, name, grid, SEEDS[:FIRST_SEEDS])[: min(FINALISTS, len(grid) // 3)]
    return _ranked(runs, name, finalists, SEEDS)[0]


def _ranked(runs: Runs, name: str, grid: list[Settings], seeds: Sequence[int]) -> list[Settings]:
    curves = [[runs.peer(name, seed, settings) for seed in seeds] for settings in grid]
    finals = [fmean(curve.final for curve in row) for row in curves]
    episodes = [fmean(curve.first_at for curve in row) for row in curves]
    order = sorted(range(len(grid)), key=lambda n: (-min(finals[n], max(finals) - TIE), episodes[n]))
    return [grid[n] for n in order]
