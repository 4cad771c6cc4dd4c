"""Wraps a model back end with the decoders that a project names."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from coadapt.core.chat import Backend, Model, Reply, Request
from coadapt.core.errors import missing_extra
from coadapt.core.record import JsonObject, digest
from coadapt.decode.branches import Branches, DecodeContext, folder_or_name, steering_of
from coadapt.decode.decoder import Decoder
from coadapt.decode.recipe import read_decoder
from coadapt.decode.settings import Decoding, no_guide
from coadapt.models.hosted import CostLimit, Endpoint, HostedModel


class Decoders:
    """Gives a back end's models with a decoder on top.

    Every method that `settings` names is checked on construction, so one that cannot work is refused before
    any request.
    """

    def __init__(
        self,
        backend: Backend,
        settings: Decoding,
        root: Path = Path(),
        judge: Backend | None = None,
        corrector: Backend | None = None,
    ) -> None:
        self.context = DecodeContext(backend, root, steering_of(backend), judge, corrector)
        self._guides = settings.guides(root)
        self._decoders: dict[str, Decoder] = {}
        for decoding in settings.named:
            self._decoder(decoding)
        self.context.rewards = [(guide.open(self.context), guide.weight) for guide in self._guides]

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        backend: Backend,
        settings: Decoding,
        root: Path = Path(),
        judge: Backend | None = None,
        cost_limit: CostLimit | None = None,
    ) -> AsyncIterator[Self]:
        """Like the constructor, but also starts and stops the corrector model that `settings` names."""
        async with AsyncExitStack() as stack:
            corrector: Backend | None = None
            if isinstance(settings.corrector, Endpoint):
                corrector = await stack.enter_async_context(HostedModel(settings.corrector, cost_limit))
            elif settings.corrector:
                if not all(map(find_spec, ("torch", "transformers", "llguidance"))):
                    raise missing_extra("train", "A local corrector")
                from coadapt.models.local.engine import LocalEngine
                from coadapt.models.local.network import Network

                network = Network.load(folder_or_name(root, settings.corrector))
                corrector = await stack.enter_async_context(aclosing(LocalEngine(network)))
            yield cls(backend, settings, root, judge, corrector)

    @property
    def backends(self) -> dict[str, Backend]:
        """The back ends that were started only for decoding, so that their requests can be counted."""
        return {"corrector": self.context.corrector} if self.context.corrector else {}

    def model(self, weights: Path | None, decoding: JsonObject) -> Model:
        """The model with this adapter and this `Candidate.decoding`. An empty one means plain sampling."""
        if not decoding:
            return self.context.backend.model(weights)
        return partial(self._answer, weights, self._decoder(decoding))

    def needs_adapter(self, decoding: JsonObject) -> bool:
        """Whether the decoder, or every guide that it uses, compares an adapter with the base model."""
        decoder = self._decoder(decoding)
        return decoder.needs_adapter or (decoder.needs_guide and all(g.needs_adapter for g in self._guides))

    def _decoder(self, decoding: JsonObject) -> Decoder:
        if (key := digest(decoding)) not in self._decoders:
            decoder = read_decoder(decoding, self.context.root, local=self.context.steering is not None)
            if decoder.needs_guide and not self._guides:
                raise no_guide(decoding)
            decoder.check(self.context)
            self._decoders[key] = decoder
        return self._decoders[key]

    async def _answer(self, weights: Path | None, decoder: Decoder, request: Request, /) -> Reply:
        # No branch's log-probabilities are those of the decoder's own distribution, so none are reported.
        # The room to think is settled here, so that it does not depend on the length of a block.
        steering = self.context.steering
        request = steering.engine.accepted(request) if steering else request.translated()
        branches = Branches(self.context, weights, request.but(top_logprobs=None, on_text=None))
        reply = await decoder(branches)
        return reply.but(usage=branches.usage, tokens=reply.tokens and reply.tokens.but(shaped=True))
