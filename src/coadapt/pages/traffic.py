"""The traffic log, as the live page shows it and adds feedback to it. These functions block."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.core.scale import UNIT
from coadapt.pages import words
from coadapt.pages.html import render
from coadapt.traffic.intake import read_feedback
from coadapt.traffic.log import Totals, UnknownReply, has_traffic, open_log
from coadapt_kernel.redaction import Secrets

PAGE = 50


def list_page(folder: Path, before: int | None, only_rated: bool) -> bytes:
    listed, totals = [], Totals(0, 0, 0)
    if has_traffic(folder):
        with open_log(folder) as log:
            listed, totals = log.page(before, PAGE + 1, only_rated), log.totals()
    older = listed[PAGE - 1].number if listed[PAGE:] else None
    shown = {"listed": listed[:PAGE], "totals": totals, "before": before, "older": older}
    return render("traffic.html", live=True, when=_when, only_rated=only_rated, **shown)


def exchange_page(folder: Path, reply: str) -> bytes | None:
    if has_traffic(folder):
        with open_log(folder) as log:
            if found := log.find(reply):
                return render("exchange.html", live=True, when=_when, **found._asdict())
    return None


def give_feedback(folder: Path, body: bytes) -> str:
    """Store what the page's form sent, and say so."""
    given = None
    with suppress(ValueError, RecursionError):
        given = json.loads(body)
    if not isinstance(given, dict):
        raise BadInput("Feedback is one JSON object.")
    if not has_traffic(folder):
        raise UnknownReply("Nothing is recorded.")
    with open_log(folder) as log:
        log.add_feedback(*read_feedback(given, UNIT, Secrets.of(os.environ)))
    return "Your feedback is stored."


def _when(time_s: float) -> str:
    return words.moment(datetime.fromtimestamp(max(time_s, 0), UTC).isoformat(timespec="seconds"))
