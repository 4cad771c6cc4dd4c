"""What the two ways of reaching an MCP server have in common."""

from typing import Protocol

from coadapt_guest.toolhost.signature import Json

CLIENT = {"name": "coadapt", "version": "1"}
MAX_MESSAGE_BYTES = 32 << 20


class ServerError(Exception):
    """The server refused a request, or has exited. The agent is told, as of any tool that fails."""


class Unavailable(Exception):
    """A remote server gave no answer, which is not the agent's fault.

    Args:
        reason: What happened, and what to do about it.
        unsent: True if the server is known not to have run the request.
        retry_s: The least time to wait before another try, or None if another would fail too.
    """

    def __init__(self, reason: str, *, unsent: bool = False, retry_s: float | None = None) -> None:
        super().__init__(reason)
        self.unsent, self.retry_s = unsent, retry_s


class Transport(Protocol):
    """Carries requests to one server. It connects on first use, and again after `close`."""

    @property
    def advice(self) -> str:
        """What the user should try if the server lists no tools."""
        ...

    def connect(self) -> None: ...

    def request(self, method: str, parameters: Json) -> Json:
        """Return the request's result."""
        ...

    def close(self) -> None: ...


def greeting(version: str) -> Json:
    """The parameters of `initialize`."""
    return {"protocolVersion": version, "capabilities": {}, "clientInfo": CLIENT}


def result_of(answer: Json) -> Json:
    if isinstance(result := answer.get("result"), dict):
        return result
    error = answer.get("error") or "its answer has no result"
    raise ServerError(error.get("message") if isinstance(error, dict) else error)


def reply_to(request: Json) -> Json:
    """Answer a request from the server. Only `ping` is served."""
    if request["method"] == "ping":
        return {"id": request["id"], "result": {}}
    return {"id": request["id"], "error": {"code": -32601, "message": "Only tools are used."}}
