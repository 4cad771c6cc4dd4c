"""Results are stored one by one, so that a stopped command resumes and a finished cell is not run again."""

from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from coadapt.core.errors import BadInput
from coadapt.core.record import Record, digest
from coadapt.store.blobs import write_whole

Cell = TypeVar("Cell", bound=Record)


def stored(path: Path, form: type[Cell], run: Callable[[], Cell]) -> Cell:
    if not path.exists():
        write_whole(path, run().model_dump_json().encode())
    return form.model_validate_json(path.read_text())


def version(paths: Iterable[Path]) -> str:
    """A hash of the code behind a cell."""
    return digest([path.read_text() for path in sorted(paths)])[:12]


def peer(package: str) -> ModuleType:
    """`with_gepa` or `with_dspy`."""
    if not find_spec(package):
        raise BadInput(f"{package} is not installed. Run: pip install -e '.[peers]'")
    return import_module(f"comparison.with_{package}")
