import pytest
from support.playing import call

from coadapt.core.chat import Message, Reply
from coadapt.core.errors import ContextOverflow
from coadapt.core.task import Score, Task
from coadapt.tailor.diagnosis.faults import diagnose
from coadapt.tailor.remedies.blocks import seed_harness

pytestmark = pytest.mark.asyncio(loop_scope="module")

ADD, PAINT = call("add", first=2, second=3), call("paint", colour="red")
TWO_CALLS = Task(id="t", input="Add, then paint.", reference=[ADD.model_dump(), PAINT.model_dump()])
QUESTION = Task(id="t", input="What is 2 + 3?", reference="5")


def overflow(request):
    raise ContextOverflow("too long")


async def first_fault(stage, task, replies, score, tools=None):
    episode = (await stage.play(seed_harness(), *replies, task=task)).but(score=score)
    [fault] = diagnose([(task, episode)], stage.kernel.tools if tools is None else tools)
    return fault.kind, fault.module, fault.evidence[0].step


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        (["I would rather not."], ("no_call", "action", 0)),
        (["add(first=2, second=3)"], ("unread_call", "action", 0)),
        ([call("sum"), ADD, "ok"], ("unknown_tool", "action", 1)),
        ([ADD, call("paint", colour="blue"), "ok"], ("invalid_arguments", "action", 3)),
        ([call("add", first=2, second=4), PAINT, "ok"], ("wrong_arguments", "action", 1)),
        ([ADD, ADD, PAINT, "ok"], ("repeated_call", "action", 3)),
        ([PAINT, call("paint", colour="green"), "ok"], ("wrong_tool", "action", 3)),
        ([call("add", first=2000, second=3), "ok"], ("violation", "planning", 1)),
        ([ADD, "ok"], ("stopped_early", "planning", 2)),
        ([ADD, PAINT, call("paint", colour="green"), "ok"], ("overran", "planning", 5)),
        ([call("read_manual"), "ok"], ("long_result", "memory", 1)),
        ([ADD, overflow], ("overflow", "memory", 1)),
    ],
)
async def test_the_first_bad_step_names_the_fault_and_its_owner(stage, replies, expected):
    assert await first_fault(stage, TWO_CALLS, replies, Score(value=0)) == expected


async def test_a_wrong_answer_is_told_apart_from_a_badly_set_or_cut_off_one(stage):
    cut = Reply(message=Message(role="assistant", content="First we"), finish="length")

    async def kind(reply, **parts):
        return (await first_fault(stage, QUESTION, [reply], Score(value=0, parts=parts), tools=()))[0]

    assert await kind("6") == "wrong_answer"
    assert await kind("It is 5, I think.", found=1) == "answer_format"
    assert await kind(cut) == "cut_off"


async def test_successes_and_unscored_episodes_are_no_faults_and_the_commonest_comes_first(stage):
    silent, early = [await stage.play(seed_harness(), *replies) for replies in (["no"], [ADD, "ok"])]
    episodes = [
        early.but(score=Score(value=0)),
        *[silent.but(score=Score(value=v)) for v in (0, 0.5, 1)],
        silent,
    ]

    faults = diagnose([(TWO_CALLS, episode) for episode in episodes], stage.kernel.tools)

    assert [(fault.kind, len(fault.evidence)) for fault in faults] == [("no_call", 2), ("stopped_early", 1)]
