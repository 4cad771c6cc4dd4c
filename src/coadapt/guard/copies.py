"""The copies that other programs keep of protected files: git's history and Python's bytecode."""

import glob
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

GIT_DEADLINE_S = 10.0


def bytecode(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.suffix == ".py" and os.path.isfile(path):  # noqa: PTH113
            yield from (path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc")


def repositories(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the git folders that have one of these files staged or committed, or in which git fails."""
    inside: defaultdict[Path, list[str]] = defaultdict(list)
    for path in paths:
        for top in path.parents:
            if os.path.exists(top / ".git"):  # noqa: PTH110
                inside[top].append(str(path.relative_to(top)))
    for top, names in inside.items():
        try:
            if _holds(top, names):
                yield top / ".git"
                yield top / _git(top, "rev-parse", "--git-common-dir")  # A worktree's objects lie elsewhere.
        except (OSError, subprocess.SubprocessError):
            yield top / ".git"


def _holds(top: Path, names: Sequence[str]) -> bool:
    history = ("log", "--all", "--reflog", "--full-history", "--format=%h", "-1")
    return bool(_git(top, "ls-files", "--", *names) or _git(top, *history, "--", *names))


def _git(top: Path, *words: str) -> str:
    done = subprocess.run(
        ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", *words],
        cwd=top,
        env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=GIT_DEADLINE_S,
        check=True,
    )
    return os.fsdecode(done.stdout).strip()
