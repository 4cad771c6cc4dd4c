"""What a harness's folder gives, leaves out and refuses."""

import os

import pytest

from coadapt import BadInput
from coadapt.project.harness_folder import read_harness

AGENT = {"agent.py": "x = 1\n"}


def fill(folder, files):
    for name, content in (AGENT | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_every_text_file_is_kept_whatever_its_suffix(tmp_path):
    names = [
        "rules.yaml",
        "bin/check.sh",
        "reply.jinja",
        "NOTES",
        "venv/about.md",
        "cache/a.csv",
        "a/host.py",
    ]
    files = {name: f"# {name}\n" for name in names} | {"empty.txt": ""}

    assert read_harness(fill(tmp_path, files)).files == AGENT | files


def test_environments_caches_temporary_files_and_secrets_are_left_out(tmp_path):
    names = [
        *(
            ".venv/lib/six.py",
            "py312/pyvenv.cfg",
            "py312/lib/six.py",
            "conda/conda-meta/a.json",
            "conda/b.py",
        ),
        *(".git/HEAD", ".gitignore", "node_modules/a/index.js", "__pycache__/agent.pyc", ".ruff_cache/a"),
        *("built/CACHEDIR.TAG", "built/a.txt", "prompt.md~", ".prompt.md.swp", "#prompt.md#", ".DS_Store"),
        *(".env", "deep/.env.local", "prod.env", "server.pem", "secrets.yaml", "host.py", ".ssh/config"),
    ]
    fill(tmp_path, dict.fromkeys(names, b"\xff\x00"))
    (tmp_path / ".#agent.py").symlink_to("someone@laptop.123")
    (tmp_path / "innocent.txt").symlink_to(".env")
    (tmp_path / "notes.txt").symlink_to(".ssh/config")

    assert read_harness(tmp_path).files == AGENT


def test_linked_files_and_folders_are_read_under_their_names_in_the_harness(tmp_path):
    shared = fill(tmp_path / "shared", {"tone.md": "Be kind.\n"})
    folder = fill(tmp_path / "harness", {})
    (folder / "prompt.md").symlink_to(shared / "tone.md")
    (folder / "one").symlink_to(shared)
    (folder / "two").symlink_to("one")

    linked = {"prompt.md", "one/tone.md", "two/tone.md"}
    copies = {"one/agent.py": "x = 1\n", "two/agent.py": "x = 1\n"}
    assert read_harness(folder).files == AGENT | copies | dict.fromkeys(linked, "Be kind.\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_reads_alike_whatever_its_line_endings_and_mark(tmp_path, encoding):
    fill(tmp_path, {"prompt.md": "Zażółć\r\ngęślą\rjaźń\n".encode(encoding)})

    assert read_harness(tmp_path).files["prompt.md"] == "Zażółć\ngęślą\njaźń\n"


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: path.write_bytes(b"\x89PNG\r\n"), "is not a text file"),
        (lambda path: path.write_bytes(b"\x00\x01\x02\x03"), "is not a text file"),
        (os.mkfifo, "is not a text file"),
        (lambda path: path.symlink_to("gone"), "leads to no file"),
        (lambda path: path.symlink_to(path.name), "leads to no file"),
        (lambda path: path.symlink_to("."), "has no end"),
        (lambda path: path.symlink_to(".."), "has no end"),
        (lambda path: path.write_bytes(b"a" * 2**24), "past its limits"),
        (lambda path: (path.touch(), os.truncate(path, 2**33)), "past its limits"),
        (lambda path: path.write_text("[" * 100_000), "nested too deeply"),
        (lambda path: path.write_text("{,}"), "line 1"),
    ],
)
def test_what_a_harness_cannot_hold_is_refused_by_name(tmp_path, make, complaint):
    folder = fill(tmp_path / "harness", {})
    make(folder / "thing.json")

    with pytest.raises(BadInput, match=rf"harness/thing\.json.* {complaint}"):
        read_harness(folder)


def test_a_harness_has_at_most_a_thousand_files(tmp_path):
    fill(tmp_path, {f"notes/{number:03}": "" for number in range(999)})
    assert len(read_harness(tmp_path).files) == 1000

    fill(tmp_path, {"one-more": ""})
    with pytest.raises(BadInput, match=r"one-more takes the harness past its limits of 1,000 files"):
        read_harness(tmp_path)
