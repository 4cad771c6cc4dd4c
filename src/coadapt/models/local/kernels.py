"""Compiles the C kernels in `native/` for this processor on first use. Each has a fallback in plain torch.

They are not built with the package, because their vector width and instructions are fixed at compile time: a
wheel would be either slow or tied to one processor, and installing from source would need a compiler.
"""

import ctypes
import hashlib
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

Kernels = ctypes.CDLL

_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-pthread", "-shared", "-fPIC")
_COMPILE_DEADLINE_S = 120


@cache
def library() -> Kernels | None:
    """Load the compiled kernels. On a machine that cannot build them, log a warning and return None."""
    try:
        with tempfile.TemporaryDirectory(prefix="coadapt-") as folder:
            loaded = ctypes.CDLL(str(_built(Path(folder))))
    except (OSError, subprocess.SubprocessError):
        logging.getLogger(__name__).warning(
            "The model is slower than it could be, because its inner loops could not be compiled. "
            "Install gcc or clang, or name a C compiler in CC."
        )
        return None
    loaded.start_helpers(ctypes.c_long(torch.get_num_threads() - 1))
    return loaded


def _built(scratch: Path) -> Path:
    """Return the library's path, compiling it unless it is in the user's cache.

    The cache's key includes the compiler's predefined macros, which tell processors apart.
    """
    sources = sorted((Path(__file__).parent / "native").iterdir())
    key = hashlib.sha256(
        b"".join([_compile("-dM", "-E", "-x", "c", os.devnull), *map(Path.read_bytes, sources)])
    )
    # Unlike `Path.home`, this does not raise for a user who has none.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "coadapt"  # noqa: PTH111
    cached, fresh = cache / f"kernels-{key.hexdigest()[:32]}.so", scratch / "kernels.so"
    with suppress(OSError):
        ctypes.CDLL(str(cached))
        return cached
    _compile(*(str(source) for source in sources if source.suffix == ".c"), "-o", str(fresh), "-lm")
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(fresh, cache / scratch.name)).replace(cached)
    return fresh


def _compile(*arguments: str) -> bytes:
    command = [os.environ.get("CC", "cc"), *_FLAGS, *arguments]
    return subprocess.run(command, check=True, capture_output=True, timeout=_COMPILE_DEADLINE_S).stdout


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    """Leave the other cores to the kernels' own threads. torch does little work between the kernels."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
