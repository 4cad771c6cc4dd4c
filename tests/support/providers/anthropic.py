"""Anthropic, with a model that always thinks and ties its thinking to the chat, as Claude Opus 5.5 does."""

import json
from itertools import accumulate

from support.providers.exchange import KEY, Refusal, blocks_of, count_tokens, new_id, text_of
from support.providers.provider import LONG_THOUGHT, Provider

_MOST_MARKS, _CACHE_MINIMUM, _LOOKBACK = 4, 1024, 20
_NOT_ITS_OWN = ("seed", "stop", "max_completion_tokens", "reasoning_effort", "stream_options", "store")


def refusal(message, status=400, kind="invalid_request_error"):
    body = {"type": "error", "error": {"type": kind, "message": message}, "request_id": new_id("req_")}
    return Refusal(status, body)


class Anthropic(Provider):
    model = "claude-opus-5-5"
    routes = ("/messages", "/messages/count_tokens")
    reasoning_tokens = LONG_THOUGHT

    def __init__(self):
        super().__init__()
        self._cache = set()
        self._signed = {}
        """By signature: the block's text, and everything that came before it."""

    def not_found(self, request):
        return refusal("Not found", 404, "not_found_error")

    def authenticate(self, request):
        if KEY not in (request.headers.get("x-api-key"), request.headers.get("authorization", "")[7:]):
            raise refusal("invalid x-api-key", 401, "authentication_error")
        if "anthropic-version" not in request.headers:
            raise refusal("anthropic-version: header is required")

    def check(self, request):
        body = request.body
        if "max_tokens" not in body:
            raise refusal("max_tokens: Field required")
        if extra := [name for name in _NOT_ITS_OWN if name in body]:
            raise refusal(f"{extra[0]}: Extra inputs are not permitted")
        if sampling := [name for name in ("temperature", "top_p", "top_k") if name in body]:
            raise refusal(f"`{sampling[0]}` is deprecated for this model.")
        if (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            raise refusal('tool_choice: type "tool" and "any" are not supported for this model.')
        if request.turns[-1]["role"] == "assistant":
            raise refusal(
                "This model does not support assistant message prefill. The conversation must end with a "
                "user message."
            )
        if (marks := len(_marks(body))) > _MOST_MARKS:
            raise refusal(f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
        for position, turn in enumerate(request.turns):
            for index, block in enumerate(blocks_of(turn)):
                if block["type"] == "thinking":
                    self._check_thinking(body, block, position, f"messages.{position}.content.{index}")

    def _check_thinking(self, body, block, position, where):
        invalid = f"{where}: Invalid `signature` in `thinking` block"
        text, before = self._signed.get(block.get("signature"), (None, None))
        if text is None or text != block["thinking"]:
            raise refusal(invalid)
        binding = (body.get("thinking") or {}).get("block_binding") or {}
        may_drop = binding.get("prefix_mismatch_behavior") == "drop_block"
        if not may_drop and before != _content(body | {"messages": body["messages"][:position]}):
            raise refusal(
                f"{invalid}. The block is bound to a different conversation. Remove the block, or set "
                '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
            )

    def amend(self, request, answer, body):
        is_shown = (request.body.get("thinking") or {}).get("display") == "summarized"
        block = {
            "type": "thinking",
            "thinking": answer.reasoning if is_shown else "",
            "signature": self.sign(),
        }
        self._signed[block["signature"]] = block["thinking"], _content(request.body)
        body["content"].insert(0, block)
        body["usage"] |= self._use_cache(request.body)
        body["usage"]["output_tokens_details"] = {"thinking_tokens": answer.reasoning_tokens}

    def _use_cache(self, body):
        """Read the longest cached prefix that ends at or shortly before a mark, and write each marked one."""
        content, marks = _content(body), _marks(body)
        prefixes = list(accumulate(content))
        tokens = list(accumulate(map(count_tokens, content)))
        near = {at for mark in marks for at in range(max(0, mark - _LOOKBACK), mark + 1)}
        read = max((tokens[at] for at in near if prefixes[at] in self._cache), default=0)
        kept = [mark for mark in marks if tokens[mark] >= _CACHE_MINIMUM]
        self._cache |= {prefixes[mark] for mark in kept}
        written = max((tokens[mark] for mark in kept), default=read) - read
        return {
            "input_tokens": tokens[-1] - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        }


def _blocks(body):
    said = [block for turn in body["messages"] for block in blocks_of(turn)]
    return [*(body.get("tools") or []), *blocks_of({"content": body.get("system")}), *said]


def _marks(body):
    """The positions of the marked blocks. A mark on the request itself goes on the last block."""
    blocks = _blocks(body)
    marks = {at for at, block in enumerate(blocks) if block.get("cache_control")}
    return sorted(marks | {len(blocks) - 1} if body.get("cache_control") else marks)


def _content(body):
    """Each block as the model reads it, whichever way it was written."""
    plain = []
    for block in _blocks(body):
        kept = {name: value for name, value in block.items() if value and name != "cache_control"}
        if block.get("type") == "tool_result":
            kept["content"] = text_of(block.get("content"))
        plain.append(json.dumps(kept, sort_keys=True))
    return plain
