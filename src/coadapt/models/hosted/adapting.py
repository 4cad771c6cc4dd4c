"""Learns from a provider's refusals what its model takes, for models that the library does not know yet."""

import logging
import re
from dataclasses import dataclass, field

from coadapt.core.original import Body
from coadapt.models.hosted.connection import Bill, Outgoing
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.hosted.failures import OVERFLOW, TOO_LARGE, UNSUPPORTED, Refusal
from coadapt.models.hosted.protocols import PROTOCOLS
from coadapt.models.hosted.reply_limit import ReplyLimit

logger = logging.getLogger(__name__)

CACHE = "cache_control"
_SHAPING = ("temperature", "top_p", "tool_choice")
_CONTEXT = re.compile(r"(?:maximum context length is |max_total_tokens=)(\d{1,9})")
_ASKS_FOR_RESPONSES = re.compile(r"v1/responses|responses (api|endpoint)", re.I)
_ABOUT_THE_LIMIT = re.compile(r"max_(completion_|output_)?tokens|maxOutputTokens", re.I)
_CUT_OFF = re.compile(r"could not finish the message", re.I)
_ABOUT_OPAQUE = re.compile(r"signature|`?thinking`? block|encrypted|item with id|reasoning(?!.effort)", re.I)
_ABOUT_THE_CACHE = re.compile(r"cache_control|prompt_cache", re.I)
_ALIASES = {"tool_choice": r"tool.choice|forced tool", "include": r"\binclude\b|encrypted content"}


@dataclass
class CallState:
    """One call to the model, as it changes from one request to the next."""

    limit: ReplyLimit = field(default_factory=ReplyLimit)
    overflowed: bool = False
    """Whether the limit had to be lowered to fit the context."""
    needs_responses: bool = False
    renamed_limit: bool = False
    sends_opaque: bool = True
    has_opaque: bool = False
    ours: set[str] = field(default_factory=set)
    """The fields of the latest body that coadapt chose, and may leave out."""
    bill: Bill = field(default_factory=Bill)


@dataclass
class Quirks:
    """What has been learnt about one model. It holds for every later call."""

    endpoint: Endpoint
    reasons: bool = False
    never_reasons: bool = False
    """Whether it has been given room for reasoning, and was seen not to reason."""
    needs_responses: bool = False
    left_out: set[str] = field(default_factory=set)
    limit_name: str | None = None
    """`max_tokens` or `max_completion_tokens`, once it has refused the other."""
    context: int | None = None
    """The tokens that the prompt and the limit must fit in together, once a refusal has said so."""
    _noticed: set[str] = field(default_factory=set)

    def applied(self, outgoing: Outgoing, call: CallState) -> Body:
        """Return the body without those of our own fields that the model refuses."""
        limits = PROTOCOLS["openai"].LIMITS if outgoing.protocol == "openai" else ()
        return {
            (self.limit_name or name) if name in limits else name: value
            for name, value in outgoing.body.items()
            if name not in self.left_out & call.ours
        }

    def learn(self, refusal: Refusal, outgoing: Outgoing, call: CallState) -> bool:
        """Return whether the call can be made differently, now that `outgoing` has been refused."""
        message, body = refusal.message, outgoing.body
        if refusal.status not in (400, 404, 413, 422) and not TOO_LARGE.search(message):
            return False
        if outgoing.protocol == "openai" and _ASKS_FOR_RESPONSES.search(message):
            self.needs_responses = call.needs_responses = True
            self.reasons = True
            return True
        if UNSUPPORTED.search(message):
            if (
                outgoing.protocol == "openai"
                and (name := _other_limit(body, message))
                and not call.renamed_limit
            ):
                self.limit_name, call.renamed_limit = name, True
                return True
            if name := _refused(message, call.ours & {*body, CACHE}):
                self.left_out.add(name)
                self.notice(name)
                return True
        if call.has_opaque and _ABOUT_OPAQUE.search(message):
            call.sends_opaque = False
            return True
        if _CUT_OFF.search(message):
            self.reasons = True
            return self.make_room(call)
        if any(its.search(message) for its in (_ABOUT_THE_LIMIT, OVERFLOW, TOO_LARGE)) and call.limit.halve():
            if found := _CONTEXT.search(message):
                self.context = int(found[1])
            call.overflowed = bool(OVERFLOW.search(message))
            return True
        return False

    def make_room(self, call: CallState) -> bool:
        """Give `call` room for reasoning. Return whether that is more than it had."""
        if call.limit.room is not None:
            return False
        match self.endpoint.extra:
            case {"thinking": {"budget_tokens": int(budget)}}:  # Anthropic refuses a limit below it.
                call.limit.room = max(self.endpoint.reasoning_tokens, budget)
            case _:
                call.limit.room = self.endpoint.reasoning_tokens
        return call.limit.room > 0

    def notice(self, name: str) -> None:
        """Say once that a field is left out, if it is one that changes what the model writes."""
        if name in _SHAPING and name not in self._noticed:
            self._noticed.add(name)
            logger.warning("%s does not take `%s` as it was given, so it is left out.", self.endpoint, name)


def _other_limit(body: Body, message: str) -> str | None:
    first, second = PROTOCOLS["openai"].LIMITS
    pairs = ((first, second), (second, first))
    return next((other for sent, other in pairs if sent in body and re.search(rf"\b{sent}\b", message)), None)


def _refused(message: str, ours: set[str]) -> str | None:
    """The field that the message names first."""
    patterns = {name: _ALIASES.get(name, rf"\b{name}\b") for name in ours}
    patterns |= {CACHE: _ABOUT_THE_CACHE.pattern} if CACHE in ours else {}
    places = {
        name: found.start() for name, its in patterns.items() if (found := re.search(its, message, re.I))
    }
    return min(places, key=places.__getitem__, default=None)
