"""Run one trial: the agent, with its model behind the gateway and its tools behind the kernel."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Backend, Model, Request
from coadapt.core.episode import Episode, Mediation, Stop
from coadapt.core.errors import BadInput, BadRequest, CoadaptError, ContextOverflow, InputFlagged, Unsupported
from coadapt.core.kernel import Kernel, Ticket
from coadapt.core.lab import Trial
from coadapt.core.reasoning import split_reasoning
from coadapt.decode import Decoders
from coadapt.models.hosted import HostedModel
from coadapt.rollout.gateway import Ended, Gateway, Limits
from coadapt.rollout.media import EpisodeMedia
from coadapt.rollout.routing import Routed
from coadapt.rollout.script import Scripted
from coadapt.store.blobs import Blobs
from coadapt_kernel.redaction import Secrets

ABANDON_S = 1.0
"""How long a failed episode waits for the kernel to confirm its end."""


class Agent(Protocol):
    """An agent of any kind. It turns a task into an answer, and reaches the model through the gateway."""

    @property
    def mediation(self) -> Mediation: ...

    async def solve(self, trial: Trial, gateway: Gateway, /) -> str:
        """Return the answer. Raises `Ended` if the agent crashes or reaches a limit."""
        ...


@dataclass(frozen=True)
class Executor:
    """Runs a trial, and returns its unscored episode.

    If the agent crashes or reaches a limit, the episode records that. A failure that is not the agent's is
    raised.
    """

    agent: Agent
    backend: Backend
    kernel: Kernel
    blobs: Blobs
    limits: Limits
    decoders: Decoders | None = None
    secrets: Secrets = field(default_factory=Secrets)
    named: Mapping[str, HostedModel] = field(default_factory=dict)
    """The models of `[models]`, by the names under which a program asks for them."""
    client: Callable[[Request], Request] | None = None
    """See `Gateway.client`."""

    async def __call__(self, trial: Trial, name: str, seed: int) -> Episode:
        try:
            return await self._attempt(trial, name, seed)
        except BaseException:
            # The kernel keeps an episode's state and its tool worker until it is told that the episode ended.
            with suppress(CoadaptError, TimeoutError):
                async with asyncio.timeout(ABANDON_S):
                    await self.kernel.end(name)
            raise

    def model_of(self, candidate: Candidate) -> Routed:
        weights = self.blobs.path(candidate.weights) if candidate.weights else None
        model = (
            self.decoders.model(weights, candidate.decoding) if self.decoders else self.backend.model(weights)
        )
        return Routed(model, self.backend, self.named)

    async def _attempt(self, trial: Trial, name: str, seed: int) -> Episode:
        started, task, candidate = time.monotonic(), trial.task, trial.candidate
        implemented = {tool.name for tool in self.kernel.tools}
        declared = tuple(tool for tool in task.tools if tool.name not in implemented)
        await self.kernel.begin(
            Ticket(
                episode=name, candidate=candidate.id, request=task.input, declared=declared, setup=task.setup
            )
        )
        # Training samples use no decoder, because a decoder's replies have no importance ratio.
        models = self.model_of(candidate.but(decoding={}) if trial.for_training else candidate)
        model: Model = Scripted(iter(trial.script), models) if trial.script else models
        # `serve` keeps nothing that its clients send.
        blobs, is_harness = None if self.client else self.blobs, self.agent.mediation == "mediated"
        media = EpisodeMedia(task, blobs, attach=is_harness, secrets=self.secrets)
        await media.keep(task.all_media)
        gateway = Gateway(
            name,
            model,
            self.kernel,
            declared,
            self.limits,
            seed,
            trial.temperature,
            media,
            self.secrets,
            models=models,
            client=self.client,
        )
        stop: Stop = "answered"
        answer = error = ""
        try:
            answer = await self.agent.solve(trial, gateway)
        except Ended as ended:
            stop, error = ended.stop, str(ended)
        except InputFlagged as flagged:
            stop, error = "flagged", str(flagged)
        except BadRequest as refusal:
            if isinstance(refusal, Unsupported) and is_harness and task.all_media and not self.client:
                raise BadInput(f"The media of task {task.id!r} cannot be sent. {refusal}") from None
            stop, error = "context_limit" if isinstance(refusal, ContextOverflow) else "crashed", str(refusal)
        return Episode(
            id=name,
            candidate=candidate.id,
            task=task.id,
            seed=seed,
            steps=tuple(gateway.steps),
            # A program that is passed a reply as it came may print the reasoning with the answer.
            answer=self.secrets.redact(split_reasoning(answer)[1]),
            stop=stop,
            error=self.secrets.redact(error),
            refusal=gateway.refusal,
            state=await self.kernel.end(name),
            mediation=self.agent.mediation,
            duration_s=time.monotonic() - started,
            side_usage=gateway.side_usage,
        )
