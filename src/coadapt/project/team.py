"""What a project's roles and dials refer to: its starting adapters, its tools and its rules."""

import re
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from coadapt.core.errors import BadInput, missing_extra
from coadapt.core.part import suggest
from coadapt.project.settings import LocalModel
from coadapt.project.value import Project
from coadapt.store.blobs import Blobs
from coadapt.taskset.text import read_text
from coadapt.teams.roles import EVERY_TOOL


def starting_weights(project: Project) -> str | None:
    """Put the `adapter` of `[model]` in the store, if there is one, and return its hash."""
    settings = project.settings
    if not (isinstance(settings.model, LocalModel) and (named := settings.model.adapter)):
        return None
    if not find_spec("torch"):
        raise missing_extra("train", "`adapter` under [model]")
    from coadapt.models.local.adapter import SHARED
    from coadapt.models.local.mixing import side_by_side
    from coadapt.models.local.peft import PeftFolder, common_base

    paths = {"": named} if isinstance(named, str) else named
    folders = {name: PeftFolder.read(project.root / Path(path).expanduser()) for name, path in paths.items()}
    for folder in folders.values():
        folder.require_base(project.model_name)
    common_base(list(folders.values()))
    adapters = {name: folder.adapter for name, folder in folders.items()}
    adapter = adapters[""] if isinstance(named, str) else side_by_side(adapters)
    for name in set(adapter.experts).difference(known := [SHARED, *settings.roles, *settings.dials]):
        raise BadInput(f"[model] adapter: there is no role or dial {name!r}. {suggest(name, known)}")
    return Blobs(project.store / "blobs").put(adapter.to_bytes())


def check_roles(project: Project, tools: Collection[str]) -> None:
    """Refuse a misspelt tool of a role, and a rule about an unknown role, which would never apply."""
    team = project.settings.roles
    for name, role in team.items():
        for tool in set(role.tools).difference(tools, [EVERY_TOOL]):
            raise BadInput(f"[roles.{name}]: the project has no tool {tool!r}. {suggest(tool, tools)}")
    # A program's calls reach the kernel with no role.
    known = () if project.has_own_agent else team
    rules = re.findall(
        r'//.*|\bRole\s*::\s*"([^"]*)"|"(?:[^"\\]|\\.)*"', read_text(project.rules) if project.rules else ""
    )
    for name in set(filter(None, rules)).difference(known):
        advice = suggest(name, known) if known else "Only a harness's team has roles that the kernel sees."
        raise BadInput(f"{project.rules} speaks of the unknown role {name!r}. {advice}")
