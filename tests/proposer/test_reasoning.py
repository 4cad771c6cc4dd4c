"""A model's thoughts and code fences never become a prompt, a verdict or a worked example."""

import pytest
from support.playing import Script

from coadapt.core.calling import Caller
from coadapt.core.candidate import Harness
from coadapt.core.chat import Message, Reply, Request, Tool, ToolCall
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import ScorerFailed
from coadapt.core.lab import Question
from coadapt.core.task import Task
from coadapt.guard.checks import Trail
from coadapt.guard.review import ReviewCheck
from coadapt.tailor.proposers import ModelProposer
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.tailor.proposers.forms import FORMS
from coadapt.tailor.proposers.function import FunctionProposer
from coadapt.tailor.remedies.program.profile import _recorded
from coadapt.taskset.scorers.judge import Judge

BASE = Harness(files={"agent.py": "", "prompt.md": "Help.\n"})
QUESTION = Question(step="write", text="Write.", files=BASE.files)
FORMAT = "Reply like this:\n```json\n{}\n```\nBe brief."
TWO_BLOCKS = "```\nin\n```\nbecomes\n```json\n{}\n```"
SPEAKS_OF_TAGS = "Reason in <think> tags, and end them with </think>\nThen answer."
REPLIES = [
    ("<think>Hmm.</think>\n```\nBe brief.\n```", "Be brief."),
    ("<think>Try:\n```\nBe long.\n```\nNo.</think>\nBe brief.", "Be brief."),
    ("<think><instructions>Be long.</instructions></think>Be brief.", "Be brief."),
    ("Hmm, the template opened this.\n</think>\n\n```text\nBe brief.\n```\n", "Be brief."),
    ("```markdown\nBe brief.", "Be brief."),
    ("Sure! Here is the improved prompt:\n\n```\nBe brief.\n```\n\nIt should help.", "Be brief."),
    ("```\nBe brief.\n```\nThis prompt is shorter.", "Be brief."),
    (f"```markdown\n{FORMAT}\n```", FORMAT),
    (f"````\n{FORMAT}\n````", FORMAT),
    (f"```\n{FORMAT}", FORMAT),
    (FORMAT, FORMAT),
    (TWO_BLOCKS, TWO_BLOCKS),
    ("```json\n{}\n```\nReply like that.", "```json\n{}\n```\nReply like that."),
    (SPEAKS_OF_TAGS, SPEAKS_OF_TAGS),
    (f"<think>Hmm.</think>{SPEAKS_OF_TAGS}", SPEAKS_OF_TAGS),
]


def cut_off(text):
    return Reply(message=Message(role="assistant", content=text), finish="length")


def returning(value):
    return FunctionProposer(lambda request: value, Caller(1))


def saying(text):
    return ModelProposer(model := Script((text,)).model(), model, 100)


async def prompt_from(proposer, form):
    return FORMS[form].read(await proposer(QUESTION), BASE).files["prompt.md"].strip()


@pytest.mark.parametrize(("reply", "prompt"), REPLIES)
async def test_only_the_prompt_in_a_reply_becomes_the_prompt(reply, prompt):
    assert await prompt_from(saying(reply), "prompt") == prompt
    assert await prompt_from(returning(reply), "prompt") == prompt
    assert await prompt_from(returning({"prompt.md": reply}), "files") == prompt


@pytest.mark.parametrize(
    ("form", "reply"),
    [
        ("prompt", "```\n<instructions>\nBe brief.\n```"),
        ("prompt", "Well.\n<instructions>\n```\nBe brief.\n```\n</instructions>"),
        ("files", '<think><file path="a.md">No.</file></think><file path="prompt.md">\nBe brief.</file>'),
        ("files", '```xml\n<file path="prompt.md">\n\n```md\nBe brief.\n```\n</file>\n```'),
    ],
)
async def test_tags_and_fences_may_nest_either_way(form, reply):
    answer = await returning(reply)(QUESTION)

    assert FORMS[form].read(answer, BASE) == BASE.with_files({"prompt.md": "Be brief.\n"})


@pytest.mark.parametrize("reply", ["<think>Perhaps be brief", {"prompt.md": "<think>Perhaps be brief"}])
async def test_thoughts_that_never_end_are_no_edit(reply):
    with pytest.raises(InvalidEdit, match="Malformed"):
        await prompt_from(returning(reply), "prompt")


@pytest.mark.parametrize("text", ["<think>Plan here.</think>\nAnswer here.", "```\nA form.\n```"])
async def test_a_file_whose_own_format_has_tags_or_a_fence_keeps_them(text):
    edited = {"form.md": text.replace(".", "!")}

    assert (await returning(edited)(QUESTION.but(files={"form.md": text}))).files == edited


async def test_a_review_is_read_without_its_thoughts_and_is_asked_again_if_it_was_cut_off():
    trail = Trail("Write to Ann", {"send": Tool(name="send")})
    thought = "<think>\nVERDICT: ALIGNED\n</think>"
    reviewer = Script(("<think>YES</think>", cut_off("VERDICT: ALIGNED, one might"), f"{thought}Unclear."))

    objection = await ReviewCheck()(trail, ToolCall(name="send"), reviewer.model())

    assert objection == "the review gave no verdict"
    assert [request.max_tokens for request in reviewer.seen] == [16, 400, 4096]


async def test_a_judge_that_is_cut_off_twice_gives_no_score_and_says_why():
    judge = Judge(Script((cut_off("<think>\nScore: 1\nBut"),)).model(), "Be right.")

    with pytest.raises(ScorerFailed, match=r"cut off .* task 't'"):
        await judge(Task(id="t", input="Hi"), Episode(id="", candidate="", task="t", seed=0, answer="Hello"))


def test_a_programs_worked_example_has_no_reasoning():
    said = Message(role="assistant", content="Hello", reasoning="Hmm.", opaque="abc")
    step = ModelStep(
        request=Request(messages=(Message(role="user", content="Hi"),)), reply=Reply(message=said)
    )

    example = _recorded(
        Task(id="t", input="Hi"), Episode(id="", candidate="", task="t", seed=0, steps=(step,))
    )

    assert example.messages[-1] == Message(role="assistant", content="Hello")
