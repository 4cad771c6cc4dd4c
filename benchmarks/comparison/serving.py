"""Local models on loopback, so that the peers get the batching and the prefix cache that coadapt has."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from coadapt.core.chat import Model, Reply, Request
from coadapt.core.record import digest
from coadapt.models.http import Standing, serve_models
from comparison.design import PROPOSAL_TOKENS, REPLY_TOKENS, Design

CACHE_BYTES = 3 * 2**30


@dataclass(frozen=True)
class Urls:
    agent: str
    proposer: str


@dataclass(frozen=True)
class Remembered:
    """A model with a cap on its replies, each of which is stored. A stopped cell resumes by running again."""

    model: Model
    name: str
    max_tokens: int
    replies: sqlite3.Connection

    async def __call__(self, request: Request, /) -> Reply:
        request = request.but(
            max_tokens=min(request.max_tokens, self.max_tokens),
            seed=request.seed if request.temperature else 0,
        )
        key = digest([self.name, request])
        if row := self.replies.execute("SELECT body FROM replies WHERE key = ?", (key,)).fetchone():
            return Reply.model_validate_json(row[0])
        reply = (await self.model(request)).but(tokens=None)
        self.replies.execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", (key, reply.model_dump_json()))
        return reply


@asynccontextmanager
async def serve(design: Design, work: Path) -> AsyncIterator[Urls]:
    from coadapt.models.local.engine import LocalEngine
    from coadapt.models.local.network import Network

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        replies = stack.enter_context(closing(sqlite3.connect(work / "replies.sqlite", isolation_level=None)))
        replies.execute("PRAGMA journal_mode = WAL")
        replies.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, body TEXT)")
        names = {design.model, design.proposer}
        engines = {
            name: await enter(aclosing(LocalEngine(Network.load(name), CACHE_BYTES))) for name in names
        }
        urls = []
        for name, max_tokens in ((design.model, REPLY_TOKENS), (design.proposer, PROPOSAL_TOKENS)):
            model = Remembered(engines[name].model(), name, max_tokens, replies)
            urls.append(f"{(await enter(serve_models(standing=Standing(model)))).url}/v1")
        yield Urls(*urls)
