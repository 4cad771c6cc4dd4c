"""Decides what a server's error calls for: a retry, a changed request, or an end to the run.

Providers give one status to unlike errors and unlike statuses to one, so what an error says comes first.
"""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Self

from coadapt.core.errors import (
    BadInput,
    BadRequest,
    CoadaptError,
    ContextOverflow,
    InputFlagged,
    ProviderRefused,
    RunFailed,
)
from coadapt.core.original import Body
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.json_text import read_value

OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|maximum model length|input is too long"
    r"|input token count \S+ exceeds|max_new_tokens. must be <=",
    re.I,
)
TOO_LARGE = re.compile(r"request too large", re.I)
"""It comes as a rate limit, but one request alone is over that limit, so waiting does not help."""
UNSUPPORTED = re.compile(
    r"unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated|cannot both"
    r"|may (not|only) be|only the default|no endpoints found|incompatible|not compatible"
    r"|only \S+ is allowed|strictly positive",
    re.I,
)
NOT_STORED = re.compile(r"(previous.response|item|file|conversation|container)\b.{,200}not.found", re.I)
_MALFORMED = re.compile(
    r"roles must alternate|must (be|have) non-empty|must contain non-whitespace|prefill"
    r"|must be a response to a prece+ding message|ids were found without|tool_use_failed"
    r"|must contain the word .json"
    r"|invalid schema for (function|response_format)|\b(temperature|top_p)\W+(must|should) be",
    re.I,
)
"""Errors in the messages or the sampling settings. The agent chose these, so they count against it."""
_FLAGGED = re.compile(
    r"flagged|moderation|content[ _](filter|policy|management policy|exists risk)|invalid_prompt"
    r"|prohibited[ _]content|data_inspection_failed",
    re.I,
)
_UNREADABLE_MEDIA = re.compile(
    r"image_parse_error|invalid_(image|file|base64)|unsupported image|pdf specified was not valid"
    r"|(could not|unable to) (process|download) (the )?(input )?(image|file)",
    re.I,
)
_FILTERED = re.compile(r"content_filter|refusal|sensitive|safety|prohibited|recitation|blocklist", re.I)
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance|billing.hard.limit|spend(ing)? (limit|cap)|key limit exceeded", re.I
)
_ACCOUNT = re.compile(r"(usage|spend\w*|rate)[ _]limit|quota|billing|budget|credits|per (min|day)", re.I)
_BUSY = re.compile(r"overloaded|rate[ _]limit[ _](exceeded|reached|error)|too many requests", re.I)
_UPSTREAM = re.compile(r"internal server error|bad gateway|service unavailable", re.I)
_BAD_KEY = re.compile(r"api[ _]key (is )?(not valid|invalid)|(invalid|incorrect)[ _]api[ _]key", re.I)
_NO_MODEL = re.compile(
    r"model_not_found|(unknown|invalid)[ _]model|not a valid model|model \S+ not found", re.I
)


@dataclass
class Transient(Exception):
    """A failure that a retry may fix. `busy` means that sending fewer requests at once would help."""

    cause: str
    busy: bool = False
    retry_after_s: float = 0.0


@dataclass
class Refusal(Exception):
    """An error from the server, before anyone is blamed for it."""

    status: int
    message: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Body | None = None
    """The whole error, without the key, for a client whose request went through as it came."""

    @classmethod
    def within(cls, body: Body) -> Self | None:
        """The error in a body or an event that came with status 200, if it holds one."""
        response = body["response"] if isinstance(body.get("response"), dict) else body
        choices = body["choices"] if isinstance(body.get("choices"), list) else []
        errors = (part.get("error") for part in (response, *choices) if isinstance(part, dict))
        if not (error := next(filter(None, errors), body if body.get("type") == "error" else None)):
            return None
        code = error.get("code") if isinstance(error, dict) else None
        kind = f"{code} {error.get('type')}" if isinstance(error, dict) else ""
        if not (isinstance(code, int) and 400 <= code < 600):
            code = 400 if "invalid" in kind else 500
        return cls(code, _line(_words(error)))

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.message else f"HTTP {self.status}"


def explain(text: str) -> str:
    """Return the server's error message from a response body, as one short line."""
    body = read_value(text.strip())[0]
    body = body[0] if isinstance(body, list) and body else body  # Google wraps it in a list.
    return _line(_words(body["error"]) if isinstance(body, dict) and body.get("error") else text)


def classify(endpoint: Endpoint, refusal: Refusal) -> Transient | CoadaptError:
    """Return the error to raise for a failed response. Only a `BadRequest` counts against the agent."""
    status, message = refusal.status, refusal.message
    if status == 402 or _NO_CREDIT.search(message):
        return RunFailed(f"The account behind {endpoint} is out of credit ({refusal}). Top it up and resume.")
    if status in (400, 403, 422, 451) and _FLAGGED.search(message):
        return InputFlagged(f"The moderation of {endpoint.name!r} refused the input ({refusal}).")
    if status in (400, 422) and _UNREADABLE_MEDIA.search(message):
        return InputFlagged(f"{endpoint.name!r} could not read an image or a file of the input ({refusal}).")
    is_hopeless = bool(TOO_LARGE.search(message))
    if _BUSY.search(message) and not is_hopeless:
        return Transient(str(refusal), busy=True, retry_after_s=_retry_after_s(refusal.headers))
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(message)):
        check = "Check the key in" if status != 403 else "Check that the account may use it, and the key in"
        state = check if endpoint.key() else "No key was sent: set"
        return RunFailed(f"{endpoint} denied access ({refusal}). {state} {endpoint.key_variable}.")
    if status in (404, 405, 410) or status < 400 or (status == 400 and _NO_MODEL.search(message)):
        return BadInput(f"There is no model {endpoint} ({refusal}). Check `name`, `url` and `protocol`.")
    is_about_request = status != 429 and not _ACCOUNT.search(message)
    if is_about_request and (status == 413 or OVERFLOW.search(message)):
        return ContextOverflow(f"The prompt is too long for {endpoint} ({refusal}).", by_provider=True)
    if (status in (408, 409, 425, 429) or status >= 500 or _UPSTREAM.search(message)) and not is_hopeless:
        busy = status in (429, 503, 529)
        return Transient(str(refusal), busy=busy, retry_after_s=_retry_after_s(refusal.headers))
    if is_about_request and _MALFORMED.search(message):
        return BadRequest(f"{endpoint} refused the request ({refusal}).", by_provider=True)
    return ProviderRefused(
        f"{endpoint} refused a request ({refusal}). That is not scored against the agent. Put the cause "
        "right, or wait for it to pass, and run the same command again."
    )


def require_unfiltered(response: Body, model: str) -> None:
    """Raise `InputFlagged` if the provider's filter, and not the model, ended the reply."""
    endings = [
        response.get("stop_reason"),
        (response.get("incomplete_details") or {}).get("reason"),
        *(choice.get("finish_reason") for choice in response.get("choices", ())[:1]),
    ]
    if ending := next((its for its in endings if _FILTERED.match(str(its))), None):
        raise InputFlagged(f"The moderation of {model} stopped the reply ({_line(ending)}).")


def may_be_billed(status: int) -> bool:
    """Whether the model may have done the work. A refusal and an overload come before it starts."""
    return status < 300 or (status >= 500 and status not in (503, 529))


def _words(error: Any) -> str:
    if not isinstance(error, dict) or not error.get("message"):
        return str(error)
    more = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
    # OpenRouter also quotes the flagged text, which may be a test task's, so only the reasons are kept.
    flagged = f"flagged for {more.get('reasons')}" if {"reasons", "flagged_input"} & more.keys() else ""
    upstream = explain(more["raw"]) if isinstance(more.get("raw"), str) else ""
    notes = ", ".join(map(str, filter(None, [error.get("code"), error.get("param"), flagged, upstream])))
    return f"{error['message']} ({notes})" if notes else str(error["message"])


def _line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[:2000].split())))[:600]


def _retry_after_s(headers: Mapping[str, str]) -> float:
    for name, unit_s in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit_s
    try:
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
