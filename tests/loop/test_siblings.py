import asyncio

import pytest
from support.worlds import name_of, named, open_world

from coadapt.core.history import Born
from coadapt.core.lab import Trial
from coadapt.loop.siblings import side_by_side


async def train(folder, at_once, pauses, crash_at=None):
    """Two siblings spend their shares of 400 episodes, four at a time. Also says who drew when."""
    order = []

    async def improve(parent, lab):
        drawn = []
        while lab.allowance() >= 4:
            order.append(name_of(parent))
            if len(order) == crash_at:
                raise ConnectionError
            tasks = lab.draw(4)
            await lab.run([Trial(candidate=parent, task=task, sample=len(drawn)) for task in tasks])
            drawn += [task.id for task in tasks]
            await asyncio.sleep(pauses[name_of(parent)])
        lab.record(Born(candidate=parent.id, parent=None))
        return [drawn]

    async with open_world(folder) as world:
        lab = (await world.search(lambda *_: 1.0)).lab
        made = await side_by_side(improve, [(named("a"), 0.1), (named("b"), 0.05)], lab, at_once)
        return (made, lab.played, lab.history, lab.state.meter.progress.episodes), order


async def test_siblings_end_the_same_one_at_a_time_together_or_resumed(tmp_path):
    in_turn, order = await train(tmp_path / "turn", 1, {"a": 0, "b": 0})
    assert ([len(drawn) for drawn in in_turn[0]], in_turn[3], order) == ([40, 20], 60, ["a"] * 10 + ["b"] * 5)

    together, order = await train(tmp_path / "together", 2, {"a": 0.01, "b": 0})
    assert (together, order[:2]) == (in_turn, ["a", "b"])

    with pytest.raises(ConnectionError):
        await train(tmp_path / "resumed", 2, {"a": 0.01, "b": 0}, crash_at=6)
    assert (await train(tmp_path / "resumed", 2, {"a": 0, "b": 0.01}))[0] == in_turn
