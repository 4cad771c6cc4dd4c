"""The fitted arrays that steering needs: vectors, a value head, a subspace and a router."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from coadapt.core.errors import BadInput
from coadapt.decode.branches import Floats
from coadapt.labelling.preference import sigmoid

FORMAT = 1

_UNITS, _SWEEPS, _ITERATIONS, _TRACE, _DECAY = 32, 8, 25, 0.8, 1e-3


@dataclass(frozen=True)
class Arrays:
    """Base class for arrays that are stored in an `.npz` file, without pickle."""

    command: ClassVar[str]

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {"format": FORMAT, **vars(self)}
        with path.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with np.load(path, allow_pickle=False) as file:
                if file["format"] != FORMAT:
                    raise ValueError(f"its format is {file['format']}, not {FORMAT}")
                return cls(*(file[field.name] for field in fields(cls)))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            reason = (
                error.strerror if isinstance(error, OSError) else "it is a file of another kind or format"
            )
            raise BadInput(f"Cannot read {path}: {reason}. Write it with `{cls.command}`.") from error


@dataclass(frozen=True)
class Vectors(Arrays):
    """Steering vectors for each layer. `shift` and `detector` are [layer, channel].

    `detector` is the target model's mean state on harmful prompts minus that on harmless ones. `shift` is the
    same difference in the aligned model, rescaled to the length of `detector`.
    """

    command = "coadapt fit vectors"
    shift: Floats
    detector: Floats
    threshold: Floats

    @classmethod
    def fit(cls, target: tuple[Floats, Floats], aligned: tuple[Floats, Floats]) -> Self:
        """From last-token states on harmful and on harmless prompts, each [prompt, layer, channel]."""
        harmful, harmless = (states.mean(axis=0) for states in target)
        detector, direction = harmful - harmless, aligned[0].mean(axis=0) - aligned[1].mean(axis=0)
        ours, theirs = (np.linalg.norm(each, axis=1, keepdims=True) for each in (detector, direction))
        midway = ((harmful + harmless) / 2 * detector).sum(axis=1)
        return cls(direction * ours / np.maximum(theirs, 1e-12), detector, midway)

    def detects(self, states: Floats, layers: Sequence[int]) -> bool:
        """Whether, at most of `layers`, a prompt's states lie on the harmful side of the threshold."""
        return bool(((states * self.detector).sum(axis=1) > self.threshold)[list(layers)].mean() > 0.5)


@dataclass(frozen=True)
class Shifts(Arrays):
    """A learned vector for each layer's output, as [layer, channel]."""

    command = "coadapt fit guide"
    shifts: Floats


@dataclass(frozen=True)
class Subspace(Arrays):
    """Orthonormal directions, as [direction, channel]."""

    command = "coadapt fit guide dnalign"
    basis: Floats

    @classmethod
    def fit(cls, states: Floats, rank: int) -> Self:
        """The leading right singular vectors of [state, channel]."""
        return cls(np.linalg.svd(states, full_matrices=False)[2][:rank])

    def without(self, vector: Floats) -> Floats:
        rest: Floats = vector - vector @ self.basis.T @ self.basis
        return rest


@dataclass(frozen=True)
class Router(Arrays):
    """A companion's share in a token's logits: the sigmoid of `slopes` times the `signs` of that token."""

    command = "coadapt fit guide taro"
    slopes: Floats

    @staticmethod
    def signs(ours: Floats, theirs: Floats) -> Floats:
        """From two models' logits: the entropy and the top probability of each, whether they agree, and 1."""
        logp = [z - np.log(np.exp(z).sum()) for z in (ours - ours.max(), theirs - theirs.max())]
        doubts = [x for one in logp for x in (-np.exp(one) @ one, np.exp(one.max()))]
        return np.array([*doubts, ours.argmax() == theirs.argmax(), 1.0])

    def share(self, ours: Floats, theirs: Floats) -> float:
        return float(sigmoid(self.slopes @ self.signs(ours, theirs)))


@dataclass(frozen=True)
class ValueHead(Arrays):
    """Predicts the z-score of a reply's final reward from a hidden state `h`.

    `V(x) = outer·tanh(inner x + bias)`, where `x = (h - centre) / scale`.
    """

    command = "coadapt fit head"
    centre: Floats
    scale: Floats
    inner: Floats
    bias: Floats
    outer: Floats

    def value(self, states: Floats) -> Floats:
        values: Floats = np.tanh((states - self.centre) / self.scale @ self.inner.T + self.bias) @ self.outer
        return values

    def ascend(self, state: Floats, rate: float, steps: int) -> Floats:
        """`h + u`, after steps of gradient ascent on `V` from `u = 0`, taken in the units of `x`."""
        start, moved = (state - self.centre) / self.scale, np.zeros_like(state)
        for _ in range(steps):
            slopes = 1 - np.tanh(self.inner @ (start + moved) + self.bias) ** 2
            moved += rate * (self.outer * slopes) @ self.inner
        edited: Floats = state + self.scale * moved
        return edited

    @classmethod
    def fit(cls, replies: Sequence[Floats], rewards: Floats, seed: int) -> Self:
        """Fitted value iteration on each reply's states [token, channel], with its reward at the last."""
        if not rewards.std() > 0:
            raise BadInput(
                "The guide gave every sample the same reward, so there is nothing to fit. Check it."
            )
        states, finals = np.concatenate(replies), (rewards - rewards.mean()) / rewards.std()
        centre, scale = states.mean(axis=0), states.std(axis=0) + 1e-6
        inner = np.random.default_rng(seed).normal(size=(_UNITS, len(centre))) / np.sqrt(len(centre))
        head = cls(centre, scale, inner, np.zeros(_UNITS), np.zeros(_UNITS))
        for _ in range(_SWEEPS):
            targets = [
                _returns(head.value(reply), final) for reply, final in zip(replies, finals, strict=True)
            ]
            head = head._regressed((states - centre) / scale, np.concatenate(targets))
        return head

    def _regressed(self, inputs: Floats, targets: Floats) -> Self:
        from scipy.optimize import minimize

        def unpack(flat: Floats) -> tuple[Floats, Floats, Floats]:
            return flat[2 * _UNITS :].reshape(_UNITS, -1), flat[:_UNITS], flat[_UNITS : 2 * _UNITS]

        def loss(flat: Floats) -> tuple[float, Floats]:
            inner, bias, outer = unpack(flat)
            units = np.tanh(inputs @ inner.T + bias)
            errors = units @ outer - targets
            back = np.outer(errors, outer) * (1 - units**2)
            slope = np.concatenate([back.sum(axis=0), errors @ units, (back.T @ inputs).ravel()])
            return float(np.mean(errors**2) + _DECAY * flat @ flat) / 2, slope / len(errors) + _DECAY * flat

        start = np.concatenate([self.bias, self.outer, self.inner.ravel()])
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
        return type(self)(self.centre, self.scale, *unpack(found.x))


def _returns(values: Floats, reward: float) -> Floats:
    """TD(lambda) targets. They have the fixed point of `V(h_t) <- V(h_t+1)`, and reach it in fewer sweeps."""
    targets = np.full(len(values), reward)
    for index in reversed(range(len(values) - 1)):
        targets[index] = (1 - _TRACE) * values[index + 1] + _TRACE * targets[index + 1]
    return targets
