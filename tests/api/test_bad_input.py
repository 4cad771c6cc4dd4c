"""Each mistake is refused with its cause, before any request is sent."""

import pytest
from support.endpoint import mock_endpoint
from support.projects import sums, wordy, write_project

import coadapt
from coadapt.cli.settings import table_of


@pytest.fixture(scope="module")
def endpoint():
    with mock_endpoint(wordy) as endpoint:
        yield endpoint
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"top": "scorrer = 'exact'"}, "unknown key `scorrer`. Did you mean `scorer`"),
        ({"tables": "[budget]\nepisode = 100"}, "unknown key `budget.episode`. Did you mean `episodes`"),
        ({"model": "timeout = 5"}, "Did you mean `timeout_s`"),
        ({"top": "scorer = 'exakt'"}, "Did you mean `exact`"),
        ({"top": "scorer = 'missing.py:score'"}, "missing.py"),
        ({"top": "tools = 'missing.py'"}, "`tools` names .*missing.py"),
        ({"top": "seed = 'one'"}, "`seed`: Input should be a valid integer"),
        ({"top": "scorer = exact"}, "not valid TOML.*line 2"),
        ({"top": "x = " + "[" * 5000}, "not valid TOML"),
        ({"tables": "[budget]\nepisodes = 8"}, "8 episodes are too few.*minimum is 24"),
        ({"tables": "[budget]\nminutes = -1"}, "budget.minutes"),
        ({"tables": "[budget]\nusd = 1"}, "needs the price"),
        ({"tables": "[judge]\nmodel = 'large'"}, "has no `model`. Write name"),
        ({"rows": sums(5)}, "Too few tasks.*minimum is 20"),
    ],
)
def test_a_mistake_in_the_project_is_named(tmp_path, endpoint, changes, message):
    with pytest.raises(coadapt.BadInput, match=message):
        coadapt.evolve(write_project(tmp_path, endpoint.url, **changes))


def test_a_broken_harness_is_named_by_file_and_line(tmp_path, endpoint):
    (write_project(tmp_path, endpoint.url) / "harness").mkdir()
    (tmp_path / "harness/agent.py").write_text("x = 1\ndef solve(:\n")

    with pytest.raises(coadapt.BadInput, match=r"agent.py, line 2"):
        coadapt.evolve(tmp_path)


def test_a_hosted_model_cannot_be_trained(tmp_path, endpoint):
    with pytest.raises(coadapt.BadInput, match="cannot be trained"):
        coadapt.evolve(write_project(tmp_path, endpoint.url), only="weights")


@pytest.mark.parametrize("command", [coadapt.evolve, coadapt.status, coadapt.diff, coadapt.report])
def test_an_empty_folder_says_how_to_start_and_stays_empty(tmp_path, command):
    with pytest.raises(coadapt.BadInput, match=r"coadapt (init|evolve)"):
        command(tmp_path)

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_project_file_saved_on_windows_reads_like_any_other(tmp_path, endpoint, encoding):
    from coadapt.project.settings import read_settings

    path = write_project(tmp_path, endpoint.url) / "coadapt.toml"
    clean = read_settings(tmp_path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")

    assert read_settings(tmp_path) == clean


def test_init_overwrites_nothing(tmp_path, endpoint):
    before = (write_project(tmp_path, endpoint.url) / "coadapt.toml").read_text()

    with pytest.raises(coadapt.BadInput, match="already exists"):
        coadapt.init(tmp_path, example="support-desk")

    assert (tmp_path / "coadapt.toml").read_text() == before


def test_generate_refuses_a_server_that_it_would_not_use():
    model = {"name": "some/model", "server": {"kind": "llama.cpp", "command": ["llama-server"]}}

    with pytest.raises(coadapt.BadInput, match="only a project samples through a `server`"):
        coadapt.generate("Hi", model)


def test_set_reads_dotted_keys_and_bare_words_and_refuses_the_rest():
    assert table_of(["n=3", "loss.beta=0.2", "pick=vote"]) == {"n": 3, "loss": {"beta": 0.2}, "pick": "vote"}
    for lines in (["n"], ["n="], ["n=1", "n=2"]):
        with pytest.raises(coadapt.BadInput, match="KEY=VALUE"):
            table_of(lines)
