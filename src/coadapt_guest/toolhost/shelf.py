"""Every tool that the kernel can call, and the credentials that only they may see."""

import os
import re
from pathlib import Path
from typing import Any

from coadapt_guest.toolhost.servers import Server
from coadapt_guest.toolhost.signature import Json, Unusable
from coadapt_guest.toolhost.toolbox import Toolbox

MIN_SECRET_CHARS = 6


class Shelf:
    """`source` names the project's folder, and any of a tools file, MCP servers and a credentials file."""

    def __init__(self, source: Json) -> None:
        os.chdir(source["project"])
        credentials = read_credentials(Path(source["credentials"])) if source.get("credentials") else {}
        os.environ.update(credentials)
        self._secrets = sorted((v for v in credentials.values() if len(v) >= MIN_SECRET_CHARS), key=len)[::-1]
        self.toolbox = Toolbox(Path(source["file"])) if source.get("file") else None
        servers = [Server(name, settings) for name, settings in source.get("servers", {}).items()]
        self.tools: list[Json] = []
        self._owners: dict[str, Toolbox | Server] = {}
        owners: list[Toolbox | Server] = [self.toolbox, *servers] if self.toolbox else [*servers]
        for owner in owners:
            for tool in owner.describe():
                if self._owners.setdefault(tool["name"], owner) is not owner:
                    raise Unusable(f"Two sources offer a tool named `{tool['name']}`. Rename or remove one.")
                self.tools.append(tool)

    def call(self, name: str, arguments: Json) -> Json:
        return self._owners[name].call(name, arguments)

    def begin(self, setup: Any) -> None:
        if self.toolbox:
            self.toolbox.begin(setup)

    def end(self) -> Any:
        return self.toolbox.end() if self.toolbox else None

    def redact(self, text: str) -> str:
        """An error message often quotes the request that failed, key and all."""
        for secret in self._secrets:
            text = text.replace(secret, "[credential]")
        return text


def read_credentials(path: Path) -> dict[str, str]:
    """Lines of NAME=value, as in a .env file."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise Unusable(f"Cannot read the credentials in {path}: {why}.") from None
    found = {}
    for number, line in enumerate(lines, 1):
        if pair := re.fullmatch(r"\s*(?:export\s+)?(\w+)\s*=\s*([\"']?)([^\0]*?)\2\s*", line):
            found[pair[1]] = pair[3]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise Unusable(f"{path}, line {number}: each line must read NAME=value.")
    return found
