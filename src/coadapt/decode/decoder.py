"""The base classes of decoders."""

from abc import abstractmethod
from typing import Annotated, ClassVar

from pydantic import Field

from coadapt.core.chat import Reply, Request
from coadapt.core.part import Part
from coadapt.core.record import derive_seed
from coadapt.decode.branches import Branches, DecodeContext

Count = Annotated[int, Field(ge=1, le=1024)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Decoder(Part):
    """Base class for decoders, which turn a request into one reply by searching or steering.

    A decoding method's file names its decoder and that decoder's default settings. The other keys of
    `[decoding]` override those settings.

    Example:
        ```python
        class Shortest(Decoder):
            n: int = 4

            async def __call__(self, branches):
                requests = [branches.request.but(seed=i, temperature=0.8) for i in range(self.n)]
                replies = [await branches.ask(request) for request in requests]
                return min(replies, key=lambda reply: len(reply.message.content))
        ```
    """

    local: ClassVar[bool] = False
    """Whether it needs a local model, to continue a reply token by token or to read logits or states."""
    needs_adapter: ClassVar[bool] = False
    """Whether it compares an adapter with the base model."""
    guided: ClassVar[bool] = False
    """Whether it uses a guide's rewards."""

    @property
    def needs_guide(self) -> bool:
        """Whether it uses a guide's rewards with its present settings."""
        return self.guided

    @property
    def files(self) -> tuple[str, ...]:
        """The project's files that it reads."""
        return ()

    def check(self, context: DecodeContext) -> None:
        """Raise `BadInput` for anything that would fail later. It is called before the first request."""

    @abstractmethod
    async def __call__(self, branches: Branches) -> Reply:
        """Decode one request.

        Args:
            branches: Holds the request, and samples, extends and scores candidate replies to it.

        Returns:
            The one reply that the agent receives.
        """
        ...


class SearchDecoder(Decoder):
    """Base class for decoders that compare several samples."""

    guided = True
    temperature: Positive = 0.8
    """If the request is greedy, the temperature of every sample but the first."""

    def nth(self, request: Request, index: int, step: object = None) -> Request:
        """The request for one branch. Branch 0 is the plain reply, so a search of width 1 changes nothing."""
        if index == 0:
            return request
        seed = derive_seed(request.seed, index, step)
        return request.but(seed=seed, temperature=request.temperature or self.temperature)
