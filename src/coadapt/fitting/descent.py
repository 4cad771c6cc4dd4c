"""Two ways to train: by one of the trainer's methods, or by Adam on a loss that needs more than it offers."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import TypeVar

import torch
from pydantic import Field
from torch import Tensor

from coadapt.core.chat import Message, Request, Tokens
from coadapt.core.errors import BadInput
from coadapt.decode.decoder import Positive
from coadapt.fitting.job import Fit
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.network import Network
from coadapt.training.data.demonstrations import written
from coadapt.training.data.episodes import ExampleEpisodes
from coadapt.training.data.examples import Example, ScoredChat
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe

T = TypeVar("T")
BATCH = 4


class Descent(Fit):
    """Base class for parts that minimise a loss of their own."""

    epochs: int = Field(default=2, ge=1, le=1000)
    """The number of passes over the examples."""
    rate: Positive = 1e-3
    """Adam's learning rate."""

    def descend(
        self, weights: list[Tensor], loss: Callable[[T], Tensor], examples: Sequence[T], seed: int
    ) -> None:
        optimiser, generator = (
            torch.optim.Adam([one.requires_grad_() for one in weights], self.rate),
            Random(seed),
        )
        for _ in range(self.epochs):
            order = generator.sample(examples, len(examples))
            for batch in (order[start : start + BATCH] for start in range(0, len(order), BATCH)):
                for example in batch:
                    torch.autograd.backward(loss(example) / len(batch))
                if not torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                    raise BadInput("The fit has diverged. Set a lower `rate`.")
                optimiser.step()
                optimiser.zero_grad()
        for one in weights:
            one.requires_grad_(False)


async def taught(
    network: Network,
    method: str,
    lessons: Sequence[tuple[Request, *tuple[Message, ...]]],
    epochs: int,
    seed: int,
) -> Adapter:
    """Train on requests, each with its one right reply, or with a chosen and a rejected one."""
    examples = [
        Example(
            tuple(
                ScoredChat((*asked.messages, one), len(asked.messages), 1 - n)
                for n, one in enumerate(replies)
            ),
            asked.tools,
        )
        for asked, *replies in lessons
    ]
    learner = Learner(network, load_recipe(method, {}, Path(), acts=False), seed=seed)
    stream, size = ExampleEpisodes(network, examples).endless(seed), min(2 * BATCH, len(examples))
    for _ in range(math.ceil(epochs * len(examples) / size)):
        await learner.update([next(stream) for _ in range(size)])
    return Adapter.from_bytes(learner.weights())


def new_adapter(network: Network, seed: int) -> tuple[Adapter, list[Tensor]]:
    adapter = Adapter.fresh(network, 16, 32, seed)
    return adapter, [factor for pair in adapter.factors.values() for factor in pair]


def tokens_for(network: Network, request: Request, reply: Message) -> Tokens:
    if (tokens := written(network, request, reply)) is None:
        raise BadInput(
            f"The example {request.messages[-1].content[:60]!r} is too long for "
            f"{network.name!r}, or its chat template rewrites it. Remove it."
        )
    return tokens
