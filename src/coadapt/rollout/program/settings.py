"""The project file's `[agent]` table."""

import re
import shlex
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from coadapt.core.record import Record

MAX_OUTPUT_BYTES = 2**20

_PYTHON = re.compile(r"(.*/)?python[\d.]*")


def _words(command: object) -> object:
    return shlex.split(command) if isinstance(command, str) else command


CommandLine = Annotated[tuple[str, ...], BeforeValidator(_words), Field(min_length=1)]


class Program(Record):
    """Paths and patterns start at the project's folder."""

    command: CommandLine | None = None
    function: str | None = Field(default=None, pattern=r"^.+\.py:\w+$")
    warm: bool = False
    """Run a command `python SCRIPT ...` as a function is run: in a fork that has its libraries loaded."""
    train_with: tuple[CommandLine, ...] = ()
    """Further programs, which share the training tasks, so that one adapter learns under all of them."""
    editable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    """More files to leave out of the program's copy of the project, such as data that the scorer reads."""
    environment: tuple[str, ...] = ()
    """The names of variables to pass on."""
    deadline_s: float = Field(default=60.0, gt=0, le=86_400)
    """Time in which the program waits for the model does not count."""
    concurrency: int = Field(default=16, ge=1, le=64)

    @model_validator(mode="after")
    def _names_one_program(self) -> Self:
        if (self.command is None) == (self.function is None):
            raise ValueError('give either command = ["python", "agent.py"] or function = "agent.py:run"')
        if self.warm and self.command and not is_script(self.command):
            raise ValueError('`warm` needs a command of the form ["python", "SCRIPT.py", ...]')
        return self

    @property
    def commands(self) -> tuple[tuple[str, ...], ...]:
        """The agent's own comes first. For a function it is the command that would run its file."""
        return (self.command or ("python", str(self.function).rpartition(":")[0]), *self.train_with)


def is_script(command: tuple[str, ...]) -> bool:
    return len(command) > 1 and bool(_PYTHON.fullmatch(command[0])) and command[1].endswith(".py")
