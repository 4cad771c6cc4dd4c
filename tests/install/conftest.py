"""The wheel, installed with its base dependencies and nothing else, as a stranger would have it."""

import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
VERSION = "{}.{}".format(*sys.version_info)
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


@dataclass(frozen=True)
class Installed:
    wheel: zipfile.ZipFile
    python: Path
    home: Path
    folder: Path
    account: dict

    def run(self, *arguments):
        return subprocess.run(
            [self.python, *map(str, arguments)],
            cwd=self.folder,
            env={"HOME": str(self.home), "PATH": os.defpath},
            capture_output=True,
            text=True,
            timeout=300,
            **self.account,
        )

    def coadapt(self, *arguments):
        """As the script that an installer writes for the wheel's entry point."""
        entry = "from importlib.metadata import entry_points as e; e(name='coadapt')['coadapt'].load()()"
        return self.run("-c", entry, *arguments)


@pytest.fixture(scope="session")
def installed():
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="coadapt ") as name:
        top, (python, account) = Path(name), _stranger()
        top.chmod(0o755)
        builder = WheelBuilder(str(ROOT))
        wheel = zipfile.ZipFile(next(builder.build(directory=name, versions=["standard"])))
        subprocess.run([python, "-m", "venv", "--without-pip", top / "an env"], check=True)
        wheel.extractall(packages := top / "an env" / "lib" / f"python{VERSION}" / "site-packages")
        for needed in _needed(builder.metadata.core.dependencies):
            # A path that starts with .. is a script, such as the sandbox's binary.
            entries = {str(file) if file.parts[0] == ".." else file.parts[0] for file in needed.files}
            for entry in entries - {"__pycache__"}:
                if (packages / entry).parent.is_dir() and not (packages / entry).exists():
                    (packages / entry).symlink_to(needed.locate_file(entry))
        subprocess.run([python, "-m", "compileall", "-q", *packages.glob("coadapt*")], check=True)
        for folder, mode in (("a home", 0o555), ("my folder", 0o777)):
            (top / folder).mkdir()
            (top / folder).chmod(mode)
        yield Installed(wheel, top / "an env" / "bin" / "python", top / "a home", top / "my folder", account)


def _stranger():
    """An interpreter, and who is to run it. Root gives up its rights wherever another user could run one."""
    reads = ["-c", f"open({pytest.__file__!r})"]
    for python in (sys.executable, f"/usr/bin/python{VERSION}") if os.geteuid() == 0 else ():
        try:
            subprocess.run([python, *reads], check=True, capture_output=True, cwd="/", **NOBODY)
        except (OSError, subprocess.CalledProcessError):
            continue
        return python, NOBODY
    return sys.executable, {}


def _needed(requirements):
    """The distributions that installing these would bring."""
    found, waiting = {}, [(Requirement(text), "") for text in requirements]
    while waiting:
        wanted, extra = waiting.pop()
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        for its_extra in {"", *wanted.extras}:
            if (key := (wanted.name, its_extra)) not in found:
                found[key] = distribution(wanted.name)
                waiting += [(Requirement(text), its_extra) for text in found[key].requires or ()]
    return found.values()
