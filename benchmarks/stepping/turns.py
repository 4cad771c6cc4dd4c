"""Each side in a process of its own, so that its peak memory is its own."""

import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path

from stepping.job import Figures, Setup, Side, Step, rounded


def take_turns(
    setup: Setup, steps: Sequence[Step], sides: Mapping[str, Side]
) -> Iterator[dict[str, Figures]]:
    """Each side's figures for each step. Only one side computes at a time."""
    context, links, processes = multiprocessing.get_context("spawn"), {}, []
    for name, side in sides.items():
        links[name], far_end = context.Pipe()
        processes.append(context.Process(target=_serve, args=(side, setup, steps, far_end), daemon=True))
        processes[-1].start()
        far_end.close()
    for step in steps:
        figures = {}
        for name, link in links.items():
            link.send("go")
            figures[name] = link.recv()
            print(step.name, name, rounded(figures[name]), file=sys.stderr)
        yield figures
    for link, process in zip(links.values(), processes, strict=True):
        link.send("finish")
        process.join()


def _serve(side: Side, setup: Setup, steps: Sequence[Step], link: Connection) -> None:
    def report(figures: Figures) -> None:
        unit = 1 if sys.platform == "darwin" else 1024
        link.send(figures | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9})
        link.recv()

    link.recv()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        side(setup, steps, Path(folder), report)
