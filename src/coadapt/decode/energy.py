"""A decoder that improves a whole reply by gradient steps on its logits."""

from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from coadapt.core.chat import Reply, Usage
from coadapt.decode.branches import Branches, DecodeContext, together, tokens_of
from coadapt.decode.decoder import Count, SearchDecoder, Weight

if TYPE_CHECKING:
    from coadapt.models.local.soft import SoftReward


class Langevin(SearchDecoder):
    """Relaxes sampled replies to logits, and takes noisy gradient steps up `log pi + alpha * reward`.

    The best reply that any chain meets is returned. A request with a grammar gets the plain reply. It needs a
    local model, and a reward model with the same vocabulary. The method `sea-energy` uses it.

    Example:
        ```toml
        [decoding]
        method = "sea-energy"
        reward = "models/reward"
        ```
    """

    local, guided = True, False
    reward: str = Field(min_length=1)
    """The reward model's folder or name, such as `coadapt train --method bradley-terry` writes."""
    n: Count = 4
    """The number of chains. Each starts from a sample."""
    steps: int = Field(default=30, ge=0, le=1024)
    """The number of steps of each chain. 0 is plain sampling."""
    alpha: Weight = 10.0
    """The weight of the reward."""
    rate: Weight = 1.0
    """The step size."""
    noise: Weight = 0.1
    """The deviation of the noise that each step adds to a logit."""

    @property
    def files(self) -> tuple[str, ...]:
        return (self.reward,)

    def check(self, context: DecodeContext) -> None:
        self._reward(context)

    async def __call__(self, branches: Branches) -> Reply:
        engine, request, reward = branches.context.engine, branches.request, self._reward(branches.context)
        if not self.steps or engine.engine.constrained(request).grammar is not None:
            return await branches.ask(request)
        how, found = self.model_dump(include={"alpha", "steps", "rate", "noise"}), []
        for sample in await together(partial(branches.ask, self.nth(request, n)) for n in range(self.n)):
            tokens, twin = tokens_of(sample), engine.twin(branches.gated)
            climb = partial(reward.climb, twin, tokens.prompt, tokens.reply, seed=request.seed, **how)
            found.append(await engine.network.run(climb))
            branches.usage += Usage(prompt_tokens=2 * (self.steps + 1) * len(tokens.prompt + tokens.reply))
        return await branches.extend(request, max(found, key=lambda pair: pair[1])[0], 0)

    def _reward(self, context: DecodeContext) -> "SoftReward":
        from coadapt.models.local.soft import SoftReward

        return context.load(SoftReward, self.reward, context.engine.network)
