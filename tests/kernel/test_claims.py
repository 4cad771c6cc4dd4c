"""Kernels that share one record of outside effects, and one verification."""

import contextlib

import pytest
from support.guarding import AGENT, Shop, begin

from coadapt.core.errors import KernelLost, RunFailed
from coadapt.guard.launch import open_kernel
from coadapt.guard.shipping import Shipper

NAME = "0123456789abcdef"


class Relay:
    """The way to the head kernel, which a test may cut or bend."""

    def __init__(self, head):
        self.key, self.claim, self.settle = head.key, head.claim, head.settle


@contextlib.asynccontextmanager
async def worker(shop, relay):
    async with open_kernel(shop.layout, head=relay) as kernel:
        await kernel.admit(AGENT, None)
        yield await begin(kernel, "e")


async def lost(*_):
    raise ConnectionError


async def test_an_episode_that_moves_gets_its_results_back_and_repeats_no_effect(tmp_path):
    driver, first, second = (Shop(tmp_path / name) for name in ("driver", "first", "second"))
    async with driver.start() as head:
        async with worker(first, relay := Relay(head)) as act:
            await act("send", to="ann")
            await act("save", path="notes.txt")
            relay.settle = lost
            with pytest.raises(ConnectionError):
                await act("send", to="bob")

        async with worker(second, Relay(head)) as act:
            again = [
                await act("send", to="ann"),
                await act("save", path="notes.txt"),
                await act("send", to="bob"),
            ]
            await act("send", to="ann")

    assert [outcome.status for outcome in again] == ["ok", "ok", "error"]
    assert (again[0].output, "may have taken effect" in again[2].output) == ("sent to ann", True)
    assert (first.sent(), second.sent()) == (["ann", "bob"], ["ann"])
    assert not (second.root / "notes.txt").exists()
    assert [entry["tool"] for entry in driver.entries("claim")] == ["send", "save", "send", "send"]


async def test_no_effect_happens_on_a_forged_answer_or_once_the_head_is_stopped(tmp_path):
    driver, node = Shop(tmp_path / "driver"), Shop(tmp_path / "node")

    async def forged(claim):
        return await head.claim(claim | {"effect": "another"})

    async def after_a_stop(claim):
        driver.folder.stop.touch()
        return await head.claim(claim)

    async with driver.start() as head, worker(node, relay := Relay(head)) as act:
        for relay.claim, words in ((forged, "not signed by the head"), (after_a_stop, "stopped")):
            with pytest.raises(KernelLost, match=words):
                await act("send", to="eve")

    assert node.sent() == []


async def test_verifying_the_head_verifies_each_worker_as_far_as_it_was_shipped(tmp_path):
    driver, node = Shop(tmp_path / "driver"), Shop(tmp_path / "node")
    copy, shipper = driver.folder.worker(NAME), Shipper(node.folder)
    async with driver.start() as head:
        async with worker(node, Relay(head)) as act:
            await act.kernel.checkpoint()
            (early := shipper.next()).add_to(copy)
            await head.enrol(NAME, key := node.folder.operator.read_text().strip())
            await act("search", query="x")
        await head.checkpoint()
        assert driver.verify().workers[NAME].model_dump() == {"signed": 4, "whole": False}
        (last := shipper.next()).add_to(copy)
        await head.enrol(NAME, key, last.checkpoint)

    assert driver.verify().workers[NAME].model_dump() == {"signed": 6, "whole": True}
    assert copy.log.read_bytes() == node.folder.log.read_bytes()
    copy.log.unlink()
    with pytest.raises(RunFailed, match="a worker's log, does not verify"):
        driver.verify()
    early.add_to(copy)
    with pytest.raises(RunFailed, match="tail was cut"):
        driver.verify()
