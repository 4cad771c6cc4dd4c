"""Parts that take credit from the recipe's `teacher`, on the student's own samples."""

from typing import Literal

from pydantic import Field, FiniteFloat

from coadapt.training.batch import given
from coadapt.training.slots import Batch, Credit


class Distil(Credit):
    """A = log teacher - log pi. Under `likelihood`, that descends KL(pi || teacher) at each token.

    That holds only for the policy's own samples, so a given reply gets 0.
    """

    uses_teacher = True

    def __call__(self, batch: Batch) -> Batch:
        return batch.but(advantage=(given(batch.logp_teacher, "uses_teacher") - batch.logp) * ~batch.shown)


class Transfer(Credit):
    """A = weight gain - log(pi / ref), where gain is the change that the teacher's adapter makes to log p.

    That distils toward ref exp(weight gain). Its normaliser is the same for every token, and so drops out.
    """

    uses_gain = uses_reference = True

    weight: FiniteFloat = Field(default=1.0, gt=0)

    def __call__(self, batch: Batch) -> Batch:
        return batch.but(advantage=self.weight * given(batch.gain, "uses_gain") - batch.drift)


class TeacherAdvantage(Credit):
    """A = weight gain on a sample, and 1 on a given reply.

    Under `likelihood`, the mean gradient is that of NLL - weight sum_v pi(v) gain(v) at each state.
    """

    uses_gain = True

    weight: FiniteFloat = Field(default=1.0, gt=0)

    def __call__(self, batch: Batch) -> Batch:
        sampled = self.weight * given(batch.gain, "uses_gain")
        return batch.but(advantage=sampled.where(~batch.shown, 1.0) * batch.mask)


class ImplicitReward(Credit):
    """Add beta gain to A, for each token or summed over its turn."""

    uses_gain = True

    beta: FiniteFloat = Field(default=0.05, gt=0)
    level: Literal["token", "turn"] = "token"

    def __call__(self, batch: Batch) -> Batch:
        gain = given(batch.gain, "uses_gain")
        return batch.but(
            advantage=batch.advantage + self.beta * (batch.turn_total(gain) if self.level == "turn" else gain)
        )
