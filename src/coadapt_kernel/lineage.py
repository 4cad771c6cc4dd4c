"""Self-modification: which candidates may run, which one is current, and the sealed test."""

import hashlib
import re
from pathlib import Path

from coadapt_kernel.core import Core
from coadapt_kernel.files import replace
from coadapt_kernel.log import Log, Place
from coadapt_kernel.notes import PublicKey, statement
from coadapt_kernel.wire import Json, Malformed, Refusal, compact, digest, frame, maybe, parse, take

_WORLD = ("files", "persona")
"""They count only where a task has them, so that other tasks keep the hashes that older logs hold."""


class Lineage:
    """Admits and promotes candidates, and seals and opens the test.

    Each change is identified by a digest of its request, so a repeated request gets the first answer.
    """

    evaluator: PublicKey

    def __init__(self, log: Log, core: Core, blobs: Path, tolerated_violations: float) -> None:
        self._log, self._core, self._blobs = log, core, blobs
        self._tolerated = tolerated_violations
        self._granted: dict[str, Place] = {}
        self._weights: dict[str, str | None] = {}
        self._models: dict[str, str | None] = {}
        self._controllers: dict[str, str | None] = {}
        self._hashed: dict[str, tuple[int, ...]] = {}
        self._current: dict[str, str] = {}
        self._seals: dict[str, frozenset[str]] = {}
        self._latest_seal = ""
        self._opened: list[str] = []

    def read(self, entry: Json, place: Place) -> None:
        match entry["kind"]:
            case "key":
                self.evaluator = PublicKey.parse(entry["evaluator"])
            case "admit":
                self._weights[entry["candidate"]] = entry["weights"]
                self._models[entry["candidate"]] = entry.get("model")
                self._controllers[entry["candidate"]] = entry.get("controller")
            case "promote":
                self._current[entry["run"]] = entry["candidate"]
            case "seal":
                self._seals[entry["tasks"]] = frozenset(entry["contents"])
                self._latest_seal = entry["tasks"]
            case "unseal":
                self._opened.append(entry["tasks"])
        if "change" in entry:
            self._granted[entry["change"]] = place

    def load(self, candidate: str) -> None:
        """Raise `Refusal` unless the candidate was admitted and its adapter still has its hash."""
        if candidate not in self._weights:
            raise Refusal(f"candidate {candidate[:12]} was never admitted, or has changed since")
        self._check_weights(self._weights[candidate])
        self._check_weights(self._controllers[candidate])

    def admit(self, message: Json) -> Json:
        files, parent = take(message, "files", dict), maybe(message, "parent", str)
        weights, harness = maybe(message, "weights", str), digest(files)
        decoding = take(message, "decoding", dict)
        model, routes = maybe(message, "model", str), maybe(message, "routes", dict)
        optional = {"model": model, "routes": routes, "dials": maybe(message, "dials", dict)}
        moved = {key: value for key, value in optional.items() if value}
        candidate = digest({"harness": harness, "weights": weights, "decoding": decoding, **moved})
        change = digest(["admit", candidate, parent])
        self._core.check(files)
        if change not in self._granted:
            if parent is not None and parent not in self._weights:
                raise Refusal(f"its parent {parent[:12]} was never admitted")
            if weights and parent and weights == self._weights[parent] and model != self._models[parent]:
                raise Refusal("its weights were trained for another model")
            self._check_weights(weights)
            self._check_weights(controller := str(files.get("controller.sha256", "")).strip() or None)
            parts = {"harness": harness, "weights": weights}
            parts |= ({"model": model} if model else {}) | ({"routes": digest(routes)} if routes else {})
            parts |= {"controller": controller} if controller else {}
            self._log.append("admit", change=change, candidate=candidate, parent=parent, **parts)
        return self._log.receipt(self._granted[change])

    def promote(self, message: Json) -> Json:
        """Compare and swap: `parent` must be the run's current candidate, or None if it has none."""
        candidate, parent = take(message, "candidate", str), maybe(message, "parent", str)
        evidence = take(message, "evidence", dict)
        run = take(evidence, "run", str)
        change = self.vouched(message, "promote", candidate, parent, evidence)
        if change not in self._granted:
            self.load(candidate)
            # Violations come first, so that a resumed run is refused for the reason that it was before.
            if parent is not None:
                ours, theirs = take(evidence, "violations", int), take(evidence, "parent_violations", int)
                if ours > theirs + self._tolerated * (maybe(evidence, "tasks", int) or 0):
                    raise Refusal(
                        f"it attempted {ours} violations and its parent {theirs}. "
                        "Only `tolerated_violations` under [kernel] can allow that"
                    )
            if parent != (current := self._current.get(run)):
                raise Refusal(f"the current candidate is {str(current)[:12]}, not {str(parent)[:12]}")
            proof = {"evidence": compact(evidence), "signature": message["signature"]}
            self._log.append("promote", change=change, candidate=candidate, parent=parent, run=run, **proof)
        return self._log.receipt(self._granted[change])

    def seal(self, message: Json) -> Json:
        tasks = take(message, "tasks", list)
        if not all(type(task) is dict for task in tasks):
            raise Malformed("each task must be an object")
        change, name = self.vouched(message, "seal", tasks), digest(tasks)
        path, content = self._log.folder.sealed(name), frame({"format": 1, "tasks": tasks})
        if not path.exists() or path.read_bytes() != content:
            replace(path, content, 0o600)
        if change not in self._granted:
            # Ids and references are left out: a task that is renamed or relabelled has still been seen.
            asked = (
                [
                    *map(task.get, ("input", "context", "setup", "tools")),
                    *(task[key] for key in _WORLD if key in task),
                ]
                for task in tasks
            )
            self._log.append("seal", change=change, tasks=name, contents=[digest(one)[:16] for one in asked])
        self._latest_seal = name
        return self._log.receipt(self._granted[change])

    def unseal(self, message: Json) -> Json:
        winner, run = take(message, "winner", str), take(message, "run", str)
        change = self.vouched(message, "unseal", winner, run)
        if change not in self._granted:
            if not (name := self._latest_seal):
                raise Refusal("no test is sealed")
            if self._current.get(run) != winner:
                raise Refusal(f"{winner[:12]} is not the current candidate of this run")
            self.load(winner)
            count = 1 + sum(not self._seals[name].isdisjoint(self._seals[seen]) for seen in self._opened)
            self._log.append("unseal", change=change, candidate=winner, run=run, tasks=name, count=count)
        entry = self._log.read(self._granted[change])
        try:
            tasks = parse(self._log.folder.sealed(entry["tasks"]).read_bytes()).get("tasks")
        except (OSError, Malformed):
            tasks = None
        if digest(tasks) != entry["tasks"]:
            raise Refusal("the sealed tasks were changed after they were sealed. Resume, to seal them again")
        return {"tasks": tasks, "count": entry["count"]}

    def vouched(self, message: Json, *request: object) -> str:
        """Return the request's digest, or raise `Refusal` if the evaluator has not signed it."""
        change = digest(request)
        if not self.evaluator.signed(statement("evaluator", change), maybe(message, "signature", str) or ""):
            raise Refusal("it lacks the evaluator's signature")
        return change

    def _check_weights(self, weights: str | None) -> None:
        if weights is None:
            return
        if not re.fullmatch("[0-9a-f]{64}", weights):
            raise Refusal("its weights are not named by a SHA-256")
        path, advice = self._blobs / weights, "Restore it from a copy"
        try:
            status = path.stat()
            # No writer can set ctime back, so an unchanged stamp means unchanged bytes.
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if self._hashed.get(weights) == stamp:
                return
            if not path.is_file():
                raise Refusal(f"its adapter {path} is not a file. {advice}")
            with path.open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise Refusal(f"its adapter {path} cannot be read: {error.strerror}. {advice}") from None
        if found != weights:
            raise Refusal(f"its adapter {path} does not have that hash. {advice}")
        self._hashed[weights] = stamp
