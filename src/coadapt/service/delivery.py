"""Moves a running server from one agent to the next: after `improved`, a canary's trial, or `rollback`."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Model
from coadapt.core.errors import Refused
from coadapt.core.kernel import Kernel
from coadapt.core.record import JsonObject
from coadapt.project.choosing import short
from coadapt.project.value import Project
from coadapt.service.canary import LONGEST_DAYS, CanaryTest
from coadapt.service.metrics import Metrics
from coadapt.service.repeating import repeat
from coadapt.service.router import Router, Served
from coadapt.service.winners import (
    Agent,
    Winner,
    delivered_agent,
    finished_runs,
    last_run_number,
    latest_winner,
)
from coadapt.traffic.deliveries import Canary, Deliveries, change_deliveries, read_deliveries
from coadapt.traffic.log import open_log

LOOK_EVERY_S = 0.25

_RULINGS = {
    "better": "is kept, since it pleases users more",
    "worse": "is withdrawn, since it pleases users less",
    "undecided": f"is withdrawn, since {LONGEST_DAYS} days have not shown it to be better",
}
_NO_VIOLATIONS: JsonObject = {"violations": 0, "parent_violations": 0}

logger = logging.getLogger(__name__)


class Promotions:
    """This server's agents in its kernel's log, each promoted from the one before."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._name = kernel, f"server-{uuid.uuid4().hex}"
        self._current: str | None = None

    async def promote(self, candidate: Candidate, evidence: JsonObject = _NO_VIOLATIONS) -> None:
        if candidate.id != self._current:
            await self._kernel.admit(candidate, None)
            # The kernel takes an equal request for a repeat, and an agent may be promoted a second time.
            when = {"run": self._name, "asked_ns": str(time.time_ns())}
            await self._kernel.promote(candidate.id, self._current, evidence | when)
            self._current = candidate.id


class Deliverer:
    """Keeps a router in step with the journal of deliveries, and adds each new winner to that."""

    def __init__(
        self, project: Project, kernel: Kernel, model_of: Callable[[Candidate], Model], metrics: Metrics
    ) -> None:
        self._project, self._model_of, self._metrics = project, model_of, metrics
        self._router: Router = metrics.router
        self._promotions, self._versions = Promotions(kernel), project.versions()
        self._finished, self._journal = frozenset[str](), Deliveries()
        self._test: CanaryTest | None = None
        self._share: float | None = None
        self._one_at_a_time = asyncio.Lock()

    async def start(self, first: Agent, finished: frozenset[str], share: float | None) -> None:
        """Begin with `first`, which was chosen after these runs had finished. Later winners get `share`."""
        self._finished, self._share = finished, share
        await self._promotions.promote(first.candidate)
        journal = await self._change(lambda journal: journal.starting_with(first.delivery))
        self._journal = journal.but(canary=None)
        await self._follow(journal)

    async def keep_delivering(self) -> None:
        await repeat(self.step, LOOK_EVERY_S, "The server keeps its agent for now.")

    async def step(self) -> None:
        async with self._one_at_a_time:
            await self._follow(await asyncio.to_thread(read_deliveries, self._project.store))
            if new := await asyncio.to_thread(finished_runs, self._project) - self._finished:
                if winner := await asyncio.to_thread(latest_winner, self._project, new, self._versions):
                    await self._offer(winner)
                self._finished |= new
            if self._test:
                await self._judge(self._test)

    async def _offer(self, winner: Winner) -> None:
        (candidate, delivery), name = winner.agent, short(winner.agent.candidate.id)
        if winner.number <= self._journal.overrules or candidate.id == self._router.current.agent:
            return
        if winner.obstacle:
            logger.warning(f"Agent {name} is not taken up. {winner.obstacle}")
            return
        try:
            await self._promotions.promote(candidate, winner.evidence | {"share": self._share or 1})
        except Refused as refusal:
            logger.warning(f"Agent {name} is not taken up. {refusal}")
            await self._follow(await self._change(lambda journal: journal.overruling(winner.number)))
            return
        delivery = delivery.but(time_s=time.time())
        if self._share is None:
            await self._follow(await self._change(lambda journal: journal.moved_to(delivery)))
            return
        canary = Canary(
            delivery=delivery, share=self._share, feedback=await asyncio.to_thread(self._feedback)
        )
        await self._follow(
            await self._change(lambda journal: journal.but(canary=canary).overruling(winner.number))
        )

    async def _judge(self, test: CanaryTest) -> None:
        def rule() -> str | None:
            with open_log(self._project.store) as log:
                return test.ruling(log)

        def settle(journal: Deliveries) -> Deliveries:
            if journal.canary != test.canary:  # It was rolled back meanwhile.
                return journal
            if ruling != "better":
                return journal.but(canary=None)
            return journal.moved_to(test.canary.delivery).overruling(last_run_number(self._project))

        if ruling := await asyncio.to_thread(rule):
            journal, name = await self._change(settle), short(test.canary.delivery.agent)
            logger.info(f"Agent {name} {_RULINGS[ruling]}. {len(test.users):,} users gave feedback.")
            await self._follow(journal)

    async def _follow(self, journal: Deliveries) -> None:
        """Serve what `journal` says. Requests that are under way keep the agent that they have."""
        router, known, canary = self._router, self._journal, journal.canary
        if (journal.served, canary) != (known.served, known.canary) and journal.served:
            current = await self._agent(journal.served[-1].agent)
            on_trial = await self._agent(canary.delivery.agent) if canary else None
            await self._promotions.promote(on_trial or current)
            if current.id != router.current.agent:
                router.current = Served(current.id, self._model_of(current))
                self._metrics.changes.inc()
                logger.info(f"Now serving agent {short(current.id)}.")
            router.canary = Served(on_trial.id, self._model_of(on_trial)) if on_trial else None
            router.share, self._test = (canary.share, CanaryTest(canary)) if canary else (0.0, None)
            if on_trial:
                logger.info(f"Agent {short(on_trial.id)} is on trial with {router.share:.0%} of the users.")
        self._journal = journal

    async def _agent(self, name: str) -> Candidate:
        return await asyncio.to_thread(delivered_agent, self._project, name)

    async def _change(self, change: Callable[[Deliveries], Deliveries]) -> Deliveries:
        return await asyncio.to_thread(change_deliveries, self._project.store, change)

    def _feedback(self) -> int:
        with open_log(self._project.store) as log:
            return log.end().feedback
