"""Traces from OpenTelemetry, Langfuse and LangSmith, as traffic and as tasks."""

import csv
import json
import re
import uuid
from datetime import UTC, datetime

import pandas
import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langsmith import schemas
from support.endpoint import mock_endpoint
from support.projects import coadapt_command, wordy, write_project
from support.traffic import function_project

import coadapt
from coadapt.core.chat import MadeCall
from coadapt.core.traffic import Feedback
from coadapt.taskset.traces import read_traces

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)
PAID = MadeCall(name="pay", arguments={"amount": 5}, output="receipt 1")


def write(path, *rows):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return path


def gist(rated):
    exchange = rated.exchange
    return [message.content for message in exchange.messages], exchange.reply.content, exchange.calls


def test_our_own_export_is_read_as_tasks_and_as_traffic(tmp_path):
    with mock_endpoint(wordy) as endpoint:
        coadapt.evolve(write_project(tmp_path / "old", endpoint.url))
        spans = tmp_path / "spans.jsonl"
        spans.write_text(coadapt_command("episodes", tmp_path / "old", "--format", "otel").stdout)
        tasks = coadapt.tasks(spans)
        coadapt.init(tmp_path / "new", tasks=spans, model="mock", url=endpoint.url)

    solved = {task.input: task.reference for task in tasks if task.reference}
    assert len(solved) > 20 and all(
        reference == str(sum(map(int, re.findall(r"\d+", asked)))) for asked, reference in solved.items()
    )
    assert coadapt.Project.read(tmp_path / "new").settings.scorer == "judge"  # Some tasks have no reference.
    assert all(task.extra["rejected"].startswith("I make that") for task in tasks if not task.reference)
    first, again = (coadapt.import_traffic(tmp_path / "new", spans) for _ in range(2))
    assert (first.exchanges, first.rated, again.exchanges) == (len(tasks), len(tasks), 0)


def otlp(name, nanos, **attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {"traceId": "ab" * 16, "name": name, "startTimeUnixNano": str(nanos), "attributes": pairs}


def test_opentelemetry_spans_of_one_trace_become_one_exchange_with_its_calls(tmp_path):
    def text(role, content):
        return {"role": role, "parts": [{"type": "text", "content": content}]}

    call = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c", "name": "pay", "arguments": {"amount": 5}}],
    }
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "receipt 1"}]}
    nanos = int(NOON.timestamp() * 1e9)
    last = {
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
        "gen_ai.input.messages": json.dumps([text("user", "Pay 5"), call, result]),
        "gen_ai.output.messages": json.dumps([text("assistant", "Paid.")]),
    }
    first = {
        "gen_ai.input.messages": json.dumps([text("user", "Pay 5")]),
        "gen_ai.output.messages": json.dumps([call]),
    }
    event = {"attributes": [{"key": "gen_ai.evaluation.score.value", "value": {"intValue": "1"}}]}
    spans = [
        otlp("chat", nanos + 9_000_000, **last) | {"events": [event]},
        otlp("chat", nanos + 1_000_000, **first),
        otlp("GET", nanos, **{"user.id": "ann"}),
    ]

    (found,) = read_traces(
        [write(tmp_path / "t.json", {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})]
    )

    assert gist(found) == (["Be brief.", "Pay 5"], "Paid.", (PAID,))
    assert (found.exchange.user, found.exchange.time_s, found.feedback.score) == ("ann", NOON.timestamp(), 1)


def test_spans_as_the_sdk_prints_them_with_numbered_messages(tmp_path):
    attributes = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Pay 5"}
    attributes |= {
        "gen_ai.completion.0.tool_calls.0.name": "pay",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"amount": 5}',
    }
    span = {
        "context": {"trace_id": "0xab"},
        "start_time": "2026-05-01T12:00:00.000000Z",
        "attributes": attributes,
    }
    (path := tmp_path / "console.txt").write_text(json.dumps(span, indent=4) * 2)

    ((exchange, _, _),) = read_traces([path])

    assert (exchange.id, exchange.is_model_call, exchange.reply.calls[0].arguments) == (
        "ab",
        True,
        {"amount": 5},
    )


OBSERVED = {
    "trace_id": "t1",
    "project_id": "p",
    "start_time": "2026-05-01 12:00:00.000000",
    "user_id": "ann",
    "session_id": "s",
}
OBSERVATIONS = [
    OBSERVED
    | {
        "id": "a",
        "type": "SPAN",
        "parent_observation_id": "",
        "name": "agent",
        "input": '{"args": ["Pay 5"], "kwargs": {}}',
        "output": '"Paid."',
    },
    OBSERVED
    | {
        "id": "b",
        "type": "TOOL",
        "parent_observation_id": "a",
        "name": "pay",
        "input": '{"args": [], "kwargs": {"amount": 5}}',
        "output": "receipt 1",
    },
]
SCORED = {
    "id": "s",
    "timestamp": "2026-05-01 12:01:00.000000",
    "project_id": "p",
    "trace_id": "t1",
    "source": "API",
    "comment": None,
    "string_value": None,
}
SCORES = [
    SCORED | {"name": "user-feedback", "data_type": "BOOLEAN", "value": 0, "comment": "Say how much."},
    SCORED | {"name": "toxicity", "data_type": "NUMERIC", "value": 0.9},
    SCORED | {"name": "output", "data_type": "CORRECTION", "value": 0, "string_value": "Paid 5."},
]


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_langfuses_blob_export_in_each_of_its_forms(tmp_path, form):
    for name, rows in {"observations_v2": OBSERVATIONS, "scores": SCORES}.items():
        (path := tmp_path / name / f"1.{form}").parent.mkdir()
        if form == "jsonl":
            write(path, *rows)
        elif form == "csv":
            pandas.DataFrame(rows).to_csv(path, index=False, quoting=csv.QUOTE_ALL)
        else:
            pandas.DataFrame(rows).to_parquet(path)

    (found,) = read_traces([tmp_path])

    assert gist(found) == (["Pay 5"], "Paid.", (PAID,))
    assert (found.exchange.user, found.exchange.conversation, found.exchange.time_s) == (
        "ann",
        "s",
        NOON.timestamp(),
    )
    assert found.feedback == Feedback(score=0, comment="Say how much.", reference="Paid 5.")
    assert read_traces([tmp_path], score="toxicity")[0].feedback == Feedback(score=0.9, reference="Paid 5.")


def test_a_langfuse_trace_with_its_parts_inside_and_several_scores_that_could_be_the_feedback(tmp_path):
    generation = {
        "id": "g",
        "traceId": "t",
        "type": "GENERATION",
        "startTime": "2026-05-01T12:00:00Z",
        "input": [{"role": "user", "content": "Hi"}],
        "output": {"role": "assistant", "content": "Hello"},
    }
    scores = [
        {"traceId": "t", "name": name, "dataType": "NUMERIC", "value": 4} for name in ("stars", "length")
    ]
    trace = {
        "id": "t",
        "timestamp": "2026-05-01T12:00:00Z",
        "input": None,
        "observations": [generation],
        "scores": scores,
    }
    path = write(tmp_path / "trace.json", trace)

    with pytest.raises(coadapt.BadInput, match=r"'length', 'stars'.*--score NAME"):
        read_traces([path])
    (found,) = read_traces([path], "stars")
    assert (gist(found), found.feedback.score) == ((["Hi"], "Hello", ()), 0.8)


def test_langsmiths_runs_and_feedback_as_its_sdk_writes_them(tmp_path):
    def run(name, kind, inputs, outputs, trace=None, **more):
        own = uuid.uuid4()
        usual = {
            "id": own,
            "trace_id": trace or own,
            "parent_run_id": trace,
            "start_time": NOON,
            "session_id": uuid.uuid4(),
        }
        return schemas.Run(name=name, run_type=kind, inputs=inputs, outputs=outputs, **usual, **more)

    asked, answered = HumanMessage("Pay 5"), AIMessage("Paid.")
    result = ToolMessage("receipt 1", tool_call_id="c").model_dump()
    state = {"messages": [asked.model_dump(), result, answered.model_dump()]}
    graph = run(
        "graph", "chain", {"messages": [["user", "Pay 5"]]}, state, extra={"metadata": {"thread_id": "th"}}
    )
    tool = run("pay", "tool", {"input": "{'amount': 5}"}, {"output": result}, graph.id)
    generated = {"generations": [[{"text": "Paid.", "message": dumpd(answered)}]]}
    stats = {"user_score": {"n": 1, "avg": 1.0, "comments": ["Good."]}}
    model = run(
        "chat",
        "llm",
        {"messages": [[dumpd(SystemMessage("Be brief.")), dumpd(asked)]]},
        generated,
        feedback_stats=stats,
    )
    failed = run("chat", "llm", {"prompt": "Hi"}, None, error="Timeout")
    given = schemas.Feedback(
        id=uuid.uuid4(),
        created_at=NOON,
        modified_at=NOON,
        run_id=graph.id,
        trace_id=graph.id,
        key="user_score",
        score=0,
        correction={"output": "Paid 5."},
    )
    path = write(tmp_path / "runs.jsonl", *(one.model_dump() for one in (graph, tool, model, failed, given)))

    found = {one.exchange.id: one for one in read_traces([path])}

    whole, call = found.pop(str(graph.id)), found.pop(str(model.id))
    assert gist(whole) == (["Pay 5"], "Paid.", (PAID,)) and whole.exchange.conversation == "th" and not found
    assert gist(call) == (["Be brief.", "Pay 5"], "Paid.", ()) and call.exchange.is_model_call
    assert (whole.feedback, call.feedback) == (
        Feedback(score=0, reference="Paid 5."),
        Feedback(score=1, comment="Good."),
    )


def test_a_run_learns_from_imported_traces(tmp_path):
    rows = []
    for n in range(60):
        trace = {"trace_id": f"t{n}", "user_id": f"u{n}", "start_time": f"2026-05-01 12:00:{n:02}"}
        rows.append(OBSERVATIONS[0] | trace | {"input": f"{n} + 1 at 1", "output": "Too hard."})
        rows.append(SCORES[2] | {"trace_id": f"t{n}", "string_value": str(n + 1)})

    assert (
        coadapt.import_traffic(
            project := function_project(tmp_path), write(tmp_path / "t.jsonl", *rows)
        ).rated
        == 60
    )
    assert coadapt.evolve(project).verdict == "improved"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"input": "a", "reference": "b"}], "line 1 is no OpenTelemetry span"),
        ([OBSERVATIONS[0], OBSERVATIONS[1] | {"start_time": "01/05/2026"}], "line 2: the time '01/05/2026'"),
        ([otlp("chat", 1, **{"gen_ai.operation.name": "chat"})], "leave out by default"),
        ([{"resourceSpans": 7}], "lacks a field of its format"),
    ],
)
def test_a_file_that_is_not_traces_is_refused_and_nothing_is_imported(tmp_path, rows, message):
    write_project(tmp_path, "http://127.0.0.1:1")
    done = coadapt_command("traffic", "import", write(tmp_path / "t.jsonl", *rows), "--project", tmp_path)
    assert done.returncode == 2 and message in done.stderr and not list(coadapt.exchanges(tmp_path))
