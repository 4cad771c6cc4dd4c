"""What is turned down before Ray starts or anything is spent."""

import socket

import pytest
from support.projects import write_project

import coadapt
from coadapt.cluster import connection
from coadapt.core.errors import BadInput, RunFailed

URL = "http://127.0.0.1:9/v1"
RATE = "permit (principal, action, resource) when { context.calls_last_minute < 9 };"


@pytest.fixture(autouse=True)
def never_connects(monkeypatch):
    monkeypatch.setattr("coadapt.runtime.session.open_runtime", None)


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "find_spec", lambda name: None)

    with pytest.raises(BadInput, match=r"needs the 'ray' extra. .* install 'ray\[train\]"):
        coadapt.evolve(write_project(tmp_path, URL), ray="local")


@pytest.mark.parametrize("address", ["", "head", "head:port", "head:70000", "ray://head:10001"])
def test_an_address_is_a_host_and_a_port(tmp_path, address):
    with pytest.raises(BadInput, match="HOST:PORT"):
        coadapt.evolve(write_project(tmp_path, URL), ray=address)


def test_a_head_that_is_down_is_reported_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(RunFailed, match="No Ray cluster answers"), connection.connected(address, 0):
            pass


@pytest.mark.parametrize(
    "line",
    ['governance = "governance-graph"', "approval_wait_s = 5", 'socket = "k.sock"', 'credentials = "keys"'],
)
def test_what_only_one_kernel_can_enforce_is_refused(tmp_path, line):
    with pytest.raises(BadInput, match=f"`{line.split()[0]}`.*cluster"):
        coadapt.evolve(write_project(tmp_path, URL, tables=f"[kernel]\n{line}\n"), ray="local")


def test_a_rate_limit_is_refused_because_each_worker_would_get_all_of_it(tmp_path):
    (write_project(tmp_path, URL) / "rules.cedar").write_text(f"\n{RATE}")

    with pytest.raises(BadInput, match="line 2: `calls_last_minute`"):
        coadapt.evolve(tmp_path, ray="local")
