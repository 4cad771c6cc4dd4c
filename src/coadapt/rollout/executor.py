"""Run one trial: the agent, with its model behind the gateway and its tools behind the kernel."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Backend, Model, Request
from coadapt.core.dials import positions_of
from coadapt.core.embedding import Encoder, default_encoder
from coadapt.core.episode import Episode, Stop
from coadapt.core.errors import BadInput, BadRequest, CoadaptError, ContextOverflow, InputFlagged, Unsupported
from coadapt.core.kernel import Kernel
from coadapt.core.lab import Trial
from coadapt.decode import Decoders
from coadapt.environments.combined import Environments, World
from coadapt.rollout.controller import controller_of
from coadapt.rollout.gateway import Ended, Gateway, Limits, Restart
from coadapt.rollout.media import EpisodeMedia
from coadapt.rollout.routing import Routed
from coadapt.rollout.script import Scripted
from coadapt.rollout.turns import Agent, Turns
from coadapt.store.blobs import Blobs
from coadapt.teams.roles import Team
from coadapt_kernel.redaction import Secrets

ATTEMPTS = 3
"""How often one episode is started, if its agent asks for a restart."""
ABANDON_S = 1.0
"""How long a failed episode waits for the kernel to confirm its end."""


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
    named: Mapping[str, Backend] = field(default_factory=dict)
    """The models of `[models]`, by the names under which a program asks for them."""
    environments: Environments = field(default_factory=Environments)
    client: Callable[[Request], Request] | None = None
    """See `Gateway.client`."""
    encoder: Encoder = field(default_factory=default_encoder)
    team: Team = field(default_factory=dict)

    async def __call__(self, trial: Trial, name: str, seed: int) -> Episode:
        try:
            for _ in range(ATTEMPTS - 1):
                with suppress(Restart):
                    return await self._attempt(trial, name, seed)
            return await self._attempt(trial, name, seed)
        except BaseException:
            # The kernel keeps an episode's state and its tool worker until it is told that the episode ended.
            with suppress(CoadaptError, TimeoutError):
                async with asyncio.timeout(ABANDON_S):
                    await self.kernel.end(name)
            raise

    def backend_of(self, candidate: Candidate) -> Backend:
        return self.named[candidate.model] if candidate.model else self.backend

    def model_of(self, candidate: Candidate) -> Routed:
        backend = self.backend_of(candidate)
        weights = self.blobs.path(candidate.weights) if candidate.weights else None
        if self.decoders and not candidate.model:
            model = self.decoders.model(weights, candidate.decoding)
        else:
            model = backend.model(weights)
        # A request that names the candidate's own model gets its adapter too.
        named = {name: its for name, its in self.named.items() if not (weights and name == candidate.model)}
        routed = {asked: self.named[name] for asked, name in candidate.routes.items()}
        controller = controller_of(candidate.harness, self.named, self.blobs)
        return Routed(model, backend, named | routed, embedder=self.backend, controller=controller)

    async def _attempt(self, trial: Trial, name: str, seed: int) -> Episode:
        started, task = time.monotonic(), trial.task
        environments = self.environments.serving() if task.recorded else self.environments
        world = environments.open(self.kernel, trial, name, seed, self.team)
        observation = await world.reset()
        gateway = await self._gateway(trial, world, seed)
        turns, error = Turns(self.agent, gateway, world), ""
        stop: Stop = "answered"
        try:
            async with world.watch():
                await turns.take(trial, observation)
        except Ended as ended:
            stop, error = ended.stop, str(ended)
        except InputFlagged as flagged:
            stop, error = "flagged", str(flagged)
        except BadRequest as refusal:
            if (
                isinstance(refusal, Unsupported)
                and gateway.media.attach
                and task.all_media
                and not self.client
            ):
                raise BadInput(f"The media of task {task.id!r} cannot be sent. {refusal}") from None
            stop, error = "context_limit" if isinstance(refusal, ContextOverflow) else "crashed", str(refusal)
        episode = Episode(
            id=name,
            candidate=trial.candidate.id,
            task=task.id,
            seed=seed,
            steps=tuple(gateway.steps),
            held=tuple(gateway.held),
            answer=turns.answer,
            stop=stop,
            error=self.secrets.redact(error),
            refusal=gateway.refusal,
            mediation=self.agent.mediation,
            side_usage=gateway.side_usage,
        )
        if episode.mediation == "contained" and episode.tool_steps and not episode.ran_own_tools:
            episode = episode.but(mediation="mediated", by_program=True)
        return (await world.close(episode)).but(duration_s=time.monotonic() - started)

    async def _gateway(self, trial: Trial, world: World, seed: int) -> Gateway:
        task, candidate, ticket = trial.task, trial.candidate, world.tools.ticket
        # Training samples use no decoder, because a decoder's replies have no importance ratio.
        models = self.model_of(candidate.but(decoding={}) if trial.for_training else candidate)
        model: Model = Scripted(iter(trial.script), models) if trial.script else models
        # `serve` keeps nothing that its clients send.
        blobs, is_harness = None if self.client else self.blobs, self.agent.mediation == "mediated"
        media = EpisodeMedia(task, blobs, attach=is_harness, secrets=self.secrets)
        await media.keep(task.all_media)
        return Gateway(
            ticket.episode,
            model,
            self.kernel,
            ticket.declared,
            self.limits,
            seed,
            trial.temperature,
            media,
            self.secrets,
            models=models,
            client=self.client,
            tools=world.offered,
            workspace=world.tools.begun.workspace,
            encoder=self.encoder,
            team=self.team,
            dials=positions_of(candidate.dials, task.dials),
            pause_at=trial.window and len(trial.script) + trial.window,
        )
