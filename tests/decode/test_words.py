"""The methods that need only text, on a scripted model, and what is refused."""

import numpy as np
import pytest
from support.decoding import GUIDES, chat, decoded
from support.endpoint import mock_endpoint
from support.playing import Script, call

from coadapt.core.errors import BadInput, RunFailed
from coadapt.core.part import validate
from coadapt.decode import Decoders, Decoding
from coadapt.decode.picks import worst_mix
from coadapt.models.hosted import Endpoint


def last(request):
    return request.messages[-1].content


@pytest.mark.parametrize(
    ("replies", "settings", "winner"),
    [
        (["5", "Four", "four.", "-5"], {}, "Four"),
        (["the cat sat", "the cat ran far", "a dog ran far"], {}, "the cat ran far"),
        (["so 3", "1 or 7", "it is 7", "no", "no"], {"answer": r"\d+"}, "1 or 7"),
        (["x", "x", "aa"], {"beta": 1.0}, "aa"),
        (["x", "x", "aa"], {"beta": 3.0}, "x"),
    ],
)
async def test_a_vote_goes_to_the_weightiest_answer(replies, settings, winner):
    model = decoded(Script(replies), "majority-vote", n=len(replies), pick={"use": "vote", **settings})

    assert (await model(chat("?"))).message.content == winner


async def test_calls_are_voted_on_by_name_and_arguments_and_need_no_guide():
    script = Script((call("add", a=2, b=1), call("add", a=1, b=2), call("add", b=2, a=1)))

    reply = await decoded(script, "majority-vote", guide=[], n=3)(chat("?"))

    assert reply.message.calls[0].arguments == {"a": 1, "b": 2}
    assert [request.temperature for request in script.seen] == [0, 0.8, 0.8]
    assert (len({request.seed for request in script.seen}), reply.usage.requests) == (3, 3)


def test_the_worst_mix_of_objectives_is_the_one_worked_by_hand():
    # log(e^(3w) + e^(1 - w)) is least where 3 e^(3w) = e^(1 - w), so w = (1 - log 3) / 4, which is below 0.
    assert worst_mix(np.array([[3.0, 0], [0, 1]]), 1.0) == pytest.approx([0, 1], abs=1e-4)
    assert worst_mix(np.array([[3.0, 0], [0, 1]]), 4.0)[0] == pytest.approx((4 - np.log(3)) / 16, abs=1e-4)


async def test_tpo_turns_the_best_and_worst_into_advice_and_keeps_the_best_of_all():
    script = Script(("a", "x", "WHY", "ADVICE", "aaa", "aa"))

    reply = await decoded(script, "tpo", n=2, rounds=1)(chat("?"))

    compare, advise, revise, _ = map(last, script.seen[2:])
    assert "<better>a</better>\n<worse>x</worse>" in compare
    assert "WHY" in advise
    assert "<draft>a</draft>\n<advice>ADVICE</advice>" in revise
    assert (reply.message.content, reply.usage.requests) == ("aaa", 6)


async def test_role_critics_revise_until_every_role_accepts():
    script = Script(("rude", "Accept.", "I cannot accept this", "kind", "ACCEPT", "ACCEPT"))

    reply = await decoded(script, "role-critics", rounds=5)(chat("?"))

    assert script.seen[0].messages[0].content == "Reply as a caring parent would."
    assert "<advice>I cannot accept this</advice>" in last(script.seen[3])
    assert (reply.message.content, reply.usage.requests) == ("kind", 6)


async def test_aligner_hands_the_draft_to_the_corrector_that_the_table_names():
    with mock_endpoint(lambda body: body["messages"][-1]["content"].upper()) as endpoint:
        table = Decoding(
            method="aligner", template="fix {draft}", corrector=Endpoint(name="c", url=endpoint.url)
        )
        async with Decoders.open(Script(("draft",)), table) as decoders:
            reply = await decoders.model(None, table.fixed)(chat("?"))

    assert (reply.message.content, reply.usage.requests) == ("FIX DRAFT", 2)
    assert decoders.backends["corrector"].requests == 1


async def test_the_closest_examples_go_before_the_request_and_the_very_closest_last(tmp_path):
    (tmp_path / "e.csv").write_text("input,reference\nrefund my order,R\nweather in Rome,W\nfind my keys,K\n")
    script = Script(("ok",))

    await decoded(script, "in-context-alignment", root=tmp_path, examples="e.csv", k=2)(
        chat("Refund my lamp")
    )

    shown = [message.content for message in script.seen[0].messages]
    assert shown == ["find my keys", "K", "refund my order", "R", "Refund my lamp"]


async def test_a_judge_guides_by_its_rubric_and_its_requests_are_counted(caplog):
    def grade(request):
        assert "Be kind." in request.messages[0].content
        return "no idea" if "odd" in str(request) else f"Score: {int('nice' in last(request))}"

    model = decoded(
        Script(("rude", "odd", "nice", grade)),
        "best-of-n",
        guide=[{"use": "judge", "rubric": "Be kind."}],
        n=3,
    )
    reply = await model(chat("?"))

    assert (reply.message.content, reply.usage.requests) == ("nice", 3 + 4)
    assert "counts such drafts as 0" in caplog.text


async def test_a_guide_sees_the_whole_reply_and_stops_the_run_if_it_gives_no_number(tmp_path):
    (tmp_path / "g.py").write_text(
        "async def echo(messages, reply):\n    return messages[-1].content + reply.content"
    )
    model = decoded(Script(("c",)), "best-of-n", guide="g.py:echo", root=tmp_path, n=2)

    with pytest.raises(RunFailed, match=r"g\.py:echo returned 'abc'"):
        await model(chat("a", "b"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            {"method": "dera"},
            "With a hosted model, choose from: aligner, best-of-n, bounded-style, ",
        ),
        ({"choose": ["majority-vote", "qalign"]}, "qalign works on tokens"),
        ({"method": "best-of"}, "Did you mean `best-of-n`"),
        ({"method": "best-of-n"}, "needs a guide"),
        ({"method": "majority-vote", "nn": 3}, "unknown key `nn`. Did you mean `n`"),
        ({"method": "majority-vote", "n": 10**6}, "less than or equal to 1024"),
        ({"method": "in-context-alignment"}, "`examples` is missing"),
        ({"method": "best-of-n", "guide": "implicit"}, "needs a local model"),
        ({"method": "best-of-n", "guide": f"{GUIDES}:GUIDES"}, "function of (messages, reply)"),
        ({"method": "tpo", "choose": ["tpo"]}, "not both"),
        ({"chose": ["tpo"]}, "Did you mean `choose`"),
        ({"choose": [{"n": 3}]}, "Name the decoding method"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(table, message):
    with pytest.raises(BadInput) as refusal:
        Decoders(Script(), validate(Decoding, table, "[decoding]"))

    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "table",
    [{"method": "best-of-n", "guide": "a.py:f"}, {"method": "in-context-alignment", "examples": "./a.py"}],
)
def test_a_file_that_is_read_changes_the_version_and_may_not_be_one_of_the_tests(tmp_path, table):
    settings = Decoding(**table)
    (tmp_path / "a.py").write_text("1")
    before = settings.version(tmp_path)
    (tmp_path / "a.py").write_text("2")

    assert settings.version(tmp_path) != before
    settings.check(tmp_path, local=False, forbidden=[tmp_path / "b.py"])
    with pytest.raises(BadInput, match="scorer or references"):
        settings.check(tmp_path, local=False, forbidden=[tmp_path / "a.py"])
