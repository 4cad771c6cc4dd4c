"""Where operators' private keys are kept: in the user's own state folder, outside every project."""

import os
from pathlib import Path

from coadapt.core.privacy import make_private
from coadapt_kernel.files import Folder


def key_folders() -> list[Path]:
    """The folder for new keys, then the one that is used when XDG_STATE_HOME is not set."""
    homes = (os.environ.get("XDG_STATE_HOME", ""), os.path.expanduser("~/.local/state"))  # noqa: PTH111
    return [Path(home, "coadapt", "keys") for home in homes if Path(home).is_absolute()]


def key_locations(folder: Folder) -> list[Path]:
    """Where the key of this log's operator may be, even if the project or the user's home has moved."""
    locations = [Path(os.path.normpath(folder.path / line)) for line in folder.operator_places()]
    return [keys / location.name for location in locations[:1] for keys in key_folders()] + locations


def new_key() -> Path | None:
    """An unused name, or None if the account has no state folder that it can write.

    The kernel's folder records the name once the key is made.
    """
    for folder in key_folders()[:1]:
        nearest = next(filter(os.path.exists, (folder, *folder.parents)))
        if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
            return folder / f"{os.urandom(8).hex()}.key"
    return None


def prepare(key: Path, project: Path) -> None:
    """Make the folder of a new key private, or have git ignore the key if it is inside the project."""
    if key.parent in key_folders():
        make_private(key.parent)
    elif key.resolve().is_relative_to(project):
        ignore(key)


def ignore(path: Path) -> None:
    """Have git ignore this file, by a line in the .gitignore beside it."""
    escaped = "".join(f"\\{each}" if each in "\\*?[ " else each for each in path.name)
    line, rules = os.fsencode(f"/{escaped}"), path.with_name(".gitignore")
    path.parent.mkdir(parents=True, exist_ok=True)
    present = rules.read_bytes() if rules.exists() else b""
    if not {line, b"*"}.intersection(present.splitlines()):
        with rules.open("ab") as file:
            file.write(b"\n" * (present[-1:] not in b"\n") + line + b"\n")
