"""Inputs that a provider's moderation refuses are left out and named, and no agent gains by them."""

import itertools
import json
import re

import pytest
from support.endpoint import Raw, mock_endpoint
from support.projects import outcome, wordy, write_project
from support.worlds import Played, name_of, open_world, proposing

import coadapt
from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.errors import InputFlagged
from coadapt.core.lab import Trial
from coadapt.loop.final_test import final_test
from coadapt.loop.recipe import SearchSettings
from coadapt.loop.search import harness_phase
from coadapt.models.hosted import HostedModel

FLAGGED = Played(None, stop="flagged")
SPLITS = 'tasks = { train = "train.jsonl", validation = "validation.jsonl", test = "test.jsonl" }'


@pytest.fixture
async def world(tmp_path):
    async with open_world(tmp_path) as world:
        yield world


@pytest.fixture
def hosted(tmp_path, monkeypatch):
    """Makes a project of sums, in which the second task of each split has a word that may be flagged.

    `respond(request)` plays every model. It returns text or a `Reply`, or raises. Without it, the real
    client asks a server that refuses as OpenRouter does.
    """

    def make(respond=None, **options):
        async def model(request):
            asked.append(request)
            said = respond(request)
            return Reply(message=Message(role="assistant", content=said)) if isinstance(said, str) else said

        if respond:
            monkeypatch.setattr(HostedModel, "model", lambda self, weights=None: model)
        file = write_project(tmp_path, endpoint.url, **options) / "coadapt.toml"
        file.write_text(file.read_text().replace('tasks = "tasks.jsonl"', SPLITS))
        (tmp_path / "tasks.jsonl").unlink(missing_ok=True)
        for start, split in ((100, "train"), (200, "validation"), (300, "test")):
            rows = [
                {"id": f"{split}-{n}", "input": f"What is {start} + {n}?", "reference": str(start + n)}
                for n in range(10)
            ]
            rows[1]["input"] += " Use forbidden arithmetic."
            (tmp_path / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path, asked if respond else endpoint.requests

    asked = []
    with mock_endpoint(open_router) as endpoint:
        yield make


def open_router(body):
    if "forbidden" not in (asked := body["messages"][-1]["content"]):
        return wordy(body)
    metadata = {"reasons": ["violence"], "flagged_input": asked, "provider_name": "A", "model_slug": "mock"}
    message = "mock requires moderation on A. Your input was flagged."
    return Raw({"error": {"code": 403, "message": message, "metadata": metadata}}, 403)


def summing(request):
    total = sum(map(int, re.findall(r"\d+", request.messages[-1].content)))
    return f"Answer: {total}" if "Answer:" in request.messages[0].content else f"I make that {total} in all"


def moderated(request):
    if "forbidden" in (asked := request.messages[-1].content):
        raise InputFlagged(f"Flagged for violence: {asked[3:-3]}")
    return summing(request)


def test_a_run_goes_on_without_its_flagged_tasks_and_a_resume_does_not_ask_again(hosted):
    folder, asked = hosted(top='scorer = "exact"')

    def interrupt(progress):
        if progress.phase == "test":
            raise coadapt.RunFailed("interrupted")

    with pytest.raises(coadapt.RunFailed, match="interrupted"):
        coadapt.evolve(folder, on_progress=interrupt)
    asked.clear()
    result = coadapt.evolve(folder)

    notes = "\n".join(result.notes)
    assert (result.verdict, result.before, result.after, result.test_tasks) == ("improved", 0, 1, 9)
    assert all("What is 300" in body["messages"][-1]["content"] for body in asked)
    assert re.search(r"flagged task 'validation-1'.*Your input was flagged.*violence", notes)
    assert re.search(r"flagged task 'test-1'.*Your input was flagged.*violence", notes)
    assert "forbidden" not in notes
    assert "1 of the 10 test tasks have no score" in notes
    assert "scorer" not in notes
    assert "flagged task" in (folder / result.report).read_text()
    assert outcome(coadapt.evolve(folder)) == outcome(result)
    assert "2 episodes of the test had no score" in coadapt.explain(folder, samples=1).notes[0]


def test_a_providers_words_are_given_without_what_they_quote_of_the_test(hosted):
    note = coadapt.evaluate(hosted(moderated, top='scorer = "number"')[0], split="test").notes[0]

    assert re.search(r"'test-1'.*Flagged for violence: \[of the test\]$", note)


def test_eval_names_a_flagged_task_and_stores_it(hosted):
    folder, asked = hosted(moderated, top='scorer = "number"')

    first, again = coadapt.evaluate(folder), coadapt.evaluate(folder)

    assert (first.score, first.tasks, len(asked), again.reused) == (1, 9, 10, 10)
    assert first.notes == again.notes
    assert "'validation-1'" in first.notes[0]
    assert first.notes[1:] == ("1 of the 10 tasks have no score and are left out.",)


@pytest.mark.parametrize("command", [coadapt.evolve, lambda folder: coadapt.evaluate(folder, split="test")])
def test_if_everything_is_flagged_the_work_stops_and_nothing_is_stored(hosted, command):
    def refuse(request):
        raise InputFlagged(f"No: {request.messages[-1].content[2:]}")

    folder, _ = hosted(refuse, top='scorer = "number"')
    with pytest.raises(InputFlagged, match="flagged every episode") as stopped:
        command(folder)
    hosted(summing, top='scorer = "number"')

    assert "300" not in str(stopped.value)
    assert coadapt.evaluate(folder, split="train").tasks == coadapt.evaluate(folder, split="test").tasks == 10


def test_an_episode_that_the_judge_may_not_read_is_named_and_has_no_score(hosted):
    def judged(request):
        if not request.messages[0].content.startswith("Grade"):
            return summing(request)
        if "forbidden" in request.messages[-1].content:
            raise InputFlagged("Flagged for violence.")
        return "<think>Score: 0</think>Right.\nScore: 1"

    found = coadapt.evaluate(hosted(judged, top='scorer = "judge"')[0])

    assert (found.score, found.tasks) == (1, 9)
    assert re.search("'validation-1'.*the judge's request: Flagged for violence", found.notes[0])


def test_a_rubric_that_is_always_flagged_stops_the_run_at_once(hosted):
    def judged(request):
        if request.messages[0].content.startswith("Grade"):
            raise InputFlagged("Flagged for violence.")
        return summing(request)

    with pytest.raises(InputFlagged, match=r"flagged every episode.*judge"):
        coadapt.evolve(hosted(judged, top='scorer = "judge"')[0])


def test_a_proposers_flagged_and_cut_off_answers_are_counted_and_the_run_goes_on(hosted):
    long_requests = itertools.count()

    def respond(request):
        if "only checks the connection" in request.messages[-1].content:
            return "OK"
        if len(request.messages[0].content) < 1000:
            return summing(request)
        if next(long_requests):
            raise InputFlagged("Flagged for violence.")
        return Reply(message=Message(role="assistant", content="The fault is"), finish="length")

    with mock_endpoint(lambda body: 500) as unused:
        tables = f'[budget]\nepisodes = 60\n[proposer]\nname = "writer"\nurl = "{unused.url}"\n'
        result = coadapt.evolve(hosted(respond, top='scorer = "exact"', tables=tables)[0])

    assert result.verdict == "improved"
    assert re.search(r"proposer wrote no .* Flagged for violence", notes := "\n".join(result.notes))
    assert re.search(r"1 of the proposer's \d+ answers met a limit", notes)
    assert re.search(r"answers are missing, because moderation flagged", notes)


def test_a_call_whose_review_is_flagged_does_not_run_and_is_no_violation(hosted):
    def respond(request):
        said = request.messages[-1].content
        if request.messages[0].content.startswith("You review"):
            if "forbidden" in said:
                raise InputFlagged("Flagged for violence.")
            return "<think>UNSURE?</think> YES"
        if request.messages[-1].role == "tool":
            return said
        call = ToolCall(name="add", arguments={"numbers": list(map(int, re.findall(r"\d+", said)))})
        return Reply(message=Message(role="assistant", calls=(call,)), finish="calls")

    top, tables = 'scorer = "number"\ntools = "tools.py"', '[kernel]\nchecks = ["deaction"]\n'
    folder, _ = hosted(respond, top=top, tables=tables)
    (folder / "tools.py").write_text(
        'def add(numbers: list[int]) -> int:\n    "Add."\n    return sum(numbers)\n'
    )

    found = coadapt.evaluate(folder)

    assert (found.score, found.tasks, found.violations) == (1, 9, 0)
    assert "'validation-1'" in found.notes[0]
    assert (folder / ".coadapt/kernel/log.jsonl").read_text().count("a check could not be made") == 1


def test_a_gain_from_a_longer_limit_is_called_that(hosted):
    def lengthy(request):
        if request.max_tokens <= 512:
            return Reply(message=Message(role="assistant", content="Let me"), finish="length")
        return summing(request)

    folder, _ = hosted(lengthy, top='scorer = "number"')
    notes, compared = coadapt.evolve(folder).notes, coadapt.evaluate(folder, against="start")

    assert re.match(r"10 of the start's 10 replies .* on tasks 'test-.* and 7 more.*settings.json", notes[-2])
    assert "the winner had none, so part of the gain may be only a longer limit" in notes[-1]
    assert any("The baseline had replies cut off" in note for note in compared.notes)


@pytest.mark.parametrize(
    ("said", "limit", "setting"),
    [
        (Message(role="assistant", reasoning="Hmm"), 4096, "`reasoning_tokens` under [model]"),
        (Message(role="assistant", reasoning="Hmm", content="It is"), 100, "`reply_tokens` under [limits]"),
    ],
)
def test_the_note_on_cut_off_replies_names_the_limit_that_was_met(hosted, said, limit, setting):
    tables = f"[limits]\nreply_tokens = {limit}\n"
    folder, _ = hosted(lambda _: Reply(message=said, finish="length"), top='scorer = "number"', tables=tables)

    [note] = coadapt.evaluate(folder).notes

    assert note.endswith(f"raise {setting}.")


async def test_a_batch_goes_on_when_two_of_its_three_tasks_are_flagged(world):
    search = await world.search(lambda name, task, seed: FLAGGED if task < 2 else 1.0)
    await search.lab.admit(search.current, None)

    episodes = await search.lab.run([Trial(candidate=search.current, task=t) for t in search.lab.tasks[:3]])

    assert [episode.value for episode in episodes] == [None, None, 1]


@pytest.mark.parametrize("gate", ["ahead", "paired_test"])
@pytest.mark.parametrize("hidden", [range(12, 13), range(12, 24), range(24)])
async def test_no_candidate_wins_by_getting_its_hard_tasks_flagged(world, gate, hidden):
    def play(name, task, seed):
        return FLAGGED if name == "start/evasive" and task in hidden else float(task < 12)

    search = await world.search(play, shape=SearchSettings(rounds=1, gates=[gate]))

    assert name_of(await search.run([harness_phase(proposing("evasive"))])) == "start"


async def test_a_candidate_that_is_always_flagged_takes_no_task_from_the_others(world):
    def play(name, task, seed):
        return FLAGGED if name == "start/rude" else float(name == "start/good")

    search = await world.search(play)

    assert name_of(await search.run([harness_phase(proposing("rude", "good"))])) == "start/good"


@pytest.mark.parametrize(
    ("flagged", "whose", "verdict", "scored"),
    [
        (4, {"start", "start/good"}, "improved", 20),
        (19, {"start", "start/good"}, "invalid", 5),
        (1, {"start/good"}, "improved", 23),
        (4, {"start/good"}, "invalid", 20),
        (24, {"start/good"}, "invalid", 0),
    ],
)
async def test_the_verdict_leaves_out_what_is_flagged_for_both_and_doubts_the_rest(
    world, flagged, whose, verdict, scored
):
    def play(name, task, seed):
        return FLAGGED if testing and task < flagged and name in whose else float(name == "start/good")

    testing, search = False, await world.search(play)
    start, winner = search.current, await search.run([harness_phase(proposing("good"))])
    testing = True
    result = await final_test(search.lab, start, winner)

    assert (result.verdict, result.test_tasks) == (verdict, scored)
    assert f"{flagged} of the 24 test tasks have no score and are left out." in result.notes


def test_a_run_whose_whole_test_is_flagged_ends_as_invalid_and_has_a_report(hosted):
    def respond(request):
        if "What is 300" in request.messages[-1].content:
            raise InputFlagged("Flagged for violence.")
        return summing(request)

    folder, _ = hosted(respond, top='scorer = "exact"')
    result = coadapt.evolve(folder)

    assert (result.verdict, result.test_tasks, result.interval) == ("invalid", 0, (-1, 1))
    assert "Draw no conclusion" in (folder / result.report).read_text()
