"""One request being decoded: all that a decoder may do, and the count of what that costs."""

import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from coadapt.core.chat import Backend, Model, Reply, Request, Tokens, Usage
from coadapt.core.concurrency import in_parallel
from coadapt.core.errors import BadInput
from coadapt.decode.texts import written

if TYPE_CHECKING:
    from coadapt.models.local.steering import Steering

T = TypeVar("T")
Ids = tuple[int, ...]
Floats = NDArray[np.floating[Any]]
ReplyScorer = Callable[["Branches", Sequence[Reply]], Awaitable[Sequence[float]]]
"""A guide, ready for use: a number for each reply, finished or not."""

_AT_ONCE = 256


@dataclass
class DecodeContext:
    """What all requests share. `rewards` has each guide with its weight."""

    backend: Backend
    root: Path
    steering: "Steering | None" = None
    judge: Backend | None = None
    corrector: Backend | None = None
    rewards: Sequence[tuple[ReplyScorer, float]] = ()
    _files: dict[tuple[object, str], Any] = field(default_factory=dict)

    @property
    def engine(self) -> "Steering":
        if self.steering is None:
            raise BadInput("This needs a local model, which is a [model] with no `url`.")
        return self.steering

    def read(self, reader: Callable[[Path], T], name: str) -> T:
        """What `reader` makes of one of the project's files, which is read once."""
        if (reader, name) not in self._files:
            self._files[reader, name] = reader(self.root / Path(name).expanduser())
        result: T = self._files[reader, name]
        return result


class Branches:
    """Nothing here reaches a tool, a scorer or a reference: only the winner's calls are ever run."""

    def __init__(self, workshop: DecodeContext, weights: Path | None, request: Request) -> None:
        self.workshop, self.weights, self.request = workshop, weights, request
        self.usage = Usage()
        self.random = random.Random(f"decoder {request.seed}")
        self.logp: dict[tuple[Path | None, Ids], float] = {}
        """The log-probability of the last of some tokens of a reply, under some weights, once it is known."""
        self._scored: dict[tuple[str, Ids], list[float]] = {}

    async def ask(self, request: Request, model: Model | None = None) -> Reply:
        """A whole reply, from the model that is being decoded unless another is given."""
        return self.charged(await (model or self.workshop.backend.model(self.weights))(request))

    async def extend(self, request: Request, begun: Ids, more: int | None = None, **how: Any) -> Reply:
        """The reply that starts with the tokens `begun`, up to `more` tokens on. See `Branch` for `how`."""
        if more is not None:
            request = request.but(max_tokens=min(len(begun) + more, request.max_tokens))
        return self.charged(await self.workshop.engine.branch(self.weights, request, begun=begun, **how))

    def charged(self, reply: Reply) -> Reply:
        self.usage += reply.usage
        return reply

    def finished(self, draft: Reply) -> bool:
        """Whether a draft has ended, or has met the request's own limit and not merely that of a block."""
        tokens = tokens_of(draft)
        room = self.workshop.engine.network.context - len(tokens.prompt)
        return draft.finish != "length" or len(tokens.reply) >= min(self.request.max_tokens, room)

    async def objectives(self, replies: Sequence[Reply]) -> Floats:
        """Each guide's reward times its weight, as [reply, guide]. Equal replies are scored once."""
        keys = [(written(reply.message), reply.tokens.reply if reply.tokens else ()) for reply in replies]
        if fresh := {key: reply for key, reply in zip(keys, replies, strict=True) if key not in self._scored}:
            columns = [
                [weight * value for value in await reward(self, list(fresh.values()))]
                for reward, weight in self.workshop.rewards
            ]
            self._scored |= {key: [column[row] for column in columns] for row, key in enumerate(fresh)}
        return np.array([self._scored[key] for key in keys])

    async def rewards(self, replies: Sequence[Reply]) -> Floats:
        """The weighted sum over the guides, for each reply."""
        total: Floats = (await self.objectives(replies)).sum(axis=1)
        return total


async def together(jobs: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Run the jobs side by side, so that the engine batches them."""
    return await in_parallel(lambda job: job(), list(jobs), _AT_ONCE)


def tokens_of(reply: Reply) -> Tokens:
    if reply.tokens is None:
        raise TypeError("a reply from the local engine has tokens")
    return reply.tokens
