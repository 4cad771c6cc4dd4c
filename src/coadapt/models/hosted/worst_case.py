"""The most that a request can cost, which is reserved under the cap before it is sent."""

import re

from coadapt.core.original import Body
from coadapt.models.hosted.prices import Prices

_HIDDEN_TOKENS = 1024
"""A token is at least a byte, but a server adds text of its own, such as instructions for tools."""
_IMAGE_TOKENS = 50_000
"""The most that an image is taken to cost, however many bytes it has."""
_USUAL_CONTEXT = 200_000
_USUAL_LIMIT = 4096
"""Stands for the limit of a request that has none. Under a cap, every request has one."""

_IMAGE = re.compile(rb'"data(?::image/|":"(?:/9j/|iVBOR|R0lGO|UklGR))[^"]+"')
_LINK = b'url":"http'
_POINTER = re.compile(rb'"(?:file_id":"|file_url":"|item_reference"|type":"url")')
_KEPT_BY_THE_PROVIDER = ("previous_response_id", "conversation", "prompt", "container", "mcp_servers")
_RUN_BY_THE_CLIENT = re.compile(
    r"function|custom|namespace|tool_search$|local_shell|apply_patch|computer|bash_2|text_editor|memory"
)
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def worst_usd(body: Body, data: bytes, prices: Prices | None, has_reply: bool = True) -> float:
    """`data` is `body` as it is sent, in JSON without spaces."""
    if prices is None:
        return 0.0
    text, images = _IMAGE.subn(b"", data)
    read = len(text) + _HIDDEN_TOKENS + _IMAGE_TOKENS * (images + text.count(_LINK))
    if _takes_in_more(body, text):
        read += prices.model.context_window or _USUAL_CONTEXT
    written = (limit_of(body) or _USUAL_LIMIT) * (_largest(body, ("n", "best_of")) or 1)
    return prices.of_tokens(read, written if has_reply else 0, body.get("service_tier"))


def limit_of(body: Body) -> int | None:
    """The limit on the reply. Some servers read 0 or -1 as no limit."""
    return _largest(body, _LIMITS)


def _largest(body: Body, names: tuple[str, ...]) -> int | None:
    return max((its for its in map(body.get, names) if isinstance(its, int) and its > 0), default=None)


def _takes_in_more(body: Body, text: bytes) -> bool:
    """Whether the provider adds to the prompt what it has kept, fetches, or gets from tools of its own."""
    kinds = (tool.get("type") or "function" for tool in body.get("tools") or () if isinstance(tool, dict))
    has_own_tools = "web_search_options" in body or not all(_RUN_BY_THE_CLIENT.match(str(k)) for k in kinds)
    return has_own_tools or any(map(body.get, _KEPT_BY_THE_PROVIDER)) or bool(_POINTER.search(text))
