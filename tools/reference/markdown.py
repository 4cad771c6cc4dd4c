"""Markdown that reads the same on the built site and in a repository's file viewer."""

import html
import re
from collections.abc import Iterable, Sequence

_CODE = re.compile(r"(?s)(```.*?```|`[^`]+`)")


def prose(text: str) -> str:
    """Escape what Markdown would take for emphasis or a tag, such as an equation's `*`, outside code."""
    pieces = _CODE.split(text)
    pieces[::2] = [_escaped(piece) for piece in pieces[::2]]
    return "".join(pieces)


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table, or nothing if there are no rows."""
    body = ["| " + " | ".join(map(_cell, row)) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(header) + " |", "|" + "---|" * len(header), *body]) if body else ""


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {one_line(item)}" for item in items)


def link(heading: str, page: str = "") -> str:
    """A link to a heading, with the heading as its text."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}]({page}#{anchor})"


def _escaped(text: str) -> str:
    # An indented line is a block of code, in which a backslash would show.
    lines = text.split("\n")
    return "\n".join(
        line if line.startswith("    ") else re.sub(r"<(?=[\w/])", "&lt;", line.replace("*", "\\*"))
        for line in lines
    )


def _cell(text: str) -> str:
    # Renderers disagree on `\|` inside a table's code span, but all of them read an entity.
    pieces = _CODE.split(one_line(text))
    pieces[1::2] = [
        f"<code>{html.escape(code.strip('`'))}</code>" if "|" in code else code for code in pieces[1::2]
    ]
    return "".join(pieces).replace("|", "&#124;")
