"""The GRPO steps of `benchmarks/rl_step.py`, one side after the other in this process."""

import gc
from importlib import import_module
from pathlib import Path
from statistics import median

import torch
from rl_step import step_of
from stepping.job import Figures, Setup, Step, rounded

MICRO_BATCHES = {"shared": 32, "tools": 16}
"""For each workload, how many episodes the peer trains on at once. It is meant for a device of 80 GB."""
TIMED_STEPS = 5
"""Before them comes one that is not timed, in which kernels are compiled."""


def compare(model: Path, device: str, peer: str | None, folder: Path) -> None:
    setup = Setup(str(model), device)
    for name, micro_batch in MICRO_BATCHES.items():
        steps = [step_of(name, number) for number in range(1 + TIMED_STEPS)]
        if device == "cpu":
            steps = [step._replace(chats=step.chats[:1], samples=2, new_tokens=2) for step in steps[:2]]
            micro_batch = 2
        ours = _seconds("coadapt", setup, steps, folder)
        if peer:
            theirs = _seconds(peer, setup, steps, folder, micro_batch=micro_batch)
            print(f"  {name}: {theirs / ours:.2f} times as fast as {peer}")
    if not peer:
        print("  Neither TRL nor PEFT is installed, so there is nothing to compare with.")


def _seconds(side: str, setup: Setup, steps: list[Step], folder: Path, **settings: int) -> float:
    """Print the medians of a side's figures, and return that of its time."""
    reports: list[Figures] = []

    def report(figures: Figures) -> None:
        if setup.device == "cuda":
            figures["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
            torch.cuda.reset_peak_memory_stats()
        reports.append(figures)

    gc.collect()
    import_module(f"stepping.with_{side}").take_steps(setup, steps, folder, report, **settings)
    first, *timed = reports
    medians = {key: median(figures[key] for figures in timed) for key in first}
    print(f"  {steps[0].name}, {side}:", rounded(medians | {"first_step_s": first["seconds"]}))
    return medians["seconds"]
