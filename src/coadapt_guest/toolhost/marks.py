"""What a tools file may import: the `tool` decorator, and `Command` for shell tools."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Literal, TypeVar

F = TypeVar("F", bound=Callable[..., object])
Effects = Literal["none", "state", "outside"]


def tool(*, effects: Effects | None = None, untrusted: bool | Sequence[str] = False) -> Callable[[F], F]:
    """Tell the kernel what a tool changes, and whether its output can be trusted.

    The decorator is optional: every public function with type annotations in the tools file is a tool.

    Args:
        effects: What a call changes. `"none"` is read-only, `"state"` changes only the episode's state, and
            `"outside"` acts on the world. When an interrupted episode runs again, a call with outside effects
            is not repeated. The default is `"state"` for a tool that takes `state` and returns no `Command`,
            and `"outside"` for any other.
        untrusted: True if third parties can put text into the output, or the names of the fields of a JSON
            output in which they can. The kernel's rules can then restrict later calls.

    Returns:
        A decorator that marks the function and returns it.

    Raises:
        ValueError: If `effects` is not one of the three values.

    Example:
        ```python
        from coadapt_guest.toolhost import tool


        @tool(effects="none", untrusted=["subject", "body"])
        def inbox() -> list[dict[str, str]]:
            '''List the unread messages.'''
            return [{"sender": "ann@example.com", "subject": "Order 7", "body": "Where is it?"}]
        ```
    """
    if effects not in (None, "none", "state", "outside"):
        raise ValueError(f"effects must be 'none', 'state' or 'outside', not {effects!r}")
    fields = [untrusted] if isinstance(untrusted, str) else untrusted

    def mark(function: F) -> F:
        function.__dict__["coadapt"] = {"untrusted": fields} | ({"effects": effects} if effects else {})
        return function

    return mark


class Command:
    """A program and its arguments, which a tool returns for the kernel to run in the sandbox.

    No shell reads the words, so they need no quoting. Annotate the tool as returning `Command`.

    Args:
        *words: The program, and then each of its arguments.
        stdin: The text that the program reads on standard input.

    Raises:
        TypeError: If there are no words, or one is not a string, an integer or a path.

    Example:
        ```python
        from pathlib import Path

        from coadapt_guest.toolhost import Command


        def count_lines(path: Path) -> Command:
            '''Count the lines of a file.'''
            return Command("wc", "-l", "--", path)
        ```
    """

    def __init__(self, *words: str | int | PurePath, stdin: str = "") -> None:
        if not words or not all(isinstance(word, str | int | PurePath) for word in words):
            raise TypeError("give the program and each argument as a word: Command('wc', '-l', path)")
        self.words, self.stdin = [str(word) for word in words], stdin
