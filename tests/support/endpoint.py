"""A hosted model on loopback, for tests. It speaks Chat Completions and Anthropic Messages.

    with mock_endpoint(lambda body: "4") as endpoint:
        ...  # point a project's [model] at endpoint.url
        assert len(endpoint.requests) == 1

`respond(body)` runs in the request's own thread, so it may sleep. It returns text, a `ToolCall`, a list of
those, an HTTP status, a `Raw` response, or `DROP` to close the connection without a word.
"""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from coadapt.core.chat import ToolCall

DROP = object()
_RAW_ROUTES = ("/responses", "/embeddings", "/count_tokens")
"""These routes are answered only with `Raw`."""


@dataclass
class Raw:
    body: str | dict = ""
    status: int = 200
    headers: dict = field(default_factory=dict)


def refusal(status, message, **headers):
    """An error in the shape that both protocols share. Underscores in a header's name become hyphens."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw({"error": {"message": message}}, status, named)


@dataclass
class MockEndpoint:
    url: str = ""
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    prompt_tokens: int = 0
    reply_tokens: int = 0


@contextmanager
def mock_endpoint(respond):
    endpoint, lock = MockEndpoint(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(ConnectionError):  # A client may time out or be killed.
                super().handle()

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                endpoint.requests.append(body)
                endpoint.headers.append({name.lower(): value for name, value in self.headers.items()})
            shape = {"/v1/chat/completions": _completion, "/v1/messages": _message}.get(self.path)
            answer = respond(body) if shape or self.path.endswith(_RAW_ROUTES) else 404
            if answer is DROP:
                self.close_connection = True
                return
            if isinstance(answer, int):
                answer = refusal(answer, f"mock status {answer}")
            if not isinstance(answer, Raw):
                parts = list(answer) if isinstance(answer, list | tuple) else [answer]
                text = "".join(part for part in parts if isinstance(part, str))
                calls = [part for part in parts if isinstance(part, ToolCall)]
                counts = len(json.dumps(body["messages"])) // 4, len(text) // 4 + 8 * len(calls) + 1
                with lock:
                    endpoint.prompt_tokens += counts[0]
                    endpoint.reply_tokens += counts[1]
                answer = Raw(shape(text, calls, *counts) | {"id": "mock", "model": body["model"]})
            self.send(answer)

        def send(self, raw):
            data = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
            self.send_response(raw.status)
            headers = {"Content-Type": "application/json", "Content-Length": len(data), **raw.headers}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

    with Server(("127.0.0.1", 0), Handler) as server:
        endpoint.url = f"http://127.0.0.1:{server.server_port}/v1"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield endpoint
        finally:
            server.shutdown()
            thread.join()


def _completion(text, calls, prompt_tokens, reply_tokens):
    message = {"role": "assistant", "content": text or None}
    for index, call in enumerate(calls):
        arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        written = {"id": call.id or f"call_{index}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(written)
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": reply_tokens,
            "total_tokens": prompt_tokens + reply_tokens,
        },
    }


def _message(text, calls, prompt_tokens, reply_tokens):
    uses = [
        {"type": "tool_use", "id": call.id or f"toolu_{index}", "name": call.name, "input": call.arguments}
        for index, call in enumerate(calls)
    ]
    return {
        "type": "message",
        "role": "assistant",
        "content": ([{"type": "text", "text": text}] if text else []) + uses,
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": prompt_tokens, "output_tokens": reply_tokens},
    }
