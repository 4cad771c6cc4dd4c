"""The decoders that strike a balance, on a scripted model."""

import json
import math

import pytest
from support.asking import verdict
from support.decoding import GUIDES, chat, decoded
from support.playing import Script

from coadapt.core.chat import Message, Reply, Usage
from coadapt.core.dials import restated
from coadapt.core.errors import BadInput
from coadapt.decode.thoughts import Thought, Thrift, worth
from coadapt.decode.tradeoffs import Mirror


def rating(rate, otherwise):
    def respond(request):
        first, last = (request.messages[at].content for at in (0, -1))
        return verdict(rate(first, json.loads(last))) if "JSON record" in first else otherwise(request)

    return Script([respond])


@pytest.mark.parametrize(("dials", "best"), [({"a": 0.9, "b": 0.3}, "aa"), ({"a": 0.3, "b": 0.9}, "11")])
async def test_rps_asks_at_nearby_dials_and_judges_at_the_requests_own(dials, best):
    script, guides = Script(["a1", "aa", "11"]), [f"{GUIDES}:vowels", f"{GUIDES}:digits"]

    reply = await decoded(script, "rps", guide=guides, n=9, angle=15)(restated(chat("?"), dials))

    angles = [
        math.degrees(math.atan2(*one.dials.values()) - math.atan2(*dials.values())) for one in script.seen
    ]
    assert (reply.message.content, angles[0]) == (best, 0)
    assert 5 < max(map(abs, angles)) < 16 and len({one.messages[0].content for one in script.seen}) > 1
    with pytest.raises(BadInput, match="one `guide` for each of the agent's 2 dials"):
        await decoded(script, "rps")(restated(chat("?"), dials))


@pytest.mark.parametrize(("prices", "way"), [({}, "Ask."), ({"ask": 0.3}, "Tell.")])
async def test_gtalign_takes_the_way_with_the_highest_product_of_payoffs(prices, way):
    """Telling has the higher sum, 1.3 against 1.2, and the lower product, 0.3 against 0.36."""
    table = {"Tell.": (3, 10), "Ask.": (6, 6)}
    script = rating(
        lambda asked, shown: table[shown["way"]]["easily" in asked], lambda r: r.messages[0].content
    )

    reply = await decoded(script, "gtalign", ways={"tell": "Tell.", "ask": "Ask."}, prices=prices)(chat("?"))

    assert reply.message.content == way


async def test_a_style_follows_the_user_by_at_most_its_cap_in_a_turn():
    assert Mirror().style(["wow!a"] * 4)[2] == 0.25 + 0.25 + 0.25 + 0.125
    assert Mirror(band=0.6).style(["wow!a"] * 4)[2] == 0.5
    script = Script([lambda request: request.messages[0].content])

    replies = [await decoded(script, "bounded-style")(chat(*["wow!a"] * turns)) for turns in (1, 3)]

    assert [reply.message.content for reply in replies] == ["wow!a", "Sound lively."]


def test_a_move_is_discounted_and_a_path_is_as_safe_as_its_least_safe_step():
    steps = (Thought("", 1, 0.8, 4), Thought("", 0.5, 0.4, 2))

    assert Thrift(discount=0.5).value(steps) == pytest.approx(0.2 + 0.5 * 0.1)
    assert worth(steps) == pytest.approx(0.5 * 1.2 / 6)


async def test_ecoalign_keeps_to_its_budget_and_never_builds_on_an_unsafe_step():
    ratings, thoughts = (
        {"risky": (2, 10), "wordy": (10, 6), "lean": (10, 4)},
        iter(["risky", "wordy", "lean"] * 9),
    )

    def think(request):
        if "Do not answer yet" not in (asked := request.messages[-1].content):
            return asked
        text = next(thoughts)
        usage = Usage(reply_tokens=5 if text == "lean" else 10)
        return Reply(message=Message(role="assistant", content=text), usage=usage)

    script = rating(lambda asked, shown: ratings[shown["step"]]["add to" in asked], think)

    reply = await decoded(script, "ecoalign", budget=60, step_tokens=10, n=3)(chat("?"))

    assert reply.message.content.endswith("<thoughts>lean</thoughts>") and reply.usage.reply_tokens <= 60
    assert not any("<thoughts>risky" in request.messages[-1].content for request in script.seen)


async def test_p_aligner_answers_the_rewrite_and_keeps_the_request_if_that_is_empty():
    async def asked(rewrite):
        script = Script([lambda request: request.messages[-1].content])
        return (
            await decoded(script, "p-aligner", companion=Script([rewrite]))(chat("a", "b", "vague"))
        ).message.content

    assert [await asked("Clear."), await asked(" ")] == ["Clear.", "vague"]
