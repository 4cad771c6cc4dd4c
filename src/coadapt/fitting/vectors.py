"""Fits what steers a local model's hidden states."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from coadapt.core.chat import Tokens
from coadapt.core.errors import BadInput
from coadapt.decode.branches import tokens_of
from coadapt.decode.decoder import Count, Positive, Weight
from coadapt.decode.fitted import Shifts, Subspace
from coadapt.decode.states import fit_head, states_along
from coadapt.fitting.descent import Descent, tokens_for
from coadapt.fitting.job import Fit, FitJob, read_prompts
from coadapt.models.local.branch import adapter_in, adding, layers_of
from coadapt.models.local.forcing import chosen, forced
from coadapt.models.local.layers import plain_twin

_PROJECTIONS = (".v_proj", ".o_proj")


class Steered:
    """The job's model, with a vector added to each layer's output."""

    def __init__(self, job: FitJob) -> None:
        self.network, self.shape, self._job = job.context.engine.network, job.context.engine.shape, job
        self._adapter = adapter_in(job.weights, self.network)

    def logp(self, shifts: Tensor, tokens: Tokens) -> Tensor:
        """The log-probability of every token at each place of the reply. `shifts` is [layer, channel]."""
        model = plain_twin(self.network, self._adapter)
        for layer, vector in zip(layers_of(model), shifts, strict=True):
            layer.register_forward_hook(adding(vector))
        return forced(self.network, model, tokens.prompt, tokens.reply)

    def surprise(self, shifts: Tensor, tokens: Tokens) -> Tensor:
        return -chosen(self.logp(shifts, tokens), tokens.reply).mean()

    async def at(self, layer: int | None, tokens: Tokens) -> Callable[[Tensor], Tensor]:
        """A function that puts a vector at `layer`, in units of the size of that layer's states."""
        if (layer := (self.shape[0] - 1) // 2 if layer is None else layer) >= self.shape[0]:
            raise BadInput(f"This model's layers run from 0 to {self.shape[0] - 1}. Choose among those.")
        states = await self._job.context.engine.states(self._job.weights, tokens.prompt)
        unit = torch.zeros(self.shape[0], 1)
        unit[layer] = math.sqrt(np.square(states.layers[layer]).mean())
        return lambda vector: unit * vector

    def written(self, shifts: Tensor) -> dict[str, str]:
        Shifts(shifts.numpy(force=True)).write(self._job.folder / "vectors.npz")
        return {"vectors": "vectors.npz"}


class Split(Descent):
    """Fits a vector that makes chosen replies likelier than rejected ones, and keeps both likely.

        loss = L_chosen + keep * L_rejected + gamma * max(0, margin - (L_rejected - L_chosen))

    Each L is a reply's mean `-log pi` with the vector added. It takes pairs.

    Example:
        ```toml
        # coadapt fit guide split-steering pairs.jsonl --model big --to cheerful
        [decoding]
        method = "split-steering"
        vectors = "cheerful/vectors.npz"
        ```
    """

    rate: Positive = 0.02
    """Adam's learning rate, in units of the size of the layer's states."""
    layer: NonNegativeInt | None = None
    """The layer whose output is shifted, counted from 0. By default it is the middle one."""
    keep: Weight = 0.5
    """The weight of keeping the rejected reply likely, so that the text stays valid."""
    gamma: Weight = 5.0
    """The weight of the preference."""
    margin: Weight = 0.5
    """The lead that is enough, in nats for each token."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        model = Steered(job)
        pairs = [[tokens_for(model.network, asked, one) for one in both] for asked, *both in job.pairs()]
        placed, vector = await model.at(self.layer, pairs[0][0]), torch.zeros(model.shape[1])

        def loss(pair: Sequence[Tokens]) -> Tensor:
            return self.loss(*(model.surprise(placed(vector), tokens) for tokens in pair))

        await model.network.run(self.descend, [vector], loss, pairs, job.seed)
        return model.written(placed(vector))

    def loss(self, good: Tensor, bad: Tensor) -> Tensor:
        return good + self.keep * bad + self.gamma * (self.margin - (bad - good)).relu()


class PolicyGradient(Fit):
    """Sums the policy gradient at one layer's output into a vector. It takes prompts and a guide.

        v = sum over samples of (reward - its prompt's mean) * d log pi(sample) / d h

    v is then scaled until its mean KL for each token is `budget`.

    Example:
        ```toml
        # coadapt fit guide pgs prompts.txt --model big --guide guide.py:reward --to cheerful
        [decoding]
        method = "pgs"
        vectors = "cheerful/vectors.npz"
        ```
    """

    layer: NonNegativeInt | None = None
    """The layer whose output is shifted, counted from 0. By default it is the middle one."""
    samples: int = Field(default=4, ge=2, le=1024)
    """The number of samples of each prompt."""
    budget: Positive = 0.1
    """The KL from the unsteered model, in nats for each token."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        job.require_guide()
        model, requests = Steered(job), job.sampling(read_prompts(job.data), self.samples)
        replies = await job.replies(requests)
        rewards = [await job.branches(x).rewards([y]) for x, y in zip(requests, replies, strict=True)]
        table, samples = np.reshape(rewards, (-1, self.samples)), [*map(tokens_of, replies)]
        if not (advantages := (table - table.mean(1, keepdims=True)).ravel()).any():
            raise BadInput(
                "The guide rated each prompt's samples alike, so there is nothing to fit. Check it."
            )
        placed = await model.at(self.layer, samples[0])

        def summed() -> Tensor:
            vector = torch.zeros(model.shape[1], requires_grad=True)
            total = torch.zeros_like(vector)
            for tokens, advantage in zip(samples, advantages.tolist(), strict=True):
                logp = chosen(model.logp(placed(vector), tokens), tokens.reply).sum()
                total += advantage * torch.autograd.grad(logp, vector)[0]
            return self._scaled(model, placed(total / total.norm()), samples[:: max(len(samples) // 8, 1)])

        return model.written(await model.network.run(summed))

    def _scaled(self, model: Steered, shifts: Tensor, samples: Sequence[Tokens]) -> Tensor:
        """The KL grows about as the square of the scale, so a few corrections find it."""
        before = torch.cat([model.logp(0 * shifts, tokens) for tokens in samples])
        for _ in range(3):
            after = torch.cat([model.logp(shifts, tokens) for tokens in samples])
            divergence = (before.exp() * (before - after)).sum(-1).mean().item()
            shifts = shifts * min(math.sqrt(self.budget / max(divergence, 1e-9)), 10)
        return shifts


class GlobalToken(Descent):
    """Trains one token that every layer's attention reads, through a gate for each head. It takes tasks.

        a layer's shift = W_O (gates * W_V token)

    With one token the attention to it is 1, so it comes to a vector for each layer. The gates start at 0.

    Example:
        ```toml
        # coadapt fit guide global-token-adapter tasks.jsonl --model big --to formal
        [decoding]
        method = "global-token-adapter"
        vectors = "formal/vectors.npz"
        ```
    """

    rate: Positive = 9e-3
    """Adam's learning rate."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        model = Steered(job)
        network, heads = model.network, model.network.config.num_attention_heads
        values, outputs = (
            [x for n, x in network.all_linears.items() if n.endswith(end)] for end in _PROJECTIONS
        )
        if not len(values) == len(outputs) == model.shape[0]:
            raise BadInput(f"{network.name!r} has no plain attention in each layer. Use another method.")
        token = torch.randn(model.shape[1], generator=torch.Generator().manual_seed(job.seed))
        gates = torch.zeros(model.shape[0], heads)

        def shifts() -> Tensor:
            layers = zip(gates, values, outputs, strict=True)
            return torch.stack(
                [read_by(token, its, v.weight.float(), o.weight.float()) for its, v, o in layers]
            )

        examples = [tokens_for(network, *pair) for pair in job.solved()]
        await network.run(
            self.descend, [token, gates], lambda x: model.surprise(shifts(), x), examples, job.seed
        )
        return model.written(shifts())


class NullSpace(Fit):
    """Fits a value head to a guide's rewards, and finds the directions that neutral text uses most.

    It takes prompts and a guide.

    Example:
        ```toml
        # coadapt fit guide dnalign prompts.txt --model big --guide judge --set neutral=plain.txt --to safe
        [decoding]
        method = "dnalign"
        head = "safe/head.npz"
        neutral = "safe/neutral.npz"
        ```
    """

    neutral: Path
    """A file of everyday prompts, whose answers are to stay as they are."""
    rank: Count = 16
    """The number of directions that are kept free of steering."""
    samples: Count = 4
    """The number of samples of each prompt that the head is fitted to."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        job.require_guide()
        engine, prompts, neutral = job.context.engine, read_prompts(job.data), read_prompts(self.neutral)
        (await fit_head(job.context, job.weights, job.sampling(prompts, self.samples))).write(
            job.folder / "head.npz"
        )
        states = [await states_along(engine, job.weights, reply) for reply in await job.replies(neutral)]
        Subspace.fit(np.concatenate(states), self.rank).write(job.folder / "neutral.npz")
        return {"head": "head.npz", "neutral": "neutral.npz"}


def read_by(token: Tensor, gates: Tensor, value: Tensor, output: Tensor) -> Tensor:
    """What one layer's attention adds for the token. Several heads may share a value."""
    shared = (value @ token.to(value)).view(-1, output.shape[1] // len(gates))
    return (
        output @ (gates.to(value)[:, None] * shared.repeat_interleave(len(gates) // len(shared), 0)).flatten()
    )
