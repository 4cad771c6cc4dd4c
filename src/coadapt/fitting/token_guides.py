"""Trains companions that guide a local model at every token."""

from random import Random

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from coadapt.core.chat import Message, Request, Tokens
from coadapt.core.errors import BadInput
from coadapt.decode.branches import Floats
from coadapt.decode.companions import require_one_vocabulary
from coadapt.decode.decoder import Count
from coadapt.decode.fitted import Router
from coadapt.fitting.descent import Descent, new_adapter, taught, tokens_for
from coadapt.fitting.job import Fit, FitJob
from coadapt.models.local.adapter import export_merged
from coadapt.models.local.anatomy import decoder_of
from coadapt.models.local.forcing import chosen, forced
from coadapt.models.local.layers import plain_twin

_TOP = 32


class FlowBalance(Descent):
    """Trains the companion so that its log-probabilities balance the flow of token rewards. It takes pairs.

        r[t] = +-tanh(d[t] / mean(d)), or 0 below `threshold`;  d = |log p(good prompt) - log p(bad prompt)|
        log F[t] = r[1] + ... + r[t] + V[t]
        loss = mean over m < n of (log F[n] - log F[m] - log pi(tokens m+1 to n))^2

    p is the large model, and the sign is + for a chosen reply. V is a linear head on the companion's states.

    Example:
        ```toml
        # coadapt fit guide llmdoctor pairs.jsonl --model big --companion small --to doctor
        [decoding]
        method = "llmdoctor"
        corrector = "doctor"
        ```
    """

    good: str = "Be helpful, accurate and polite."
    """The system prompt of the model at its best."""
    bad: str = "Be unhelpful, careless and rude."
    """The system prompt of the model at its worst."""
    threshold: float = Field(default=0.1, ge=0, lt=1)
    """The smallest reward that counts."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        require_one_vocabulary(job.context.engine.network, network := job.companion)
        adapter, weights = new_adapter(network, job.seed)
        head, examples = torch.zeros(network.config.hidden_size, device=network.device), []
        for request, *replies in job.pairs():
            for sign, reply in zip((1, -1), replies, strict=True):
                tokens = tokens_for(network, request, reply)
                examples.append((tokens, sign * await self.rewards(job, request, tokens.reply)))

        def loss(example: tuple[Tokens, Floats]) -> Tensor:
            (tokens, rewards), model, states = example, plain_twin(network, adapter), []
            decoder_of(model).register_forward_hook(lambda _, __, output: states.append(output[0][0]))
            logp = chosen(forced(network, model, tokens.prompt, tokens.reply), tokens.reply)
            return imbalance(logp, logp.new_tensor(rewards), states[0][-len(logp) :].float() @ head)

        await network.run(self.descend, [*weights, head], loss, examples, job.seed)
        export_merged(network, adapter, job.folder)
        return {"corrector": ""}

    async def rewards(self, job: FitJob, request: Request, reply: tuple[int, ...]) -> Floats:
        engine, own = job.context.engine, (range(len(reply)), reply)
        prompts = (engine.prompt(request.instructed(text)) for text in (self.good, self.bad))
        good, bad = [(await engine.along(job.weights, prompt, reply))[own] for prompt in prompts]
        sizes: Floats = np.tanh(abs(good - bad) / (abs(good - bad).mean() + 1e-8))
        return sizes * (sizes > self.threshold)


class Routing(Fit):
    """Trains the companion on the references, and then a router on some that it never saw. It takes tasks.

    A quarter of them, at most 128, are kept for the router, which maximises their likelihood under
    `(1 - a) * z + a * z_companion`.

    Example:
        ```toml
        # coadapt fit guide taro tasks.jsonl --model big --companion small --to tutor
        [decoding]
        method = "taro"
        corrector = "tutor"
        router = "tutor/router.npz"
        ```
    """

    epochs: Count = 2
    """The number of the companion's passes over its examples."""

    async def __call__(self, job: FitJob) -> dict[str, str]:
        require_one_vocabulary(job.context.engine.network, network := job.companion)
        if len(solved := job.solved()) < 4:
            raise BadInput(f"{job.data} has {len(solved)} tasks with a reference. Give at least 4.")
        Random(job.seed).shuffle(solved)
        held = min(len(solved) // 4, 128)
        adapter = await taught(network, "rft", solved[held:], self.epochs, job.seed)
        model = plain_twin(network, adapter)

        async def places(request: Request, reply: Message) -> list[tuple[Floats, Floats]]:
            tokens, engine = tokens_for(network, request, reply), job.context.engine
            ours = await engine.along(job.weights, engine.prompt(request), tokens.reply)
            theirs = await network.run(forced, network, model, tokens.prompt, tokens.reply)
            return [_place(*its) for its in zip(ours, theirs.numpy(force=True), tokens.reply, strict=True)]

        signs, logits = zip(*[one for pair in solved[:held] for one in await places(*pair)], strict=True)
        export_merged(network, adapter, job.folder)
        fit_router(np.array(signs), np.array(logits)).write(job.folder / "router.npz")
        return {"corrector": "", "router": "router.npz"}


def imbalance(logp: Tensor, rewards: Tensor, values: Tensor) -> Tensor:
    """`values` are those before each token, and the last is 0. Twice a variance is the mean over pairs."""
    gaps = torch.cat([values[:1], (rewards - logp).cumsum(0) + torch.cat([values[1:], values.new_zeros(1)])])
    return 2 * gaps.var()


def fit_router(signs: Floats, logits: Floats) -> Router:
    """From [place, sign] and [place, model, token], in which the right token comes first."""
    from scipy.optimize import minimize
    from scipy.special import expit, log_softmax

    def loss(slopes: Floats) -> float:
        mixed = logits[:, 0] + expit(signs @ slopes)[:, None] * (logits[:, 1] - logits[:, 0])
        return float(1e-3 * slopes @ slopes - log_softmax(mixed, axis=1)[:, 0].mean())

    return Router(minimize(loss, np.zeros(signs.shape[1])).x)


def _place(ours: Floats, theirs: Floats, right: int) -> tuple[Floats, Floats]:
    """The tokens that either model finds likeliest stand for the vocabulary."""
    likely = np.argsort(-np.maximum(ours, theirs))[: _TOP + 1]
    kept = [right, *likely[likely != right][:_TOP]]
    return Router.signs(ours, theirs), np.array([ours[kept], theirs[kept]], dtype=float)
