"""Which agent answers a request. A conversation keeps the one that it began with."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from coadapt.core.chat import Message, Model, Reply, Request
from coadapt.core.record import derive_seed, digest
from coadapt.models.http.wire import WireRequest
from coadapt.models.recent import Recent
from coadapt.models.relay import SideReply, SideRequest, relay_to

IDLE_S = 3600.0
"""A conversation that has been silent for this long is over."""
MOST_CONVERSATIONS = 100_000


class Served(NamedTuple):
    agent: str
    model: Model


class Assignment(NamedTuple):
    served: Served
    conversation: str
    canary: str
    """The id of the agent that was on trial when the conversation began, if any."""


@dataclass
class Router:
    """As a `Model`, it is the current agent."""

    current: Served
    canary: Served | None = None
    share: float = 0.0
    """The share of the users that `canary` gets."""
    _known: Recent[str, tuple[Assignment, float]] = field(
        default_factory=lambda: Recent(most_entries=MOST_CONVERSATIONS)
    )

    async def __call__(self, request: Request, /) -> Reply:
        return await self.current.model(request)

    async def relay(self, request: SideRequest, /) -> SideReply:
        return await relay_to(self.current.model, request)

    def assign(self, ask: WireRequest) -> Assignment:
        known = self._known.get(_key(ask, ask.request.messages))
        if known and time.monotonic() - known[1] < IDLE_S:
            return known[0]
        conversation = digest([ask.user, ask.conversation])[:32] if ask.conversation else uuid.uuid4().hex
        if self.canary is None:
            return Assignment(self.current, conversation, "")
        is_chosen = derive_seed(self.canary.agent, ask.user or conversation) < self.share * 2**31
        return Assignment(self.canary if is_chosen else self.current, conversation, self.canary.agent)

    def remember(self, ask: WireRequest, reply: Message, assignment: Assignment) -> None:
        self._known.put(_key(ask, (*ask.request.messages, reply)), (assignment, time.monotonic()))


def _key(ask: WireRequest, chat: Sequence[Message]) -> str:
    """A conversation is known by its id, or else by its latest reply and what that answered.

    The rest is left out, since clients drop old turns and rewrite their system prompts.
    """
    if ask.conversation:
        return digest([ask.user, ask.conversation])
    last = next((index for index in reversed(range(len(chat))) if chat[index].role == "assistant"), None)
    if last is None:
        return ""
    asked = next((message.content for message in reversed(chat[:last]) if message.role != "assistant"), "")
    return digest(
        [ask.user, asked.strip(), [call.id for call in chat[last].calls] or chat[last].content.strip()]
    )
