"""Each component in the real sandbox, and through a whole run in a world that nothing else mends."""

import json
import re

import pytest
from support.depot import WORLDS, events, write_depot
from support.endpoint import mock_endpoint
from support.playing import call, prompt_of

import coadapt
from coadapt.core.task import Score, Task
from coadapt.tailor.diagnosis.faults import diagnose
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.tailor.remedies.components import COMPONENTS
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.examples import ExampleTurn, WorkedExample
from coadapt.tailor.remedies.lessons import tool_failures
from coadapt.tailor.remedies.library import REMEDIES
from coadapt.tailor.remedies.proposals import apply

in_sandbox = pytest.mark.asyncio(loop_scope="module")

LIBRARY = (*REMEDIES, *COMPONENTS)
ADD, PAINT, TOO_BIG = (
    call("add", first=2, second=3),
    call("paint", colour="red"),
    call("add", first=2000, second=3),
)
TASK = Task(id="t", input="Add 2 and 3.", reference={"calls": [ADD.model_dump()], "answer": "5"})


def solved(text, *calls):
    return WorkedExample(
        task=text, input=text, tools=(), turns=[ExampleTurn(calls=(c,)) for c in calls], answer=""
    )


SOLVED = [
    *(solved(f"Add up the {thing}.", PAINT, ADD) for thing in ("cats", "dogs")),
    *(solved(f"Colour every {thing}.", PAINT) for thing in ("wall", "door")),
]


async def built(stage, *names, onto=None):
    denied = await stage.play(seed_harness(), TOO_BIG, "no")
    inputs = RemedyInput([TASK], stage.kernel.tools, frozenset(), (), SOLVED, [(TASK, denied)] * 2)
    return apply(onto or seed_harness(), names, inputs, LIBRARY).harness


@pytest.mark.parametrize("method", WORLDS)
def test_a_method_wins_by_its_own_component(tmp_path, method):
    world = WORLDS[method]
    with mock_endpoint(world.model) as endpoint:
        result = coadapt.evolve(write_depot(tmp_path, endpoint.url, world, f'method = "{method}"'))

    assert (result.verdict, result.before, result.after) == ("improved", 0, 1)
    edits = {born.candidate: [edit.name for edit in born.edits] for born in events(tmp_path, "born")}
    assert world.remedy in edits[result.winner]
    [selected] = events(tmp_path, "selected")
    scores = {tuple(edits[one.candidate]): one.score for one in selected.standings}
    assert scores[world.remedy,] == 1
    assert {score for names, score in scores.items() if world.remedy not in names} == {0}


def test_a_component_is_not_tried_unless_it_is_asked_for(tmp_path):
    world = WORLDS["team-of-rivals"]
    with mock_endpoint(world.model) as endpoint:
        result = coadapt.evolve(write_depot(tmp_path, endpoint.url, world))

    tried = {edit.name for born in events(tmp_path, "born") for edit in born.edits}
    assert tried
    assert tried <= {remedy.name for remedy in REMEDIES}
    assert (result.after, result.notes) == (0, ())


def test_an_unknown_component_is_refused_with_the_nearest(tmp_path):
    search = 'proposers = [{ use = "remedies", also = ["rival"] }]'
    with pytest.raises(coadapt.BadInput, match="Did you mean `rivals`"):
        coadapt.evolve(write_depot(tmp_path, "http://127.0.0.1:9/v1", WORLDS["team-of-rivals"], search))


@in_sandbox
async def test_stores_outlast_the_turns_in_view_and_never_reach_the_kernel(stage):
    def store(name, **note):
        return call(f"{name}_store", store="beliefs", **note)

    moves = [store("update", note="one"), store("update", note="two"), store("read")]
    moves += [store("consolidate", note="both"), store("read"), call("read_store", store="experience")]
    episode = await stage.play(await built(stage, "state-stores"), *moves, "done")

    heard = [step.request.messages[-1].content for step in episode.model_steps[1:]]
    assert heard[:5] == ["Stored.", "Stored.", "one\ntwo", "Stored.", "both"]
    assert "paint, then add" in heard[5]
    assert "two" not in prompt_of(episode.steps[-1]).split()
    assert episode.tool_steps == []


@in_sandbox
async def test_the_board_drops_repeats_checks_claims_and_keeps_what_matters_in_view(stage):
    claims = [call("verify_claim", item=1, claim=claim) for claim in ("5", "6")]
    moves = [
        ADD,
        ADD,
        PAINT,
        *claims,
        call("keep_item", item=1, importance="high"),
        call("keep_item", item=99),
    ]
    episode = await stage.play(await built(stage, "evidence-board"), *moves, call("read_manual"), "done")

    board = episode.steps[-1].request.messages[-1].content
    assert re.findall(r"\}: (.*)", board)[:7] == [
        *("1 new items", "0 new items", "1 new items"),
        *("supported", "not supported, for the item lacks: 6", "kept", "there is no such item"),
    ]
    assert "Item 1 (step 1, kept as high): 5" in board
    assert "painted" not in board
    assert sum(map(len, re.findall("Item .*", board))) <= 2000


@in_sandbox
async def test_the_bridge_condenses_a_long_history_and_a_bounced_call_is_not_made(stage):
    replies = [PAINT, "BOUNCE: read first.", call("read_manual"), "FORWARD", "It ends in end.", "done"]
    episode = await stage.play(await built(stage, "bridge"), *replies)

    assert [made.name for made in episode.calls] == ["read_manual"]
    assert prompt_of(episode.model_steps[2]).endswith("Not run. read first.")
    assert prompt_of(episode.steps[-1]).endswith("Add 2 and 3.\n\nSo far: It ends in end.")


@in_sandbox
async def test_rivals_plan_sum_up_and_run_out_of_vetoes(stage):
    replies = [
        "Read.",
        call("read_manual"),
        "It says end.",
        "1",
        "REJECT: low",
        "2",
        "REJECT: still low",
        "3",
    ]
    episode = await stage.play(await built(stage, "rivals"), *replies)

    assert (episode.answer, len(episode.model_steps)) == ("3", 8)
    last = prompt_of(episode.steps[-1])
    assert all(words in last for words in ("Plan: Read.", "It says end.", "'2': still low"))
    assert "filler" not in last


@in_sandbox
async def test_an_aside_takes_no_move_from_a_reference_and_no_blame_in_a_diagnosis(stage):
    harness = await built(stage, "rivals")
    guided = await stage.play(harness, task=TASK, guided=True)
    written = await stage.play(harness, "Add.", "add(first=2, second=3)", "APPROVE")

    assert (guided.state, guided.answer, len(guided.model_steps)) == ([["add", 2, 3]], "5", 2)
    [fault] = diagnose([(TASK, written.but(score=Score(value=0)))], stage.kernel.tools)
    assert (fault.kind, fault.evidence[0].step) == ("unread_call", 1)


@in_sandbox
async def test_a_known_failure_is_explained_and_the_wrapped_function_still_works(stage):
    harness = await built(stage, "block-repeats", "explain-failures")
    episode = await stage.play(harness, call("add", first=7000, second=1), ADD, ADD, "done")

    heard = [step.request.messages[-1].content for step in episode.model_steps[1:]]
    assert heard[0].endswith("Call paint before add.")
    assert heard[1:] == ["5", "You have just made this call. Take the next step, or answer."]
    assert await built(stage, "explain-failures", onto=harness) == harness


@in_sandbox
async def test_each_request_recalls_its_own_procedure_and_no_task_is_copied(stage):
    harness = await built(stage, "recall-lessons")
    adding, painting = [await stage.play(harness, "ok", task=text) for text in ("Add up hens.", "Colour it.")]

    assert prompt_of(adding.steps[0]).endswith("calling paint, then add.")
    assert prompt_of(painting.steps[0]).endswith("calling paint.")
    assert "cats" not in json.dumps(harness.files)


@in_sandbox
async def test_failures_that_differ_only_in_their_particulars_are_one_rule(stage):
    episode = await stage.play(seed_harness(), PAINT, "no")

    def failing(colour, output):
        step = episode.steps[1]
        step = step.but(
            call=call("paint", colour=colour), outcome=step.outcome.but(status="error", output=output)
        )
        return TASK, episode.but(steps=(step,))

    met = [
        failing("red", "E1: 3 tins of red"),
        failing("green", "E1: 12 tins of green"),
        failing("red", "E2"),
    ]
    assert [one.rule for one in tool_failures(met, ())] == [
        'paint can fail with "E1: ... tins of ...".',
        'paint can fail with "E2".',
    ]


@in_sandbox
@pytest.mark.parametrize("loop", [one.name for one in COMPONENTS if one.choice == "loop"])
async def test_a_loop_works_with_calls_in_text_and_with_the_other_components(stage, loop):
    names = "python-calls", "fixed-examples", "explain-failures", "recall-lessons", loop
    moves = iter(["add(first=2, second=3)", "Answer: 5"])

    def reply(request):
        return "Fine." if request.tool_choice == "none" else next(moves)

    episode = await stage.play(await built(stage, *names, onto=await built(stage, "rivals")), reply)

    assert (episode.error, episode.state, episode.answer) == ("", [["add", 2, 3]], "5")
