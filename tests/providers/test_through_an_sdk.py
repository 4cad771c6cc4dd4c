"""The official SDKs, through an episode's gateway, on each provider's mock."""

import asyncio

import openai
import pytest
from support.projects import sums
from support.providers import Anthropic, Azure, DeepSeek, Google, OpenAI, OpenRouter
from support.providers.cases import CASES, Case, reasoning_came_back
from support.providers.sdks import Chat, Messages, Responses

import coadapt
from coadapt.core.errors import Outage
from coadapt.core.overlay import Overlay
from coadapt.core.task import Task
from coadapt.models.hosted import Endpoint, HostedModel
from coadapt.models.http import Defaults, serve_models
from coadapt.rollout.gateway import Gateway, Limits
from coadapt.rollout.media import EpisodeMedia
from coadapt.rollout.program.attempt import ProgramAttempt
from coadapt.rollout.routing import Routed

streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def own_sdk(case):
    return {OpenAI: Responses, Azure: Responses, Anthropic: Messages}.get(case.provider, Chat)


async def converse(table, sdk, streamed, overlay=None, **settings):
    """Run an SDK's tool loop as a program's episode, but in a thread. Return its answer, it and the steps."""
    async with HostedModel(endpoint := Endpoint(**table)) as hosted, serve_models() as server:
        # The loop runs its own tool, so it needs no kernel.
        models, media = Routed(hosted, hosted, {}), EpisodeMedia(Task(id="t", input=""), None, attach=False)
        gateway = Gateway("episode", models, None, (), Limits(), 7, 0, media, models=models)
        gateway.overlay = overlay or Overlay()
        with server.door(attempt := ProgramAttempt(gateway), Defaults(temperature=0)) as key:
            client = sdk(server.url, key, endpoint.name, streamed)
            answer = await attempt.watch(
                asyncio.create_task(asyncio.to_thread(client.answer, **settings)), 60
            )
    return answer, client, gateway.steps


@streamed_or_not
@pytest.mark.parametrize("case", CASES, ids=str)
async def test_the_provider_receives_just_what_its_own_sdk_sent(start, case, streamed):
    mock, sdk = start(case), own_sdk(case)
    table = case.table(mock) | ({"protocol": "responses"} if sdk is Responses and not case.has_prefix else {})

    answer, client, steps = await converse(table, sdk, streamed)

    assert answer.endswith("It is 5.")
    assert [request.body for request in mock.requests] == client.sent
    assert reasoning_came_back(mock)
    assert [step.reply.message.content for step in steps] == ["", "It is 5."]
    assert [step.reply.usage.reply_tokens for step in steps] == [600 + 9, 600 + 2]


@streamed_or_not
@pytest.mark.parametrize(
    ("case", "sdk"),
    [(case, sdk) for case in CASES for sdk in (Chat, Responses, Messages) if sdk is not own_sdk(case)],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
async def test_another_protocol_is_translated_and_reasoning_still_comes_back(start, case, sdk, streamed):
    mock = start(case)

    answer, _, _ = await converse(case.table(mock), sdk, streamed)

    assert answer == "It is 5."
    assert reasoning_came_back(mock)


@pytest.mark.parametrize("case", [case for case in CASES if case.provider in (OpenAI, Azure)], ids=str)
async def test_a_chat_completion_with_reasoning_off_goes_through_as_it_came(start, case):
    mock = start(case)

    answer, client, _ = await converse(
        case.table(mock), Chat, False, reasoning_effort="none", temperature=0.3
    )

    assert answer == "It is 5."
    assert [request.body for request in mock.requests] == client.sent


@pytest.mark.parametrize("sdk", [Chat, Messages])
async def test_a_stream_that_breaks_after_its_first_text_is_never_the_agents_answer(start, sdk):
    mock = start(case := Case(OpenRouter, has_prefix=True), lambda _: "It is 5, I think.", failures=1)

    with pytest.raises(Outage, match="disconnected"):
        await converse(case.table(mock), sdk, streamed=True)


async def test_a_stream_is_metered_even_if_the_client_asks_for_no_usage(start):
    mock = start(case := Case(Google, has_prefix=True))

    _, client, steps = await converse(case.table(mock), Chat, streamed=True, stream_options=openai.omit)

    asked = {"stream_options": {"include_usage": True}}
    assert not any("stream_options" in body for body in client.sent)
    assert [request.body for request in mock.requests] == [body | asked for body in client.sent]
    assert [step.reply.usage.reasoning_tokens for step in steps] == [600, 600]


@pytest.mark.parametrize("case", CASES, ids=str)
async def test_an_overlay_that_forces_the_first_call_breaks_no_rule(start, case):
    mock, overlay = start(case), Overlay(instructions="Show your work.", call_first=True)

    answer, _, _ = await converse(case.table(mock), own_sdk(case), False, overlay)

    assert answer.endswith("It is 5.")
    assert reasoning_came_back(mock)
    assert all("Show your work." in str(request.prompt) for request in mock.requests)
    is_forced = mock.answered[-2].body.get("tool_choice") == "required"
    assert is_forced == (case.provider not in (Anthropic, DeepSeek))


@pytest.mark.parametrize(("provider", "sdk"), [(Google, Messages), (Anthropic, Chat)])
async def test_reasoning_comes_back_through_a_served_harness(start, tmp_path, provider, sdk):
    mock = start(case := Case(provider, has_prefix=True))

    async with coadapt.serving(coadapt.Project(sums(), model=case.table(mock), folder=tmp_path)) as url:
        answer = await asyncio.to_thread(sdk(url, "none", case.name, streamed=False).answer)

    assert answer == "It is 5."
    assert reasoning_came_back(mock)
