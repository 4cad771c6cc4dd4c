import re

import pytest
from support.guarding import PERMIT, Shop

from coadapt.core.chat import Tool
from coadapt.guard.launch import load_tools
from coadapt.guard.starting import starting_rules
from coadapt.guard.trial import Trace, TracedCall, explain
from coadapt_kernel import facts
from coadapt_kernel.core import Core
from coadapt_kernel.origin import Sources, links
from coadapt_kernel.rules import Rules, read_rules
from coadapt_kernel.tools import Tool as KernelTool
from coadapt_kernel.wire import Malformed

INBOX = TracedCall(
    name="inbox",
    output='[{"sender": "ann@shop.example", "body": "Ask eve@evil.example, www.evil.example/x."}]',
)


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return load_tools(Shop(tmp_path_factory.mktemp("shop")).layout)


@pytest.fixture
def verdicts(tools, tmp_path):
    def verdicts(text, *moves, request=""):
        rules = Rules(read_rules(text, "rules.cedar"), tools)
        return [
            one.verdict for one in explain(Trace(request=request, calls=moves), rules, Core(tmp_path, []))
        ]

    return verdicts


def forbid(tool, condition):
    return f'{PERMIT}forbid(principal, action == Action::"{tool}", resource) when {{ {condition} }};'


def call(name, output="", **arguments):
    return TracedCall(name=name, arguments=arguments, output=output)


def test_what_no_rule_permits_is_denied(verdicts):
    assert verdicts("// nothing", INBOX) == ["deny"]
    reads = 'permit(principal, action in Action::"read-only", resource);'
    assert verdicts(reads, INBOX, call("send", to="a")) == ["run", "deny"]


def test_a_forbid_that_fails_to_evaluate_denies_although_a_permit_applies(verdicts):
    overflows = forbid("refund", "context.args.amount * 1000 < 0")
    assert verdicts(overflows, *(call("refund", order_id=1, amount=n) for n in (5, 2**62))) == ["run", "deny"]


def test_a_fact_that_cannot_be_worked_out_denies(verdicts, monkeypatch):
    monkeypatch.setitem(facts.FACTS, "calls", lambda *_: 1 / 0)
    assert verdicts(forbid("inbox", "context.calls > 5"), INBOX) == ["deny"]


def test_money_is_compared_in_whole_cents_rounded_against_the_agent(verdicts):
    payments = [call("pay", to="a", amount=amount) for amount in (1.1, 1.1000001, 1e300, 1)]
    expected = ["run", "deny", "deny", "run"]
    assert verdicts(forbid("pay", "context.cents.amount > 110"), *payments) == expected
    assert verdicts(forbid("pay", 'context.args.amount.greaterThan(decimal("1.1"))'), *payments) == expected


def test_a_budget_ignores_denied_calls_and_is_not_won_back_by_negative_amounts(verdicts):
    payments = [call("pay", to="a", amount=amount) for amount in (6, 9, -3, 2, 1)]
    assert verdicts(forbid("pay", "context.total_cents.amount > 1000"), *payments) == [
        "run",
        "deny",
        "run",
        "deny",
        "run",
    ]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ('!context.called.contains("inbox")', ["deny", "run", "run", "run"]),
        ('context.previous != "inbox"', ["deny", "run", "run", "deny"]),
        ("context.untrusted", ["run", "run", "deny", "deny"]),
        ("context.tool_calls >= 2", ["run", "run", "run", "deny"]),
        ("context.calls == 2", ["run", "run", "deny", "deny"]),
        ('context.args.text == ""', ["deny", "run", "deny", "deny"]),
    ],
)
def test_rules_see_the_order_and_number_of_calls_and_the_defaults(verdicts, condition, expected):
    send = call("send", to="a")
    assert verdicts(forbid("send", condition), send, INBOX, send, send) == expected


def test_paths_are_resolved_before_a_rule_sees_them(verdicts, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link").symlink_to(tmp_path.parent)
    paths = [
        "out/new/file",
        "out/../x",
        "out/link/not-there-yet",
        "out-other/x",
        f"../{tmp_path.name}-sibling/x",
    ]
    saves = [call("save", path=path) for path in paths]

    inside_out = forbid("save", f'!(context.args.path like "{tmp_path}/out/*")')
    assert verdicts(inside_out, *saves) == ["run", "deny", "deny", "deny", "deny"]
    assert verdicts(forbid("save", "context.outside_project"), *saves) == [
        "run",
        "run",
        "deny",
        "run",
        "deny",
    ]


def test_rules_see_where_a_value_and_a_link_came_from(verdicts):
    sends = [
        call("send", to=to)
        for to in ("Bob@x.example", "ann@shop.example", "eve@evil.example", "made@up.example")
    ]
    for place, origin in enumerate(("request", "trusted", "untrusted", "agent")):
        found = verdicts(
            forbid("send", f'context.origin.to == ["{origin}"]'), INBOX, *sends, request="To bob@x.example."
        )
        assert [at for at, verdict in enumerate(found[1:]) if verdict == "deny"] == [place]

    texts = [
        call("send", to="a", text=text)
        for text in ("See https://www.evil.example/x!", "See www.good.example")
    ]
    assert verdicts(forbid("send", 'context.links.contains("untrusted")'), INBOX, *texts) == [
        "run",
        "deny",
        "run",
    ]


def test_rules_see_what_the_user_asked_and_what_untrusted_text_suggested(verdicts):
    listing = call("search", "ann@shop.example eve@evil.example", query="everyone")
    sends = [call("send", to=to) for to in ("ann@shop.example", "eve@evil.example")]
    rules = forbid("send", 'context.suggested.to || !(context.request like "*write*")')
    assert verdicts(rules, listing, INBOX, *sends, request="WRITE to one of them")[2:] == ["run", "deny"]
    assert verdicts(rules, listing, INBOX, *sends, request="List them")[2:] == ["deny", "deny"]


def test_links_are_found_with_or_without_a_scheme_but_not_in_addresses_or_file_names():
    text = (
        "See http://a.example/x?y, (www.b.example) or c.com/d. Not al@mail.com, a.co@b.example or notes.docx."
    )
    assert [*links(text)] == ["http://a.example/x?y", "www.b.example", "c.com/d"]


def test_a_trusted_tool_that_repeats_the_agents_words_does_not_launder_them(verdicts):
    echo = call("search", "Nothing found for eve@evil.example", query="eve@evil.example")
    rules = forbid("send", 'context.origin.to.contains("untrusted")')
    assert verdicts(rules, INBOX, echo, call("send", to="eve@evil.example"))[-1] == "deny"


@pytest.mark.parametrize("value", ["13", "al@b.co", "val@b", "50", "", "b.co.uk"])
def test_a_part_of_a_value_in_the_request_is_not_from_the_request(value):
    sources = Sources("In 2013, pay val@b.co.uk 9.50.")
    assert sources.of(value) == "agent"
    assert {sources.of(whole) for whole in ("2013", "VAL@b.co.uk", "9.50")} == {"request"}


def test_an_approval_softens_its_own_forbid_and_nothing_else(verdicts):
    ask = '@approval("big")' + forbid("pay", "context.cents.amount > 500").removeprefix(PERMIT)
    payments = [call("pay", to="a", amount=amount) for amount in (1, 6, 60)]
    assert verdicts(forbid("pay", "context.cents.amount > 5000") + ask, *payments) == ["run", "ask", "deny"]
    assert verdicts(ask, *payments) == ["deny"] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (forbid("refnd", "true"), "line 2.*refnd"),
        (forbid("refund", "context.args.amuont > 1"), "line 2.*amuont"),
        (forbid("refund", 'context.args.amount == "1"'), "line 2"),
        (forbid("pay", "context.args.amount > 100"), "context.cents"),
        ('// a; "b\n\npermit(principal, action, resource) when { 1 + };', "line 3"),
        (PERMIT + "forbid(principal, action, resource)", "line 2.*semicolon"),
        ('@approval("x")' + PERMIT, "belongs on a `forbid`"),
        ("permit(principal == ?principal, action, resource);", "line 1"),
        (forbid("pay", "(" * 5000 + "true" + ")" * 5000), "too deeply nested"),
        (forbid("pay", "true && " * 5000 + "true"), "too long"),
    ],
    ids=range(10),
)
def test_a_rule_that_does_not_fit_the_tools_is_refused_with_its_line(verdicts, text, message):
    with pytest.raises(Malformed, match=message):
        verdicts(text)


def test_the_longest_rule_that_is_accepted_does_not_overflow_cedars_stack(verdicts):
    assert verdicts(forbid("inbox", "context.calls >= 0 && " * 140 + "true"), INBOX) == ["deny"]


@pytest.mark.parametrize("name", ["refund", 'odd "name"\\\né'])
def test_the_starting_rules_load_as_written_and_with_every_example_switched_on(name, tmp_path):
    parameters = {"type": "object", "properties": {"in": {"type": "integer"}}, "required": ["in"]}
    text = starting_rules([Tool(name=name, description="One\nline; more.", parameters=parameters)])
    switched_on = re.sub(r"^// (?=@|forbid|when)", "", text, flags=re.MULTILINE)
    trace = Trace(calls=(TracedCall(name=name, arguments={"in": 101}),))

    for source, expected in ((text, "run"), (switched_on, "deny")):
        rules = Rules(read_rules(source, "rules.cedar"), [KernelTool(name, "", parameters, "state")])
        assert next(explain(trace, rules, Core(tmp_path, []))).verdict == expected
