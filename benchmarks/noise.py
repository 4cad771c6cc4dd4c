"""How often a whole `evolve` run says `improved` when its scorer is a coin toss. It should be 5% at most."""

import argparse
import json
import logging
import tempfile
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import coadapt

PROJECT = """
tasks = "tasks.jsonl"
scorer = "score.py:score"
seed = {seed}
[model]
name = "constant"
url = "http://127.0.0.1:{port}/v1"
[budget]
episodes = 60
"""
SCORER = """
import random

def score(task, episode):
    return random.Random(episode.id).randint(0, 1)
"""


class Constant(BaseHTTPRequestHandler):
    """A model that always says the same."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"message": {"role": "assistant", "content": "42"}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def one_run(seed: int, port: int) -> coadapt.Result:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [{"input": f"Question {n}?", "reference": f"Answer {n}."} for n in range(60)]
        (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (folder / "score.py").write_text(SCORER)
        (folder / "coadapt.toml").write_text(PROJECT.format(seed=seed, port=port))
        return coadapt.evolve(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    logging.disable(logging.WARNING)
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Constant) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        results = [one_run(seed, server.server_port) for seed in range(runs)]
        server.shutdown()
    promoted = sum(result.cells.harness is not None for result in results)
    print(json.dumps({"runs": runs, "promoted": promoted, **Counter(result.verdict for result in results)}))


if __name__ == "__main__":
    main()
