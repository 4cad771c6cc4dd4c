import asyncio

from coadapt.models.hosted.window import Window


async def peak_inside(window, callers):
    inside = peak = 0

    async def call():
        nonlocal inside, peak
        async with window.slot():
            inside += 1
            peak = max(peak, inside)
            await asyncio.sleep(0)
            inside -= 1
            window.grow()

    await asyncio.gather(*(call() for _ in range(callers)))
    return peak


async def test_the_window_opens_to_its_ceiling_and_no_further():
    assert await peak_inside(Window(ceiling=20), callers=200) == 20


async def test_one_overload_halves_the_window_once_and_it_reopens_slowly():
    window = Window(ceiling=64)
    for _ in range(8):
        window.shrink(cuts_when_sent=0)

    assert window.size == 4
    assert await peak_inside(window, callers=8) <= 5


async def test_cancelled_callers_leave_no_slot_taken():
    window = Window(ceiling=2)

    async def hold():
        async with window.slot():
            await asyncio.Event().wait()

    holders = [asyncio.create_task(hold()) for _ in range(5)]
    await asyncio.sleep(0)
    for holder in holders:
        holder.cancel()
    await asyncio.gather(*holders, return_exceptions=True)

    assert await peak_inside(window, callers=10) == 2
