"""Parts for the `credit` slot that take their signal from the recipe's `teacher`.

A is a token's advantage and pi is the policy. A token's gain is the change that the teacher's adapter makes
to its log-probability.
"""

from typing import Literal

from pydantic import Field, FiniteFloat

from coadapt.training.batch import required
from coadapt.training.slots import Batch, Credit


class Distil(Credit):
    """On-policy distillation: favours the sampled tokens that the teacher finds likelier than the policy.

        A = log teacher - log pi

    With the `likelihood` loss, this minimises `KL(pi || teacher)` at each token. That holds only for the
    policy's own samples, so an episode with a reply that was given to the policy gets an advantage of 0.

    Example:
        ```toml
        [train]
        method = "on-policy-distill"
        credit = ["distil"]
        teacher = { context = "Check your answer before you give it." }
        ```
    """

    uses_teacher = True

    def __call__(self, batch: Batch) -> Batch:
        return batch.but(advantage=(required(batch.logp_teacher, "uses_teacher") - batch.logp) * ~batch.shown)


class Transfer(Credit):
    """Transfers to the policy what the teacher's adapter has learned.

        A = weight * gain - log(pi / ref)

    Here `gain` is the change that the adapter makes to the teacher's log-probability of the token. This
    distils toward a distribution proportional to `ref * exp(weight * gain)`. Its normaliser is the same for
    every token that could be chosen, and so drops out of the gradient.

    Example:
        ```toml
        [train]
        method = "pust"
        credit = [{ use = "transfer", weight = 1.5 }]
        teacher = { adapter = "teacher" }
        ```
    """

    uses_gain = uses_reference = True

    weight: FiniteFloat = Field(default=1.0, gt=0)
    """How strongly the adapter's change is applied. At 1 it is as strong as in the teacher."""

    def __call__(self, batch: Batch) -> Batch:
        return batch.but(advantage=self.weight * required(batch.gain, "uses_gain") - batch.drift)


class TeacherAdvantage(Credit):
    """Imitates given replies, and favours the sampled tokens that the teacher's adapter makes likelier.

        A = weight * gain    in a sampled episode
        A = 1                in an episode with a given reply

    Here `gain` is the change that the adapter makes to the teacher's log-probability of the token. With the
    `likelihood` loss, the expected gradient at each state is that of `NLL - weight * sum_v pi(v) gain(v)`,
    where v runs over the vocabulary.

    Example:
        ```toml
        [train]
        method = "adpa"
        credit = [{ use = "teacher_advantage", weight = 0.5 }]
        teacher = { adapter = "teacher" }
        ```
    """

    uses_gain = True

    weight: FiniteFloat = Field(default=1.0, gt=0)
    """The weight of the teacher's signal, relative to imitation."""

    def __call__(self, batch: Batch) -> Batch:
        sampled = self.weight * required(batch.gain, "uses_gain")
        return batch.but(advantage=sampled.where(~batch.shown, 1.0) * batch.mask)


class ImplicitReward(Credit):
    """Adds the reward that is implicit in the teacher's adapter to each token's advantage.

        A += beta * gain

    Here `gain` is the change that the adapter makes to the teacher's log-probability of the token.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "implicit_reward", level = "turn" }]
        teacher = { adapter = "teacher" }
        ```
    """

    uses_gain = True

    beta: FiniteFloat = Field(default=0.05, gt=0)
    """The scale of the implicit reward."""
    level: Literal["token", "turn"] = "token"
    """Whether each token gets its own gain, or the sum of the gains over its turn."""

    def __call__(self, batch: Batch) -> Batch:
        gain = required(batch.gain, "uses_gain")
        return batch.but(
            advantage=batch.advantage + self.beta * (batch.turn_total(gain) if self.level == "turn" else gain)
        )
