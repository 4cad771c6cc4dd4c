"""A store of format 1 opens whole, and takes format 2 with the first write that needs it."""

import os
import sqlite3
import subprocess
import zlib
from contextlib import closing

import pytest
from support.long_episodes import long_episode
from support.projects import COMMAND
from support.samples import PROMISES, unpack

import coadapt
from coadapt.core.episode import Episode
from coadapt.store.database import read_store, write_store


@pytest.fixture
def project(tmp_path):
    return unpack(PROMISES / "store1-adapter1-log1.tar.xz", tmp_path / "my #1 project?")[0]


def rows(project, query):
    with closing(sqlite3.connect(project / ".coadapt/store.sqlite")) as database:
        return database.execute(query).fetchall()


def test_old_episodes_and_new_ones_are_read_side_by_side(project):
    bodies = rows(project, "SELECT body FROM episodes")
    old = [Episode.model_validate_json(zlib.decompress(body)) for (body,) in bodies]
    new = long_episode("appended", 40)

    with write_store(project / ".coadapt") as store:
        assert rows(project, "PRAGMA user_version") == [(1,)]
        with store.runs()[0].transaction():
            store.put_episode(new)

    assert rows(project, "PRAGMA user_version") == [(4,)] and old
    with read_store(project / ".coadapt") as store:
        assert [store.episode(episode.id) for episode in (*old, new)] == [*old, new]


def test_a_run_that_is_opened_again_raises_the_format_and_keeps_its_episodes(project):
    with write_store(project / ".coadapt") as store:
        (before,) = store.runs()
        after = store.open_run(before.header)

        assert after.number == before.number and after.count_trials() == after.result().episodes
    assert rows(project, "PRAGMA user_version") == [(4,)]


def test_it_is_read_with_no_right_to_write(project):
    expected, stored = list(coadapt.episodes(project)), (project / ".coadapt/store.sqlite").read_bytes()
    as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    (project / ".coadapt/store.sqlite").chmod(0o444)
    (project / ".coadapt").chmod(0o555)

    done = subprocess.run([*as_a_user, *COMMAND, "episodes", project], capture_output=True, text=True)

    (project / ".coadapt").chmod(0o755)
    assert (done.returncode, done.stdout.splitlines()) == (0, expected) and expected
    assert (project / ".coadapt/store.sqlite").read_bytes() == stored
