"""A project that an earlier coadapt left behind opens whole, and its agent still runs."""

import lzma
import sys
from pathlib import Path

import peft
import pytest
import transformers
from support.samples import CURRENT, CURRENT_TRAFFIC, PROMISES, REQUEST, facts, traffic_facts, unpack

import coadapt
from coadapt.guard.evidence import verify_log
from coadapt.pages.site import open_site
from coadapt_kernel.files import Folder

every_sample = pytest.mark.parametrize(
    "sample", sorted(PROMISES.glob("*.tar.xz")), ids=lambda path: path.name
)


def holds(found, recorded):
    """`found`, less any field that was added after `recorded` was."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: holds(found[key], recorded[key]) for key in recorded.keys() & found.keys()}
    return found


def test_todays_formats_have_a_sample_that_names_no_folder_of_its_maker():
    assert CURRENT.exists(), "A format has changed. Keep the old sample, and run tests/promises/record.py."
    content = lzma.decompress(CURRENT.read_bytes())
    for folder in (PROMISES.parents[1], Path(sys.executable).parent):
        assert f"{folder}/".encode() not in content


@every_sample
def test_all_that_was_stored_is_read_as_it_was_written(sample, tmp_path):
    project, recorded = unpack(sample, tmp_path)

    assert holds(facts(project), recorded) == recorded
    assert len(list(coadapt.episodes(project))) == recorded["result"]["episodes"]
    assert "<svg" in coadapt.report(project).read_text()
    with open_site(project / ".coadapt", {"candidate": recorded["winner"]}) as site:
        assert all(b"Trained by" in page for page in (site.home(), site.episodes(), site.candidate()))
        assert b"in use" in site.runs()


@every_sample
def test_its_agent_is_exported_and_runs_and_its_log_goes_on(sample, tmp_path):
    project, recorded = unpack(sample, tmp_path / "project")
    exported = coadapt.export(project, to=tmp_path / "out")
    base = transformers.AutoModelForCausalLM.from_pretrained(project / "model")
    adapted = peft.PeftModel.from_pretrained(base, exported / "adapter")

    episode = coadapt.run(project, REQUEST)

    assert all(weight.any() for name, weight in adapted.named_parameters() if "v_proj.lora_B" in name)
    assert (episode.candidate, episode.answer) == (recorded["winner"], "yes")
    log = verify_log(Folder(project / ".coadapt" / "kernel"), saved=[exported / "checkpoint"])
    assert log.signed > recorded["log"][0]


@pytest.mark.parametrize(
    "sample", sorted({CURRENT_TRAFFIC, *CURRENT_TRAFFIC.parent.glob("*.xz")}), ids=lambda path: path.name
)
def test_traffic_and_deliveries_are_read_as_they_were_written(sample, tmp_path):
    project, recorded = unpack(sample, tmp_path)

    assert traffic_facts(project) == recorded and len(recorded["exchanges"]) == 2
