"""What a provider does, be it to refuse, to drift or to bill, never makes a verdict false."""

import itertools
import json
import re
import subprocess
import threading
from collections import Counter
from dataclasses import replace

import pytest
from support.endpoint import mock_endpoint, refusal
from support.programs import eventually, write_program
from support.projects import COMMAND, sums, wordy, write_project, write_scorer

import coadapt
from coadapt.core.errors import Outage, ProviderRefused
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.project.value import Project
from coadapt.rollout.serving import fresh_name
from coadapt.runtime.current import open_current

REFUSALS = [
    refusal(400, "Something went wrong upstream."),
    refusal(400, "You have reached your specified API usage limits."),
    refusal(413, "Request too large: the limit is 6000 tokens per minute."),
    refusal(422, "The region is closed."),
]
PRICES = "usd_per_million_input = 40\nusd_per_million_output = 40\n"


def sealed(folder):
    return {task.input for task in Project.read(folder).splits().test}


def question(body):
    return body["messages"][-1]["content"]


def right(body):
    return str(sum(map(int, re.findall(r"\d+", question(body)))))


def is_opened(folder):
    return '"unseal"' in (folder / ".coadapt/kernel/log.jsonl").read_text()


@pytest.mark.parametrize("refused", REFUSALS, ids=lambda raw: raw.body["error"]["message"][:16])
def test_refusals_as_the_test_opens_stop_the_run_and_are_never_scores(tmp_path, refused):
    """The winner's edit helps on no test task, so the truth is no change."""
    spell = True

    def respond(body):
        if question(body) not in test:
            return wordy(body)
        return refused if spell else right(body)

    with mock_endpoint(respond) as endpoint:
        test = sealed(write_project(tmp_path, endpoint.url))
        with pytest.raises(ProviderRefused, match=re.escape(refused.body["error"]["message"])):
            coadapt.evolve(tmp_path)
        spell = False
        result = coadapt.evolve(tmp_path)

    assert (result.verdict, result.cells.base, result.cells.harness) == ("no_evidence", 1, 1)


@pytest.mark.parametrize(
    "said",
    [
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
        "This model's maximum context length is 256 tokens.",
        "Conversation roles must alternate user/assistant/user/assistant.",
    ],
)
@pytest.mark.parametrize("agent", ["harness", "program"])
def test_if_every_request_is_refused_the_run_stops_in_its_first_batch(tmp_path, said, agent, request):
    forgiving = "try:\n    chat(sys.stdin.read())\nexcept OSError:\n    print('Sorry.')"
    with mock_endpoint(lambda body: refusal(400, said)) as endpoint:
        if agent == "program":
            request.getfixturevalue("sandboxed")
            write_program(tmp_path, endpoint.url, forgiving)
        else:
            write_project(tmp_path, endpoint.url)
        with pytest.raises(coadapt.RunFailed, match=re.escape(said)):
            coadapt.evolve(tmp_path)

    assert len({question(body) for body in endpoint.requests}) <= 20
    assert not is_opened(tmp_path) and coadapt.status(tmp_path).progress.episodes == 0


def test_a_prompt_that_is_too_long_for_some_tasks_is_the_agents_own_failure(tmp_path):
    def respond(body):
        return refusal(400, "prompt is too long") if int(right(body)) % 4 == 1 else right(body)

    with mock_endpoint(respond) as endpoint:
        test = sealed(write_project(tmp_path, endpoint.url))
        result = coadapt.evolve(tmp_path)

    fitting = [text for text in test if sum(map(int, re.findall(r"\d+", text))) % 4 != 1]
    assert result.before == len(fitting) / 12 < 1


@pytest.mark.parametrize("recovers", [True, False])
def test_a_model_that_changes_halfway_through_the_test_favours_neither_agent(tmp_path, recovers):
    asked = itertools.count()

    def respond(body):
        if question(body) not in test:
            return wordy(body)
        return right(body) if (next(asked) >= 60) == recovers else "no idea"

    with mock_endpoint(respond) as endpoint:
        test = sealed(write_project(tmp_path, endpoint.url, sums(200), model="concurrency = 2"))
        result = coadapt.evolve(tmp_path)

    assert (result.verdict, result.test_tasks) == ("no_evidence", 60)
    assert result.before + result.after == pytest.approx(1) and abs(result.gain) < 0.2


def test_a_verdict_uses_no_episode_of_an_earlier_run(tmp_path):
    """The provider's model gets better between two runs, in the second of which the winner is new."""
    model = lambda body: "no idea"  # noqa: E731
    with mock_endpoint(lambda body: model(body)) as endpoint:
        test = sealed(write_project(tmp_path, endpoint.url))
        assert coadapt.evolve(tmp_path).before == 0
        model = lambda body: right(body) if question(body) in test else wordy(body)  # noqa: E731
        write_project(tmp_path, endpoint.url, tables="[budget]\nepisodes = 200\n")
        result = coadapt.evolve(tmp_path)

    assert (result.verdict, result.before, result.after) == ("no_evidence", 1, 1)


def test_a_resumed_test_runs_both_halves_of_an_unfinished_pair_again(tmp_path):
    """Only the start's requests got through before the stop, while the model was still bad."""
    is_bad, answered = True, threading.Semaphore(0)

    def respond(body):
        if question(body) not in test:
            return wordy(body)
        if not is_bad:
            return right(body)
        if "Answer:" in body["messages"][0]["content"]:
            answered.acquire(timeout=1)
            return REFUSALS[0]
        return "no idea"

    with mock_endpoint(respond) as endpoint:
        test = sealed(write_project(tmp_path, endpoint.url))
        with pytest.raises(ProviderRefused):
            coadapt.evolve(tmp_path)
        is_bad = False
        result = coadapt.evolve(tmp_path)

    assert (result.before, result.after) == (1, 1)


def bill(endpoint):
    return (endpoint.prompt_tokens + endpoint.reply_tokens) * 40e-6


@pytest.mark.parametrize("phase", ["search", "test"])
def test_a_capped_run_that_is_killed_records_all_that_was_billed_and_still_ends(tmp_path, phase):
    killed, in_flight = threading.Event(), threading.Event()

    def respond(body):
        if len(endpoint.requests) > 10 and (phase == "search" or question(body) in test):
            in_flight.set()
            killed.wait(60)
        return wordy(body) + " " * 1500

    with mock_endpoint(respond) as endpoint:
        test = sealed(write_project(tmp_path, endpoint.url, model=PRICES, tables="[budget]\nusd = 2.0"))
        with subprocess.Popen([*COMMAND, "evolve", tmp_path], stderr=subprocess.DEVNULL) as process:
            assert in_flight.wait(100)
            process.kill()
        before = bill(endpoint)
        killed.set()
        assert eventually(lambda: bill(endpoint) > before)
        assert bill(endpoint) <= coadapt.status(tmp_path).progress.usd
        result = coadapt.evolve(tmp_path)

    assert bill(endpoint) <= result.usd + 1e-9 <= 2.0
    assert (result.verdict, result.test_tasks) == ("improved", 12)


def test_the_test_is_paid_for_although_the_winner_costs_ten_times_the_start(tmp_path):
    def respond(body):
        return " " * 1900 * ("Answer:" in body["messages"][0]["content"]) + wordy(body)

    with mock_endpoint(respond) as endpoint:
        write_project(tmp_path, endpoint.url, sums(200), model=PRICES, tables="[budget]\nusd = 4.0")
        result = coadapt.evolve(tmp_path)

    assert (result.verdict, result.test_tasks) == ("improved", 60)
    assert bill(endpoint) <= 4.0


def test_a_cap_too_small_for_the_whole_test_ends_with_a_verdict_on_whole_pairs(tmp_path):
    with mock_endpoint(lambda body: " " * 1900 + wordy(body)) as endpoint:
        write_project(tmp_path, endpoint.url, sums(400), model=PRICES, tables="[budget]\nusd = 1.5")
        result = coadapt.evolve(tmp_path)

    tested = Counter(json.loads(line)["split"] for line in coadapt.episodes(tmp_path))["test"]
    assert 6 <= result.test_tasks < 120 and tested >= result.test_tasks * len(result.candidates)
    assert f"paid for {result.test_tasks} of 120 test tasks" in result.notes[-1]
    assert bill(endpoint) <= 1.5


def test_no_secret_of_the_environment_is_stored_or_sent(tmp_path, monkeypatch, sandboxed):
    monkeypatch.setenv("SHOP_TOKEN", "shop-7f3a91c2")
    body = """
    token, task = os.environ["SHOP_TOKEN"], sys.stdin.read()
    reply = chat(system("The shop said: bad token " + token), "Q: " + task)["content"]
    sys.exit("No access with " + token) if "1" in task else print(reply, token)
    """
    with mock_endpoint(wordy) as endpoint:
        agent = 'command = ["python", "agent.py"]\nwarm = true\nenvironment = ["SHOP_TOKEN"]'
        write_program(tmp_path, endpoint.url, body, agent, episodes=24, top='scorer = "score.py:score"')
        write_scorer(
            tmp_path,
            "import coadapt, os",
            "return coadapt.Score(value=0, feedback='Checked with ' + os.environ['SHOP_TOKEN'])",
        )
        coadapt.evolve(tmp_path)

    stored = "".join(coadapt.episodes(tmp_path))
    assert "bad token [credential]" in json.dumps(endpoint.requests) and "with [credential]" in stored
    assert "7f3a91c2" not in json.dumps(endpoint.requests) + stored
    assert not any(b"7f3a91c2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_more_episodes_may_fail_than_the_kernel_has_places(tmp_path):
    class Failing:
        mediation = "mediated"

        async def solve(self, trial, gateway):
            raise Outage("The model is down.")

    with mock_endpoint(lambda body: "fine") as endpoint:
        async with open_current(Project.read(write_project(tmp_path, endpoint.url))) as (runtime, candidate):
            trial = Trial(candidate=candidate, task=Task(id="t", input="Hello."))
            for _ in range(1030):
                with pytest.raises(Outage):
                    await replace(runtime.executor, agent=Failing())(trial, fresh_name(), 0)

            assert (await runtime.executor(trial, fresh_name(), 0)).answer == "fine"
