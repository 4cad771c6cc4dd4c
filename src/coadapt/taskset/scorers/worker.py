"""The process that runs a user's scorer, in its main thread, where `signal.alarm` works.

For each line of JSON that holds a task and an episode, it writes one that holds a score or an error.
"""

import asyncio
import hashlib
import inspect
import json
import math
import os
import reprlib
import sys
import traceback
from collections.abc import Awaitable, Callable
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO

from coadapt.core.compact import expand
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.part import load
from coadapt.core.record import digest
from coadapt.core.task import Score, Task


def serve(target: str, root: Path) -> None:
    requests, replies = private_pipes()
    source = target.rpartition(":")[0]
    folder = (root / source).resolve().parent if source.endswith(".py") else root
    try:
        function = _load(target, root, folder)
    except BaseException as error:  # The user's file may do anything as it loads, even exit.
        send(replies, {"error": _explain(error.__cause__ or error, folder)})
        return
    send(replies, {"version": _version(target, function, folder)})
    with asyncio.Runner() as runner:
        for task, episode in map(json.loads, requests):
            try:
                result = function(Task.model_validate(task), expand(episode))
                if inspect.isawaitable(result):
                    result = runner.run(_awaited(result))
                reply: dict[str, object] = {"score": as_score(result).model_dump()}
            except BaseException as error:
                reply = {"error": _explain(error, folder)}
            send(replies, reply)


def private_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the protocol's pipes to new descriptors.

    The scorer reads nothing, and prints to standard error.
    """
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


def _load(target: str, root: Path, folder: Path) -> Callable[[Task, Episode], object]:
    source, _, name = target.rpartition(":")
    if source.endswith(".py") and not (root / source).is_file():
        raise BadInput(f"there is no file {root / source}. Check `scorer` in coadapt.toml.")
    os.chdir(root)
    sys.path[:0] = [str(folder), str(root)]
    function: Callable[[Task, Episode], object] = load(target, root)
    try:
        inspect.signature(function).bind("task", "episode")
    except TypeError:
        raise BadInput(f"it must be a function of two arguments: def {name}(task, episode).") from None
    return function


def _version(target: str, function: object, folder: Path) -> str:
    """A hash of the scorer's file, and of each file beside it that it imported as it loaded."""
    files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    own = {path for file in files if isinstance(file, str) and _is_users(path := Path(file), folder)}
    if home := getattr(inspect.getmodule(function), "__file__", None):
        own.add(Path(home))
    return digest([target, sorted(hashlib.sha256(p.read_bytes()).hexdigest() for p in own if p.is_file())])


def _is_users(path: Path, folder: Path) -> bool:
    """Whether a file is under the scorer's folder, and not part of a Python installation in that folder."""
    installed = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2])
    within = [place for place in installed if not folder.is_relative_to(place)]
    return path.resolve().is_relative_to(folder) and not any(map(path.is_relative_to, within))


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def as_score(result: Any) -> Score:
    if isinstance(result, Score):
        return Score.model_validate(dict(result))
    if getattr(result, "shape", None) == ():  # A scalar of NumPy or torch.
        result = result.item()
    if not (isinstance(result, Real | Decimal) and math.isfinite(result)):
        raise BadInput(f"it returned {reprlib.repr(result)}. Return a finite number, a bool or a Score.")
    return Score(value=float(result))


def _explain(error: BaseException, folder: Path) -> str:
    """The error, with the last line of the user's own code that led to it."""
    if isinstance(error, BadInput):
        return str(error)
    said = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not f.filename.startswith("<") and _is_users(Path(f.filename), folder)]
    if own:
        said += f" ({Path(own[-1].filename).name}, line {own[-1].lineno}: {own[-1].line})"
    return f"{said}. Mend it, then run the same command again."


def send(replies: BinaryIO, reply: dict[str, object]) -> None:
    try:
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()
    except BrokenPipeError:
        os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
