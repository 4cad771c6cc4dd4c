"""`coadapt run` with a setup, and with a task of the project."""

import pytest
from support.endpoint import mock_endpoint
from support.projects import coadapt_command, write_project

import coadapt
from coadapt.core.chat import ToolCall

TOOLS = '''
def new_state(setup):
    return setup

def balance(state) -> int:
    """The customer's balance."""
    return state["balance"]
'''
ROWS = [
    {
        "id": f"t{n}",
        "input": f"The balance of account {n}?",
        "reference": str(7 * n),
        "setup": {"balance": 7 * n},
    }
    for n in range(40)
]


def teller(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else ToolCall(name="balance", arguments={})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    with mock_endpoint(teller) as endpoint:
        yield write_project(tmp_path, endpoint.url, ROWS, top='tools = "tools.py"')


def test_the_setup_reaches_the_tools(folder):
    done = coadapt_command("run", folder, "My balance?", "--setup", '{"balance": 123}')

    assert (done.returncode, done.stdout) == (0, "123\n")


def test_a_task_runs_with_its_own_setup_and_is_scored(folder):
    task = coadapt.Project.read(folder).splits().validation[0]

    done = coadapt_command("run", "--task", task.id, cwd=folder)

    assert (done.returncode, done.stdout) == (0, f"{task.reference}\n")
    assert "Score: 100%" in done.stderr


def test_a_task_of_the_sealed_test_is_refused(folder):
    with pytest.raises(coadapt.BadInput, match="is in the sealed test"):
        coadapt.run(folder, task=coadapt.Project.read(folder).splits().test[0].id)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--task", "t999"], "there is no task 't999'"),
        ([".", "Hello", "--task", "t1"], "its own request, setup and dials"),
        (["Hello", "--setup", "{balance: 1}"], "--setup is not JSON"),
        ([], "The request is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_exits_with_2_and_names_the_argument(folder, arguments, named):
    done = coadapt_command("run", *arguments, cwd=folder)

    assert done.returncode == 2
    assert named in done.stderr
