"""The Python call syntax: what is written is read back, and the grammar allows just the calls that fit."""

import asyncio

import llguidance
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coadapt.core.chat import Tool
from coadapt.core.task import Task
from coadapt.rollout.sandbox import open_sandbox
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.proposals import apply
from coadapt.taskset import read_tasks, solution

BOOK = Tool(
    name="hotel.book",
    parameters={
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "view": {"enum": ["sea", 'the "park"']},
            "nights": {"type": "integer"},
            "guests": {
                "type": "array",
                "items": {"type": "object", "properties": {"age": {"type": "number"}}},
            },
        },
        "required": ["city", "nights"],
    },
)
BYTES = llguidance.LLTokenizer("byte")


def evaluate(code, value, calls=1, remedies=("call-grammar", "call-first")):
    task = Task(id="t", input="Book.", tools=(BOOK,), reference=[{"name": "f", "arguments": {}}] * calls)
    harness = apply(seed_harness(), remedies, RemedyInput([task], (), frozenset({"grammar"}), (), ())).harness

    async def work():
        async with open_sandbox(1) as sandbox:
            return await sandbox.evaluate(harness, f"import action\n{code}", value, host={})

    return asyncio.run(work())


def allows(grammar, text):
    matcher = llguidance.LLMatcher(BYTES, grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


@pytest.fixture(scope="module")
def grammars():
    return evaluate("[action.constraint([value], turns) for turns in ([], [{}])]", BOOK.model_dump())


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ('hotel.book(city="Oslo", nights=2)', True),
        ('hotel.book(city="Ø \\"x\\"", nights=-2, view="the \\"park\\"", guests=[{"age": 1.5}, {}])', True),
        ('hotel.book(city="Oslo")', False),
        ('hotel.book(city="Oslo", nights=2.5)', False),
        ('hotel.book(city="Oslo", nights=2, view="road")', False),
        ('hotel.book(city="Oslo", nights=2, pets=1)', False),
        ('hotel.find(city="Oslo", nights=2)', False),
        ('hotel.book(city="Oslo", nights=2)\nhotel.book(city="Rome", nights=2)', False),
        ("Answer: no", False),
    ],
)
def test_the_first_turn_allows_just_one_call_that_fits(grammars, text, fits):
    assert allows(grammars[0], text) == fits


def test_a_later_turn_may_answer(grammars):
    assert allows(grammars[1], "Answer: booked,\nand paid.")


def test_several_calls_are_allowed_where_training_tasks_make_several():
    grammar = evaluate("action.constraint([value], [])", BOOK.model_dump(), calls=2)

    assert allows(grammar, 'hotel.book(city="Oslo", nights=2)\nhotel.book(city="Rome", nights=2)')


scalars = st.none() | st.booleans() | st.integers(-(2**60), 2**60) | st.floats(-1e30, 1e30) | st.text()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@given(st.lists(values, max_size=3))
def test_a_call_that_is_written_is_read_back(arguments):
    made = {"name": "hotel.book", "arguments": {f"a{i}": value for i, value in enumerate(arguments)}}

    read = evaluate("action.read_calls(action.write_call(value[0]), [value[1]])", [made, BOOK.model_dump()])

    assert read == [made]


def test_a_call_inside_a_string_is_not_another_call():
    text = 'hotel.book(city="see hotel.book(city=1)", nights=1)'

    assert len(evaluate("action.read_calls(value[0], [value[1]])", [text, BOOK.model_dump()])) == 1


def test_every_public_schema_gives_a_grammar_and_nearly_every_reference_fits_it(shared_data):
    tasks = read_tasks(shared_data / "bfcl" / "BFCL_v4_simple_python.json")
    pairs = [[[tool.model_dump() for tool in t.tools], solution(t).calls[0].model_dump()] for t in tasks]

    written = evaluate(
        "[[action.constraint(tools, []), action.write_call(call)] for tools, call in value]", pairs
    )

    assert sum(allows(grammar, text) for grammar, text in written) >= 0.95 * len(tasks)
