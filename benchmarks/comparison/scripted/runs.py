"""One system in one world with one seed, as a curve of true scores."""

import io
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal

import coadapt
from coadapt.core.chat import Message, Reply, Request
from coadapt.core.record import Record, digest
from comparison import with_coadapt
from comparison.arena import GRACE, PROMPT, Agent, Arena, Handover
from comparison.cells import peer, stored, version
from comparison.loopback import as_model, serve
from comparison.scripted.harness import respond, solver
from comparison.scripted.invoices import Code, Pair
from comparison.scripted.proposer import Proposer
from comparison.scripted.routing import Noisy, Rules
from comparison.scripted.world import World

WORLDS: dict[str, type[World]] = {"rules": Rules, "pair": Pair, "code": Code, "noisy": Noisy}

Settings = dict[str, Any]


class Curve(Record):
    points: tuple[tuple[int, float], ...]
    """The episodes spent, and the true score of the agent that would be handed over from then on."""
    episodes: int
    requests: int

    @property
    def final(self) -> float:
        return self.points[-1][1]

    @property
    def first_at(self) -> int:
        """The episodes at which it first has its final score."""
        return self.reaches(self.final) or 0

    def reaches(self, score: float) -> int | None:
        """The episodes at which it first has this score."""
        return next((episodes for episodes, its in self.points if its >= score), None)


@cache
def world_of(name: str, seed: int) -> World:
    return WORLDS[name](seed)


@dataclass(frozen=True)
class Runs:
    """Curves are stored under a hash of the code behind them, so a change to coadapt reruns only its own."""

    work: Path
    budget: int

    def peer(self, name: str, seed: int, settings: Settings) -> Curve:
        """`settings` has the `package`, its function as `use`, and that function's arguments."""
        path = self._path(name, seed, [self.budget, settings])
        curve = stored(path, Curve, partial(run_peer, world_of(name, seed), self.budget, **settings))
        return curve.but(points=tuple(point for point in curve.points if point[0] <= GRACE * self.budget))

    def ours(self, name: str, seed: int, budget: int, on_harness: bool) -> Curve:
        path = self._path(name, seed, [budget, on_harness, _coadapt_version()])
        return stored(
            path, Curve, partial(run_harness if on_harness else run_function, world_of(name, seed), budget)
        )

    def _path(self, name: str, seed: int, key: object) -> Path:
        return self.work / "worlds" / _own_version() / f"{name}-{seed}-{digest(key)[:12]}.json"


def run_peer(world: World, budget: int, package: str, use: str, **settings: Any) -> Curve:
    proposer = getattr(Proposer(world), f"for_{package}")
    arena = Arena(world.splits, world.start, world.run, proposer, budget, world.seed, world.misjudged > 0)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # DSPy's progress bars
        handovers = getattr(peer(package), use)(arena, **settings)
    return Curve(
        points=_points(world, handovers, world.true_score), episodes=arena.spent, requests=arena.requests
    )


def run_function(world: World, budget: int) -> Curve:
    """The agent is a function, so only the proposer writes edits."""
    requests = []

    def propose(request: coadapt.EditRequest) -> dict[str, str]:
        requests.append(request.seed)
        return Proposer(world).edit(request, request.files)

    with tempfile.TemporaryDirectory() as folder:
        search = with_coadapt.evolve(
            Path(folder),
            world.splits,
            agent=lambda text, files: world.reply(files, text),
            editable=world.start,
            proposer=propose,
            **_common(world, budget),
        )
    points = _points(world, search.handovers, world.true_score)
    return Curve(points=points, episodes=search.episodes, requests=len(requests))


def run_harness(world: World, budget: int) -> Curve:
    """The agent is the seed harness with a hosted model, so the remedy library competes for the budget."""
    requests = []

    async def model(request: Request, /) -> Reply:
        return Reply(message=Message(role="assistant", content=respond(world, request.messages)))

    def propose(messages: Sequence[Message]) -> str:
        requests.append(messages)
        return Proposer(world).for_harness(messages)

    with (
        tempfile.TemporaryDirectory() as folder,
        start_blocking_portal() as portal,
        serve(portal, {"agent": model, "proposer": as_model(propose)}) as url,
    ):
        harness = with_coadapt.write_harness(Path(folder), world.start[PROMPT])
        models = {"model": {"name": "agent", "url": url}, "proposer": {"name": "proposer", "url": url}}
        search = with_coadapt.evolve(
            Path(folder), world.splits, harness=harness, **models, **_common(world, budget)
        )
    points = _points(world, search.handovers, lambda agent: world.expected(solver(world, agent.files)))
    return Curve(points=points, episodes=search.episodes, requests=len(requests))


def _common(world: World, budget: int) -> Settings:
    def score(task: coadapt.Task, episode: coadapt.Episode) -> coadapt.Score:
        outcome = world.judge(task.input, episode.answer, (episode.candidate, task.id, episode.seed))
        return coadapt.Score(value=outcome.score, feedback=outcome.feedback)

    return {"scorer": score, "budget": {"episodes": budget}, "seed": world.seed}


def _points(
    world: World, handovers: list[Handover], true_score: Callable[[Agent], float]
) -> tuple[tuple[int, float], ...]:
    true_score = cache(true_score)
    return (
        (0, world.true_score(Agent.of(world.start))),
        *((at, true_score(agent)) for at, agent in handovers),
    )


@cache
def _own_version() -> str:
    here = Path(__file__).parent
    scripted = [
        here / f"{name}.py" for name in ("world", "routing", "invoices", "proposer", "harness", "runs")
    ]
    return version([*scripted, here.parent / "arena.py", *here.parent.glob("with_*.py")])


@cache
def _coadapt_version() -> str:
    source = Path(coadapt.__file__).parent
    folders = (source, source.with_name("coadapt_guest"))
    return version(
        path for folder in folders for kind in ("py", "md", "toml") for path in folder.rglob(f"*.{kind}")
    )
