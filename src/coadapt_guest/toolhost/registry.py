"""Loads the project's tools, and sends each call to the tools file or MCP server that offers the tool."""

import os
from pathlib import Path
from typing import Any

from coadapt_guest.toolhost.fence import Fence
from coadapt_guest.toolhost.servers import Server
from coadapt_guest.toolhost.signature import Json, Unusable
from coadapt_guest.toolhost.sources import importable
from coadapt_guest.toolhost.toolbox import Toolbox


class ToolRegistry:
    """All of a project's tools. `source` gives its folder, tools file, MCP servers and credentials."""

    def __init__(self, source: Json) -> None:
        os.chdir(source["project"])
        os.environ.update(source["credentials"])
        Fence(source["fenced"], source["notice"]).install()
        modules = {path: bytes.fromhex(text) for path, text in source.pop("modules").items()}
        with importable(modules):
            self.toolbox = Toolbox(Path(source["file"]), modules[source["file"]]) if source["file"] else None
        servers = [Server(name, settings) for name, settings in source["servers"].items()]
        self.tools: list[Json] = []
        self._owners: dict[str, Toolbox | Server] = {}
        owners: list[Toolbox | Server] = [self.toolbox, *servers] if self.toolbox else [*servers]
        for owner in owners:
            for tool in owner.describe():
                if self._owners.setdefault(tool["name"], owner) is not owner:
                    raise Unusable(f"Two sources offer a tool named `{tool['name']}`. Rename or remove one.")
                self.tools.append(tool)

    def connect(self, name: str) -> None:
        """Start the MCP server that offers this tool, unless it is already running."""
        if isinstance(owner := self._owners[name], Server):
            owner.connect()

    def call(self, name: str, arguments: Json) -> Json:
        return self._owners[name].call(name, arguments)

    def begin(self, setup: Any) -> None:
        if self.toolbox:
            self.toolbox.begin(setup)

    def end(self) -> Any:
        return self.toolbox.end() if self.toolbox else None
