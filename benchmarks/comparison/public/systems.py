"""How each system runs on one task set."""

import asyncio
import json
import shutil
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from anyio.from_thread import BlockingPortal

import coadapt
from coadapt.core.chat import Model
from coadapt.core.episode import Episode, Scorer
from coadapt.core.task import Task
from coadapt.loop.recipe import SearchSettings
from coadapt.rollout.sandbox import HarnessSandbox
from coadapt.taskset import Splits
from comparison import with_coadapt
from comparison.arena import GRACE, PROMPT, Agent, Arena, Attempt, Outcome
from comparison.cells import peer
from comparison.public import program
from comparison.public.agent import request_of
from comparison.public.design import REPLY_TOKENS, THREADS, Cell, Design
from comparison.public.relay import Relay
from comparison.public.sets import TaskSet

Settings = dict[str, Any]

NEIGHBOURS = 8
WAIT_S = 30 * 86_400
"""coadapt's time limit for a request. A relay's reply may take any time."""
GREEDY_GEPA = {"candidate_selection_strategy": "current_best", "cache_evaluation": True}
"""With a minibatch of 128, the best of the grid by `peers.py tune --worlds noisy --episodes 400`.

That budget then pays for one proposal, so a minibatch of 32 runs too.
"""


@dataclass(frozen=True)
class Contest:
    """All that the systems share on one task set."""

    task_set: TaskSet
    splits: Splits
    design: Design
    portal: BlockingPortal
    model: Model
    scorer: Scorer
    sandbox: HarnessSandbox
    url: str
    """Where coadapt finds the same model, and its proposer under the name of its cell's folder."""
    as_code: bool = False

    @property
    def start(self) -> Agent:
        return Agent.of(
            program.start(self.task_set.prompt) if self.as_code else {PROMPT: self.task_set.prompt}
        )

    def run(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        async def together() -> list[Outcome]:
            return await asyncio.gather(*map(self._episode, attempts))

        return self.portal.call(together)

    def arena(self, relay: Relay) -> Arena:
        return Arena(self.splits, self.start.files, self.run, relay, self.design.episodes, 0, threads=THREADS)

    def score(self, agent_for: Callable[[Task], Agent], tasks: Sequence[Task]) -> dict[str, float]:
        outcomes = self.run([Attempt(agent_for(task), task) for task in tasks])
        return {task.id: outcome.score for task, outcome in zip(tasks, outcomes, strict=True)}

    async def _episode(self, attempt: Attempt) -> Outcome:
        task = attempt.task
        if code := attempt.agent.files.get(program.PROGRAM):
            answer, error = await program.run(code, task.input, self.model, self.sandbox)
        else:
            reply = await self.model(request_of(attempt.agent, task.input))
            answer, error = reply.message.content.strip(), ""
        score = await self.scorer(
            task, Episode(id=task.id, candidate="", task=task.id, seed=0, answer=answer)
        )
        return Outcome(answer, score.value, error or score.feedback)


def start(contest: Contest, relay: Relay, folder: Path) -> Cell:
    scores = contest.score(lambda _: contest.start, contest.splits.test)
    return Cell(scores=scores, episodes=0, requests=0, chosen=contest.task_set.prompt)


def search(package: str, use: str, contest: Contest, relay: Relay, folder: Path, **settings: Any) -> Cell:
    arena = contest.arena(relay)
    found = getattr(peer(package), use)(arena, **settings)
    agent = [contest.start, *(its for at, its in found if at <= GRACE * arena.budget)][-1]
    episodes, chosen = arena.spent, f"{len(agent.examples)} examples, and: {''.join(agent.files.values())}"
    scores = contest.score(lambda _: agent, contest.splits.test)
    return Cell(scores=scores, episodes=episodes, requests=relay.requests, chosen=chosen)


def gepa_on_code(contest: Contest, relay: Relay, folder: Path, **settings: Any) -> Cell:
    template = program.reflection_template(contest.design.model)
    contest = replace(contest, as_code=True)
    return search("gepa", "optimise", contest, relay, folder, reflection_prompt_template=template, **settings)


def nearest(contest: Contest, relay: Relay, folder: Path) -> Cell:
    from comparison.public.embedding import embedder

    agent_for = peer("dspy").nearest(contest.arena(relay), embedder(), NEIGHBOURS)
    scores = contest.score(agent_for, contest.splits.test)
    return Cell(scores=scores, episodes=0, requests=0, chosen=f"The {NEIGHBOURS} nearest examples.")


def ours(set_up: Callable[[Contest, Path], Settings], contest: Contest, relay: Relay, folder: Path) -> Cell:
    """The winner is scored whatever the verdict, since falling back to the start would use the test."""
    folder.mkdir(parents=True, exist_ok=True)
    if (own := Path(__file__).with_name(contest.task_set.scorer.partition(":")[0])).is_file():
        shutil.copy(own, folder)
    result, episodes, _ = with_coadapt.evolve(
        folder,
        contest.splits,
        scorer=contest.task_set.scorer,
        proposer={"name": folder.name, "url": contest.url, "timeout_s": WAIT_S},
        budget={"episodes": contest.design.episodes},
        **set_up(contest, folder),
    )
    rows = map(json.loads, coadapt.episodes(folder))
    tested = [row for row in rows if row["split"] == "test" and row["candidate"] == result.winner]
    edits = [edit.name for born in coadapt.status(folder).lineage for edit in born.edits]
    return Cell(
        scores={row["task"]: row["score"]["value"] for row in tested},
        episodes=episodes,
        requests=relay.requests,
        chosen=", ".join(edits) or "The start.",
    )


def _harness(contest: Contest, folder: Path) -> Settings:
    return {
        "harness": with_coadapt.write_harness(folder, contest.task_set.prompt, max_tokens=REPLY_TOKENS),
        "model": {"name": contest.design.model, "url": contest.url, "timeout_s": WAIT_S},
        "limits": {"model_calls": 1, "reply_tokens": REPLY_TOKENS},
    }


def _without_remedies(contest: Contest, folder: Path) -> Settings:
    recipe = tomllib.loads((files("coadapt") / f"methods/harness/{SearchSettings().method}.toml").read_text())
    proposers = [part for part in recipe["proposers"] if part != "remedies"]
    return _harness(contest, folder) | {"search": {"proposers": proposers}}


def _prompt_alone(contest: Contest, folder: Path) -> Settings:
    """It may edit just what GEPA may."""

    def agent(text: str, files: dict[str, str]) -> str:
        return contest.portal.call(contest.model, request_of(Agent.of(files), text)).message.content.strip()

    return {"agent": agent, "editable": contest.start.files}


OURS = {
    "coadapt": partial(ours, _harness),
    "coadapt-no-remedies": partial(ours, _without_remedies),
    "coadapt-prompt": partial(ours, _prompt_alone),
}
PEERS: dict[str, Callable[[Contest, Relay, Path], Cell]] = {
    "gepa": partial(search, "gepa", "optimise"),
    "gepa-32": partial(
        search, "gepa", "optimise", reflection_minibatch_size=32, validation=32, **GREEDY_GEPA
    ),
    "gepa-128": partial(search, "gepa", "optimise", reflection_minibatch_size=128, **GREEDY_GEPA),
    "gepa-code-32": partial(gepa_on_code, reflection_minibatch_size=32, validation=32, **GREEDY_GEPA),
    "gepa-code-128": partial(gepa_on_code, reflection_minibatch_size=128, **GREEDY_GEPA),
    "dspy-knn": nearest,
    "dspy-mipro": partial(search, "dspy", "mipro", candidates=4, view=150),
    "dspy-random-search": partial(search, "dspy", "random_search"),
    "dspy-infer-rules": partial(search, "dspy", "infer_rules"),
}
SYSTEMS = {"start": start, **PEERS, **OURS}
