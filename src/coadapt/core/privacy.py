"""Keep a folder of keys and records out of git, and away from other accounts."""

import contextlib
import stat
import tomllib
from pathlib import Path

from coadapt_kernel.files import replace


def make_private(folder: Path) -> None:
    """Create `folder` or correct its permissions, so that git ignores it and it has mode 700.

    If the kernel runs under another account, other accounts may traverse the folder, but not list it.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(PermissionError):  # It belongs to another account, which does this itself.
        if not (folder / ".gitignore").exists():
            replace(folder / ".gitignore", b"*\n")
        mode = stat.S_IMODE(folder.stat().st_mode)
        wanted = mode & ~0o006 | 0o011 if _is_shared(folder) else 0o700
        if mode != wanted:
            folder.chmod(wanted)


def _is_shared(folder: Path) -> bool:
    kernel = folder / "kernel"
    if kernel.exists() and kernel.stat().st_uid not in (0, folder.stat().st_uid):
        return True
    try:
        project = tomllib.loads((folder.parent / "coadapt.toml").read_text(encoding="utf-8-sig"))
        return bool(project["kernel"]["socket"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False
