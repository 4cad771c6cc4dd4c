"""Arguments and output functions that the commands share. Control characters are printed escaped."""

import json
import logging
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

Dir = Annotated[Path, typer.Argument(metavar="[DIR]", help="The project's folder.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
AgentId = Annotated[
    str | None,
    typer.Option("--agent", metavar="start|ID", help="Use this agent in place of the current one."),
]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="A run that `coadapt runs` lists.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape the control characters in `text`, so that it cannot send commands to a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    typer.echo(printable(text))


def say_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def remark(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    remark(f"Error: {text}")


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(record.getMessage())
