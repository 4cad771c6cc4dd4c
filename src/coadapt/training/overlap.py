"""Sampling that runs ahead of the updates, and the correction for the older weights that it then uses."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import torch
from torch import Tensor

from coadapt.core.candidate import Candidate
from coadapt.training.compute.objective import Rows
from coadapt.training.sampling import UpdateData

MOST_WEIGHT = 2.0
"""An importance weight is cut off here, which trades a small bias for a bounded variance."""

SampleSource = Callable[[Candidate, int], Awaitable[UpdateData]]


@asynccontextmanager
async def overlapped(source: SampleSource, staleness: int) -> AsyncIterator[SampleSource]:
    """`source`, with the data of update n sampled from the weights before update max(n - staleness, 0).

    The lag is fixed, and one batch is sampled at a time, so which side is faster changes no episode.
    """
    batches: dict[int, asyncio.Task[UpdateData]] = {}
    turn = asyncio.Lock()

    async def sample(candidate: Candidate, step: int) -> UpdateData:
        async with turn:
            return await source(candidate, step)

    async def ahead(candidate: Candidate, step: int) -> UpdateData:
        for later in range(step, step + staleness + 1):
            if later not in batches:
                batches[later] = asyncio.create_task(sample(candidate, later))
        return await batches.pop(step)

    try:
        yield ahead if staleness else source
        # Cut short, a batch would be charged for as many episodes as happened to finish.
        await asyncio.gather(*batches.values())
    finally:
        for batch in batches.values():
            batch.cancel()
        await asyncio.gather(*batches.values(), return_exceptions=True)


def importance(rows: Rows) -> Tensor:
    """min(old / sampled, `MOST_WEIGHT`) for each token, [episode, token], once the policy has `looked`.

    It is 1 where a reply was no plain sample, as for a demonstration.
    """
    old = rows.batch.logp_old
    sampled = torch.full(old.shape, torch.nan)
    for row, trace in enumerate(rows.traces):
        choices = [choice for line in trace if not line.shaped for choice in line.choices]
        columns = [choice.column for choice in choices]
        sampled[row, columns] = torch.tensor([choice.logp_sampled for choice in choices])
    return (old - sampled.to(old.device)).exp().nan_to_num(1.0).clamp(max=MOST_WEIGHT)
