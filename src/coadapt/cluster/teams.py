"""Learners whose updates run on the cluster. The driver keeps their files, so any team can do the next."""

import asyncio
import logging
import secrets
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from coadapt.cluster.bundle import Blob, FileBundle
from coadapt.cluster.resources import TRAINER_GPU, ClusterResources
from coadapt.cluster.trainer import Learned, LearnerFactory, TrainerGroup, UpdateJob
from coadapt.core.errors import BadInput, CoadaptError, Outage

if TYPE_CHECKING:
    from coadapt.training.learner import Groups
    from coadapt.training.update import Update

USUAL_TEAM = 8
"""An update has some dozens of episodes, which more trainers would only wait for."""
ATTEMPTS = 3
LEAVE_S = 30.0

logger = logging.getLogger(__name__)

UpdateResult = tuple["Update", tuple[bytes, bytes] | None]


class _Team:
    def __init__(self, config: dict[str, object], size: int, resources: ClusterResources) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.chain = ""
        actor: Any = ray.remote(TrainerGroup)
        coach = self._coach = actor.options(num_cpus=0, scheduling_strategy=here).remote()
        config = config | {"threads": resources.threads(max(size, len(resources)))}
        self._fit = coach.fit.remote(config, size, resources.resources(TRAINER_GPU))

    async def update(self, job: UpdateJob) -> UpdateResult:
        """Raises `RayError` where a member is lost."""
        self.chain = job.chain
        answer = asyncio.ensure_future(self._coach.update.remote([ray.put(job)]))
        failure = asyncio.ensure_future(self._fit)
        try:
            await asyncio.wait([answer, failure], return_when=asyncio.FIRST_COMPLETED)
            learned: Learned | CoadaptError = (answer if answer.done() else failure).result()
        finally:
            answer.cancel()
            failure.cancel()
        if isinstance(learned, CoadaptError):
            raise learned
        if learned.files is None:
            return learned.update, None
        weights, state = [await asyncio.to_thread(blob.read) for blob in learned.files]
        return learned.update, (weights, state)

    async def disband(self, patience_s: float = LEAVE_S) -> None:
        """Given the time, Ray Train clears up after itself and the members remove their folders."""
        try:
            self._coach.dismiss.remote()
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._fit, patience_s)
        finally:
            ray.kill(self._coach)


class Teams:
    """As many teams as the cluster has places for. One is formed only when all the others are busy."""

    def __init__(
        self, bundle: FileBundle, workshop: LearnerFactory, size: int | None, resources: ClusterResources
    ) -> None:
        self._config: dict[str, object] = {"parcel": bundle, "workshop": workshop}
        self._size, self._on_gpus = size or min(len(resources), USUAL_TEAM), bool(resources.gpus)
        if resources.gpus and self._size > resources.gpus:
            raise BadInput(f"[cluster] asks for {size} trainers, and has {resources.gpus} GPUs. Lower it.")
        self._turns = asyncio.Semaphore(max(len(resources) // self._size, 1))
        self._idle: list[_Team] = []

    async def update(self, job: UpdateJob) -> UpdateResult:
        async with self._turns:
            for _ in range(ATTEMPTS):
                team = self._team(job.chain)
                try:
                    result = await team.update(job)
                except RayError as error:
                    await team.disband()
                    cause = str(error).strip().rpartition("\n")[2]
                    logger.warning(f"A team of trainers is lost, and another repeats its update. {cause}")
                except BaseException as error:
                    await team.disband(LEAVE_S if isinstance(error, CoadaptError) else 0)
                    raise
                else:
                    self._idle.append(team)
                    return result
        raise Outage(f"{ATTEMPTS} teams of trainers failed at one update. {cause} Try a lower `memory_gb`.")

    async def aclose(self) -> None:
        await asyncio.gather(*(team.disband() for team in self._idle))

    def _team(self, chain: str) -> _Team:
        if self._idle:
            self._idle.sort(key=lambda team: team.chain == chain)
            return self._idle.pop()
        resources = ClusterResources.now(self._on_gpus)
        return _Team(self._config, min(self._size, resources.gpus or self._size), resources)


class RemoteLearner:
    """A `Learner` as the improver uses one. `course` tells the workshop which recipe to follow."""

    def __init__(
        self, teams: Teams, course: object, *, seed: int, weights: Path | None, state: Path | None
    ) -> None:
        self._teams, self._course, self._seed = teams, course, seed
        self._weights, self._state = (path.read_bytes() if path else b"" for path in (weights, state))
        self._chain, self._count = secrets.token_hex(8), 0

    async def update(self, groups: "Groups") -> "Update":
        weights, state = (Blob.of(content) if content else None for content in (self._weights, self._state))
        job = UpdateJob(self._course, self._seed, weights, state, groups, self._chain, self._count)
        update, files = await self._teams.update(job)
        self._count += 1
        if files:
            self._weights, self._state = files
        return update

    def weights(self) -> bytes:
        return self._weights

    def state(self) -> bytes:
        return self._state
