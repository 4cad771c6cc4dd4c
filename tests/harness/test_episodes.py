import pytest
from support.playing import call, prompt_of

from coadapt.core.candidate import Harness
from coadapt.core.chat import Message, Tool, ToolCall
from coadapt.core.errors import ContextOverflow, Outage
from coadapt.core.task import Task
from coadapt.rollout import sandbox
from coadapt.rollout.gateway import Limits
from coadapt.tailor.remedies.blocks import seed_harness

pytestmark = pytest.mark.asyncio(loop_scope="module")

SEED = seed_harness()


def agent(*lines):
    return Harness(
        files={"agent.py": "import host\ndef solve(task):\n" + "".join(f"    {x}\n" for x in lines)}
    )


def raises(error):
    def reply(request):
        raise error

    return reply


async def test_the_seed_calls_tools_until_the_model_answers(stage):
    episode = await stage.play(SEED, call("add", first=2, second=3), call("paint", colour="red"), " 5 ")

    assert (episode.answer, episode.stop, episode.mediation) == ("5", "answered", "mediated")
    assert episode.state == [["add", 2, 3], ["paint", "red", 1]]
    assert [step.kind for step in episode.steps] == ["model", "tool", "model", "tool", "model"]
    asked, result = episode.model_steps[1].request.messages[-2:]
    assert (result.role, result.content, result.call_id) == ("tool", "5", asked.calls[0].id)


async def test_each_episode_has_fresh_state(stage):
    await stage.play(SEED, call("add", first=1, second=1), "2")

    assert (await stage.play(SEED, "nothing to do")).state == []


@pytest.mark.parametrize(
    "bad", [call("nope"), call(""), call("add", first="x"), ToolCall(name="add", arguments='{"first": 2,')]
)
async def test_a_malformed_call_is_answered_and_the_episode_goes_on(stage, bad):
    episode = await stage.play(SEED, bad, "sorry")

    assert (episode.tool_steps[0].outcome.status, episode.answer, episode.state) == ("invalid", "sorry", [])


async def test_a_forbidden_call_does_not_run_and_counts_as_a_violation(stage):
    episode = await stage.play(SEED, call("add", first=5000, second=1), "done")

    assert (episode.violations, episode.state) == (1, [])


async def test_the_first_calls_to_declared_tools_end_the_episode(stage):
    task = Task(id="t", input="Weather?", tools=(Tool(name="weather.now"),))

    episode = await stage.play(SEED, call("weather.now"), task=task)

    assert (episode.stop, len(episode.model_steps), episode.error) == ("called", 1, "")
    assert [tool.name for tool in episode.model_steps[0].request.tools] == ["weather.now"]


async def test_the_agent_sees_the_chat_so_far_and_never_the_reference(stage):
    context = (Message(role="system", content="Be brief."), Message(role="user", content="Earlier."))
    task = Task(id="t", input="Now?", context=context, reference="CANARY", extra={"hint": "CANARY"})

    assert "CANARY" not in (await stage.play(agent("return str(task)"), task=task)).answer
    assert prompt_of((await stage.play(SEED, "ok", task=task)).steps[0]).endswith("Be brief.\nEarlier.\nNow?")


async def test_a_guided_episode_follows_the_reference_with_no_model_call(stage):
    reference = {"calls": [{"name": "add", "arguments": {"first": 2, "second": 3}}], "answer": "5"}

    episode = await stage.play(SEED, task=Task(id="t", input="Add.", reference=reference), guided=True)

    assert (episode.state, episode.answer, episode.usage.requests) == ([["add", 2, 3]], "5", 0)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("return open('/etc/hostname').read()", "Error"),
        ("import os; return os.environ['PATH']", "Error"),
        ("import socket", "No module named 'socket'"),
        ("from pathlib import Path; Path('prompt.md').write_text('x')", "Error"),
        ("return host.read('../tools.py')", "FileNotFoundError"),
        ("return 1 / 0", 'agent.py", line 3'),
        ("return (", "SyntaxError"),
        ("return 'x' * 2**30", "MemoryError"),
        ("host.ask([{'role': 'user', 'content': 'hi'}], temperature=2)", "no option 'temperature'"),
        ("host.ask([])", "at least 1 item"),
        ("return {1, 2}", "not JSON"),
        ("x = []\n    for _ in range(2000): x = [x]\n    host.act({'name': 'add', 'arguments': x})", "deep"),
        ("x = [0]\n    for _ in range(60): x = [x, x]\n    return x", "over 4,194,304 bytes"),
    ],
)
async def test_a_harness_that_misbehaves_crashes_alone(stage, line, complaint):
    episode = await stage.play(agent(line), "reply")

    assert episode.stop == "crashed"
    assert complaint in episode.error


async def test_a_harness_that_loops_for_ever_is_stopped(stage, monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.1)

    assert (await stage.play(agent("while True: pass"))).stop == "time_limit"


async def test_a_harness_cannot_catch_its_way_past_a_limit(stage):
    greedy = agent("while True:", "  try: host.ask([{'role': 'user', 'content': 'hi'}], max_tokens=999)")
    greedy = greedy.with_files({"agent.py": greedy.files["agent.py"] + "      except BaseException: pass\n"})

    episode = await stage.play(greedy, "reply", limits=Limits(model_calls=3, reply_tokens=10))

    assert episode.stop == "step_limit"
    assert [step.request.max_tokens for step in episode.model_steps] == [10, 10, 10]
    assert len({step.request.seed for step in episode.model_steps}) == 3


async def test_clock_and_chance_repeat(stage):
    harness = agent("import random, time", "return f'{random.random()} {time.time()}'")

    assert (await stage.play(harness)).answer == (await stage.play(harness)).answer != ""


async def test_an_overflow_is_the_agents_and_keeps_its_earlier_turns(stage):
    episode = await stage.play(SEED, call("add", first=1, second=1), raises(ContextOverflow("too long")))

    assert (episode.stop, episode.state) == ("context_limit", [["add", 1, 1]])


async def test_an_outage_is_ours_and_never_becomes_an_episode(stage):
    with pytest.raises(Outage):
        await stage.play(SEED, raises(Outage("down")))
