"""The operations that a decoder may use on one request, and the count of the tokens that they cost."""

import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from coadapt.core.asking import Asker
from coadapt.core.chat import Backend, Model, Reply, Request, Tokens, Usage
from coadapt.core.concurrency import in_parallel
from coadapt.core.embedding import Encoder
from coadapt.core.errors import BadInput
from coadapt.decode.texts import written

if TYPE_CHECKING:
    from coadapt.models.local.branch import Weights
    from coadapt.models.local.steering import Steering

T = TypeVar("T")
Ids = tuple[int, ...]
Floats = NDArray[np.floating[Any]]
ReplyScorer = Callable[["Branches", Sequence[Reply]], Awaitable[Sequence[float]]]
"""An opened guide: it returns a reward for each reply, finished or not."""

_AT_ONCE = 256


@dataclass
class DecodeContext:
    """The models, guides and files that all requests share."""

    backend: Backend
    root: Path
    steering: "Steering | None" = None
    judge: Backend | None = None
    corrector: Backend | None = None
    rewards: Sequence[tuple[ReplyScorer, float]] = ()
    """Each guide, with its weight."""
    encoder: Encoder | None = None
    """The project's embedding model, if it names one."""
    _files: dict[tuple[object, str], Any] = field(default_factory=dict)

    @property
    def engine(self) -> "Steering":
        """Token-level access to the local model. Raises `BadInput` for a hosted one."""
        if self.steering is None:
            raise BadInput("This needs a local model, which is a [model] with no `url`.")
        return self.steering

    @cached_property
    def companion(self) -> "Steering":
        """Token-level access to the corrector. Raises `BadInput` unless that is a local model."""
        if not (steering := steering_of(self.corrector)):
            raise BadInput(
                "This method needs a local `corrector` under [decoding]. `coadapt fit guide` trains one."
            )
        return steering

    def read(self, reader: Callable[[Path], T], name: str) -> T:
        """The result of `reader` on one of the project's files. It is cached, so the file is read once."""
        if (reader, name) not in self._files:
            self._files[reader, name] = reader(self.root / Path(name).expanduser())
        result: T = self._files[reader, name]
        return result

    def load(self, kind: Callable[..., T], name: str, *more: object) -> T:
        """A model, from a folder of the project or else by its name. It is cached, so it is loaded once."""
        if (kind, name) not in self._files:
            self._files[kind, name] = kind(folder_or_name(self.root, name), *more)
        model: T = self._files[kind, name]
        return model


class Branches:
    """Samples, extends and scores candidate replies to one request, and adds up their usage.

    It has no access to tools, the scorer or references. Only the calls in the reply that the decoder returns
    are ever run.
    """

    def __init__(self, context: DecodeContext, weights: Path | None, request: Request) -> None:
        self.context, self.weights, self.request = context, weights, request
        self.usage = Usage()
        self.random = random.Random(f"decoder {request.seed}")
        self.logp: dict[tuple[Weights, Ids], float] = {}
        """The log-probability of the last of some tokens of a reply, under some weights, once it is known."""
        self._scored: dict[tuple[str, Ids], list[float]] = {}

    @property
    def gated(self) -> "Weights":
        """`weights` with the request's experts turned on, for the engine's logits and states."""
        from coadapt.models.local.branch import gated

        return gated(self.weights, self.request)

    async def ask(self, request: Request, model: Model | None = None) -> Reply:
        """A whole reply, from the model that is being decoded unless another is given."""
        return self.charged(await (model or self.context.backend.model(self.weights))(request))

    async def extend(self, request: Request, begun: Ids, more: int | None = None, **how: Any) -> Reply:
        """Continue the reply that starts with the tokens `begun`, for up to `more` tokens.

        `how` is passed on to the engine's `Branch`.
        """
        if more is not None:
            request = request.but(max_tokens=min(len(begun) + more, request.max_tokens))
        return self.charged(await self.context.engine.branch(self.weights, request, begun=begun, **how))

    @property
    def asker(self) -> Asker:
        """Puts questions to the model that is being decoded."""
        return Asker(self.ask, "grammar" in self.context.backend.abilities)

    def charged(self, reply: Reply) -> Reply:
        """Add the reply's usage to this request's, and return the reply."""
        self.usage += reply.usage
        return reply

    def finished(self, draft: Reply) -> bool:
        """Whether a draft has ended or reached the request's token limit, and not just a block's end."""
        tokens = tokens_of(draft)
        room = self.context.engine.network.context - len(tokens.prompt)
        return draft.finish != "length" or len(tokens.reply) >= min(self.request.max_tokens, room)

    async def objectives(self, replies: Sequence[Reply]) -> Floats:
        """Each guide's reward times its weight, as [reply, guide]. Equal replies are scored once."""
        keys = [(written(reply.message), reply.tokens.reply if reply.tokens else ()) for reply in replies]
        if fresh := {key: reply for key, reply in zip(keys, replies, strict=True) if key not in self._scored}:
            columns = [
                [weight * value for value in await reward(self, list(fresh.values()))]
                for reward, weight in self.context.rewards
            ]
            self._scored |= {key: [column[row] for column in columns] for row, key in enumerate(fresh)}
        return np.array([self._scored[key] for key in keys])

    async def rewards(self, replies: Sequence[Reply]) -> Floats:
        """The weighted sum over the guides, for each reply."""
        total: Floats = (await self.objectives(replies)).sum(axis=1)
        return total


async def together(jobs: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Run the jobs concurrently, so that the engine batches them."""
    return await in_parallel(lambda job: job(), list(jobs), _AT_ONCE)


def folder_or_name(root: Path, name: str) -> str:
    """Where a model is: in this folder of the project, or else on the hub."""
    folder = root / Path(name).expanduser()
    return str(folder) if folder.is_dir() else name


def tokens_of(reply: Reply) -> Tokens:
    if reply.tokens is None:
        raise TypeError("a reply from the local engine has tokens")
    return reply.tokens


def steering_of(backend: Backend | None) -> "Steering | None":
    """Token-level access to a local engine, or None. The `hasattr` check keeps torch out of a hosted run."""
    if not hasattr(backend, "network"):
        return None
    from coadapt.models.local.engine import LocalEngine
    from coadapt.models.local.steering import Steering

    return Steering(backend) if isinstance(backend, LocalEngine) else None
