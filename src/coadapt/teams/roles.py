"""The project file's `[roles]`: who is in a team, and what each role may read and call."""

import re
from collections.abc import Mapping

from pydantic import Field

from coadapt.core.part import suggest
from coadapt.core.record import Record

USER, EVERY_TOOL = "user", "*"
MOST_ROLES = 16
_RESERVED = (USER, "shared", "controller")


class TeamRole(Record):
    """`[roles.NAME]`: one agent of a team. Roles that no other reads give the team's answer."""

    prompt: str = ""
    """What the role is told. It becomes `roles/NAME.md` in the harness, unless that file exists."""
    reads: tuple[str, ...] = Field(default=(USER,), min_length=1)
    """Whose words it gets: `user` for the request, and roles that stand before it in the file."""
    tools: tuple[str, ...] = ()
    """The tools that it may call, or `["*"]` for all. By default it has none."""
    model: str | None = None
    """The NAME of a `[models.NAME]` to run on. By default it runs on `[model]`, with an expert of its own."""

    def may_call(self, tool: str) -> bool:
        return tool in self.tools or EVERY_TOOL in self.tools


Team = Mapping[str, TeamRole]


def check_name(name: str) -> None:
    """A role's or a dial's name is also that of a file, of a folder and of an adapter's expert."""
    if name in _RESERVED or not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", name):
        raise ValueError(
            f"{name!r:.60} cannot be a name here. Use up to 32 small letters, digits, - and _, and none of "
            f"{', '.join(_RESERVED)}"
        )


def check_team(team: Team) -> None:
    known = [USER]
    for name, role in team.items():
        check_name(name)
        for source in (source for source in role.reads if source not in known):
            advice = "Move it above" if source in team else suggest(source, known)
            raise ValueError(f"`{name}` reads {source!r:.60}, which is no role before it. {advice}")
        known.append(name)


def speakers(team: Team) -> list[str]:
    """The roles that give the team's answer."""
    return [name for name in team if not any(name in role.reads for role in team.values())]


def prompt_file(role: str) -> str:
    return f"roles/{role}.md"
