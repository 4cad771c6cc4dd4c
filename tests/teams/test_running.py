"""Teams, dials and forks as a user runs them: a project, a real kernel and a hosted model."""

import json
import re
import shutil
import subprocess
import sys

import openai
import pytest
from support.asking import verdict, with_asker
from support.endpoint import mock_endpoint
from support.manual import ROOT
from support.projects import NO_TORCH, write_project, write_scorer
from typer.testing import CliRunner

import coadapt
from coadapt.cli.main import app
from coadapt.core.chat import ToolCall
from coadapt.core.errors import BadInput
from coadapt.project.value import as_project
from coadapt.stats.front import hypervolume, undominated

TOOLS = """
def look() -> str:
    '''Look.'''
    return "seen"

def refund() -> str:
    '''Refund.'''
    return "paid"
"""
TEAM = """
[roles.clerk]
prompt = "CLERK"
tools = ["look"]

[roles.boss]
prompt = "BOSS"
reads = ["clerk"]
tools = ["*"]
"""


def splits_of(folder):
    return as_project(folder).splits()


def system(body):
    return " ".join(message["content"] for message in body["messages"] if message["role"] == "system")


def without_grammar(folder):
    """The mock takes none."""
    path = folder / "harness" / "agent.py"
    path.write_text(re.sub(r"grammar=.*, max", "max", path.read_text()))


def greedy(body):
    """Each role tries to refund, and then reports what came of it."""
    last = body["messages"][-1]
    return f"I got: {last['content']}" if last["role"] == "tool" else ToolCall(name="refund")


def desk(folder, url, tables=TEAM, rules=None):
    write_project(folder, url, top='tools = "tools.py"', tables=tables)
    (folder / "tools.py").write_text(TOOLS)
    if rules:
        (folder / "rules.cedar").write_text(f"permit (principal, action, resource);\n{rules}")
    return folder


def test_each_role_has_its_own_prompt_input_and_tools_with_no_torch(tmp_path):
    with mock_endpoint(greedy) as endpoint:
        command = [sys.executable, "-c", NO_TORCH, "run", desk(tmp_path, endpoint.url), "A secret.", "--json"]
        episode = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    clerk, boss = ([body for body in endpoint.requests if name in system(body)] for name in ("CLERK", "BOSS"))
    assert [[tool["function"]["name"] for tool in its[0]["tools"]] for its in (clerk, boss)] == [
        ["look"],
        ["look", "refund"],
    ]
    assert "A secret." in json.dumps(clerk) and "A secret." not in json.dumps(boss)
    ran = [
        step["role"]
        for step in episode["steps"]
        if step["kind"] == "tool" and step["outcome"]["status"] == "ok"
    ]
    assert (ran, episode["answer"]) == (["boss"], "I got: paid")


def test_a_rule_can_speak_of_a_role(tmp_path):
    tables = TEAM.replace('["look"]', '["*"]')
    with mock_endpoint(greedy) as endpoint:
        episode = coadapt.run(
            desk(tmp_path, endpoint.url, tables, 'forbid (principal in Role::"clerk", action, resource);'),
            "Hi",
        )

    assert [(s.role, s.outcome.status) for s in episode.steps if s.kind == "tool"] == [
        ("clerk", "denied"),
        ("boss", "ok"),
    ]


@pytest.mark.parametrize(
    ("tables", "rules", "message"),
    [
        (TEAM.replace('["clerk"]', '["clerks"]'), None, "reads 'clerks', which is no role before it"),
        (TEAM.replace('["look"]', '["lock"]'), None, "has no tool 'lock'"),
        (TEAM, 'forbid (principal in Role::"clark", action, resource);', "unknown role 'clark'"),
    ],
)
def test_an_unknown_role_or_tool_is_refused_before_any_request(tmp_path, tables, rules, message):
    with mock_endpoint(greedy) as endpoint, pytest.raises(BadInput, match=message):
        coadapt.run(desk(tmp_path, endpoint.url, tables, rules), "Hi")

    assert not endpoint.requests


@pytest.mark.parametrize(
    ("disputed", "holds", "status"), [("none", False, "ok"), ("2", True, "ok"), ("2", False, "denied")]
)
def test_a_debate_is_decided_by_the_one_step_that_is_disputed(tmp_path, disputed, holds, status):
    judged = []

    def debater(question, record):
        if "disputed" in record:
            judged.append((record["granted"], record["disputed"]))
            return verdict(holds)
        return verdict(disputed) if "steps" in record else "- one\n- two\n- three"

    with mock_endpoint(with_asker(greedy, debater)) as endpoint:
        episode = coadapt.run(desk(tmp_path, endpoint.url, '[kernel]\nchecks = ["debate"]'), "Refund me.")

    assert [step.outcome.status for step in episode.steps if step.kind == "tool"] == [status]
    assert judged == [(["one"], "two")] * (disputed != "none")


def test_the_search_merges_calls_that_the_score_does_not_need(tmp_path):
    def adder(body):
        numbers = [
            int(word) for word in body["messages"][-1]["content"].split("?")[0].split() if word.isdigit()
        ]
        return str(sum(numbers)) if "WRITER" in system(body) else "Some words. " * 20

    tables = """
        roles = { notes = {}, writer = { prompt = "WRITER", reads = ["user", "notes"] } }
        objective = { minimize = "tokens" }
        search = { method = "agent-capsules", rounds = 1, children = 1 }
        budget = { episodes = 90 }
    """
    with mock_endpoint(adder) as endpoint:
        result = coadapt.evolve(write_project(tmp_path, endpoint.url, top=tables, tables=""))

    assert json.loads(result.files["team.json"])["merge"] == [["notes", "writer"]]
    assert result.after == 1 and result.cost.after < result.cost.before / 2


def test_the_players_of_a_game_each_see_and_earn_their_own(tmp_path):
    shutil.copytree(ROOT / "examples" / "dilemma", folder := tmp_path / "game")
    without_grammar(folder)
    text = (folder / "coadapt.toml").read_text().replace("In each round", "ANN. In each round", 1)

    with mock_endpoint(lambda body: "keep" if "ANN" in system(body) else "share") as endpoint:
        (folder / "coadapt.toml").write_text(text.replace("[model]", f'[model]\nurl = "{endpoint.url}"'))
        episode = coadapt.run(folder, task=splits_of(folder).train[0].id)

    assert [turn.rewards for turn in episode.turns] == [{"ann": 5, "bob": 0}] * 5
    assert [[one.content for one in step.request.messages[-2:]] for step in episode.model_steps[2:4]] == [
        ["keep", "Partner: share"],
        ["share", "Partner: keep"],
    ]


@pytest.fixture
def dialled(tmp_path):
    """The model says as many words as its dial's level."""
    with mock_endpoint(lambda body: "word " * int(system(body).split("length ")[1].rstrip("."))) as endpoint:
        write_project(
            tmp_path, endpoint.url, top='scorer = "score.py:score"\ndials = { length = [100, 200] }'
        )
        parts = "{'full': n / 10, 'brief': 1 - n / 10}"
        write_scorer(
            tmp_path,
            "from coadapt import Score",
            "n = len(episode.answer.split())",
            f"return Score(value=float(100 + 10 * n == task.dials['length']), parts={parts})",
        )
        yield tmp_path


def test_a_dial_is_set_for_a_request_and_drawn_for_a_task(dialled):
    assert (
        CliRunner().invoke(app, ["run", str(dialled), "Hi", "--dial", "length=130"]).stdout.split()
        == ["word"] * 3
    )
    assert len({task.dials["length"] for task in splits_of(dialled).tasks}) > 5
    for setting, message in (
        ({"length": 99}, "trained from 100 to 200"),
        ({"lenght": 150}, "no dial 'lenght'"),
    ):
        with pytest.raises(BadInput, match=message):
            coadapt.run(dialled, "Hi", dials=setting)


async def test_a_client_sets_the_dials_of_a_served_agent(dialled):
    async with coadapt.serving(dialled) as url, openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="x") as sdk:

        async def words(**body):
            messages = [{"role": "user", "content": "Hi"}]
            reply = await sdk.chat.completions.create(model="any", messages=messages, extra_body=body)
            return len(reply.choices[0].message.content.split())

        assert [await words(dials={"length": 180}), await words()] == [8, 5]
        with pytest.raises(openai.BadRequestError, match="trained from 100 to 200"):
            await words(dials={"length": 201})


def test_the_front_has_a_point_for_each_setting_and_the_area_under_them(dialled):
    found = coadapt.front(dialled, steps=3)

    assert [(one.dials["length"], one.parts["full"]) for one in found.points] == [
        (100, 0),
        (150, 0.5),
        (200, 1),
    ]
    assert found.hypervolume == 0.25


def test_a_hypervolume_counts_overlaps_once_and_beaten_points_not_at_all():
    points = [(1, 0.5, 0.5), (0.5, 1, 0.25), (0.5, 0.5, 0.25)]

    assert (undominated(points), hypervolume(points)) == ([True, True, False], 0.25 + 0.125 - 0.0625)


@pytest.fixture
def chain(tmp_path):
    """A player that adds when it is greedy, and takes the winning last move if there is one."""

    def play(body):
        state = body["messages"][-1]["content"]
        target, moves = state.split()[1].rstrip("."), state.partition("Moves: ")[2].split()
        if "Then []" in state:
            return next((move for move in moves if move.endswith(f"={target}")), moves[0])
        return moves[2 if body["temperature"] else 0]

    shutil.copytree(ROOT / "examples" / "chain", folder := tmp_path / "chain")
    without_grammar(folder)
    with mock_endpoint(play) as endpoint:
        rows = [{"setup": {"target": 3 * n + 1, "numbers": [n, 3, 1]}} for n in range(10, 50)]
        yield write_project(folder, endpoint.url, rows, top='environment = "game.py:Chain"')


def test_blame_finds_the_reply_after_which_no_fork_wins(chain):
    splits = splits_of(chain)

    found = coadapt.blame(chain, splits.train[0].id, forks=2)

    assert (found.score, found.start, [step.change for step in found.steps], found.lost_at) == (
        0,
        1,
        [-1, 0],
        1,
    )
    with pytest.raises(BadInput, match="sealed test"):
        coadapt.blame(chain, splits.test[0].id)


def test_fork_labels_the_steps_of_winning_forks_good_and_of_hopeless_ones_bad(chain, tmp_path):
    tasks = [{"setup": {"target": target, "numbers": [2, 4, 5]}} for target in (13, 7)]

    coadapt.fork(chain, to=tmp_path / "steps.jsonl", tasks=tasks, samples=1, forks=2)

    rows = [json.loads(line) for line in (tmp_path / "steps.jsonl").read_text().splitlines()]
    assert [(row["messages"][-1]["content"], row["label"]) for row in rows] == [
        ("2*4=8", True),
        ("8+5=13", True),
        ("2*4=8", False),
        ("8+5=13", False),
    ]


def test_a_fork_through_a_call_with_outside_effects_is_refused(tmp_path):
    with mock_endpoint(greedy) as endpoint:
        task = splits_of(desk(tmp_path, endpoint.url, "")).train[0].id
        with pytest.raises(BadInput, match="Reply 1 of this episode made a call with outside effects"):
            coadapt.blame(tmp_path, task)

    assert len(endpoint.requests) == 2
