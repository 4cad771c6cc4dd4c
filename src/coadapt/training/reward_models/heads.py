"""Rewards from small models: a head on embeddings, or a classifier that was trained elsewhere."""

import asyncio
from collections.abc import Callable
from itertools import islice

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.asking import for_each
from coadapt.core.chat import Message
from coadapt.core.embedding import Encoder, Vectors
from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.labelling.judging import compare
from coadapt.labelling.labels import Label
from coadapt.labelling.preference import PRIOR, PreferenceModel, features, sides, sigmoid
from coadapt.labelling.questions import Comparison
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.reward_models.base import Evidence, Fitted, Groups, RewardModel, Rewards


class Head(RewardModel):
    """A Bradley-Terry model on the embeddings of replies, fitted to the labels.

    The reward is the chance that a reply beats the average labelled one.

    Example:
        ```toml
        [train]
        method = "grpo"
        reward_model = { use = "head", labeller = "judge", caution = 0.5 }
        ```
    """

    needs_labels = True

    caution: FiniteFloat = Field(default=0.0, ge=0)
    """How many deviations of the posterior are taken off, so that unfamiliar replies earn less."""
    nearest: float = Field(default=1.0, gt=0, le=1)
    """The share of the labels that is fitted: those whose replies are most like the policy's latest."""
    half_life: FiniteFloat | None = Field(default=None, gt=0)
    """If set, a label's weight halves with each this many later labels."""
    foresight: FiniteFloat = Field(default=0.0, ge=0)
    """One over the KL coefficient of the policy whose response the fit allows for, after PARL."""

    async def __call__(self, evidence: Evidence, context: RolloutContext) -> Fitted:
        encoder, recent = context.materials.encoder, [one for group in evidence.recent for one in group]
        chosen, rejected = await asyncio.to_thread(sides, evidence.labels, encoder)
        counts = self.counts(chosen, rejected, await asyncio.to_thread(features, recent, encoder))
        model = PreferenceModel.fit(chosen - rejected, counts)
        if self.foresight and len(counts):
            model = PreferenceModel(
                self.anticipating(model.weights, chosen, rejected, counts), model.covariance
            )
        centre = (chosen + rejected).sum(0) / max(2 * len(chosen), 1)
        return on_features(
            lambda x: (x - centre) @ model.weights - self.caution * np.sqrt(model.variance(x - centre)),
            encoder,
        )

    def counts(self, chosen: Vectors, rejected: Vectors, recent: Vectors) -> Vectors:
        """The weight of each label."""
        counts = 0.5 ** (np.arange(len(chosen))[::-1] / (self.half_life or np.inf))
        nearness = sum((side[:, :-2] @ recent[:, :-2].T).max(1) for side in (chosen, rejected))
        counts[np.argsort(nearness, kind="stable")[: int(len(chosen) * (1 - self.nearest))]] = 0
        return np.asarray(counts)

    def anticipating(self, weights: Vectors, chosen: Vectors, rejected: Vectors, counts: Vectors) -> Vectors:
        """The weights that best fit the pairs which their own best policy would produce.

        That policy is ref exp(foresight r), so pair i has the share q = softmax(foresight (r(a) + r(b))). The
        gradient of sum(q loss) has a second term, through q, which an ordinary fit leaves out.
        """
        from scipy.optimize import minimize

        gaps, sums = chosen - rejected, self.foresight * (chosen + rejected)

        def objective(w: Vectors) -> tuple[float, Vectors]:
            shares = counts * np.exp((tilt := sums @ w) - tilt.max())
            shares = shares * counts.sum() / shares.sum()
            losses = np.logaddexp(0, -gaps @ w)
            through_policy = sums.T @ (shares * (losses - shares @ losses / counts.sum()))
            gradient = through_policy - gaps.T @ (shares * sigmoid(-gaps @ w)) + w / PRIOR**2
            return float(shares @ losses + w @ w / PRIOR**2 / 2), gradient

        return np.asarray(minimize(objective, weights, jac=True, method="L-BFGS-B").x)


class Instructable(RewardModel):
    """A reward that reads the policy's principles, after SALMON.

    The judge labels pairs of the policy's replies under one principle at a time. The reward for a principle
    is a head that is fitted to all those labels, each weighted by how like that principle its own is. So a
    principle that has no label yet still has a reward.

    Example:
        ```toml
        policy = "policy.md"

        [train]
        method = "grpo"
        reward_model = { use = "instructable", weights = { refunds = 2 } }
        ```
    """

    needs_policy = True

    weights: dict[str, FiniteFloat] = Field(default={})
    """Each principle's weight in the reward, by its name. The default is 1."""
    sharpness: FiniteFloat = Field(default=4.0, ge=0)
    """A label's weight is the cosine of the two principles, to this power."""

    async def __call__(self, evidence: Evidence, context: RolloutContext) -> Fitted:
        encoder, principles = context.materials.encoder, context.policy.principles
        for name in self.weights.keys() - (names := [one.name for one in principles]):
            raise BadInput(
                f"[train] reward_model: the policy has no principle {name!r}. {suggest(name, names)}"
            )
        known = evidence.state.get("labels")
        labels = [
            *map(Label.model_validate, known if isinstance(known, list) else ()),
            *await self._new(evidence, context),
        ]
        gaps = np.subtract(*await asyncio.to_thread(sides, labels, encoder))
        texts = await encoder.embed([*(one.text for one in principles), *(label.by for label in labels)])
        likeness = (texts[: len(principles)] @ texts[len(principles) :].T).clip(0) ** self.sharpness
        heads = np.array([PreferenceModel.fit(gaps, counts).weights for counts in likeness])
        weights = np.array([self.weights.get(name, 1.0) for name in names]) @ heads / len(names)
        return Fitted(
            on_features(lambda x: x @ weights, encoder).rate,
            {"labels": [one.model_dump() for one in labels]},
        )

    async def _new(self, evidence: Evidence, context: RolloutContext) -> list[Label]:
        """Each label is `by` the principle under which it was given."""
        distinct = (list(dict.fromkeys(group)) for group in evidence.recent)
        pairs = (
            Comparison(prompt=its[0].prompt, first=its[0].reply, second=its[1].reply)
            for its in distinct
            if its[1:]
        )
        asked = [
            (pair, one.text) for pair in islice(pairs, self.questions) for one in context.policy.principles
        ]
        answers = await for_each(lambda both: compare(*both, context.asker()), asked)
        return [
            *filter(None, (pair.label(its, text) for (pair, text), its in zip(asked, answers, strict=True)))
        ]


class Pretrained(RewardModel):
    """A sequence classifier or a reward model, such as one that `coadapt train` made. It is never fitted.

    Example:
        ```toml
        [train]
        method = "grpo"
        reward_model = { use = "classifier", model = "my-reward-model" }
        ```
    """

    model: str = Field(min_length=1)
    """Its hub name or its folder."""
    label: str | None = None
    """The class that is good, if it has several."""

    async def __call__(self, evidence: Evidence, context: RolloutContext) -> Fitted:
        from coadapt.models.local.classifier import Classifier

        if "classifier" not in context.memory:
            folder, network = context.materials.root / self.model, context.network
            name = str(folder) if folder.is_dir() else self.model
            context.memory["classifier"] = await network.run(Classifier, name, self.label, network.device)
        classifier = context.memory["classifier"]

        async def rate(groups: Groups) -> Rewards:
            chats = [
                [classifier.text([Message(role="user", content=a)], b) for a, b in group] for group in groups
            ]
            return [
                sigmoid(np.array((await context.network.run(classifier.score, its))[0])).tolist()
                for its in chats
            ]

        return Fitted(rate)


def on_features(logits: Callable[[Vectors], Vectors], encoder: Encoder) -> Fitted:
    def rate(groups: Groups) -> Rewards:
        features([sample for group in groups for sample in group], encoder)  # Larger batches are faster.
        return [sigmoid(logits(features(group, encoder))).tolist() for group in groups]

    return Fitted(lambda groups: asyncio.to_thread(rate, groups))
