"""Tools of MCP servers that are reached by URL, through a real kernel."""

import json
from typing import Annotated

import httpx2
import pytest
from pydantic import Field
from starlette.responses import JSONResponse, RedirectResponse, Response
from support.endpoint import mock_endpoint
from support.guarding import AGENT, PERMIT, Shop, begin
from support.projects import write_project
from support.remote_tools import Events, Remote

import coadapt
from coadapt.core.chat import ToolCall
from coadapt.core.errors import BadInput, Outage
from coadapt.guard.launch import describe_tools, open_kernel
from coadapt_guest.toolhost.servers import Server
from coadapt_guest.toolhost.signature import Unusable
from coadapt_guest.toolhost.transport import ServerError, Unavailable

TOKEN = "open-sesame"


def listing(folder, remote, **more):
    server = {"type": "http", "url": remote.url} | more
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"post": server}}))
    return folder / "mcp.json"


def episode(shop, remote, rules=PERMIT, tool_deadline_s=30, **more):
    listing(shop.root, remote, **more)
    return shop.write(rules=rules).episode(servers="mcp.json", tool_deadline_s=tool_deadline_s)


def client(remote, **headers):
    """The tool host's client, in this process."""
    server = Server("post", {"url": remote.url, "headers": headers})
    server.describe()
    return server


@pytest.mark.parametrize("json_response", [False, True])
@pytest.mark.parametrize(
    ("options", "version", "sessions"),
    [
        ({}, "2026-07-28", 0),
        ({"handshake": True}, "2025-11-25", 2),
        ({"handshake": True, "stateless_http": True}, "2025-11-25", 0),
    ],
)
def test_each_kind_of_server_gives_its_whole_result(options, version, sessions, json_response):
    with Remote(json_response=json_response, **options) as remote:
        server = client(remote)
        tracked, counted = server.call("track", {}), server.call("count", {})
        server.transport.close()

    assert tracked["output"].splitlines() == [
        "Found it.",
        '[resource link: {"uri": "post://parcel/7", "name": "Parcel 7", "description": "Two books"}]',
        '[resource: {"uri": "post://label/7"}]',
        "To Zoë",
        '[image left out: {"mimeType": "image/png"}]',
        '{"city": "Köln"}',
    ]
    assert counted == {"status": "ok", "output": "0"}
    assert [headers["mcp-protocol-version"] for headers in remote.headers_of("tools/call")] == [version] * 2
    assert len({headers["mcp-session-id"] for headers in remote.headers_of("DELETE")}) == sessions


def test_marked_arguments_are_repeated_in_headers_and_a_tool_with_a_bad_mark_is_left_out():
    def route(city: Annotated[str, Field(json_schema_extra={"x-mcp-header": "City"})]) -> str:
        return city

    bad = {"name": "bad", "inputSchema": {"properties": {"n": {"type": "number", "x-mcp-header": "N"}}}}
    with Remote() as remote:
        remote.server.add_tool(route)
        assert client(remote).call("route", {"city": "Köln"})["output"] == "Köln"
        assert remote.headers_of("tools/call")[0]["mcp-param-city"] == "=?base64?S8O2bG4=?="

        remote.server._tool_manager.get_tool("route").parameters |= bad["inputSchema"]
        names = [tool["name"] for tool in client(remote).describe()]
    assert "mail" in names and "route" not in names


def test_a_stream_that_the_server_closes_is_resumed_without_a_second_call():
    with Remote(handshake=True, event_store=Events(), retry_interval=10) as remote:
        assert client(remote).call("mail_and_hang_up", {"to": "ann"})["output"] == "mailed ann"

    assert remote.sent == ["ann"] and "last-event-id" in remote.headers_of("GET")[0]


def test_the_old_transport_is_refused_by_name():
    with Remote(old_transport=True) as remote, pytest.raises(Unusable, match=r"old HTTP\+SSE transport"):
        client(remote)


def test_a_redirect_is_not_followed():
    with Remote() as remote, Remote() as other:
        remote.faults.append(RedirectResponse(other.url))
        with pytest.raises(Unavailable, match=f"redirects to {other.url}"):
            client(remote, Authorization=f"Bearer {TOKEN}").call("count", {})

    assert other.requests == []


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_an_answer_that_is_too_large_is_refused(kind):
    with Remote() as remote:
        remote.faults.append(Response(b"data: " + b"x" * (33 << 20), media_type=kind))
        with pytest.raises(ServerError, match="larger than 32 MiB"):
            client(remote).call("count", {})


def test_bad_arguments_are_the_agents_fault_and_a_refused_version_is_not():
    with Remote() as remote:
        server = client(remote)  # Its first two requests discover the server and list the tools.
        for number, code, kind in ((3, -32602, ServerError), (4, -32022, Unavailable)):
            remote.faults.append(JSONResponse({"id": number, "error": {"code": code, "message": "No."}}, 400))
            with pytest.raises(kind, match=r"No\."):
                server.call("count", {})


async def test_rules_apply_and_episodes_have_their_own_sessions_but_share_the_servers_data(shop):
    rules = (
        PERMIT + 'forbid(principal, action == Action::"mail", resource) when { context.args.to == "eve" };'
    )
    with Remote(handshake=True) as remote:
        async with episode(shop, remote, rules) as act:
            assert [(await act("mail", to=to)).status for to in ("ann", "eve")] == ["ok", "denied"]
            assert (await (await begin(act.kernel, "other"))("count")).output == "1"
            for name in ("e", "other"):
                await act.kernel.end(name)
            assert "`post` is reached by URL: episodes share its data" in act.kernel.isolation
            assert (await (await begin(act.kernel, "e"))("mail", to="ann")).output == "mailed ann"

    used, ended = (
        [one["mcp-session-id"] for one in remote.headers_of(way)] for way in ("tools/call", "DELETE")
    )
    assert remote.sent == ["ann"] and len(set(used)) == 2 and ended[1:] == used


async def test_an_expired_session_is_replaced_before_the_next_call(shop):
    with Remote(handshake=True) as remote:
        async with episode(shop, remote) as act:
            await act("mail", to="ann")
            first = remote.headers_of("tools/call")[0]["mcp-session-id"]
            httpx2.delete(remote.url, headers={"mcp-session-id": first}, trust_env=False).raise_for_status()
            assert (await act("mail", to="bob")).status == "ok"

    assert remote.sent == ["ann", "bob"] and remote.headers_of("tools/call")[1]["mcp-session-id"] != first


async def test_a_failed_call_is_tried_again_only_if_it_cannot_have_had_an_effect(shop):
    with Remote() as remote:
        async with episode(shop, remote) as act:
            remote.faults.append(Response(status_code=502))
            assert (await act("count")).output == "0"
            remote.faults.append(Response(status_code=429))
            assert (await act("mail", to="ann")).status == "ok"
            for status in (502, 404):
                remote.faults.append(Response(status_code=status))
                with pytest.raises(Outage, match=f"HTTP {status}.*will not be sent again"):
                    await act("mail", to=f"room {status}")
                assert "may have taken effect" in (await act("mail", to=f"room {status}")).output

    assert remote.sent == ["ann"] and len(remote.headers_of("tools/call")) == 6


async def test_a_server_that_is_slow_or_down_is_an_outage_and_its_effect_is_not_repeated(shop):
    with Remote() as remote:
        async with episode(shop, remote, tool_deadline_s=1) as act:
            with pytest.raises(Outage, match="within 1 s"):
                await act("mail", to="ann", wait_s=60)
            again = await begin(act.kernel, "e")
            assert "may have taken effect" in (await again("mail", to="ann", wait_s=60)).output
            remote.__exit__()
            with pytest.raises(Outage, match="`post` failed on count: it cannot be reached"):
                await again("count")

    assert remote.sent == ["ann"]


async def test_a_call_whose_token_was_refused_runs_on_resuming_and_no_token_is_kept(shop, monkeypatch, capfd):
    headers = {"Authorization": "Bearer ${POST_LOGIN}"}
    monkeypatch.setenv("POST_LOGIN", TOKEN)
    with Remote(token=TOKEN) as remote:
        async with episode(shop, remote, headers=headers) as act:
            assert (await act("whoami")).output == "You sent Bearer [credential]"
            remote.token = "renewed-login"
            with pytest.raises(Outage, match=r"HTTP 401.*Check the token"):
                await act("mail", to="ann")
        monkeypatch.setenv("POST_LOGIN", remote.token)
        async with episode(shop, remote, headers=headers) as act:
            assert (await act("mail", to="ann")).output == "mailed ann"

    assert remote.sent == ["ann"]
    kept = b"".join(path.read_bytes() for path in shop.root.rglob("*") if path.is_file())
    assert TOKEN.encode() not in kept and TOKEN not in capfd.readouterr().err


async def test_on_a_cluster_only_a_call_that_was_never_run_is_granted_again(tmp_path):
    driver, first, second = (Shop(tmp_path / name) for name in ("driver", "first", "second"))
    with Remote() as remote:
        for node in (first, second):
            listing(node.root, remote)
            (node.root / "coadapt.toml").write_text('[kernel]\nservers = "mcp.json"')
        remote.faults += [Response(status_code=401), Response(status_code=502)]
        async with driver.start() as head:
            async with open_kernel(first.layout, head=head) as kernel:
                await kernel.admit(AGENT, None)
                act = await begin(kernel, "e")
                for to in ("ann", "bob"):
                    with pytest.raises(Outage):
                        await act("mail", to=to)
            async with open_kernel(second.layout, head=head) as kernel:
                await kernel.admit(AGENT, None)
                act = await begin(kernel, "e")
                assert [(await act("mail", to=to)).status for to in ("ann", "bob")] == ["ok", "error"]

    assert remote.sent == ["ann"]


def test_a_remote_tool_cannot_be_marked_as_changing_only_the_episodes_state(tmp_path):
    (tmp_path / "coadapt.toml").write_text('[kernel.tools]\nmail = { effects = "state" }')
    with Remote() as remote, pytest.raises(BadInput, match="outlasts the episode"):
        describe_tools(listing(tmp_path, remote))


def test_an_outage_stops_a_harness_and_gives_no_episode_to_score(tmp_path):
    with Remote() as remote, mock_endpoint(lambda body: ToolCall(name="count")) as endpoint:
        listing(tmp_path, remote)
        remote.faults.append(Response(status_code=403))
        with pytest.raises(Outage, match="refused access"):
            coadapt.run(write_project(tmp_path, endpoint.url, top='tools = "mcp.json"'), "How many?")
