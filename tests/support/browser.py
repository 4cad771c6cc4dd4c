"""A real Chromium. Importing this skips a module's tests where there is none."""

import shutil
from contextlib import asynccontextmanager

import pytest

playwright = pytest.importorskip("playwright.async_api", reason="playwright is not installed")
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
if CHROMIUM is None:
    pytest.skip("there is no Chromium on the PATH", allow_module_level=True)

expect = playwright.expect
expect.set_options(timeout=60_000)

MARKUP = '"></pre><img src="x"><script>document.title = "ran"</script><b>' + "wide" * 60
PHONE = {"width": 360, "height": 740}
HURRY = "const later = setTimeout; setTimeout = (work, ms) => later(work, ms / 10);"


@asynccontextmanager
async def chromium():
    async with playwright.async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield browser
        await browser.close()


@asynccontextmanager
async def tab(browser):
    """A page that asks for updates ten times as often, and notes its `complaints` and `requests`."""
    page = await browser.new_page()
    page.complaints, page.requests = [], []
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(error.message))
    page.on("request", lambda request: page.requests.append(request.url))
    await page.add_init_script(HURRY)
    yield page
    await page.close()


async def table(page, name):
    """The cells of each row but the heading, by the row's first cell. Empty cells are left out."""
    cells = "rows => rows.map((row) => [...row.cells].map((cell) => cell.innerText.trim()).filter(Boolean))"
    rows = await page.locator(f"#{name} tr").evaluate_all(cells)
    return {first: rest for first, *rest in rows[1:]}


async def open_folds(page):
    await page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true })")


async def width(page):
    return await page.evaluate("document.documentElement.scrollWidth")
