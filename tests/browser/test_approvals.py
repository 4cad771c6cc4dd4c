"""Deciding on the calls of a real kernel, in a project that has no run."""

import asyncio

import pytest
from support.browser import MARKUP, PHONE, expect, width
from support.guarding import PERMIT, Shop, begin

pytestmark = pytest.mark.asyncio(loop_scope="module")

ASK = '@approval("mail cannot be taken back") forbid(principal, action == Action::"send", resource);'


@pytest.fixture
def shop(project):
    return Shop(project).write(rules=PERMIT + ASK)


async def decide(page, call, button, then=None):
    await call.get_by_role("button", name=button).click()
    await page.get_by_role("dialog").get_by_role("button", name=then or button).click()


async def test_equal_calls_are_each_listed_until_each_is_settled(page, shop, live):
    await live()
    waiting = page.locator("#approvals > .call")
    async with shop.episode(approval_wait_s=120) as act:
        acts = [await begin(act.kernel, f"e{n}", f"Task {n}") for n in range(3)]
        calls = [asyncio.create_task(one("send", to="ann")) for one in acts]
        await expect(page).to_have_title("(3) Approval needed · No run yet · coadapt")

        for left, (task, button) in enumerate([(1, "Approve"), (0, "Deny"), (2, "Approve")]):
            await expect(waiting).to_have_count(3 - left)
            await decide(page, waiting.filter(has_text=f"Task {task}"), button)
            assert (await calls[task]).status == ("ok" if button == "Approve" else "denied")

        await expect(page).to_have_title("No run yet · coadapt")
        await expect(page.locator("#approvals")).to_be_hidden()
    assert shop.sent() == ["ann", "ann"]
    assert "token" not in page.url
    assert page.complaints == []


async def test_a_call_is_readable_on_a_phone_and_is_only_answered_once_confirmed(page, shop, live):
    await page.set_viewport_size(PHONE)
    await live()
    card, dialog = page.locator("#approvals .call"), page.get_by_role("dialog")
    async with shop.episode(request="Write to Пётр.", approval_wait_s=600) as act:
        call = asyncio.create_task(act("send", to="Пётр p\u0430ypal\u202e", text=f"One\n{MARKUP}"))

        await expect(card.locator("dt")).to_have_text(["to", "text", "wait_s"])
        values = await card.locator("dd").all_inner_texts()
        assert values == [r"Пётр p\u0430ypal\u202e", f"One\n{MARKUP}", "0.0"]
        for text in ("mail cannot be taken back", "Write to Пётр.", "Denied in 10 min"):
            await expect(card).to_contain_text(text)
        assert await width(page) == PHONE["width"]

        await decide(page, card, "Approve", then="Cancel")
        await card.get_by_role("button", name="Approve").click()
        await expect(dialog).to_contain_text(MARKUP)
        await page.keyboard.press("Enter")
        await expect(dialog).to_be_hidden()
        await decide(page, card, "Deny")
        await expect(page.locator("#answered")).to_have_text("You denied send.")
        assert (await call).status == "denied"
    assert (shop.entries("approve"), await page.locator("img").count()) == ([], 0)


@pytest.mark.parametrize("wait_s", [0, 0.2])
async def test_a_call_that_no_longer_waits_is_not_called_so_and_may_be_repeated(page, shop, live, wait_s):
    await live()
    async with shop.episode(approval_wait_s=wait_s) as act:
        assert (await act("send", to="ann")).status == "denied"
        await page.get_by_text("1 call denied for want of approval").click()
        await expect(page.locator("#approvals")).not_to_contain_text("waiting")
        await expect(page).to_have_title("No run yet · coadapt")

        await decide(page, page.locator(".call"), "Allow a repeat")
        await expect(page.locator("#answered")).to_contain_text("may run once")
        assert [(await act("send", to="ann")).status for _ in range(2)] == ["ok", "denied"]


async def test_an_answer_that_comes_too_late_is_refused_in_words(page, shop, live):
    await live()
    async with shop.episode(approval_wait_s=120) as act:
        call = asyncio.create_task(act("send", to="ann"))
        await page.get_by_role("button", name="Approve").click()
        await shop.answer(*shop.waiting(), "deny")
        await call
        await page.get_by_role("dialog").get_by_role("button", name="Approve").click()

        await expect(page.locator("#answered")).to_contain_text("no longer waits")
        assert (await act("search", query="x")).status == "ok"
    assert shop.entries("approve") == []
