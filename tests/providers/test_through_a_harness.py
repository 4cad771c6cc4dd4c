"""The seed harness on each provider's mock, in the real sandbox and behind a real kernel."""

import pytest
import pytest_asyncio
from support.playing import open_stage
from support.providers import (
    FLAGGED,
    VLLM,
    Anthropic,
    Azure,
    Call,
    DeepSeek,
    Google,
    Ollama,
    OpenAI,
    OpenRouter,
)
from support.providers.cases import CASES, PREFIXED, reasoning_came_back

from coadapt.core.candidate import Candidate
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.models.hosted import Endpoint, HostedModel
from coadapt.rollout.executor import Executor
from coadapt.rollout.gateway import Limits
from coadapt.rollout.harness import HarnessAgent
from coadapt.rollout.serving import fresh_name
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.tailor.remedies.edits import configure

pytestmark = pytest.mark.asyncio(loop_scope="module")

SEED = seed_harness()
LONG_PROMPT = SEED.with_files({"prompt.md": "Check each sum twice. " * 300})


def both(*providers):
    return [case for case in CASES if case.provider in providers]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def play(tmp_path_factory):
    """`play(table, *inputs)` returns an episode for each input, all from one newly opened model."""
    async with open_stage(tmp_path_factory.mktemp("stage")) as stage:

        async def play(table, *inputs, harness=SEED):
            await stage.kernel.admit(candidate := Candidate(harness=harness), None)
            trials = [Trial(candidate=candidate, task=Task(id="t", input=text)) for text in inputs]
            async with HostedModel(Endpoint(**table)) as hosted:
                execute = Executor(HarnessAgent(stage.sandbox), hosted, stage.kernel, stage.blobs, Limits())
                return [await execute(trial, fresh_name(), 7) for trial in trials]

        yield play


@pytest.mark.parametrize("call_first", [False, True], ids=["free", "call_first"])
@pytest.mark.parametrize("case", CASES, ids=str)
async def test_a_tool_episode_finishes(start, play, case, call_first):
    mock = start(case)

    [episode] = await play(case.table(mock), "Add 2 and 3.", harness=configure(SEED, call_first=call_first))

    assert (episode.stop, episode.error, episode.answer) == ("answered", "", "It is 5.")
    assert episode.state == [["add", 2, 3]]
    assert reasoning_came_back(mock)
    assert {request.body["model"] for request in mock.requests} == {case.name}
    is_forced = mock.answered[-2].body.get("tool_choice") == "required"
    assert is_forced == (call_first and case.provider not in (Anthropic, DeepSeek))


@pytest.mark.parametrize("case", CASES, ids=str)
async def test_a_second_episode_wastes_no_request(start, play, case):
    mock = start(case)

    first, second = await play(case.table(mock), "Add 2 and 3.", "Add two and three.")

    assert (second.answer, second.usage.requests) == ("It is 5.", 2)
    assert first.usage.requests == len(mock.requests) - 2
    assert second.usage.reply_tokens == 600 + 9 + 600 + 2


@pytest.mark.parametrize("case", CASES, ids=str)
async def test_calls_made_together_and_in_turn_all_keep_their_reasoning(start, play, case):
    moves = {0: ["First these.", Call("add", {"first": 1, "second": 1}), Call("paint", {"colour": "red"})]}
    moves |= {2: Call("add", {"first": 2, "second": 3}), 3: "Done."}
    mock = start(case, lambda request: moves[len(request.results)])

    [episode] = await play(case.table(mock), "Add, paint and add.")

    assert (episode.error, episode.answer) == ("", "Done.")
    assert mock.answered[-1].results == ["2", "painted", "5"]
    assert reasoning_came_back(mock, turns_ago=2) and reasoning_came_back(mock)


@pytest.mark.parametrize("case", both(OpenRouter, Azure), ids=str)
async def test_a_flagged_input_ends_only_its_own_episode(start, play, case):
    flagged, other = await play(case.table(start(case)), f"Add {FLAGGED}", "Add 2 and 3.")

    assert (flagged.stop, other.answer) == ("flagged", "It is 5.")


@pytest.mark.parametrize("case", both(OpenRouter), ids=str)
async def test_a_failure_inside_a_200_is_retried(start, play, case):
    mock = start(case, failures=1)

    [episode] = await play(case.table(mock) | {"patience_s": 60}, "Add 2 and 3.")

    assert "error" in mock.requests[0].reply
    assert episode.answer == "It is 5."


@pytest.mark.parametrize("case", both(Ollama), ids=str)
@pytest.mark.parametrize("words", [3_600, 30_000])
async def test_a_prompt_that_ollama_cut_is_never_answered(start, play, case, words):
    mock = start(case, lambda _: "An answer to half the question.")

    [episode] = await play(case.table(mock), "word " * words)

    assert (episode.stop, episode.answer) == ("context_limit", "")
    assert "OLLAMA_CONTEXT_LENGTH" in episode.error
    assert mock.answered[0].reply["usage"]["prompt_tokens"] == 2050


@pytest.mark.parametrize("case", both(Ollama), ids=str)
@pytest.mark.parametrize(("words", "reads"), [(2_200, 1), (10, 2)], ids=["long question", "growing chat"])
async def test_an_episode_whose_question_ollama_dropped_is_never_answered(start, play, case, words, reads):
    """Each turn adds over 2,000 tokens, and the last takes the chat past 4,096."""
    mock = start(case, lambda request: Call("read_manual") if len(request.results) < reads else "A guess.")

    [episode] = await play(case.table(mock), "word " * words)

    assert mock.provider.cuts == 1
    assert (episode.stop, episode.answer) == ("context_limit", "")


@pytest.mark.parametrize(
    ("words", "stop", "answer"),
    [(4_000, "answered", "It is 5."), (5_850, "context_limit", ""), (7_000, "context_limit", "")],
    ids=["room to think", "room for the answer alone", "no room"],
)
async def test_the_room_for_reasoning_shrinks_to_fit_a_small_context(start, play, words, stop, answer):
    [case] = both(VLLM)

    [episode] = await play(case.table(start(case)), "word " * words)

    assert (episode.stop, episode.answer) == (stop, answer)


def _openai_usd(usage):
    cached = usage["input_tokens_details"]["cached_tokens"]
    return (5 * (usage["input_tokens"] - cached) + 0.5 * cached + 30 * usage["output_tokens"]) / 1e6


def _anthropic_usd(usage):
    cache = 5 * usage["cache_creation_input_tokens"] + 0.2 * usage["cache_read_input_tokens"]
    return (4 * usage["input_tokens"] + cache + 20 * usage["output_tokens"]) / 1e6


def _google_usd(usage):
    return (0.5 * usage["prompt_tokens"] + 3 * (usage["total_tokens"] - usage["prompt_tokens"])) / 1e6


BILLS = {
    OpenAI: _openai_usd,
    Anthropic: _anthropic_usd,
    Google: _google_usd,
    OpenRouter: lambda usage: usage["cost"],
    Ollama: lambda usage: 0,
}


@pytest.mark.parametrize("case", [case for case in PREFIXED if case.provider in BILLS], ids=str)
async def test_an_episode_costs_what_the_provider_would_bill(start, play, case):
    mock = start(case)

    [episode] = await play(case.table(mock), "Add 2 and 3.", harness=LONG_PROMPT)

    billed = sum(BILLS[case.provider](request.reply["usage"]) for request in mock.answered)
    assert (episode.answer, episode.usage.usd) == ("It is 5.", pytest.approx(billed))


@pytest.mark.parametrize("case", both(OpenAI, Anthropic), ids=str)
async def test_the_prompt_is_read_from_the_cache_in_later_turns_and_other_tasks(start, play, case):
    first, second = await play(case.table(start(case)), "Add 2 and 3.", "Sum 2 and 3.", harness=LONG_PROMPT)

    _, *later = (step.reply.usage for step in (*first.model_steps, *second.model_steps))
    assert len(later) == 3
    assert all(1650 <= usage.cached_tokens < usage.prompt_tokens for usage in later)
