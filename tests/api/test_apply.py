"""`apply` and `rollback` change what a file says, and nothing else about it."""

import json
import os

import pytest
from support.finished import add_run, agent_with
from support.projects import write_project

import coadapt
from coadapt.project.harness_folder import read_harness

AGENT = {"agent.py": "x = 1\n"}
OLD, NEW = "Cześć.\nBe brief.\nStop.\n", "Cześć.\nBe kind.\nBe brief.\nStop.\n"


@pytest.fixture
def harness(tmp_path):
    folder = write_project(tmp_path, "some/model") / "harness"
    folder.mkdir()
    (folder / "agent.py").write_text(AGENT["agent.py"])
    (folder / "prompt.md").write_text(OLD)
    return folder


def win(harness, files, verdict="improved"):
    """A run from the harness as it is to one with these files."""
    winner = agent_with(AGENT | files)
    add_run(harness.parent, agent_with(read_harness(harness).files), winner, verdict)
    return winner


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("before", "after", "encoding"),
    [
        (OLD.replace("\n", "\r\n"), NEW.replace("\n", "\r\n"), "utf-8"),
        (OLD.replace("\n", "\r\n"), NEW.replace("\n", "\r\n"), "utf-8-sig"),
        (OLD.replace("\n", "\r\n"), NEW.replace("\n", "\r\n"), "utf-16"),
        ("\ufeff" + OLD, "\ufeff" + NEW, "utf-16-be"),
        (OLD.replace("\n", "\r"), NEW.replace("\n", "\r"), "utf-8"),
        ("Cześć.\r\nBe brief.\nStop.\r\n", "Cześć.\r\nBe kind.\r\nBe brief.\nStop.\r\n", "utf-8"),
    ],
)
def test_a_file_keeps_its_line_endings_mark_and_encoding(harness, before, after, encoding):
    (harness / "prompt.md").write_bytes(before.encode(encoding))
    winner = win(harness, {"prompt.md": NEW})

    patch = coadapt.apply(harness.parent)

    assert [line for line in patch.splitlines()[2:] if line[0] in "+-"] == ["+Be kind."]
    assert (harness / "prompt.md").read_bytes() == after.encode(encoding)
    assert (read_harness(harness), coadapt.apply(harness.parent)) == (winner.harness, "")
    coadapt.rollback(harness.parent)
    assert (harness / "prompt.md").read_bytes() == before.encode(encoding)


@pytest.mark.parametrize("proposed", ["a\nb\nc\n", "\ufeffa\r\nb\r\nc\n"])
def test_an_editable_file_keeps_crlf_whatever_the_proposer_wrote(tmp_path, proposed):
    write_project(tmp_path, "some/model", tables='[agent]\ncommand = ["cat"]\neditable = ["prompt.md"]\n')
    (tmp_path / "prompt.md").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n")
    start, winner = (agent_with({"files/prompt.md": text}) for text in ("\ufeffa\r\nb\r\n", proposed))
    add_run(tmp_path, start, winner)

    coadapt.apply(tmp_path)

    assert (tmp_path / "prompt.md").read_bytes() == b"\xef\xbb\xbfa\r\nb\r\nc\r\n"


def test_a_new_file_follows_its_neighbours_and_a_script_can_be_run(harness, tmp_path):
    (harness / "prompt.md").write_bytes(OLD.replace("\n", "\r\n").encode())
    win(harness, {"prompt.md": OLD, "notes/a.yaml": "a: 1\n", "check": "#!/bin/sh\ntrue\n"})

    coadapt.apply(tmp_path)
    out = coadapt.export(tmp_path, to=tmp_path / "out") / "harness"

    assert (harness / "notes/a.yaml").read_bytes() == b"a: 1\r\n"
    assert (harness / "check").read_bytes() == b"#!/bin/sh\ntrue\n"
    for folder in (harness, out):
        assert [bool((folder / name).stat().st_mode & 0o100) for name in ("check", "notes/a.yaml")] == [1, 0]
    coadapt.rollback(tmp_path)
    assert sorted(path.name for path in harness.iterdir()) == ["agent.py", "prompt.md"]


@pytest.mark.parametrize("files", [{"prompt.md": NEW}, {}], ids=["changed", "removed"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_a_file_keeps_its_mode_owner_and_links(harness, tmp_path, files, link):
    def facts():
        status = prompt.stat()
        return status.st_mode, status.st_uid, status.st_gid, status.st_nlink, prompt.is_symlink()

    prompt, shared = harness / "prompt.md", tmp_path / "shared.md"
    prompt.chmod(0o750)
    if os.geteuid() == 0:
        os.chown(prompt, 1234, 5678)
    if link:
        link(prompt.rename(shared), prompt)
    before = facts()
    win(harness, files)

    coadapt.apply(tmp_path)
    assert (prompt.read_text(), facts()) == (NEW, before) if files else not os.path.lexists(prompt)
    assert not link or shared.read_text() == (NEW if files else OLD)

    coadapt.rollback(tmp_path)
    assert (prompt.read_text(), facts()) == (OLD, before)
    assert not link or prompt.samefile(shared)


def test_two_names_of_one_file_are_not_given_two_texts(harness):
    (harness / "alias.md").symlink_to("prompt.md")
    win(harness, {"prompt.md": NEW, "alias.md": OLD})

    with pytest.raises(coadapt.BadInput, match="links to one file"):
        coadapt.apply(harness.parent)

    assert (harness / "prompt.md").read_text() == OLD


def test_an_apply_that_cannot_write_one_file_leaves_all_as_they_were(harness):
    win(harness, {"prompt.md": NEW, "zoo/a.md": "a\n"})
    (harness / "zoo").write_text("In the way.\n")
    before = contents(harness)

    with pytest.raises(OSError, match="zoo"):
        coadapt.apply(harness.parent)

    assert contents(harness) == before
    with pytest.raises(coadapt.BadInput, match="Nothing has been applied"):
        coadapt.rollback(harness.parent)


def test_applying_another_agent_takes_out_all_that_the_last_one_brought(harness, tmp_path):
    before = contents(harness)
    loser = win(harness, {"prompt.md": NEW, "extra.md": "More.\n"}, "worse")
    assert coadapt.apply(tmp_path) == ""

    coadapt.apply(tmp_path, agent=loser.id[:12])
    applied = contents(harness)
    assert read_harness(harness) == loser.harness

    coadapt.apply(tmp_path)
    assert contents(harness) == before
    coadapt.rollback(tmp_path)
    assert contents(harness) == applied

    (harness / "prompt.md").write_text(NEW + "Mine.\n")
    with pytest.raises(coadapt.BadInput, match=r"prompt\.md has changed"):
        coadapt.apply(tmp_path)


def test_an_applied_winner_stays_when_the_next_run_is_worse(harness, tmp_path):
    first = win(harness, {"prompt.md": NEW, "extra.md": "More.\n"})
    coadapt.apply(tmp_path)
    win(harness, {"prompt.md": "Be rude.\n"}, "worse")

    assert (coadapt.apply(tmp_path), read_harness(harness)) == ("", first.harness)


def test_a_journal_of_the_first_release_rolls_back(harness, tmp_path):
    changes = [
        {"path": "harness/prompt.md", "before": "Old.\r\n", "after": OLD},
        {"path": "harness/gone.md", "before": "Gone.\n", "after": None},
        {"path": "harness/agent.py", "before": None, "after": "x = 1\n"},
    ]
    (tmp_path / ".coadapt").mkdir()
    (tmp_path / ".coadapt/applied.json").write_text(json.dumps({"format": 1, "applied": [changes]}))

    coadapt.rollback(tmp_path)

    assert contents(harness) == {"prompt.md": b"Old.\r\n", "gone.md": b"Gone.\n"}
