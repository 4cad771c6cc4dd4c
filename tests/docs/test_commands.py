"""Every `coadapt` command that the manual shows in a shell block is one that the command line accepts."""

import itertools
import re
import shlex

import pytest
import typer
from support.manual import PAGES, TESTED_APART, blocks

from coadapt.cli.main import app


def commands_in(script):
    """The arguments of each call of `coadapt`, whether it comes after variables, `sudo`, a pipe or `&&`."""
    for line in script.replace("\\\n", " ").splitlines():
        if not re.search(r"\bcoadapt ", line):
            continue
        lexer = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, group in itertools.groupby(lexer, lambda word: word in ("|", "||", "&&", "&", ";", ">", "<")):
            words = list(itertools.dropwhile(lambda word: re.match(r"\w+=", word), group))
            if "coadapt" in words and words[0] in ("coadapt", "sudo"):
                yield words[words.index("coadapt") + 1 :]


COMMANDS = [
    pytest.param(words, id=f"{page.name}: {' '.join(words)}")
    for page in PAGES
    if page not in TESTED_APART
    for block in blocks(page, "sh", "console")
    for words in commands_in(block.text)
    if "--help" not in words
]


def test_commands_are_found_wherever_a_shell_would_run_them():
    script = """KEY=1 coadapt run "a | b" \\\n --json > out  # coadapt diff
        cd coadapt && sudo -u kernel coadapt kernel serve"""

    assert list(commands_in(script)) == [["run", "a | b", "--json"], ["kernel", "serve"]]


@pytest.mark.parametrize("words", COMMANDS)
def test_the_command_line_parses_the_command(words):
    command, arguments = typer.main.get_command(app), list(words)
    while hasattr(command, "commands"):
        assert arguments[0] in command.commands
        command = command.commands[arguments.pop(0)]

    # This raises for an unknown option, a missing or surplus argument, or a value of the wrong type.
    command.make_context(command.name, arguments)
