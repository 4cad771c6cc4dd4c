"""Several kernels, one record of outside effects.

Each worker of a cluster has a kernel and a log of its own, and the head kernel's log names them all. Before
a worker's kernel lets a call have an outside effect, the head must have logged a claim on it. The head
grants each effect once, so an episode that moves to another worker cannot repeat one.
"""

import re

from coadapt_kernel.log import Log
from coadapt_kernel.memory import Memory
from coadapt_kernel.notes import PublicKey, statement
from coadapt_kernel.wire import Halted, Json, Malformed, digest, maybe, take

WORKER_NAME = re.compile("[0-9a-f]{16}")


class Unclaimed(Exception):
    """The call may run only once the head has answered this `claim`. Nothing of it has been logged."""

    def __init__(self, claim: Json) -> None:
        self.claim = claim


class Ledger:
    """The head kernel's record of workers and claims. Each request needs the evaluator's signature."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._log = memory, memory.log

    def enrol(self, message: Json) -> Json:
        """Log a worker's name and public key. A `checkpoint` marks the end of that worker's log."""
        name, key = take(message, "worker", str), take(message, "key", str)
        checkpoint = maybe(message, "checkpoint", str)
        self._memory.lineage.vouched(message, "enrol", name, key, checkpoint)
        if not WORKER_NAME.fullmatch(name):
            raise Malformed("a worker's name is 16 hexadecimal digits")
        self._log.append("worker", worker=name, key=str(PublicKey.parse(key)), checkpoint=checkpoint)
        return {}

    def claim(self, message: Json) -> Json:
        """`earlier` is None for the first to ask. Later ones get the result, or {} where it is unknown."""
        claim = take(message, "claim", dict)
        self._memory.lineage.vouched(message, "claim", claim)
        about = {key: take(claim, key, str) for key in ("effect", "kernel", "episode", "tool", "arguments")}
        effects, earlier = self._memory.calls.effects, None
        if about["effect"] not in effects:
            self._log.append("claim", **about)
        elif place := effects[about["effect"]]:
            earlier = {key: self._log.read(place)[key] for key in ("status", "output")}
        else:
            earlier = {}
        signature = self._log.key.sign(statement("claim", about["effect"], about["kernel"], earlier))
        return {"earlier": earlier, "signature": signature}

    def settle(self, message: Json) -> Json:
        effect, result = take(message, "effect", str), take(message, "result", dict)
        self._memory.lineage.vouched(message, "settle", effect, result)
        if effect not in self._memory.calls.effects or self._memory.calls.effects[effect]:
            raise Malformed("there is no open claim on that effect")
        _keep(self._log, effect, result)
        return {}


def clear(log: Log, head: PublicKey, claim: Json, answer: Json | None) -> None:
    """Check the head's `answer` to a worker's claim.

    If the effect has happened elsewhere, log that here too.
    """
    claim = claim | {"kernel": str(log.key.public)}
    if answer is None:
        raise Unclaimed(claim)
    earlier = maybe(answer, "earlier", dict)
    signed = statement("claim", claim["effect"], claim["kernel"], earlier)
    if not head.signed(signed, take(answer, "signature", str)):
        raise Halted("The answer to a claim is not signed by the head kernel, so nothing may act.")
    if earlier is not None:
        log.append("claim", effect=claim["effect"], signature=answer["signature"])
    if earlier:
        _keep(log, claim["effect"], earlier)


def _keep(log: Log, effect: str, result: Json) -> None:
    status, output = take(result, "status", str), take(result, "output", str)
    log.append("result", effect=effect, status=status, output=output, digest=digest(output))
