"""The slot that every decoding recipe fills."""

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
    """Turns a request into one reply, through whatever `Branches` offers."""

    local: ClassVar[bool] = False
    """It continues a reply token by token, or reads logits or hidden states, as only the local engine can."""
    needs_adapter: ClassVar[bool] = False
    guided: ClassVar[bool] = False

    @property
    def needs_guide(self) -> bool:
        return self.guided

    @property
    def files(self) -> tuple[str, ...]:
        """Those of the project's files that it reads."""
        return ()

    def check(self, workshop: DecodeContext) -> None:
        """Raise `BadInput` now for anything that would fail later."""

    async def __call__(self, branches: Branches) -> Reply:
        raise NotImplementedError


class SearchDecoder(Decoder):
    """It compares samples. Under a greedy request, all but the first are drawn at `temperature`."""

    guided = True
    temperature: Positive = 0.8

    def nth(self, request: Request, index: int, step: object = None) -> Request:
        """The request for one branch. Branch 0 is the plain reply, so a search of width 1 changes nothing."""
        if index == 0:
            return request
        seed = derive_seed(request.seed, index, step)
        return request.but(seed=seed, temperature=request.temperature or self.temperature)
