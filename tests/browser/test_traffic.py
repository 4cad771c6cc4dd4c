"""Reading traffic and giving feedback on it, in the page."""

import pytest
from support.browser import MARKUP, PHONE, expect, width
from support.traffic import exchange, function_project, record

import coadapt

pytestmark = pytest.mark.asyncio(loop_scope="module")


def feedback_in(project):
    return [
        one.feedback.model_dump(exclude_defaults=True) for one in coadapt.exchanges(function_project(project))
    ]


async def test_a_new_exchange_appears_and_takes_feedback_as_text(page, project, live):
    await page.set_viewport_size(PHONE)
    await live("/traffic")
    await expect(page.locator("#traffic")).to_contain_text("Nothing is recorded")
    record(project, (exchange(MARKUP, MARKUP, id=f"a/b?{MARKUP}"[:200]), {"reference": {"label": "old"}}))

    await page.locator("#traffic td a").click()
    await expect(page.locator(".turn pre")).to_have_text([MARKUP, MARKUP])
    await page.get_by_label("Bad").check()
    await page.get_by_label("Comment").fill(f"</textarea>{MARKUP}")
    await page.get_by_role("button", name="Send feedback").click()

    await expect(page.get_by_role("status")).to_have_text("Your feedback is stored.")
    assert feedback_in(project) == [
        {"score": 0, "comment": f"</textarea>{MARKUP}", "reference": {"label": "old"}}
    ]
    await page.reload()
    await expect(page.get_by_label("Comment")).to_have_value(f"</textarea>{MARKUP}")
    await expect(page.get_by_label("Bad")).to_be_checked()
    assert await width(page) <= PHONE["width"]


async def test_the_list_has_pages_and_feedback_needs_the_token(page, project, live):
    made = record(project, *((exchange(f"Question {n}"), {"score": 1} if n < 2 else None) for n in range(53)))
    await live("/traffic")
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator("#traffic td a")).to_have_text([f"Question {n}" for n in (2, 1, 0)])
    await page.get_by_role("link", name="Only those with feedback").click()
    await expect(page.locator("#traffic td a")).to_have_count(2)

    refused = await page.request.post(
        page.url.partition("/traffic")[0] + "/feedback", data={"id": made[-1].id, "score": 1}
    )

    assert refused.status == 403 and feedback_in(project)[0] == {}
