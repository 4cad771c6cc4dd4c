"""One request that was answered, and what its reply shows of the model's reasoning."""

from dataclasses import dataclass
from typing import Self

from coadapt.core.chat import Reply, Usage
from coadapt.core.original import Body
from coadapt.core.reasoning import split_reasoning
from coadapt.models.hosted.connection import Outgoing
from coadapt.models.hosted.protocols import PROTOCOLS


@dataclass(frozen=True)
class Exchange:
    outgoing: Outgoing
    response: Body
    reply: Reply

    @classmethod
    def of(cls, outgoing: Outgoing, response: Body, usage: Usage, is_passed: bool) -> Self:
        """Read a response, and move any reasoning in its text to `reasoning`."""
        reply = PROTOCOLS[outgoing.protocol].read(response)
        message = reply.message
        reasoning, answer = split_reasoning(message.content)
        # Reasoning with no opening tag is known only at its end, when a stream has carried it as the answer.
        if answer.startswith(outgoing.listener.text):
            message = message.but(content=answer, reasoning=message.reasoning or reasoning)
        original = response if is_passed else None
        return cls(outgoing, response, reply.but(message=message, usage=usage, original=original))

    @property
    def can_be_redone(self) -> bool:
        """Whether it was cut off, and none of it has gone to a client."""
        return self.reply.finish == "length" and not self.outgoing.listener.has_heard

    @property
    def is_silent(self) -> bool:
        """Whether it ran out of tokens before it said anything, and so spent them on reasoning."""
        message = self.reply.message
        return self.reply.finish == "length" and not (message.content.strip() or message.calls)

    @property
    def shows_reasoning(self) -> bool:
        return bool(self.reply.usage.reasoning_tokens or self.reply.message.reasoning or self.is_silent)
