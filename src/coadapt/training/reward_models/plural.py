"""Rewards for people who disagree, or for objectives that do. A label's `by` says whose it is."""

import asyncio
from collections.abc import Sequence

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.embedding import Vectors
from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.labelling.labels import Label
from coadapt.labelling.preference import PRIOR, PreferenceModel, features, sides, sigmoid
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.reward_models.base import Evidence, Fitted, RewardModel
from coadapt.training.reward_models.heads import on_features

ROUNDS = 10


class WorstOff(RewardModel):
    """Sorts the labellers into groups by EM, and rewards what the group that is served worst prefers.

    Each group has a head. Its welfare is the mean chance that the policy's latest replies beat the average
    labelled one under that head. This is after MaxMin-RLHF.

    Example:
        ```toml
        [train]
        method = "grpo"
        reward_model = { use = "worst_off", groups = 3 }
        ```
    """

    needs_labels = by_each = True
    groups: int = Field(default=2, ge=2, le=16)
    """The number of groups."""

    async def __call__(self, evidence: Evidence, context: RolloutContext) -> Fitted:
        encoder, (names, owners) = context.materials.encoder, _owners(evidence.labels)
        chosen, rejected = await asyncio.to_thread(sides, evidence.labels, encoder)
        heads, members = clustered(chosen - rejected, owners, self.groups)
        centre = (chosen + rejected).mean(0) / 2
        recent = features([sample for group in evidence.recent for sample in group], encoder)
        worst = int(sigmoid((recent - centre) @ heads.T).mean(0).argmin())
        served = ", ".join(name for name, group in zip(names, members, strict=True) if group == worst)
        return Fitted(on_features(lambda x: (x - centre) @ heads[worst], encoder).rate, {"worst_off": served})


class IdealPoint(RewardModel):
    """Rewards nearness to one labeller's ideal reply, which is a mixture of prototypes that all share.

        reward(x) = -|x - P w|^2,  w = softmax(the labeller's own numbers)

    So a labeller with few labels needs only their w. This is after PAL.

    Example:
        ```toml
        [train]
        method = "grpo"
        reward_model = { use = "ideal_point", user = "customer-17" }
        ```
    """

    needs_labels = by_each = True
    user: str
    """The `by` of the labels of the person to be served."""
    prototypes: int = Field(default=2, ge=2, le=16)
    """The number of prototypes."""

    async def __call__(self, evidence: Evidence, context: RolloutContext) -> Fitted:
        encoder, (names, owners) = context.materials.encoder, _owners(evidence.labels)
        if self.user not in names:
            raise BadInput(f"[train] reward_model: no label is by {self.user!r}. {suggest(self.user, names)}")
        chosen, rejected = await asyncio.to_thread(sides, evidence.labels, encoder)
        point = ideal_points(chosen, rejected, owners, self.prototypes)[names.index(self.user)]
        usual = np.square(np.vstack([chosen, rejected]) - point).sum(1).mean()
        return on_features(lambda x: usual - np.square(x - point).sum(1), encoder)


class Balanced(RewardModel):
    """One head for several objectives, each of whose labels count for more the worse the head fits them.

        share *= exp(rate * (mean accuracy - the objective's accuracy))

    It also reports their `conflict`: the mean squared loss of accuracy on the others, when a head follows one
    objective alone. This is after Hummer.

    Example:
        ```toml
        [train]
        method = "grpo"
        reward_model = { use = "balanced", rate = 2.0 }
        ```
    """

    needs_labels = by_each = True
    rate: FiniteFloat = Field(default=1.0, ge=0)
    """How fast the shares move."""

    async def __call__(self, evidence: Evidence, context: RolloutContext) -> Fitted:
        encoder, (names, owners) = context.materials.encoder, _owners(evidence.labels)
        chosen, rejected = await asyncio.to_thread(sides, evidence.labels, encoder)
        gaps, shares, centre = chosen - rejected, np.ones(len(names)), (chosen + rejected).mean(0) / 2
        each = owners / owners.sum(0)

        def accuracies(weights: Vectors) -> Vectors:
            return np.asarray((gaps @ weights > 0) @ each)

        for _ in range(ROUNDS):
            head = PreferenceModel.fit(gaps, len(gaps) * each @ shares / shares.sum()).weights
            shares = shares * np.exp(self.rate * (accuracies(head).mean() - accuracies(head)))
        alone = np.array([accuracies(PreferenceModel.fit(gaps, own).weights) for own in owners.T])
        losses = (accuracies(head) - alone).clip(0)[~np.eye(len(names), dtype=bool)]
        conflict = round(float(np.square(losses).mean()), 4)
        return Fitted(on_features(lambda x: (x - centre) @ head, encoder).rate, {"conflict": conflict})


def clustered(gaps: Vectors, owners: Vectors, count: int) -> tuple[Vectors, list[int]]:
    """Hard EM. It gives each group's head, and each labeller's group.

    The first heads are single labellers': the one with most labels, and then whoever fits those so far worst.
    """
    own = np.array([PreferenceModel.fit(gaps, its).weights for its in owners.T])

    def losses(heads: Vectors) -> Vectors:
        return np.asarray(owners.T @ np.logaddexp(0, -gaps @ heads.T) / owners.sum(0)[:, None])

    seeds = [int(owners.sum(0).argmax())]
    while len(seeds) < min(count, len(own)):
        seeds.append(int((losses(own[seeds]).min(1) * ~np.isin(range(len(own)), seeds)).argmax()))
    heads = own[seeds]
    for _ in range(ROUNDS):
        members = np.unique(losses(heads).argmin(1), return_inverse=True)[1]
        heads = np.array(
            [PreferenceModel.fit(gaps, owners @ (members == g)).weights for g in range(members.max() + 1)]
        )
    return heads, members.tolist()


def ideal_points(chosen: Vectors, rejected: Vectors, owners: Vectors, count: int) -> Vectors:
    """Each labeller's `P w`, at the most likely prototypes P and mixtures w, under a Gaussian prior."""
    from scipy.optimize import minimize
    from scipy.special import softmax

    gaps, lengths = 2 * (chosen - rejected), np.square(rejected).sum(1) - np.square(chosen).sum(1)
    size = count * gaps.shape[1]

    def unpacked(flat: Vectors) -> tuple[Vectors, Vectors]:
        return flat[:size].reshape(count, -1), softmax(flat[size:].reshape(-1, count), axis=1)

    def objective(flat: Vectors) -> tuple[float, Vectors]:
        prototypes, mixtures = unpacked(flat)
        margins = (gaps * (owners @ mixtures @ prototypes)).sum(1) + lengths
        to_points = -owners.T @ (gaps * sigmoid(-margins)[:, None])
        to_mixtures = to_points @ prototypes.T
        to_numbers = mixtures * (to_mixtures - (to_mixtures * mixtures).sum(1, keepdims=True))
        gradient = np.concatenate([(mixtures.T @ to_points).ravel(), to_numbers.ravel()])
        return float(np.logaddexp(0, -margins).sum() + flat @ flat / PRIOR**2 / 2), gradient + flat / PRIOR**2

    start = np.random.default_rng(0).normal(0, 0.1, size + count * owners.shape[1])
    prototypes, mixtures = unpacked(minimize(objective, start, jac=True, method="L-BFGS-B").x)
    return mixtures @ prototypes


def _owners(labels: Sequence[Label]) -> tuple[list[str], Vectors]:
    """The labellers, and which gave each label, [label, labeller]."""
    if len(names := sorted({label.by for label in labels})) < 2:
        raise BadInput(
            "[train] reward_model: this reward needs labels of two or more people or objectives. Name them "
            "in a column `by` of the file that you give `coadapt label add`."
        )
    return names, np.array([[float(label.by == name) for name in names] for label in labels])
