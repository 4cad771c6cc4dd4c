"""The process of a run that `serve --learn` starts. It is given the folder, and a cap in dollars or 0."""

import os
import signal
import sys
import threading
from pathlib import Path

import coadapt
from coadapt.cli.main import reporting
from coadapt.cli.output import remark
from coadapt.pages.words import verdict_sentence

NICENESS = 10


def learn(folder: Path, most_usd: float) -> None:
    project = coadapt.Project.read(folder)
    if most_usd:
        budget = project.settings.budget
        budget = budget.but(episodes=budget.episode_limit, usd=min(most_usd, budget.usd or most_usd))
        project = project.but(settings=project.settings.but(budget=budget))
    result = coadapt.evolve(project)
    remark(f"{result.verdict}: {verdict_sentence(result)}")


def _end_with_the_server() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    os.nice(NICENESS)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A server in the background has it ignored.
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    try:
        with reporting():
            learn(Path(sys.argv[1]), float(sys.argv[2]))
    except KeyboardInterrupt:
        sys.exit(130)
