"""Serves a mock provider on loopback, and records what it is sent."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.providers.exchange import Received, Refusal
from support.providers.provider import Provider


class Mock(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, script, provider):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.provider = script, provider
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = self.origin + provider.base
        self.requests = []
        self.faults = []

    @property
    def answered(self):
        return [request for request in self.requests if request.status == 200]

    @property
    def refused(self):
        return [request for request in self.requests if request.status != 200]


@contextmanager
def mock_provider(script, provider=None):
    """Yield a running `Mock`. An exception in the script or the mock is raised when the block ends."""
    with Mock(script, provider or Provider()) as mock:
        thread = threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield mock
        finally:
            mock.shutdown()
            thread.join()
            if mock.faults:
                raise mock.faults[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # A client may time out or be killed.
            super().handle()

    def do_POST(self):
        mock = self.server
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, json.loads(self.rfile.read(int(headers["content-length"]))))
        mock.requests.append(request)
        try:
            request.status, request.reply = 200, mock.provider.respond(request, mock.script)
        except Refusal as refusal:
            request.status, request.reply = refusal.status, refusal.body
        except Exception as fault:
            mock.faults.append(fault)
            request.status, request.reply = 400, {"error": {"message": f"The mock failed: {fault!r}"}}
        if request.status == 200 and request.body.get("stream"):
            self._stream(mock.provider.stream(request, request.reply))
        else:
            self._send(request.status, request.reply)

    def do_GET(self):
        self._send(404, {"error": {"message": f"Invalid URL (GET {self.path})"}})

    def _send(self, status, body):
        data = json.dumps(body).encode()
        self._begin(status, {"Content-Type": "application/json", "Content-Length": str(len(data))})
        self.wfile.write(data)

    def _stream(self, events):
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            data = event.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
