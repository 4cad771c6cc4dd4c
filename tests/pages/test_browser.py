"""The pages in a real Chromium."""

import asyncio
import shutil

import pytest
import pytest_asyncio
from support.guarding import PERMIT, Shop, until
from support.stored_run import SEALED, StoredRun

from coadapt.pages.html import write_report
from coadapt.pages.live import serve

playwright = pytest.importorskip("playwright.async_api", reason="playwright is not installed")
expect = playwright.expect

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH"),
    pytest.mark.asyncio(loop_scope="module"),
]

MARKUP = '"></pre><img src="x"><script>document.title = "ran"</script><b>' + "wide" * 60
TIMEOUT_MS = 30_000
ASK = '@approval("always") forbid(principal, action == Action::"send", resource);'


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with playwright.async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    page = await browser.new_page()
    page.complaints, page.requests = [], []
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(error.message))
    page.on("request", lambda request: page.requests.append(request.url))
    yield page
    await page.close()


@pytest.fixture
def made(store):
    return StoredRun(store, MARKUP).search()


async def test_the_report_shows_markup_as_text_loads_nothing_and_fits_a_phone(page, made):
    address = write_report(made.store, made.unseal().finish().run).as_uri()
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(address)
    await page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true })")

    await expect(page.locator("#worse .turn.denied")).to_contain_text(MARKUP)
    assert await page.locator("img, script").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    assert (page.requests, page.complaints) == ([address], [])


async def test_the_report_follows_the_colour_scheme_and_sets_attempts_side_by_side(page, made):
    await page.goto(write_report(made.store, made.unseal().finish().run).as_uri())
    for scheme, colour in [("light", "rgb(250, 249, 246)"), ("dark", "rgb(19, 22, 25)")]:
        await page.emulate_media(color_scheme=scheme)
        await expect(page.locator("body")).to_have_css("background-color", colour)
    before, after = [await one.bounding_box() for one in await page.locator("#worse .broken article").all()]
    assert before["y"] == after["y"]
    assert before["x"] + before["width"] < after["x"]


async def test_a_script_that_got_into_the_report_would_not_run(page, made):
    path = write_report(made.store, made.run)
    path.write_text(path.read_text().replace("<main>", '<main><script>document.title = "ran"</script>'))
    await page.goto(path.as_uri())
    assert await page.title() == "No verdict yet · coadapt"
    assert "Content Security Policy" in page.complaints[0]


async def test_the_live_page_follows_a_run_to_its_verdict_and_keeps_its_folds(page, made):
    async with serve(made.store.folder, 0) as address:
        await page.goto(address)
        edit = page.locator(f"#candidate-{made.edited[:16]}")
        await edit.locator("summary").first.click()
        await expect(page.locator("h1")).to_have_text("No verdict yet.")

        made.unseal().finish()
        await expect(page.locator("h1")).to_have_text("The agent improved.", timeout=TIMEOUT_MS)
        await expect(page.locator(".fate.current")).to_have_text("winner")
        await expect(edit.locator(".diff")).to_be_visible()

        await page.locator("#worse .broken").get_by_text("Both in full").click()
        await expect(page.locator(".diff")).to_have_text(f"{SEALED} {MARKUP}")
        await expect(page.locator("article")).to_have_count(2)
        assert await page.locator("img, script").count() == 0
        assert page.complaints == []


async def test_a_waiting_call_is_approved_from_the_page(page, made):
    shop = Shop(made.store.folder.parent).write(rules=PERMIT + ASK)
    page.on("dialog", lambda dialog: dialog.accept())
    async with shop.episode(approval_wait_s=60) as act, serve(made.store.folder, 0) as address:
        call = asyncio.create_task(act("send", to="ann", text=MARKUP))
        await until(lambda: shop.entries("call"))
        await page.goto(address)
        await expect(page.locator(".waiting pre")).to_contain_text("<img src=", timeout=TIMEOUT_MS)
        assert "token" not in page.url
        assert shop.sent() == []

        await page.get_by_role("button", name="Approve once").click()
        assert (await call).status == "ok"
        assert shop.sent() == ["ann"]
        await expect(page.locator("#approvals")).to_be_hidden(timeout=TIMEOUT_MS)


async def test_the_live_page_says_when_its_server_has_gone(page, made):
    async with serve(made.store.folder, 0) as address:
        await page.goto(address)
    await expect(page.locator("#offline")).to_contain_text("out of date", timeout=TIMEOUT_MS)
