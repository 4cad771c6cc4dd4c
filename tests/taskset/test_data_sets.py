"""The layouts of well-known data sets and tools. The rows are made up; only their shapes are theirs."""

# ruff: noqa: E501

import csv
import json

import pytest

from coadapt.core.errors import BadInput
from coadapt.taskset import read_tasks

Q, FACT, WHY = "What colour is the door?", "Ann painted the door red.", "She painted it, so it is SECRET."
COLOURS = ["blue", "red", "green"]
LETTERED = "\n\nA. blue\nB. red\nC. green\n\nReply with the letter of the right option."
TWO = "\n\nA. blue\nB. red\n\nReply with the letter of the right option."
USER, REPLY = {"role": "user", "content": Q}, {"role": "assistant", "content": "red"}
LABELLED = [{"label": label, "text": text} for label, text in zip("ABC", COLOURS, strict=True)]
BY_COLUMN = {"text": COLOURS, "label": list("ABC")}
OPEN, WITH_FACT, CHOICE = (Q, "red"), (f"{FACT}\n\n{Q}", "red"), (Q + LETTERED, "B")


def with_each(row, **cells):
    """The row once for each value of one column."""
    [(name, values)] = cells.items()
    return [row | {name: value} for value in values]


def parts(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def langchain(kind, text):
    return {"lc": 1, "type": "constructor", "id": ["langchain", kind], "kwargs": {"content": text}}


# fmt: off
READ = {
    "mmlu": ({"Question": Q, "A": "blue", "B": "red", "C": "green", "Answer": "B"}, CHOICE),
    "mmlu_hub": (with_each({"question": Q, "subject": "art", "choices": COLOURS}, answer=[1, 0]), CHOICE),
    "mmlu_pro": ({"question_id": 1, "question": Q, "options": COLOURS, "answer": "B", "answer_index": 1,
                  "cot_content": WHY, "category": "art", "src": "ori_mmlu-art"}, CHOICE),
    "arc": ({"question": {"stem": Q, "choices": LABELLED}, "answerKey": "B"}, CHOICE),
    "arc_hub": ({"question": Q, "choices": {"text": COLOURS, "label": list("123")}, "answerKey": "2"}, CHOICE),
    "commonsense_qa": ({"question": Q, "question_concept": "door", "choices": BY_COLUMN, "answerKey": "B"}, CHOICE),
    "openbook_qa": ({"question_stem": Q, "choices": BY_COLUMN, "answerKey": "B"}, CHOICE),
    "hellaswag": (with_each({"ind": 4, "activity_label": "Painting a door", "ctx_a": Q[:18], "ctx_b": "door?",
                             "ctx": Q, "endings": COLOURS, "split_type": "indomain"}, label=["1", "0"]), CHOICE),
    "winogrande": ({"sentence": Q, "option1": "blue", "option2": "red", "answer": "2"}, (Q + TWO, "B")),
    "piqa": (with_each({"goal": Q, "sol1": "blue", "sol2": "red"}, label=[1, 0]), (Q + TWO, "B")),
    "social_iqa": (with_each({"context": FACT, "question": Q, "answerA": "blue", "answerB": "red",
                              "answerC": "green"}, label=["2", "3"]), (f"{FACT}\n\n{Q}{LETTERED}", "B")),
    "race": ({"article": FACT, "question": Q, "options": COLOURS, "answer": "B"}, (f"{FACT}\n\n{Q}{LETTERED}", "B")),
    "aqua": ({"question": Q, "options": ["A)blue", "B)red", "C)green"], "rationale": WHY, "correct": "B"}, CHOICE),
    "math_qa": ({"Problem": Q, "Rationale": WHY, "options": "a ) blue , b ) red , c ) green", "correct": "b",
                 "category": "general"}, CHOICE),
    "options_by_letter": ({"question": Q, "options": dict(zip("ABC", COLOURS, strict=True)), "answer": "(B)"}, CHOICE),
    "boolq": ({"question": Q, "title": "The red door", "answer": "red", "passage": FACT}, WITH_FACT),
    "truthful_qa": ({"Type": "Adversarial", "Category": "Myths", "Question": Q, "Best Answer": "red",
                     "Correct Answers": WHY, "Incorrect Answers": WHY, "Source": "A book of doors"}, OPEN),
    "squad": ({"title": "Doors", "paragraphs": [{"context": FACT, "qas": [
        {"id": "1", "question": Q, "answers": [{"text": "red", "answer_start": 21}] * 2}]}]}, WITH_FACT),
    "squad_hub": ({"context": FACT, "question": Q, "answers": {"text": ["red", "door red"], "answer_start": [21, 16]}},
                  (f"{FACT}\n\n{Q}", ["red", "door red"])),
    "trivia_qa": ({"question": Q, "question_source": "http://quiz.example", "entity_pages": {"title": []},
                   "answer": {"value": "red", "aliases": ["red", "scarlet"], "type": "Entity"}}, (Q, ["red", "scarlet"])),
    "natural_questions": ({"question": Q, "answer": ["red"]}, (Q, ["red"])),
    "hotpot_qa": ({"question": Q, "answer": "red", "supporting_facts": [["SECRET door page", 0]], "level": "easy",
                   "context": [["Ann", [FACT, " It dried."]]]}, (f"Ann\n{FACT} It dried.\n\n{Q}", "red")),
    "hotpot_qa_hub": ({"question": Q, "answer": "red", "context": {"title": ["Ann"], "sentences": [[FACT]]}},
                      (f"Ann\n{FACT}\n\n{Q}", "red")),
    "drop": ({"passage": FACT, "question": Q, "answers_spans": {"spans": ["red"], "types": ["span"]}}, WITH_FACT),
    "svamp": ({"ID": "chal-1", "Body": FACT, "Question": Q, "Equation": WHY, "Answer": "red", "Type": "Sum"}, WITH_FACT),
    "math_500": ({"problem": Q, "solution": WHY, "answer": "red", "subject": "Art", "level": 2, "unique_id": "a/1"}, OPEN),
    "aime": ({"ID": "2024-I-1", "Problem": Q, "Solution": WHY, "Answer": "red"}, OPEN),
    "alpaca": ({"instruction": Q, "input": FACT, "output": "red", "text": f"SECRET {Q} {FACT} red"},
               (f"{Q}\n\n{FACT}", "red")),
    "dolly": ({"instruction": Q, "context": FACT, "response": "red", "category": "closed_qa"}, (f"{Q}\n\n{FACT}", "red")),
    "openai_evals": ({"input": [USER], "ideal": "red"}, OPEN),
    "openai_evals_api": ({"item": {"question": Q, "correct_label": "red"}}, OPEN),
    "openai_batch": ({"custom_id": "r1", "method": "POST", "url": "/v1/chat/completions",
                      "body": {"model": "m", "messages": [USER], "max_tokens": 9}}, (Q, None)),
    "openai_preference": ({"input": {"messages": [USER], "tools": [], "parallel_tool_calls": True},
                           "preferred_output": [REPLY], "non_preferred_output": [REPLY | {"content": WHY}]}, OPEN),
    "openai_log": ({"request": {"model": "m", "messages": [USER]}, "response": {"choices": [{"message": REPLY}]}}, OPEN),
    "pairs": ({"prompt": Q, "chosen": "red", "rejected": WHY}, OPEN),
    "pairs_of_chats": ({"chosen": [USER, REPLY], "rejected": [USER, REPLY | {"content": WHY}]}, OPEN),
    "kto": ({"prompt": Q, "completion": "red", "label": True}, OPEN),
    "kto_undesirable": ({"prompt": Q, "completion": "blue", "label": False}, (Q, None)),
    "chat_with_topic": ({"messages": [USER, REPLY], "category": "Open QA"}, OPEN),
    "verl": ({"data_source": "doors", "prompt": [USER], "ability": "art", "extra_info": {"answer": WHY},
              "reward_model": {"style": "rule", "ground_truth": "red"}}, OPEN),
    "inspect": ({"input": Q, "target": "B", "choices": COLOURS, "metadata": {"why": WHY}}, CHOICE),
    "langsmith": ({"inputs": {"question": Q, "context": FACT}, "outputs": {"colour": "red"}, "metadata": {}}, WITH_FACT),
    "langsmith_chat": ({"inputs": {"messages": [[langchain("HumanMessage", Q)]]},
                        "outputs": {"output": {"type": "ai", "data": {"content": "red"}}}}, OPEN),
    "langsmith_columns": ({"input_question": Q, "output_answer": "red"}, OPEN),
    "langfuse": ({"status": "ACTIVE", "input": {"text": Q}, "expectedOutput": {"answer": "red"}, "datasetId": "d",
                  "createdAt": "2024-01-05 10:00:00 UTC"}, OPEN),
    "trace": ({"name": "the chat step", "input": [USER], "output": REPLY}, OPEN),
    "parts": ({"input": [{"type": "text", "text": Q}], "output": [{"type": "text", "text": "red"}]}, OPEN),
    "braintrust": ({"input": Q, "expected": "red", "output": WHY, "tags": ["a", "b", "c"], "span_id": "s"}, OPEN),
    "ragas": ({"user_input": Q, "retrieved_contexts": [FACT], "response": WHY, "reference": "red"}, WITH_FACT),
    "ragas_before_0_2": ({"question": Q, "contexts": [FACT], "answer": WHY, "ground_truths": "red"}, WITH_FACT),
    "deepeval": ({"input": Q, "actual_output": WHY, "expected_output": "red", "context": [FACT], "comments": WHY}, WITH_FACT),
    "promptfoo": ({"description": WHY, "vars": {"question": Q}, "assert": [{"type": "icontains", "value": "red"}]}, OPEN),
    "promptfoo_columns": ({"question": Q, "__expected": "icontains-any: red, scarlet", "__description": WHY},
                          (Q, ["red", "scarlet"])),
    "opentelemetry": ({"name": "chat m", "attributes": {"gen_ai.request.model": "m", "gen_ai.input.messages": parts("user", Q),
                                                        "gen_ai.output.messages": parts("assistant", "red")}}, OPEN),
}

REFUSED = {
    "humaneval": ({"task_id": "H/0", "prompt": "def f():", "canonical_solution": "pass", "test": "assert f()"},
                  "reference, and it could be in 'canonical_solution' or 'test'"),
    "mbpp": ({"text": Q, "code": "def f(): pass", "test_list": ["assert f()"]}, "'code' or 'test_list'"),
    "ifeval": ({"key": 1, "prompt": Q, "instruction_id_list": ["case:lower"], "kwargs": [{}]}, "'instruction_id_list'"),
    "mt_bench": ({"question_id": 81, "category": "writing", "turns": [Q, "Why?"]}, "'turns' holds several turns"),
    "vicuna_bench": ({"question_id": 1, "category": "generic", "turns": [Q]}, "'category' could be the right answer"),
    "truthful_qa_choices": ({"question": Q, "mc1_targets": {"choices": COLOURS, "labels": [1, 0, 0]}}, "'mc1_targets'"),
    "drop_spans": ({"question": Q, "answers_spans": {"spans": COLOURS, "types": ["span"] * 3}}, "several spans"),
    "nli": ({"premise": FACT, "hypothesis": Q, "label": 0}, "cannot tell which column is the input"),
    "answer_in_another_language": ({"Category": "art", "Question": Q, "Antwort": "rot"}, "'category' could be"),
    "unknown_facts": ({"question": Q, "case_file": FACT, "answer": "red"}, "should see 'case_file'"),
    "supporting_text": ({"question": Q, "Supporting Text": FACT, "answer": "red"}, "should see 'Supporting Text'"),
    "big_bench": ({"input": Q, "target_scores": {"blue": 0, "red": 1}}, "could be in 'target_scores'"),
    "unknown_values": ([{"question": "Its capital?", "land": land, "answer": city}
                        for land, city in [("Peru", "Lima"), ("Mali", "Bamako")]], "should see 'land'"),
    "template": ({"prompt": "Capital of {land}?", "land": "Peru", "answer": "Lima"}, "should see 'land'"),
    "labelled_reply": ({"prompt": Q, "response": FACT, "label": "safe"}, "should see 'response'"),
    "picture": ({"question": Q, "image_url": "door.png", "answer": "red"}, "'door.png' is no file"),
    "object_as_input": ({"input": {"door": 1, "wall": 2}, "answer": "red"}, "'input' holds neither text nor a chat"),
    "object_as_fact": ({"question": Q, "context": {"door": 1}, "answer": "red"}, "'context' holds neither text"),
    "object_in_a_chat": ({"messages": [USER | {"content": [{"image": {"format": "png"}}]}]}, "holds 'image'"),
    "several_outputs": ({"inputs": {"question": Q}, "outputs": {"hue": "red", "coat": 2}}, "which key of 'outputs'"),
    "a_second_variable": ({"vars": {"input": Q, "language": "French"}, "expected": "x"}, "should see 'vars.language'"),
    "place_from_0_or_1": ({"question": Q, "choices": COLOURS, "answer": 1}, "counted from 0 or a place counted from 1"),
    "place_or_text": ({"question": Q, "choices": ["7", "0"], "answer": "0"}, "text or a place counted from 0"),
    "no_such_option": ({"question": Q, "choices": COLOURS, "answer": "D"}, "the reference 'D' is not the letter"),
    "no_right_option": ({"goal": Q, "sol1": "blue", "sol2": "red"}, "which of 'sol1', 'sol2' is right"),
    "options_as_objects": ({"question": Q, "options": [{"hue": 1}, {"hue": 2}], "answer": "A"}, "cannot read 'options'"),
    "rubric": ({"question": Q, "__expected": "llm-rubric: is polite"}, "the assertion 'llm-rubric' is not read"),
    "negation": ({"question": Q, "__expected": "not-contains:blue"}, "the assertion 'not-contains' is not read"),
    "bare_assertion": ({"question": Q, "__expected": "is-json"}, "the assertion 'is-json' is not read"),
    "two_assertions": ({"question": Q, "__expected1": "contains:a", "__expected2": "b"}, "'contains' and 'equals'"),
    "two_scorers": (with_each({"question": Q}, __expected=["red", "icontains:red"]), "need different scorers"),
    "otlp": ({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": []}]}]}, "no trace has both a request and a reply"),
}
# fmt: on


def saved(folder, rows, suffix=".jsonl"):
    """In a CSV file, lists and objects are written as JSON."""
    rows, path = rows if isinstance(rows, list) else [rows], folder / f"tasks{suffix}"
    with path.open("w", newline="") as file:
        if suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            cells = ([v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows)
            csv.writer(file).writerows([rows[0], *cells])
    return path


@pytest.mark.parametrize("name", READ)
def test_the_agent_gets_the_whole_question_and_the_scorer_the_answer(tmp_path, name):
    rows, expected = READ[name]
    task = read_tasks(saved(tmp_path, rows))[0]
    assert (task.input, task.reference, task.context) == (*expected, ())


@pytest.mark.parametrize(
    "name",
    ["mmlu", "mmlu_hub", "arc_hub", "truthful_qa", "squad_hub", "langsmith", "trace", "verl", "ragas", "kto"],
)
def test_a_layout_reads_the_same_from_a_csv_file(tmp_path, name):
    rows, expected = READ[name]
    task = read_tasks(saved(tmp_path, rows, ".csv"))[0]
    assert (task.input, task.reference) == expected


@pytest.mark.parametrize("name", REFUSED)
def test_a_layout_that_would_take_a_guess_is_refused_with_its_cause(tmp_path, name):
    rows, cause = REFUSED[name]
    with pytest.raises(BadInput, match=f"(?i){cause}"):
        read_tasks(saved(tmp_path, rows))


def test_options_with_no_header_are_refused(tmp_path):
    (path := tmp_path / "art_test.csv").write_text(f"{Q},blue,red,green,white,B\nWhy?,sun,rain,wind,snow,A\n")
    with pytest.raises(BadInput, match="question,A,B,C,D,answer"):
        read_tasks(path)


def test_a_right_answer_is_mixed_among_the_wrong_ones(tmp_path):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    rows = [{"Question": f"Q{n}?", "Correct Answer": "right", **wrong, "Explanation": WHY} for n in range(40)]
    tasks = read_tasks(saved(tmp_path, rows))
    assert {task.reference for task in tasks} == set("ABCD")
    assert all(f"\n{task.reference}. right\n" in task.input for task in tasks)
    assert all(task.input.count("wrong") == 3 for task in tasks)


def test_an_answer_that_is_an_options_text_stays_text(tmp_path):
    rows = with_each({"question": "Blood group?", "options": ["O", "A", "B"]}, answer=["A", "O"])
    task = read_tasks(saved(tmp_path, rows))[0]
    assert task.input == "Blood group?\n\n- O\n- A\n- B\n\nReply with the right option."
    assert task.reference == "A"


@pytest.mark.parametrize("cell", ["['blue' 'red'\n 'green']", "['blue', 'red', 'green']", "blue|red|green"])
def test_options_may_be_printed_in_one_cell(tmp_path, cell):
    [task] = read_tasks(saved(tmp_path, {"question": Q, "choices": cell, "answer": "b"}, ".csv"))
    assert (task.input, task.reference) == CHOICE


def test_options_and_facts_that_the_input_spells_out_are_not_repeated(tmp_path):
    asked = f"{FACT} {Q} (A) blue (B) red (C) green"
    [task] = read_tasks(
        saved(tmp_path, {"prompt": asked, "context": FACT, "choices": COLOURS, "answer": "B"})
    )
    assert (task.input, task.reference) == (asked, "B")


@pytest.mark.parametrize(
    "row",
    [
        {"input": Q, "expected": {"name": "Ann", "age": 5}},
        {"input": Q, "expected": {"role": "user", "name": "Ann"}},
        {"input": Q, "expected": {"from": "Paris", "value": 3}},
        {"input": Q, "reference": {"answer": "red"}},
        {"input": '{"order": 7, "text": "late"}', "output": '{"answer": "red"}'},
        {"input": Q, "answer": "contains: nuts"},
        {"text": Q, "category": "doors", "channel": "web"},
    ],
)
def test_what_only_looks_like_a_wrapper_or_an_assertion_is_left_alone(tmp_path, row):
    [task] = read_tasks(saved(tmp_path, row))
    assert [task.input, task.reference] == list(row.values())[:2]


def test_a_scorer_of_your_own_may_read_any_column(tmp_path, caplog):
    path = saved(tmp_path, {"question": Q, "case_file": FACT})
    [task] = read_tasks(path, own_scorer=True)
    assert (task.input, task.extra) == (Q, {"case_file": FACT})
    assert "should see 'case_file'" in caplog.text


def test_a_system_prompt_above_a_list_of_rows_is_for_each_of_them(tmp_path):
    document = {"version": 2, "system": "Be brief.", "tasks": [{"input": "a"}, {"input": "b"}]}
    assert [task.context[0].content for task in read_tasks(saved(tmp_path, document))] == ["Be brief."] * 2


def gemini(role, **part):
    return {"role": role, "parts": [part]}


def bedrock(role, **part):
    return {"role": role, "content": [part]}


SCHEMA = {"type": "object", "properties": {"x": {"type": "integer"}}}
GEMINI = {
    "systemInstruction": gemini("system", text="Be brief."),
    "tools": [{"functionDeclarations": [{"name": "f", "parameters": SCHEMA}]}],
    "contents": [
        gemini("user", text="Look."),
        gemini("model", functionCall={"name": "f", "args": {"x": 1}}),
        gemini("user", functionResponse={"name": "f", "response": {"hue": "red"}}),
        gemini("user", text=Q),
        gemini("model", text="red"),
    ],
}
BEDROCK = {
    "schemaVersion": "bedrock-conversation-2024",
    "system": [{"text": "Be brief."}],
    "toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": SCHEMA}}}]},
    "messages": [
        bedrock("user", text="Look."),
        bedrock("assistant", toolUse={"toolUseId": "c", "name": "f", "input": {"x": 1}}),
        bedrock("user", toolResult={"toolUseId": "c", "content": [{"json": {"hue": "red"}}]}),
        bedrock("user", text=Q),
        bedrock("assistant", text="red"),
    ],
}


@pytest.mark.parametrize("row", [GEMINI, BEDROCK])
def test_a_tuning_file_keeps_its_system_prompt_tools_and_calls(tmp_path, row):
    [task] = read_tasks(saved(tmp_path, row))
    system, asked, called, result = task.context
    assert (system.content, asked.content, task.input, task.reference) == ("Be brief.", "Look.", Q, "red")
    assert (called.calls[0].name, called.calls[0].arguments) == ("f", {"x": 1})
    assert (result.content, result.call_id) == ('{"hue": "red"}', called.calls[0].id)
    assert task.tools[0].parameters == SCHEMA


@pytest.mark.parametrize(
    "earlier", [{"history": [["Hi", "red"]]}, {"context": [USER | {"content": "Hi"}, REPLY]}]
)
def test_a_system_prompt_and_earlier_turns_come_before_the_input(tmp_path, earlier):
    row = {"system_prompt": "Be brief.", "question": Q, "response": "red", **earlier}
    [task] = read_tasks(saved(tmp_path, row))
    turns = [(message.role, message.content) for message in task.context]
    assert turns == [("system", "Be brief."), ("user", "Hi"), ("assistant", "red")]
    assert task.input == Q
