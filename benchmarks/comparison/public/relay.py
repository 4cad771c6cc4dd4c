"""The proposer. Each request is a file, and so is its reply, whether a server or anything else writes it."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anyio.from_thread import BlockingPortal

from coadapt.core.chat import Message, Model, Request
from coadapt.core.record import digest
from coadapt.store.blobs import write_whole
from comparison.arena import Chat

PROPOSAL_TOKENS = 8192


@dataclass
class Relay:
    """One system's requests. One that it repeats gets a fresh reply, as it would from a sampled model."""

    folder: Path
    ledger: Path
    """A folder with an empty file for each of its requests, so that the count survives a restart."""
    server: Chat | None = None
    """With none, it waits for someone else to write the reply."""
    settle_s: float = 3.0
    """A reply is complete once it is not empty and has not changed for so long."""
    _asked: Counter[str] = field(default_factory=Counter)

    @property
    def requests(self) -> int:
        return sum(1 for _ in self.ledger.glob("*"))

    def __call__(self, messages: Sequence[Message]) -> str:
        text = _document(messages)
        self._asked[text] += 1
        name = f"{digest([text, self._asked[text]])[:16]}.md"
        reply = self.folder / "replies" / name
        reply.parent.mkdir(parents=True, exist_ok=True)
        write_whole(self.folder / "requests" / name, text.encode())
        write_whole(self.ledger / name, b"")
        if self.server and not reply.exists():
            write_whole(reply, self.server(messages).encode())
        while not (self.server or self._is_complete(reply)):
            time.sleep(self.settle_s / 3)
        return reply.read_text(encoding="utf-8")

    def _is_complete(self, reply: Path) -> bool:
        return (
            reply.exists()
            and reply.stat().st_size > 0
            and time.time() - reply.stat().st_mtime > self.settle_s
        )


def as_chat(portal: BlockingPortal, model: Model) -> Chat:
    def chat(messages: Sequence[Message]) -> str:
        request = Request(messages=tuple(messages), max_tokens=PROPOSAL_TOKENS, temperature=1.0)
        return portal.call(model, request).message.content

    return chat


def _document(messages: Sequence[Message]) -> str:
    if len(messages) == 1:
        return messages[0].content
    return "\n\n".join(f"<{message.role}>\n{message.content}\n</{message.role}>" for message in messages)
