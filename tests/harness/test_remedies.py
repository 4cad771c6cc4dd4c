"""Each remedy is run in the real sandbox against the fault that it treats, beside the harness without it."""

import json
from dataclasses import replace

import pytest
from support.playing import call, prompt_of

from coadapt.core.chat import Message, Tool, ToolCall
from coadapt.core.episode import Episode, ToolStep
from coadapt.core.history import Evidence, Fault
from coadapt.core.kernel import Outcome, Receipt
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.kinds import OWNERS
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.tailor.remedies.edits import RemedyInput, add_to_prompt
from coadapt.tailor.remedies.examples import ExampleTurn, WorkedExample
from coadapt.tailor.remedies.library import REMEDIES
from coadapt.tailor.remedies.particulars import Particulars
from coadapt.tailor.remedies.proposals import apply, propose_edits

pytestmark = pytest.mark.asyncio(loop_scope="module")

SEED = seed_harness()
ADD = call("add", first=2, second=3)
ANIMALS = ["cat", "dog", "eel", "fox", "gnu", "hen", "owl", "pig", "ram", "yak", "elk", "bee"]
EXAMPLES = [
    WorkedExample(
        task=animal,
        input=f"Count the {animal} legs.",
        tools=(),
        turns=(ExampleTurn(calls=(ADD.but(id=animal),), results=("5",)),),
        answer=f"Five {animal} legs.",
    )
    for animal in ANIMALS
]


def fault(kind, cases=1, detail=""):
    evidence = (Evidence(episode="e", task="t", step=0, detail=detail),) * cases
    return Fault(kind=kind, module=OWNERS[kind], evidence=evidence)


def inputs(stage, **changes):
    tasks = [Task(id=e.task, input=e.input, reference=[ADD.model_dump()]) for e in EXAMPLES]
    known = {"tasks": tasks, "tools": stage.kernel.tools, "abilities": {"grammar"}, "examples": EXAMPLES}
    return RemedyInput(**{"faults": (), **known, **changes})


def edited(stage, *names, **changes):
    proposal = apply(SEED, names, inputs(stage, **changes))
    assert {edit.name for edit in proposal.edits} >= set(names)
    return proposal.harness


async def test_compact_tools_reach_the_model_and_full_tools_undoes_them(stage):
    compact = edited(stage, "compact-tools")
    restored = apply(compact, ["full-tools"], inputs(stage)).harness

    short, full = [(await stage.play(h, "ok")).steps[0].request.tools[0] for h in (compact, restored)]

    assert (short.description, short.parameters["properties"]["first"]) == (
        "Add two numbers",
        {"type": "integer"},
    )
    assert full == stage.kernel.tools[0]
    assert restored == SEED


@pytest.mark.parametrize(
    ("remedy", "reply"),
    [
        ("python-calls", "add(first=2, second=3)"),
        ("python-calls", "Sure:\n```python\nresult = add(2, second=3)\n```"),
        ("json-calls", 'I call {"name": "add", "arguments": {"first": 2, "second": 3}} now.'),
    ],
)
async def test_a_call_in_the_text_is_made(stage, remedy, reply):
    before, after = [await stage.play(h, reply, "Answer: 5") for h in (SEED, edited(stage, remedy))]

    assert before.state == []
    assert (after.state, after.answer) == ([["add", 2, 3]], "5")
    assert "read_manual" in prompt_of(after.steps[0])
    assert prompt_of(after.model_steps[1]).endswith(f"{reply}\nResult: 5")


@pytest.mark.parametrize(
    "reply", ["add(first=2, second=", "add(1, 2, 3)", "add(first=two)", "add(first={1 2})"]
)
async def test_a_broken_python_call_is_only_text(stage, reply):
    episode = await stage.play(edited(stage, "python-calls"), reply)

    assert (episode.stop, episode.answer) == ("answered", reply)


async def test_call_first_requires_a_call_on_the_first_turn_alone(stage):
    episode = await stage.play(edited(stage, "call-first"), ADD, "5")

    assert [step.request.tool_choice for step in episode.model_steps] == ["required", "auto"]


async def test_call_first_is_not_prescribed_where_some_task_needs_no_call(stage):
    tasks = [*inputs(stage).tasks, Task(id="none", input="Hello.", reference=[])]

    assert apply(SEED, ["call-first"], inputs(stage, tasks=tasks)).edits == ()


async def test_a_grammar_is_not_prescribed_for_a_model_that_cannot_follow_one(stage):
    edits = apply(SEED, ["call-grammar"], inputs(stage, abilities=frozenset())).edits

    assert [edit.name for edit in edits] == ["python-calls"]


@pytest.mark.parametrize(
    ("near_miss", "effect"),
    [
        (call("Add", first="2", second=3.0), ["add", 2, 3]),
        (call("add", frist_=2, second=3, first=2), ["add", 2, 3]),
        (call("paints", colours="Green", why="x"), ["paint", "green", 1]),
    ],
)
async def test_a_near_miss_is_mended(stage, near_miss, effect):
    assert (await stage.play(SEED, near_miss, "ok")).state == []
    assert (await stage.play(edited(stage, "mend-calls"), near_miss, "ok")).state == [effect]


async def test_a_wild_name_is_not_mended_into_some_tool(stage):
    assert (await stage.play(edited(stage, "mend-calls"), call("launch"), "ok")).calls[0].name == "launch"


async def test_a_call_that_cannot_work_is_retried_with_the_error_and_never_sent(stage):
    episode = await stage.play(edited(stage, "retry-calls"), call("add", first=2), ADD, "5")

    assert [(c.name, c.arguments) for c in episode.calls] == [("add", ADD.arguments)]
    assert prompt_of(episode.model_steps[1]).endswith("Error: add also needs: second.")


@pytest.mark.parametrize(
    ("request_text", "coats"), [("Paint it.", 1), ("Paint it, 3 coats.", 3), ("Paint 30 walls.", 1)]
)
async def test_an_optional_argument_is_kept_only_if_the_request_gives_it(stage, request_text, coats):
    guess = call("paint", colour="red", coats=3)

    episode = await stage.play(edited(stage, "drop-guesses"), guess, "ok", task=request_text)

    assert episode.state == [["paint", "red", coats]]


def sums():
    return [
        Task(id=str(n), input=f"Add {n} and 1.", reference=[call("add", first=n, second=n + 1).model_dump()])
        for n in range(100, 110)
    ]


async def test_a_copied_argument_is_chosen_from_the_request_and_the_results(stage):
    harness = edited(stage, "copy-arguments", tasks=sums())

    episode = await stage.play(harness, "add(first=250, second=70)", "Answer: 320", task="Add 70 to 250.")

    first, second = (step.request.grammar for step in episode.model_steps)
    assert '"first=" ("250") ", " "second=" INTEGER' in first
    assert '"first=" ("250" | "320") ", "' in second


async def test_a_tool_cannot_be_called_until_its_copied_argument_has_been_heard(stage):
    harness = edited(stage, "copy-arguments", tasks=sums())

    grammar = (await stage.play(harness, "Answer: no", task="Add 2 and 3.")).steps[0].request.grammar

    assert "paint(" in grammar and "add(" not in grammar


async def test_a_wrapper_outlives_a_second_graft_of_the_function_that_it_wraps(stage):
    harness = edited(stage, "copy-arguments", tasks=sums())

    assert apply(harness, ["python-calls"], inputs(stage)).harness == harness


async def test_a_repeated_call_is_blocked(stage):
    assert len((await stage.play(SEED, ADD, ADD, "5")).state) == 2
    assert len((await stage.play(edited(stage, "block-repeats"), ADD, ADD, "5")).state) == 1


async def test_the_ledger_follows_each_result_and_leaves_earlier_turns_as_they_were(stage):
    episode = await stage.play(edited(stage, "ledger"), ADD, call("paint", colour="red"), "ok")

    _, second, third = map(prompt_of, episode.model_steps)
    assert third.startswith(second)
    assert third.endswith("Done so far: add, paint\nRequest: Add 2 and 3.")


async def test_a_long_result_keeps_its_start_and_end(stage):
    episode = await stage.play(edited(stage, "trim-results"), call("read_manual"), "ok")

    seen = episode.model_steps[1].request.messages[-1].content
    assert seen.startswith("start") and seen.endswith("end") and "5809 characters left out" in seen


async def test_tool_retrieval_offers_the_relevant_few(stage):
    tools = tuple(Tool(name=f"feed_{animal}", description=f"Feed the {animal}.") for animal in ANIMALS)
    task = Task(id="t", input="The yak is hungry.", tools=tools)

    episode = await stage.play(edited(stage, "retrieve-tools", tasks=[task]), "ok", task=task)

    offered = [tool.name for tool in episode.steps[0].request.tools]
    assert len(offered) == 5 and "feed_yak" in offered


async def test_fixed_examples_are_written_in_the_harness_s_own_syntax_and_flagged_as_copies(stage):
    proposal = apply(SEED, ["python-calls", "fixed-examples"], inputs(stage))

    prompt = prompt_of((await stage.play(proposal.harness, "ok")).steps[0])

    assert "Count the cat legs.\nadd(first=2, second=3)\nResult: 5\nAnswer: Five cat legs." in prompt
    assert [edit.copies for edit in proposal.edits] == [(), ("cat", "dog", "eel")]


async def test_retrieved_examples_are_the_closest_and_never_the_task_itself(stage):
    harness = edited(stage, "retrieve-examples")

    similar = await stage.play(harness, "ok", task="How about a yak?")
    itself = await stage.play(harness, "ok", task="Count the yak legs.")

    assert prompt_of(similar.steps[0]).endswith("Five yak legs.\nHow about a yak?")
    assert "Five yak legs." not in prompt_of(itself.steps[0])


@pytest.mark.parametrize("remedy", ["answer-format", "think-first"])
@pytest.mark.parametrize("reply", ["2 + 3 is 5.\nAnswer: 5", "So the answer is **5**.", "**Answer:** 5", "5"])
async def test_the_marked_answer_is_returned_alone(stage, remedy, reply):
    assert (await stage.play(edited(stage, remedy), reply)).answer == "5"


async def test_known_answers_are_listed_and_enforced_only_for_a_choice(stage):
    tasks = [Task(id=str(n), input=f"{n}?", reference=["odd", "even"][n % 2]) for n in range(20)]
    numbers = [task.but(reference=task.id) for task in tasks]

    request = (await stage.play(edited(stage, "list-answers", tasks=tasks, tools=()), "odd")).steps[0].request

    assert request.grammar == 'start: "even" | "odd"'
    assert "exactly one of: even, odd." in request.messages[0].content
    assert apply(SEED, ["list-answers"], inputs(stage, tasks=numbers, tools=())).edits == ()


@pytest.mark.parametrize(
    ("remedy", "words"),
    [
        ("finish-the-job", "several calls"),
        ("only-when-needed", "only if"),
    ],
)
async def test_advice_reaches_the_model_once(stage, remedy, words):
    known = inputs(stage)
    harness = apply(SEED, [remedy], known).harness

    assert words in prompt_of((await stage.play(harness, "ok")).steps[0])
    assert apply(harness, [remedy], known).edits == ()


def denied(task, output, **arguments):
    outcome = Outcome(status="denied", output=output, receipt=Receipt(index=0, leaf="", signature=""))
    step = ToolStep(call=ToolCall(name="refund", arguments=arguments), outcome=outcome)
    return task, Episode(id=task.id, candidate="", task=task.id, seed=0, steps=(step,))


@pytest.mark.parametrize(
    ("output", "stated"),
    [
        ("Denied: a refund is at most 100.", ": a refund is at most 100."),
        ("Denied: it needs a person's approval. Its ticket is 12ab.", ": it needs a person's approval."),
        ("Denied: ann@example.com did not ask for it.", "."),
        ("Denied: the order belongs to Mallory.", "."),
    ],
)
async def test_state_rules_gives_the_rule_and_none_of_the_customers_data(stage, output, stated):
    task = Task(id="t", input="Refund order A-4471 for Mallory to ann@example.com")
    attempts = [denied(task, output, order="A-4471", to="ann@example.com")] * 2
    known = replace(inputs(stage, tasks=[task]), attempts=attempts)

    harness, (edit,) = apply(SEED, ["state-rules"], known)

    line = f"Some calls to refund are against the rules{stated} Never attempt one of those.\n"
    assert (harness.files["prompt.md"], edit.copies) == (SEED.files["prompt.md"] + line, ())
    assert apply(harness, ["state-rules"], known).edits == ()


@pytest.mark.parametrize(
    ("line", "copied"),
    [
        ("Never refund with {'order': 'A-4471'}", ("a",)),
        ("Write to bo@example.com", ("b",)),
        ("Beware of Mallory.", ("a",)),
        ("Say: Where is my parcel, Acme?", ("c",)),
        ("You work for Acme. Refund at most 1000.", ()),
    ],
)
async def test_an_edit_with_one_tasks_data_is_marked_and_one_with_common_words_is_not(line, copied):
    tasks = [
        Task(id="a", input="Dear Acme, refund A-4471 for Mallory, all 1000 of it"),
        Task(id="b", input="Dear Acme, write to me", setup={"email": "bo@example.com"}),
        Task(id="c", input="Where is my parcel, Acme?"),
    ]
    assert Particulars(tasks).copied(SEED, add_to_prompt(SEED, line)) == copied


async def test_longer_replies_doubles_the_room(stage):
    assert (await stage.play(edited(stage, "longer-replies"), "ok")).steps[0].request.max_tokens == 1024


async def test_the_faults_decide_what_is_proposed(stage):
    def proposed_names(*faults):
        return [[edit.name for edit in p.edits] for p in propose_edits(SEED, inputs(stage, faults=faults))]

    assert proposed_names(fault("long_result")) == [["trim-results"]]
    assert proposed_names(fault("repeated_call")) == [
        ["block-repeats", "ledger"],
        ["block-repeats"],
        ["ledger"],
    ]
    assert proposed_names(fault("no_call", 9), fault("unknown_tool"))[0] == [
        "compact-tools",
        "python-calls",
        "call-grammar",
        "call-first",
        "fixed-examples",
    ]


async def test_every_fault_but_a_crash_has_a_remedy():
    assert set().union(*(remedy.treats for remedy in REMEDIES)) == OWNERS.keys() - {"crash"}


async def test_any_two_remedies_in_either_order_leave_a_harness_that_runs(stage):
    known, names = inputs(stage), [remedy.name for remedy in REMEDIES if remedy.module != "planning"]
    once = [apply(SEED, [name], known).harness for name in names]
    harnesses = {
        h.id: h for harness in once for name in names for h in [apply(harness, [name], known).harness]
    }

    for harness in harnesses.values():
        settings = json.loads(harness.files["settings.json"])
        episode = await stage.play(harness, ADD, "add(first=2, second=3)", "Answer: 5")
        assert (episode.stop, episode.error) == ("answered", ""), settings


async def test_a_block_is_not_grafted_onto_a_module_that_lacks_what_it_needs(stage):
    rewritten = SEED.with_files({"action.py": "def solve_everything():\n    return 1\n"})

    assert apply(rewritten, ["python-calls", "retry-calls"], inputs(stage)).harness == rewritten


@pytest.mark.parametrize(
    ("remedies", "replies"),
    [
        (["trim-results", "ledger"], [call("read_manual"), "Done."]),
        (["trim-results", "ledger", "python-calls"], ["read_manual()", "Answer: Done."]),
    ],
)
async def test_a_later_turn_s_prompt_extends_the_one_before(stage, remedies, replies):
    harness = edited(stage, *remedies)
    first = await stage.play(harness, *replies, task="Read.")
    made, last = first.tool_steps[0], first.model_steps[-1]
    context = (
        Message(role="user", content="Read."),
        Message(role="assistant", calls=(made.call.but(id=made.call.id or "a"),)),
        Message(role="tool", content=made.outcome.output, call_id=made.call.id or "a"),
        Message(role="assistant", content=first.answer),
    )

    second = await stage.play(harness, "Answer: ok", task=Task(id="t", input="Thanks.", context=context))

    assert second.steps[0].request.messages[:-1] == (*last.request.messages, last.reply.message)
    assert "characters left out" in prompt_of(last)
