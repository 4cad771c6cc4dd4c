"""What `apply` and `diff` make of a current agent that differs from the start by more than edited text."""

import pytest
from support.projects import write_project

import coadapt
from coadapt.core.candidate import Candidate, Harness
from coadapt.core.history import Born, Entry
from coadapt.project.rewriting import write_files
from coadapt.project.value import Project, store_of
from coadapt.store.database import write_store
from coadapt.store.progress import Progress
from coadapt.store.run import Header

START = Candidate(harness=Harness(files={"agent.py": "x = 1\n", "prompt.md": "Be brief.\n"}))


def run_leading_to(folder, current, decoder=""):
    write_files(write_project(folder, "some/model") / "harness", START.harness.files)
    with write_store(store_of(folder)) as store:
        store.put_candidate(START)
        store.put_candidate(current)
        run = store.open_run(Header(inputs={}, settings={}, start=START.id, tasks={}, started="today"))
        run.add_entry(Entry(round=1, event=Born(candidate=current.id, parent=START.id, decoder=decoder)))
        run.set_progress(Progress(current=current.id))


def test_apply_removes_a_file_that_the_search_deleted_and_rollback_restores_it(tmp_path):
    current = Candidate(harness=Harness(files={"agent.py": "x = 2\n"}))
    run_leading_to(tmp_path, current)

    assert "-Be brief." in coadapt.apply(tmp_path)
    assert Project.read(tmp_path).harness() == current.harness
    assert coadapt.apply(tmp_path) == ""
    assert "+Be brief." in coadapt.rollback(tmp_path)
    assert Project.read(tmp_path).harness() == START.harness


def test_apply_removes_no_file_that_the_user_has_edited(tmp_path):
    run_leading_to(tmp_path, Candidate(harness=Harness(files={"agent.py": "x = 2\n"})))
    (tmp_path / "harness/prompt.md").write_text("Mine.\n")

    with pytest.raises(coadapt.BadInput, match=r"prompt\.md has changed"):
        coadapt.apply(tmp_path)

    assert Project.read(tmp_path).harness().files == {"agent.py": "x = 1\n", "prompt.md": "Mine.\n"}


def test_a_chosen_decoder_shows_in_the_diff_and_apply_says_that_it_needs_serve(tmp_path, caplog):
    run_leading_to(tmp_path, START.but(decoding={"method": "best-of-n"}), decoder="best-of-n")

    assert "decoded by best-of-n" in coadapt.diff(tmp_path)
    assert coadapt.apply(tmp_path) == ""
    assert "`coadapt serve` supplies them" in caplog.text
