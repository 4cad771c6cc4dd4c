"""Sends a program's request to the model that it names, if the project has one of that name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from coadapt.core.chat import Backend, Model, Reply, Request
from coadapt.models.hosted import HostedModel
from coadapt.models.relay import SideReply, SideRequest, relay_to


@dataclass(frozen=True)
class Routed:
    model: Model
    """Answers the requests that name none of `named`."""
    backend: Backend
    """The back end of `model`."""
    named: Mapping[str, HostedModel]

    async def __call__(self, request: Request, /) -> Reply:
        return await self.named.get(request.model, self.model)(request)

    async def relay(self, request: SideRequest, /) -> SideReply:
        original = request.original
        if (model := self.named.get(str(original.body.get("model")))) is None:
            return await relay_to(self.backend, request)
        body = original.body | {"model": model.endpoint.name}
        return await model.relay(replace(request, original=replace(original, body=body)))

    def is_hosted(self, request: Request) -> bool:
        return request.model in self.named or isinstance(self.backend, HostedModel)
