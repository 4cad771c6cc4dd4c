"""Guides for tests, and helpers that build a decoded model and a request."""

from pathlib import Path

from coadapt.core.chat import Message, Request
from coadapt.decode import Decoders, Decoding

GUIDES = "support.decoding"


def vowels(messages, reply):
    return float(sum(letter in "aeiou" for letter in reply.content))


def digits(messages, reply):
    return float(sum(letter.isdigit() for letter in reply.content))


def spelled(messages, reply):
    """Different for each text of up to two x and q."""
    return {"": 0.0, "x": 0.9, "q": 0.3, "xx": 1.2, "xq": 0.1, "qx": 1.5, "qq": 0.6}[reply.content]


def decoded(backend, method, weights=None, guide="vowels", root=None, companion=None, **settings):
    guides = (
        [f"{GUIDES}:{each}" if each in globals() else each for each in [guide]]
        if isinstance(guide, str)
        else guide
    )
    table = Decoding(method=method, guide=guides, **settings)
    return Decoders(backend, table, root or Path(), corrector=companion).model(weights, table.fixed)


def chat(*turns, **settings):
    roles = ("user", "assistant") * len(turns)
    return Request(
        messages=tuple(Message(role=r, content=t) for r, t in zip(roles, turns, strict=False)), **settings
    )
