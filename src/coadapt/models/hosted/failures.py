"""Decides what a server's error calls for: a retry, a changed request, or an end to the run."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from coadapt.core.errors import (
    BadInput,
    BadRequest,
    CoadaptError,
    ContextOverflow,
    ProviderRefused,
    RunFailed,
)
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.json_text import read_object

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|maximum model length|input is too long", re.I
)
_MALFORMED = re.compile(
    r"roles must alternate|must (be|have) non-empty|must contain non-whitespace|prefill"
    r"|must be a response to a prece+ding message|ids were found without|tool_use_failed"
    r"|invalid schema for (function|response_format)|\b(temperature|top_p)\W+(must|should) be",
    re.I,
)
"""Errors in the messages or the sampling settings. The agent chose these, so they count against it."""
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|billing.hard.limit|spend(ing)? (limit|cap)", re.I)
_ACCOUNT = re.compile(r"(usage|spend\w*|rate)[ _]limit|quota|billing|budget|credits|per (min|day)", re.I)
_BAD_KEY = re.compile(r"api[ _]key (is )?(not valid|invalid)|(invalid|incorrect)[ _]api[ _]key", re.I)
_NO_MODEL = re.compile(
    r"model_not_found|(unknown|invalid)[ _]model|not a valid model|model \S+ not found", re.I
)
_UNSUPPORTED = re.compile(
    r"unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated|cannot both", re.I
)
_OPTIONAL = ("max_tokens", "top_p", "temperature", "seed", "stop")


@dataclass
class Transient(Exception):
    """A failure that a retry may fix. `busy` means that sending fewer requests at once would help."""

    cause: str
    busy: bool = False
    retry_after_s: float = 0.0


def explain(text: str) -> str:
    """Return the server's error message from a response body, as one short line."""
    error = (read_object(text) or {}).get("error")
    if isinstance(error, dict) and error.get("message"):
        text = f"{error['message']} ({error['code']})" if error.get("code") else str(error["message"])
    return "".join(filter(str.isprintable, " ".join(text[:2000].split())))[:400]


def refused_parameter(status: int, message: str, body: Mapping[str, Any]) -> str | None:
    """Return the optional parameter of `body`, if any, that the server says it does not support."""
    if status not in (400, 422) or not _UNSUPPORTED.search(message):
        return None
    return next((name for name in _OPTIONAL if name in body and re.search(rf"\b{name}\b", message)), None)


def classify(
    endpoint: Endpoint, status: int, message: str, headers: Mapping[str, str]
) -> Transient | CoadaptError:
    """Return the error to raise for a failed response. Only a `BadRequest` counts against the agent."""
    answer = f"HTTP {status}: {message}" if message else f"HTTP {status}"
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(message)):
        state = "Check the key in" if endpoint.key() else "No key was sent: set"
        return RunFailed(f"{endpoint} denied access ({answer}). {state} {endpoint.key_variable}.")
    if status == 402 or _NO_CREDIT.search(message):
        return RunFailed(f"The account behind {endpoint} is out of credit ({answer}). Top it up and resume.")
    if status in (404, 405, 410) or status < 400 or (status == 400 and _NO_MODEL.search(message)):
        return BadInput(f"There is no model {endpoint} ({answer}). Check `name`, `url` and `protocol`.")
    is_about_request = status != 429 and not _ACCOUNT.search(message)
    if is_about_request and (status == 413 or _OVERFLOW.search(message)):
        return ContextOverflow(f"The prompt is too long for {endpoint} ({answer}).", by_provider=True)
    if status in (408, 409, 425, 429) or status >= 500:
        return Transient(answer, busy=status in (429, 503, 529), retry_after_s=_retry_after_s(headers))
    if is_about_request and _MALFORMED.search(message):
        return BadRequest(f"{endpoint} refused the request ({answer}).", by_provider=True)
    return ProviderRefused(
        f"{endpoint} refused a request ({answer}). That is not scored against the agent. Put the cause "
        "right, or wait for it to pass, and run the same command again."
    )


def may_be_billed(status: int) -> bool:
    """Whether the model may have done the work. A refusal and an overload come before it starts."""
    return status < 300 or (status >= 500 and status not in (503, 529))


def _retry_after_s(headers: Mapping[str, str]) -> float:
    for name, unit_s in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit_s
    try:
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
