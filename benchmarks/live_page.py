"""Time the pages of a made-up run of 50,000 episodes in Chromium, beside reading each episode once."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request, Usage
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.history import (
    Born,
    CandidateScore,
    Diagnosed,
    Edit,
    Entry,
    Event,
    Evidence,
    Fault,
    Selected,
    Split,
    Trained,
)
from coadapt.core.record import digest
from coadapt.core.task import Score, Task
from coadapt.pages.html import write_report
from coadapt.store.database import Store, write_store
from coadapt.store.run import Header, Run

CANDIDATES, REPEATS = 100, 5
SPLITS: dict[Split, int] = {"validation": 200, "train": 300}
REQUEST = "Please look at my order. " * 40


def fill(store: Store) -> Run:
    """Each candidate tries every task and fails half, is diagnosed and compared, and has ten updates."""
    draw = random.Random(0)
    agents = [Candidate(harness=Harness(files={"prompt.md": str(index)})) for index in range(CANDIDATES)]
    run = store.open_run(Header(inputs={}, settings={}, start=agents[0].id, tasks=SPLITS, started=""))
    run.set_tools([])
    for split, size in SPLITS.items():
        run.add_tasks(split, (Task(id=f"{split}-{n}", input=f"{REQUEST} No. {n}") for n in range(size)))
    for index, agent in enumerate(agents):
        round, failed = 1 + index // 5, []
        store.put_candidate(agent)
        for split, episode in attempts(agent.id, draw):
            store.put_episode(episode)
            run.add_trial(episode, split, round, guided=False)
            failed += [episode] * (split == "train" and not episode.value)
        parent = draw.choice(agents[:index]).id if index else None
        for event in events(agent.id, parent, failed[:32], spent=(index + 1) * sum(SPLITS.values())):
            run.add_entry(Entry(round=round, event=event))
    run.set_progress(run.progress().but(current=agents[-1].id))
    return run


def attempts(agent: str, draw: random.Random) -> Iterator[tuple[Split, Episode]]:
    usage = Usage(prompt_tokens=draw.randrange(250, 500))
    reply = Reply(message=Message(role="assistant", content="Done."), usage=usage)
    step = ModelStep(request=Request(messages=(Message(role="user", content=REQUEST),)), reply=reply)
    blank = Episode(id="", candidate=agent, task="", seed=0, steps=(step,))
    for split, size in SPLITS.items():
        for task in (f"{split}-{n}" for n in range(size)):
            yield split, blank.but(id=digest([agent, task]), task=task, score=Score(value=draw.randrange(2)))


def events(agent: str, parent: str | None, failed: list[Episode], spent: int) -> Iterator[Event]:
    edit = Edit(name="edit", module="action", reason="A reason.", diff="+a line\n" * 40)
    evidence = tuple(Evidence(episode=one.id, task=one.task, step=0, detail="No call.") for one in failed)
    fault = Fault(kind="no_call", module="action", evidence=evidence)
    standing = CandidateScore(candidate=agent, tasks=200, score=0.5, partial=0, tokens=250, violations=0)
    yield Born(candidate=agent, parent=parent, edits=(edit,))
    yield Diagnosed(candidate=agent, episodes=64, failed=len(failed), faults=(fault,))
    yield Selected(phase="harness", standings=(standing,), survivors=(agent,), spent=spent)
    yield from (Trained(parent=agent, step=step, reward=step / 10, figures={}) for step in range(10))


@contextmanager
def served(project: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "coadapt", "ui", str(project), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1].partition("/#")[0]
        finally:
            server.kill()


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def opening(browser: Browser, project: Path, path: str) -> float:
    """From asking a new server for its first page until that is drawn."""
    with served(project) as address, browser.new_page() as page:

        def show() -> None:
            response = page.goto(address + path)
            assert response and response.ok
            page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")

        return timed(show)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        write_store(Path(folder, ".coadapt")) as store,
        sync_playwright() as driver,
    ):
        run = fill(store)
        rows = list(run.trials())
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        paths = {
            "the run": "/",
            "the list of episodes": "/episodes",
            "a search of that list": "/episodes?q=order+17&only=failed",
            "a candidate": f"/candidates/{rows[-1].candidate}",
            "a transcript": f"/episodes/{rows[0].episode}",
        }
        works: dict[str, Callable[[], float]] = {
            "read every episode": partial(timed, lambda: sum(bool(store.episode(r.episode)) for r in rows)),
            "write the report": partial(timed, partial(write_report, store, run)),
            **{f"open {name}": partial(opening, browser, Path(folder), path) for name, path in paths.items()},
        }
        seconds = {name: median(work() for _ in range(REPEATS)) for name, work in works.items()}
        size = write_report(store, run).stat().st_size
    print(f"{len(rows):,} episodes; the report has {size / 1e6:.2f} MB. Medians of {REPEATS}, by the clock:")
    for name, taken in seconds.items():
        print(f"{name:28}{taken:6.2f} s {taken / seconds['read every episode']:6.2f}x")


if __name__ == "__main__":
    main()
