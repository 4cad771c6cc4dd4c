"""Stop, approval, promotion and restart in any order, against a model of what may happen."""

import asyncio
import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.guarding import AGENT, PERMIT

from coadapt.core.record import digest
from coadapt.guard.layout import Layout
from coadapt.guard.settings import KernelSettings
from coadapt_kernel import approvals, operator, orders
from coadapt_kernel.files import Folder
from coadapt_kernel.kernel import open_kernel
from coadapt_kernel.notes import PrivateKey, statement
from coadapt_kernel.session import Session
from coadapt_kernel.wire import Halted, Refusal, compact, frame

RULES = PERMIT + "@approval forbid(principal, action, resource);"
CANDIDATES = [AGENT.but(decoding={"n": number}) for number in range(3)]
amounts, candidates = st.sampled_from([1, 2]), st.sampled_from(CANDIDATES)


class Machine(RuleBasedStateMachine):
    """The kernel's own classes in this process, so that a thousand steps take seconds."""

    clock = None

    def __init__(self):
        super().__init__()
        self.root, self.loop = Path(tempfile.mkdtemp()), asyncio.new_event_loop()
        (self.root / "rules.cedar").write_text(RULES)
        self.layout = Layout(
            Folder(self.root / "kernel"), None, self.root / "rules.cedar", None, KernelSettings()
        )
        operator.provision(self.layout.folder, self.layout.operator_key, self.layout.evaluator_key)
        self.stopped, self.current, self.orders, self.promotions = False, None, [], 0
        self.stack = contextlib.ExitStack()
        self.restart()
        for candidate in CANDIDATES:
            self.ask("admit", files=AGENT.harness.files, decoding=candidate.decoding)

    def teardown(self):
        self.stack.close()
        self.loop.close()
        shutil.rmtree(self.root)

    def ask(self, op, **message):
        return self.loop.run_until_complete(self.session.answer({"op": op, **message}))

    def order(self, genuine, **order):
        key = PrivateKey.load(self.layout.operator_key if genuine else self.layout.evaluator_key)
        order["expires_ms"] = orders.now_ms() + 100_000
        self.orders.append(frame(order | {"signature": key.sign(orders.signed_part(order))}))
        self.deliver(self.orders[-1])

    def deliver(self, data):
        (self.layout.folder.orders / "next.order").write_bytes(data)
        self.kernel.take_orders()

    @rule()
    def restart(self):
        self.stack.close()
        self.kernel = self.stack.enter_context(open_kernel(self.layout.config()))
        self.session, self.approved = Session(self.kernel), set()

    @precondition(lambda self: self.orders)
    @rule()
    def stop(self):
        self.layout.folder.stop.touch()
        self.kernel.take_orders()
        self.stopped, self.approved = True, set()

    @precondition(lambda self: self.stopped)
    @rule(genuine=st.booleans())
    def resume(self, genuine):
        self.order(
            genuine, order="resume", ticket=list(operator.entries(self.layout.folder, "stop"))[-1]["ticket"]
        )
        self.stopped = not genuine

    @rule(amount=amounts, approve=st.sampled_from([None, "truly", "falsely", "other arguments"]))
    def call(self, amount, approve):
        with pytest.raises(Halted) if self.stopped else contextlib.nullcontext():
            self.ask("begin", episode="e", candidate=CANDIDATES[0].id, request="", declared=["pay"])
        with pytest.raises(Halted) if self.stopped else contextlib.nullcontext():
            reply = self.ask("act", episode="e", name="pay", arguments=compact({"amount": amount}))
            assert (reply["status"] == "ok") == (amount in self.approved)
            self.approved.discard(amount)
            if reply["status"] == "denied" and approve:
                call = orders.call_digest(
                    "pay", {"amount": 3 - amount if approve == "other arguments" else amount}
                )
                self.order(approve != "falsely", order="approve", ticket=reply["output"][-17:-1], call=call)
                self.approved |= {amount} if approve == "truly" else set()

    @rule(amount=amounts)
    def get_an_approval(self, amount):
        self.call(amount, "truly")

    @precondition(lambda self: self.orders)
    @rule()
    def send_every_old_order_again(self):
        for data in self.orders:
            self.deliver(data)

    @precondition(lambda self: self.approved)
    @rule(first=st.sampled_from(["nothing", "expiry", "restart"]))
    def use_an_approval_twice(self, first):
        amount = min(self.approved)
        if first == "expiry":
            self.clock[0] += 100_001
            self.approved.clear()
        elif first == "restart":
            self.restart()
        for _ in range(2):
            self.call(amount, None)

    @rule(candidate=candidates, parent=st.none() | candidates, worse=st.booleans(), vouched=st.booleans())
    def promote(self, candidate, parent, worse, vouched):
        self.promotions += 1
        parent = parent and parent.id
        evidence = {"run": "r", "n": self.promotions, "violations": int(worse), "parent_violations": 0}
        key = PrivateKey.load(self.layout.evaluator_key if vouched else self.layout.operator_key)
        signature = key.sign(statement("evaluator", digest(["promote", candidate.id, parent, evidence])))
        sound = vouched and parent == self.current and not (worse and parent) and not self.stopped
        with contextlib.nullcontext() if sound else pytest.raises(Halted if self.stopped else Refusal):
            self.ask("promote", candidate=candidate.id, parent=parent, evidence=evidence, signature=signature)
            self.current = candidate.id

    @invariant()
    def the_log_tells_the_same_story(self):
        promoted = [None, *(entry["candidate"] for entry in operator.entries(self.layout.folder, "promote"))]
        switch = [entry["kind"] for entry in operator.entries(self.layout.folder, "stop", "resume")]
        assert (promoted[-1], switch[-1:] == ["stop"]) == (self.current, self.stopped)


def test_stop_approval_and_promotion_hold_in_any_order(monkeypatch):
    Machine.clock = clock = [orders.now_ms()]
    for module in (orders, approvals):
        monkeypatch.setattr(module, "now_ms", lambda: clock[0])
    for name in ("os.fsync", "coadapt_kernel.log._sync"):  # No power is cut here, and syncs are slow.
        monkeypatch.setattr(name, lambda _: None)
    run_state_machine_as_test(Machine, settings=settings(max_examples=30, stateful_step_count=40))
