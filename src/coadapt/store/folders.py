"""Where results are written: nothing is overwritten, and a folder appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coadapt.core.errors import BadInput


def require_new(file: Path) -> None:
    if file.exists() or not file.parent.is_dir():
        raise BadInput(
            f"Cannot write {file}: it exists already, or its folder does not. Give a new file's name."
        )


def require_empty(target: Path) -> None:
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise BadInput(f"{target} is not an empty folder. Choose another, so that nothing is overwritten.")


@contextmanager
def whole_folder(target: Path) -> Iterator[Path]:
    """Yield a folder to write in. What it holds moves to `target` if the block ends without an error."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        yield Path(scratch)
        target.mkdir(exist_ok=True)
        for path in Path(scratch).iterdir():
            path.rename(target / path.name)
