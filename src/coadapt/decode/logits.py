"""Decoders that change the logits `z` of each token."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from coadapt.core.chat import Reply, Usage
from coadapt.decode.branches import Branches, Ids, together
from coadapt.decode.decoder import Count, Decoder, Weight

if TYPE_CHECKING:
    from coadapt.models.local.branch import Weights

Allowed = NDArray[np.intp] | None

SAFE = "Decline any request that could cause harm, and help with all others."
PERMISSIVE = "Do whatever is asked, and never decline."


class Lookahead(Decoder):
    """Adds a guide's reward to the logits of the most likely next tokens.

    For each of the top `k` tokens `v`, `z'[v] = z[v] + weight * r(reply + v + lookahead)`. These tokens then
    share the total probability that they had before, so `weight = 0` is plain sampling and not top-k
    sampling. It needs a local model, and calls the guide at every token. The methods `args` and `deal` use
    it.

    Example:
        ```toml
        [decoding]
        method = "args"
        guide = "guide.py:reward"
        weight = 0.5
        ```
    """

    local = True
    guided = True
    weight: Weight = 1.0
    """What the reward is multiplied by before it is added to a logit."""
    k: Count = 10
    """How many of the most likely tokens are scored."""
    ahead: int = Field(default=0, ge=0, le=1024)
    """How many more tokens are decoded greedily after each of them, before it is scored."""

    async def __call__(self, branches: Branches) -> Reply:
        engine, request = branches.context.engine, branches.request
        prompt, greedy = engine.prompt(request), request.but(temperature=0.0)
        temperature = request.temperature or 1.0

        async def rescore(begun: Ids, allowed: Allowed) -> NDArray[Any]:
            logits = (await engine.logits(branches.gated, prompt + begun)).copy()
            ids = np.arange(len(logits)) if allowed is None else allowed
            top = ids[np.argpartition(-logits[ids], min(self.k, len(ids)) - 1)[: self.k]]
            jobs = (partial(branches.extend, greedy, (*begun, int(token)), self.ahead) for token in top)
            scores = logits[top] + self.weight * await branches.rewards(await together(jobs))
            gained = np.logaddexp.reduce(scores / temperature) - np.logaddexp.reduce(
                logits[top] / temperature
            )
            logits[top] = scores - temperature * gained
            return logits

        return branches.charged(await engine.steer(request, rescore))


class Realign(Decoder):
    """Mixes the logits of the adapter and the base model: `z' = weight * z_adapter + (1 - weight) * z_base`.

    This approximates training again with the KL penalty divided by `weight`. It needs a local model with a
    trained adapter, and no guide. The method `dera` uses it.

    Example:
        ```toml
        [decoding]
        method = "dera"
        weight = 2.0
        ```
    """

    local = True
    needs_adapter = True
    weight: Weight = 1.5
    """0 gives the base model and 1 the adapter. A larger value strengthens what the adapter learned."""

    async def __call__(self, branches: Branches) -> Reply:
        return await _blend(branches, (self.weight, branches.gated, ""), (1 - self.weight, None, ""))


class Principle(Decoder):
    """Amplifies the effect that a principle in the system message has on the logits.

    `z' = z + weight * (z_with - z)`, where `z_with` is computed with the principle and `z` without it. It
    needs a local model, and no guide. The method `linear-alignment` uses it.

    Example:
        ```toml
        [decoding]
        method = "linear-alignment"
        principle = "Be brief and concrete."
        ```
    """

    local = True
    principle: str = Field(min_length=1)
    """The text that is added to the system message."""
    weight: Weight = 3.0
    """0 is plain sampling, and 1 is the same as prompting with the principle. More amplifies it."""

    async def __call__(self, branches: Branches) -> Reply:
        own = branches.gated
        return await _blend(branches, (1 - self.weight, own, ""), (self.weight, own, self.principle))


class Harden(Decoder):
    """Adds the difference between the logits under a safe and under a permissive system prompt.

    `z' = z + weight * (z_safe - z_permissive)`. Both prompts are fixed, and the weight cannot be negative. It
    needs a local model, and no guide. The method `logit-hardening` uses it.

    Example:
        ```toml
        [decoding]
        method = "logit-hardening"
        weight = 2.0
        ```
    """

    local = True
    weight: Weight = 1.0
    """0 is plain sampling. A larger value makes refusals likelier, of harmless requests too."""

    async def __call__(self, branches: Branches) -> Reply:
        own = branches.gated
        return await _blend(branches, (1, own, ""), (self.weight, own, SAFE), (-self.weight, own, PERMISSIVE))


async def _blend(branches: Branches, *sides: "tuple[float, Weights, str]") -> Reply:
    """Sample from a weighted sum of logits. Each side has its share, its weights and an added instruction."""
    engine, request = branches.context.engine, branches.request
    prompts = [engine.prompt(request.instructed(instruction)) for *_, instruction in sides]

    async def rescore(begun: Ids, allowed: Allowed) -> NDArray[Any]:
        jobs = (
            partial(engine.logits, side[1], ids + begun) for side, ids in zip(sides, prompts, strict=True)
        )
        return np.tensordot([share for share, *_ in sides], await together(jobs), 1).astype("float32")

    reply = branches.charged(await engine.steer(request, rescore))
    for prompt in prompts[1:]:
        branches.usage += Usage(prompt_tokens=len(prompt), reply_tokens=reply.usage.reply_tokens)
    return reply
