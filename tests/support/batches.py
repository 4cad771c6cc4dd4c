"""Attempts and batches made from a few numbers, for tests of single parts."""

import torch
from support.training import episode, turn
from torch.testing import assert_close

from coadapt.training.slots import Attempt, Batch


def attempt(reward, length=1, baseline=(), **more):
    tokens = turn([1], [3] * length)
    return Attempt(episode(reward, tokens, **more), (tokens,), reward, [attempt(r) for r in baseline])


def attempts(*rewards, **more):
    return [attempt(reward, **more) for reward in rewards]


def with_parts(*parts):
    return [attempt(0, parts=one) for one in parts]


def as_attempt(one):
    return Attempt(one, tuple(step.reply.tokens for step in one.model_steps), one.value)


def batch(advantage, mask=None, **given):
    advantage = torch.tensor(advantage, dtype=torch.float32)
    fields = dict.fromkeys(("logp", "entropy", "logp_old", "logp_ref", "value"), advantage * 0)
    fields |= {"attempts": attempts(*[0] * len(advantage)), "group": [0] * len(advantage)}
    fields |= {k: v if k in ("attempts", "group", "spell") else torch.tensor(v) for k, v in given.items()}
    mask = torch.ones_like(advantage) if mask is None else torch.tensor(mask)
    return Batch(advantage=advantage, mask=mask.bool(), **fields)


def close(ours, expected):
    assert_close(torch.as_tensor(ours).float(), torch.tensor(expected).float(), atol=2e-3, rtol=1e-3)
