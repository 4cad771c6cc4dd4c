"""Time the pages over a made-up run of 100,000 episodes, beside reading each episode once."""

import asyncio
import random
import tempfile
import time
from pathlib import Path

import aiohttp

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request, Usage
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.history import Born, Diagnosed, Edit, Entry, Event, Evidence, Fault, Split, Trained
from coadapt.core.record import digest
from coadapt.core.task import Score
from coadapt.pages.html import write_report
from coadapt.pages.live import serve
from coadapt.store.database import Store, write_store
from coadapt.store.run import Header, Run

CANDIDATES, VALIDATION, TRAIN = 200, 200, 300


def fill(store: Store) -> Run:
    """Each candidate tries every task, is diagnosed, and is trained for ten updates."""
    draw = random.Random(0)
    request = Request(messages=(Message(role="user", content="Please look at my order. " * 40),))
    reply = Reply(message=Message(role="assistant", content="Done."), usage=Usage(prompt_tokens=250))
    blank = Episode(id="", candidate="", task="", seed=0, steps=(ModelStep(request=request, reply=reply),))
    edit = Edit(name="edit", module="action", reason="A reason.", diff="+a line\n" * 40)
    agents = [Candidate(harness=Harness(files={"prompt.md": str(index)})) for index in range(CANDIDATES)]
    run = store.open_run(Header(inputs={}, settings={}, start=agents[0].id, tasks={}, started=""))
    for index, agent in enumerate(agents):
        name, round = agent.id, 1 + index // 10
        evidence: list[Evidence] = []
        store.put_candidate(agent)
        for task in map(str, range(VALIDATION + TRAIN)):
            split: Split = "validation" if int(task) < VALIDATION else "train"
            score = Score(value=draw.randrange(2))
            episode = blank.but(id=digest([name, task]), candidate=name, task=task, score=score)
            store.put_episode(episode)
            run.add_trial(episode, split, round, guided=False)
            if split == "train" and not score.value and len(evidence) < 32:
                evidence.append(Evidence(episode=episode.id, task=task, step=0, detail="No call."))
        fault = Fault(kind="no_call", module="action", evidence=tuple(evidence))
        events: list[Event] = [
            Born(candidate=name, parent=draw.choice(agents[:index]).id if index else None, edits=(edit,)),
            Diagnosed(candidate=name, episodes=64, failed=len(evidence), faults=(fault,)),
            *(Trained(parent=name, step=step, reward=draw.random(), figures={}) for step in range(10)),
        ]
        for event in events:
            run.add_entry(Entry(round=round, event=event))
    return run


async def time_requests(folder: Path, episode: str) -> dict[str, float]:
    seconds, began = {}, time.process_time()
    async with serve(folder, 0) as address, aiohttp.ClientSession(raise_for_status=True) as session:
        seconds["read the run"] = time.process_time() - began
        root = address.partition("#")[0]
        for label, path in [("page", ""), ("list", "episodes"), ("transcript", f"episodes/{episode}")]:
            began = time.process_time()
            async with session.get(root + path) as response:
                await response.read()
            seconds[f"then serve a {label}"] = time.process_time() - began
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, write_store(Path(folder)) as store:
        run = fill(store)
        names = [row.episode for row in run.trials()]
        began = time.process_time()
        for name in names:
            store.episode(name)
        peer = time.process_time() - began

        began = time.process_time()
        size = write_report(store, run).stat().st_size
        seconds = {"read every episode": peer, "write the report": time.process_time() - began}
        seconds |= asyncio.run(time_requests(store.folder, names[0]))
    print(f"{len(names):,} episodes; the report has {size / 1e6:.2f} MB. Processor time:")
    for label, taken in seconds.items():
        print(f"{label:26}{taken:7.3f} s {taken / peer:7.3f}x")


if __name__ == "__main__":
    main()
