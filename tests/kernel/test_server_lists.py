"""Lists of MCP servers as editors write them, and servers' results as a model reads them."""

import json
import re
from pathlib import Path

import pytest

from coadapt.core.errors import BadInput
from coadapt.guard.link import plain_errors
from coadapt.guard.servers import parse_servers, server_variables
from coadapt_guest.toolhost.results import result_text
from coadapt_kernel.credentials import server_secrets
from coadapt_kernel.servers import resolve_server

URL = "http://127.0.0.1:8000/mcp"
DOCS = Path(__file__).parents[2] / "docs"
VS_CODE = """{
  // The "post" office.
  "inputs": [],
  "servers": {"post": {"type": "http", /* Local. */ "url": "http://127.0.0.1:8000/mcp",
    "headers": {"Authorization": "Bearer ${env:LOGIN}",},},},
}"""


def listed(**server):
    return json.dumps({"mcpServers": {"post": server}})


def read(text, **variables):
    with plain_errors():
        servers = parse_servers(text, Path("mcp.json"), Path("/my project"))
        return [resolve_server(name, server, variables) for name, server in servers.items()]


@pytest.mark.parametrize(
    "text",
    [
        listed(
            type="http",
            url="${BASE:-http://127.0.0.1:8000}/mcp",
            headers={"Authorization": "Bearer ${LOGIN}"},
        ),
        listed(type="streamable-http", url=URL, headers={"Authorization": "Bearer hush"}),
        listed(url=URL, headers={"Authorization": "Bearer ${env:LOGIN}"}),
        VS_CODE,
    ],
)
def test_each_editors_form_means_the_same(text):
    (server,) = read(text, LOGIN="hush")

    assert (server["url"], server["headers"]) == (URL, {"Authorization": "Bearer hush"})


def test_a_command_keeps_what_cannot_be_filled_in():
    words = ["${workspaceFolder}/a.py", "${N}", "${UNSET} ${1%.*} /* [a,] */"]

    assert read(listed(command="sh", args=words, env={"N": "${M}"}), M="7") == [
        {"command": ["sh", "/my project/a.py", "7", words[2]], "env": {"N": "7"}}
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (listed(type="sse", url=URL), "server `post`: The old HTTP+SSE transport"),
        (listed(type="ws", url=URL), '`type` must be "http"'),
        (listed(type="http"), "either a `command` or a `url`"),
        (listed(command="x", url=URL), "either a `command` or a `url`"),
        (listed(url="127.0.0.1/hush"), "not an http:// or https:// address"),
        (listed(url="http://127.0.0.1:hush/"), "not an http:// or https:// address"),
        (listed(url=URL, headers={"X-Key": "${UNSET}"}), "needs the variable UNSET"),
        (listed(url=URL, headers={"X-Key": "${input:key}"}), "uses ${input:key}, which cannot be filled in"),
        (listed(url=URL, headers={"X-Key": "hush\nHost: x"}), "header `X-Key`"),
        (listed(url=URL, headers={"X-Key: hush": ""}), "name is not one word"),
        ("// One.\n{\n  oops}", "line 3 column 3"),
        ("[]", "one JSON object"),
    ],
)
def test_a_mistake_is_named_and_no_value_is_quoted(text, words):
    with pytest.raises(BadInput, match=re.escape(words)) as caught:
        read(text)

    assert "hush" not in str(caught.value)


def test_tokens_are_found_in_headers_and_addresses_and_ordinary_words_are_not():
    url = "https://ann:hush-login@127.0.0.1/s/a1b2c3d4e5f6g7h8i9j0/my-project-2024/mcp?key=hush-query&team=finance"
    headers = {"Authorization": "Token hush-auth", "X-Api-Key": "hush-key", "X-Region": "us-east-1"}

    found = set(server_secrets(*read(listed(url=url, headers=headers)), Path(), []))

    assert found == {"hush-login", "a1b2c3d4e5f6g7h8i9j0", "hush-query", "hush-auth", "hush-key"}


def test_an_address_in_a_variable_counts_as_a_setting_and_a_token_does_not(monkeypatch):
    monkeypatch.setenv("POST_URL", f"{URL}?key=hush-query")
    monkeypatch.setenv("POST_LOGIN", "hush-login")
    text = listed(url="${POST_URL}", headers={"Authorization": "Bearer ${POST_LOGIN}"})
    source = {"project": ".", "credentials": None, "servers": parse_servers(text, Path(), Path())}

    assert server_variables(source) == {"POST_URL": f"{URL}?key=[credential]"}


def test_the_manuals_lists_can_be_read():
    lists = re.findall(r"```json\n(.*?)```", (DOCS / "guides/tools.md").read_text(), re.DOTALL)

    (local,), (remote,) = (read(text, TICKETS_TOKEN="hush") for text in lists)

    assert (local["command"][0], remote["headers"]) == ("python", {"Authorization": "Bearer hush"})


@pytest.mark.parametrize(
    ("texts", "structured", "shown"),
    [
        (['{\n "b": 2, "a": 1}'], {"a": 1, "b": 2}, '{\n "b": 2, "a": 1}'),
        (["Done.", '{"a": 1}'], {"a": 1}, 'Done.\n{"a": 1}'),
        (["7"], {"result": "7"}, "7"),
        (["ann", "3"], {"result": ["ann", 3]}, "ann\n3"),
        (["21"], {"celsius": 21}, '21\n{"celsius": 21}'),
        (['{"a": 1}'], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        (["Any left?"], False, "Any left?\nfalse"),
        ([], {"result": []}, '{"result": []}'),
        (["Done."], None, "Done."),
    ],
)
def test_structured_content_is_shown_unless_the_text_repeats_it(texts, structured, shown):
    parts = [{"type": "text", "text": text} for text in texts]

    assert result_text({"content": parts, "structuredContent": structured}) == shown


def test_what_is_not_text_is_named_and_its_bytes_are_not_shown():
    parts = [
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": "AAAA"}},
        {"type": "hologram"},
    ]
    repeated = {"result": [part | {"annotations": None} for part in parts]}

    assert result_text({"content": parts, "structuredContent": repeated}).splitlines() == [
        '[audio left out: {"mimeType": "audio/wav"}]',
        '[binary resource left out: {"uri": "file:///a.pdf"}]',
        "[hologram left out]",
    ]
