"""What a signature cannot say about a tool."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Literal, TypeVar

F = TypeVar("F", bound=Callable[..., object])
Effects = Literal["none", "state", "outside"]


def tool(*, effects: Effects | None = None, untrusted: bool | Sequence[str] = False) -> Callable[[F], F]:
    """Tell the kernel what a tool changes, and whether strangers can put words into its output.

    Unmarked, a tool that takes `state` is held to change only that, and any other to have outside effects.
    `untrusted` may name the fields of a JSON output that strangers write, such as a message's body.
    """
    if effects not in (None, "none", "state", "outside"):
        raise ValueError(f"effects must be 'none', 'state' or 'outside', not {effects!r}")
    fields = [untrusted] if isinstance(untrusted, str) else untrusted

    def mark(function: F) -> F:
        function.__dict__["coadapt"] = {"untrusted": fields} | ({"effects": effects} if effects else {})
        return function

    return mark


class Command:
    """A program and its arguments. A tool returns one for the kernel to run in the sandbox, with no shell."""

    def __init__(self, *words: str | int | PurePath, stdin: str = "") -> None:
        if not words or not all(isinstance(word, str | int | PurePath) for word in words):
            raise TypeError("give the program and each argument as a word: Command('wc', '-l', path)")
        self.words, self.stdin = [str(word) for word in words], stdin
