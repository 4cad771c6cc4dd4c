"""Sampling that runs ahead of the updates, and the importance weights that correct for its older policy."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import torch
from torch import Tensor

from coadapt.core.candidate import Candidate
from coadapt.training.compute.objective import Rows
from coadapt.training.sampling import UpdateData

MAX_IMPORTANCE_WEIGHT = 2.0
"""Importance weights are truncated at this value, which trades a small bias for a bounded variance."""

SampleSource = Callable[[Candidate, int], Awaitable[UpdateData]]


@asynccontextmanager
async def overlapped(source: SampleSource, staleness: int) -> AsyncIterator[SampleSource]:
    """Wrap `source` so that update n is sampled from the weights before update `max(n - staleness, 0)`.

    The lag is fixed and only one batch is sampled at a time. The episodes therefore do not depend on whether
    sampling or updating is faster.
    """
    batches: dict[int, asyncio.Task[UpdateData]] = {}
    lock = asyncio.Lock()

    async def sample(candidate: Candidate, step: int) -> UpdateData:
        async with lock:
            return await source(candidate, step)

    async def ahead(candidate: Candidate, step: int) -> UpdateData:
        for later in range(step, step + staleness + 1):
            if later not in batches:
                batches[later] = asyncio.create_task(sample(candidate, later))
        return await batches.pop(step)

    try:
        yield ahead if staleness else source
        # Let pending batches finish. If cancelled, the budget that they spent would depend on timing.
        await asyncio.gather(*batches.values())
    finally:
        for batch in batches.values():
            batch.cancel()
        await asyncio.gather(*batches.values(), return_exceptions=True)


def importance(rows: Rows) -> Tensor:
    """The truncated ratio `old / sampled` of each token, [episode, token]. `rows` must have `logp_old`.

    It is 1 for a reply that was not a plain sample, such as a demonstration.
    """
    old = rows.batch.logp_old
    sampled = torch.full(old.shape, torch.nan)
    for row, trace in enumerate(rows.traces):
        choices = [choice for reply in trace if not reply.shaped for choice in reply.choices]
        columns = [choice.column for choice in choices]
        sampled[row, columns] = torch.tensor([choice.logp_sampled for choice in choices])
    return (old - sampled.to(old.device)).exp().nan_to_num(1.0).clamp(max=MAX_IMPORTANCE_WEIGHT)
