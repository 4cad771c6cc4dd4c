"""The limit on one reply: room for the answer and for reasoning, and no more than the server takes."""

from dataclasses import dataclass

from coadapt.core.chat import Request

_LEAST_TOKENS = 1024


@dataclass
class ReplyLimit:
    room: int | None = None
    """The tokens that are added for reasoning. It is None until the model is known to reason."""
    _sent: int = 0
    _least: int = 0
    _most: int | None = None

    def choose(self, request: Request, context: int | None) -> int:
        """Return the limit to send. `context` is what it and the prompt must fit in, if that is known."""
        if "max_tokens" in request.given:
            self.room = 0
            return request.max_tokens
        wanted = request.max_tokens + (self.room or 0)
        if context:
            wanted = min(wanted, max(context // 2, request.max_tokens))
        self._least = min(request.max_tokens, _LEAST_TOKENS)
        self._sent = max(min(wanted, self._most or wanted), self._least)
        return self._sent

    def halve(self) -> bool:
        """Lower the next limit, since the last was refused. Return False if it can go no lower."""
        self._most = self._sent // 2
        return self._sent > self._least
