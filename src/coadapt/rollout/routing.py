"""Sends a program's request to the model that it names, if the project has one of that name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from coadapt.core.candidate import CONTROLLER
from coadapt.core.chat import Backend, Model, Reply, Request
from coadapt.core.dials import statement
from coadapt.core.overlay import Overlay
from coadapt.models.hosted import HostedModel
from coadapt.models.relay import SideReply, SideRequest, relay_to
from coadapt.rollout.overlay import apply_overlay
from coadapt.teams.roles import Team


@dataclass(frozen=True)
class Routed:
    model: Model
    """Answers the requests that name none of `named`."""
    backend: Backend
    """The back end of `model`."""
    named: Mapping[str, Backend]
    embedder: Backend | None = None
    """Gets the requests for embeddings in place of `backend`. Vectors must not change with the agent."""
    controller: Model | None = None
    """The harness's trained controller, if it has one."""

    async def __call__(self, request: Request, /) -> Reply:
        if self.controller and request.model == CONTROLLER:
            return await self.controller(request)
        backend = self.named.get(request.model)
        return await (backend.model() if backend else self.model)(request)

    async def relay(self, request: SideRequest, /) -> SideReply:
        original = request.original
        backend = self.named.get(str(original.body.get("model")))
        if isinstance(backend, HostedModel):
            body = original.body | {"model": backend.endpoint.name}
            return await backend.relay(replace(request, original=replace(original, body=body)))
        embedder = self.embedder if request.route == "/embeddings" else None
        return await relay_to(backend or embedder or self.backend, request)

    def is_hosted(self, request: Request) -> bool:
        return isinstance(self.named.get(request.model, self.backend), HostedModel)


def attributed(request: Request, team: Team, role: str, dials: dict[str, float]) -> Request:
    """`request` with its role, that role's model, and the dials. A program names a role as its model."""
    if role := role or (request.model if request.model in team else ""):
        request = request.but(role=role, model=team[role].model or "")
    return (
        apply_overlay(request, Overlay(instructions=statement(dials))).but(dials=dials) if dials else request
    )
