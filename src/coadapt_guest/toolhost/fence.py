"""Blocks this process's Python code from using protected paths, with an audit hook.

This is the fallback where the operating system cannot hide the paths. It cannot see what native code or
another program opens.
"""

import builtins
import errno
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

_ACCESS_EVENTS = {"open", "sqlite3.connect", "os.listdir", "os.scandir", "os.truncate"}
_CHANGE_EVENTS = {"os.chmod", "os.chown", "os.utime", "os.mkdir", "os.remove", "os.rmdir", "shutil.rmtree"}
"""The last argument of these is the descriptor of a folder, if the path is relative to one."""
_MOVE_EVENTS = {"os.rename", "os.link"}
_COMMAND_EVENTS = {"subprocess.Popen": 1, "os.posix_spawn": 1, "os.exec": 1, "os.system": 0}
"""For each event that starts a program, the position of the argument that holds the command."""


class Fenced(PermissionError):
    """A tool used a protected path."""


class Fence:
    """Denies access to `paths` and everything under them.

    Reading a protected file with `open` gives the text `notice`, so a search of its folder does not fail.
    """

    def __init__(self, paths: Iterable[str], notice: str) -> None:
        self._prefixes = tuple(_as_prefix(path) for path in paths)
        self._notice, self._open = notice, io.open

    def install(self) -> None:
        """Add the hook. It stays for the life of this process and of its forks."""
        if self._prefixes:
            sys.addaudithook(self._audit)
        if any(os.path.exists(prefix.rstrip("/")) for prefix in self._prefixes):  # noqa: PTH110
            builtins.open = io.open = self._open_or_notice

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ACCESS_EVENTS:
            # Opening a folder shows nothing, and its path may be relative to another's descriptor.
            if event != "open" or not os.path.isdir(arguments[0]):  # noqa: PTH112
                self._check(arguments[0])
        elif event in _CHANGE_EVENTS:
            if arguments[-1] in (-1, None):
                self._check(arguments[0], with_contents=event == "shutil.rmtree")
        elif event in _MOVE_EVENTS:
            self._check(arguments[0], with_contents=True)
            self._check(arguments[1])
        elif event in _COMMAND_EVENTS:
            folder = os.fsdecode(arguments[2] or "") if event == "subprocess.Popen" else ""
            paths = (os.path.join(folder, word) for word in _words(arguments[_COMMAND_EVENTS[event]]))  # noqa: PTH118
            for path in filter(os.path.isfile, paths):
                self._check(path)

    def _check(self, path: Any, with_contents: bool = False) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        resolved = _as_prefix(os.path.realpath(name := os.fsdecode(path)))
        holds_protected = with_contents and any(prefix.startswith(resolved) for prefix in self._prefixes)
        if holds_protected or resolved.startswith(self._prefixes):
            raise Fenced(errno.EACCES, "It belongs to the protected core", name)

    def _open_or_notice(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        try:
            return self._open(file, mode, *args, **kwargs)
        except Fenced:
            if set(mode) - set("rbt"):
                raise
            os.stat(file)  # noqa: PTH116 - A missing file still raises FileNotFoundError.
            return io.BytesIO(self._notice.encode()) if "b" in mode else io.StringIO(self._notice)


def _words(command: Any) -> Iterator[str]:
    for part in [command] if isinstance(command, str | bytes | os.PathLike) else command:
        yield (text := os.fsdecode(part))
        yield from re.findall(r"""[^\s"'<>|;&=()]+""", text)


def _as_prefix(path: str) -> str:
    """Return the path with a closing slash, and in lower case on macOS, whose file system ignores case."""
    return (path.casefold() if sys.platform == "darwin" else path).rstrip("/") + "/"
