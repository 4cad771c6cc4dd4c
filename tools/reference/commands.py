"""The page of every command, from the command line's own definitions."""

import inspect
from collections.abc import Iterator

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from coadapt.cli.main import app
from tools.reference.markdown import link, prose, table

_OPENING = """`DIR` is a project's folder, and defaults to the current one. Every command also takes `--help`.
The [overview](index.md) gives the exit codes, and says which agent a command uses."""


def page() -> Iterator[str]:
    commands = dict(_commands("coadapt", typer.main.get_command(app)))
    summaries = [[link(f"`{name}`"), _help(each).partition("\n\n")[0]] for name, each in commands.items()]
    yield "# Commands"
    yield _OPENING
    yield table(("Command", "What it does"), summaries)
    for name, command in commands.items():
        arguments = [each for each in command.params if isinstance(each, TyperArgument)]
        options = [each for each in command.params if isinstance(each, TyperOption) and not each.hidden]
        usage = [name, *map(_spelling, arguments), *(_spelling(each) for each in options if each.required)]
        usage += ["[OPTIONS]"] * any(not option.required for option in options)
        described: list[TyperArgument | TyperOption] = [*(each for each in arguments if each.help), *options]
        yield f"## `{name}`"
        yield f"```text\n{' '.join(usage)}\n```"
        yield _help(command)
        yield table(("Argument", "Default", "Meaning"), map(_row, described))


def _commands(name: str, command: object) -> Iterator[tuple[str, TyperCommand]]:
    if isinstance(command, TyperGroup):
        for word, inner in command.commands.items():
            yield from _commands(f"{name} {word}", inner)
    elif isinstance(command, TyperCommand):
        yield name, command


def _help(command: TyperCommand) -> str:
    return prose(inspect.cleandoc(command.help or "").partition("\f")[0].replace("\b\n", ""))


def _spelling(parameter: TyperArgument | TyperOption) -> str:
    choices = "|".join(map(str, parameter.type_descriptor.choices or ()))
    value = parameter.metavar or choices or str(parameter.name).upper()
    if isinstance(parameter, TyperArgument):
        return value
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _row(parameter: TyperArgument | TyperOption) -> list[str]:
    is_unset = parameter.default is None or parameter.default is False or parameter.default == ""
    default = "required" if parameter.required else "" if is_unset else f"`{parameter.default}`"
    return [f"`{_spelling(parameter)}`", default, prose(parameter.help or "")]
