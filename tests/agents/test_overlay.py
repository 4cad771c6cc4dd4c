"""What an overlay does to requests and replies, and how a program's chats are diagnosed."""

import pytest

from coadapt.core.candidate import Harness
from coadapt.core.chat import Message, Reply, Request, Tool, ToolCall
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.overlay import Overlay, Worked
from coadapt.core.task import Score, Task
from coadapt.rollout.overlay import apply_overlay, repair
from coadapt.tailor.diagnosis.faults import diagnose

PROPERTIES = {"colour": {"type": "string", "enum": ["red", "green"]}, "coats": {"type": "integer"}}
PAINT = Tool(name="paint_wall", description="Paint.", parameters={"type": "object", "properties": PROPERTIES})
RIGHT = ToolCall(name="paint_wall", arguments={"colour": "red", "coats": 2})


def chat(system="You help.", user="Where is my parcel?", **settings):
    return Request(
        messages=(Message(role="system", content=system), Message(role="user", content=user)), **settings
    )


def said(content="", *calls):
    return Reply(message=Message(role="assistant", content=content, calls=calls))


def worked(question, answer):
    return Worked(task=question, messages=(Message(role="user", content=question), said(answer).message))


EXAMPLES = (worked("my parcel is late", "post"), worked("my card broke", "bank"), worked("my bill", "bank"))


def test_an_empty_overlay_has_no_files_and_changes_nothing():
    request, reply = chat(tools=(PAINT,)), said(" Answer: paint_wall() 3 ")

    assert Overlay().onto(Harness(files={})).files == {}
    assert (apply_overlay(request, Overlay()), repair(reply, request, Overlay())) == (request, reply)


def test_an_overlay_survives_its_files_and_leaves_editable_ones_alone():
    overlay = Overlay(instructions="Be brief.", descriptions={"a": "b"}, examples=EXAMPLES, answers=("é",))
    harness = overlay.onto(Harness(files={"files/prompt.md": "mine"}))

    assert Overlay.of(harness) == overlay
    assert (harness.files["overlay/instructions.md"], harness.files["files/prompt.md"]) == (
        "Be brief.\n",
        "mine",
    )


def test_instructions_and_the_closest_example_come_before_the_task_but_never_its_own_solution():
    overlay = Overlay(instructions="Be brief.", examples=EXAMPLES, examples_shown=1)

    texts = [message.content for message in apply_overlay(chat(), overlay).messages]
    own = [message.content for message in apply_overlay(chat(user="my parcel is late"), overlay).messages]

    assert texts == ["You help.\n\nBe brief.", "my parcel is late", "post", "Where is my parcel?"]
    assert "post" not in own


def test_a_sub_agent_outside_the_scope_gets_only_the_new_descriptions():
    overlay = Overlay(
        scope="You help", instructions="Hi.", descriptions={"paint_wall": "New."}, call_first=True
    )
    inside, outside = (
        apply_overlay(chat(role, tools=(PAINT,)), overlay) for role in ("You help.", "You plan.")
    )

    assert (inside.tool_choice, inside.tools[0].description) == ("required", "New.")
    assert outside == chat("You plan.", tools=(PAINT.but(description="New."),))


def test_a_grammar_of_answers_gives_way_to_the_programs_own_schema():
    overlay = Overlay(answers=("yes", 'say "no"'), constrain=True)

    assert apply_overlay(chat(), overlay).grammar == r'start: "yes" | "say \"no\""'
    assert apply_overlay(chat(json_schema={"type": "object"}), overlay).grammar is None


@pytest.mark.parametrize(
    ("overlay", "text", "answer"),
    [
        (Overlay(extract="marked"), "Answer: 3? No.\n**Answer:** Paris.", "Paris"),
        (Overlay(extract="number"), "From 12 I get -1,250.5 in all.", "-1250.5"),
        (Overlay(answers=("card", "lost_card", "pin")), "This is a Lost card.", "lost_card"),
        (Overlay(answers=("card", "pin")), "Either card or pin.", "Either card or pin."),
    ],
)
def test_the_program_gets_the_answer_alone(overlay, text, answer):
    assert repair(said(text), chat(), overlay).message.content == answer


@pytest.mark.parametrize(
    "reply",
    [
        said('I will: {"name": "paint_wall", "arguments": {"colour": "red", "coats": 2}}'),
        said('paint_wall("red", coats=2)'),
        said("", ToolCall(name="paintWall", arguments={"color": "Red", "coats": "2", "why": "x"})),
        said("", ToolCall(name="paint_wall", arguments="{'colour': 'red', 'coats': 2,}")),
    ],
)
def test_a_call_that_is_nearly_right_is_put_right(reply):
    assert repair(reply, chat(tools=(PAINT,)), Overlay(mend_calls=True)).message.calls == (RIGHT,)


@pytest.mark.parametrize("text", ['{"name": "Ann", "arguments": 3}', "paint_wall(open('x'))", "{" * 10_000])
def test_what_is_no_call_stays_text(text):
    assert repair(said(text), chat(tools=(PAINT,)), Overlay(mend_calls=True)) == said(text)


@pytest.mark.parametrize(
    ("call", "result", "kind"),
    [
        (RIGHT.but(name="varnish"), "?", "unknown_tool"),
        (RIGHT.but(arguments={"shade": 1}), "?", "invalid_arguments"),
        (RIGHT, "ValueError: wet wall", "tool_error"),
        (RIGHT, "painted", "wrong_answer"),
    ],
)
def test_diagnosis_reads_a_programs_calls_and_results_from_its_chats(call, result, kind):
    first, call = chat(tools=(PAINT,)), call.but(id="c1")
    turns = (said("", call).message, Message(role="tool", content=result, call_id="c1"))
    steps = (
        ModelStep(request=first, reply=said("", call)),
        ModelStep(request=first.but(messages=first.messages + turns), reply=said("No.")),
    )
    episode = Episode(id="e", candidate="c", task="t", seed=0, steps=steps, mediation="contained")

    faults = diagnose(
        [(Task(id="t", input="Paint.", reference="Yes."), episode.but(score=Score(value=0)))], ()
    )

    assert [fault.kind for fault in faults] == [kind]
