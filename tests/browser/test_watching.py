"""The live page while a run goes on: what it says, and that updates leave the reader's place alone."""

import pytest
from support.browser import MARKUP, expect
from support.stored_run import SEALED, StoredRun

from coadapt.core.history import Noted
from coadapt.pages.episodes import PAGE_SIZE
from coadapt.pages.live import serve
from coadapt.store.database import write_store

pytestmark = pytest.mark.asyncio(loop_scope="module")

SELECT = "node => getSelection().selectAllChildren(node)"


def advance(made, **progress):
    made.run.set_progress(made.run.progress().but(**progress))


async def selected(page):
    return await page.evaluate("getSelection().toString()")


async def test_it_waits_for_a_run_and_follows_it_to_its_verdict(page, project, live):
    await live()
    await expect(page.locator("h1")).to_have_text("No run yet.")
    assert list(project.iterdir()) == []

    with write_store(project / ".coadapt") as store:
        made = StoredRun(store, MARKUP).search()
        await expect(page.locator("#verdict .mark")).to_have_text("running")
        await expect(page.get_by_role("link", name="Episodes", exact=True)).to_be_visible()
        advance(made.unseal(), phase="test", tested=3, to_test=8)
        await expect(page.locator("#progress")).to_contain_text("Test: 3 of 8 episodes")
        assert SEALED not in await page.content()
        made.finish()
    await expect(page).to_have_title("The agent improved · coadapt")
    await expect(page.locator(".fate.current")).to_have_text("winner")
    assert await page.locator("main img, main script").count() == 0
    assert page.complaints == []


async def test_an_updated_page_is_the_page_that_a_reload_gives(page, made, live):
    await live()
    made.round = 2
    late = [made.child(parent, f"late {parent}") for parent in (made.loser, made.winner, made.start)]
    made.select("harness", {late[0]: [1, 1, 1, 1], late[1]: [0, 1]}, (late[0],), 30)
    advance(made, current=late[0])
    await expect(page.locator(f"#candidate-{late[0][:16]} .fate")).to_have_text("current agent")
    made.unseal().finish()
    await expect(page.locator("h1")).to_have_text("The agent improved.")

    is_equal = """async () => {
        const fresh = new DOMParser().parseFromString(await (await fetch("/")).text(), "text/html");
        return fresh.querySelector("main").isEqualNode(document.querySelector("main"));
    }"""
    assert await page.evaluate(is_equal)


async def test_updates_go_on_under_a_selection_and_keep_it_with_the_scroll_and_the_folds(page, made, live):
    await live()
    await page.locator("#rejected summary").first.click()
    text = page.locator("#rejected .edit > p")
    await text.evaluate(SELECT)
    place = (await text.bounding_box())["y"]

    made.record(Noted(text="This note pushes everything down. " * 20))
    late = made.child(made.winner, "late")
    await expect(page.locator(f"#why #candidate-{late[:16]}")).to_be_attached()

    assert await selected(page) == f"why ledger {MARKUP}"
    assert (await text.bounding_box())["y"] == pytest.approx(place, abs=2)


async def test_a_selection_outlives_a_change_in_the_same_sentence(page, made, live):
    await live()
    lead = page.locator(".lead")
    await lead.evaluate("""({ firstChild: text }) => {
        const start = text.data.indexOf("hidden");
        getSelection().setBaseAndExtent(text, start, text, start + 6);
    }""")
    advance(made, round=12)
    await expect(lead).to_contain_text("round 12")
    assert await selected(page) == "hidden"


async def test_focus_and_selection_follow_a_candidate_that_moves_in_the_tree(page, made, live):
    await live()
    row = page.locator(f"#candidate-{made.loser[:16]} a")
    await row.focus()
    await row.locator(".name").evaluate(SELECT)

    advance(made, current=made.loser)
    await expect(row).to_contain_text("current agent")

    await expect(row).to_be_focused()
    assert await selected(page) == "retry"


async def test_the_list_of_episodes_is_live_and_keeps_what_is_being_typed(page, made, live):
    await live("/episodes")
    await expect(page.locator("#count")).to_contain_text("17 episodes")
    await page.get_by_role("searchbox").press_sequentially("half a wo")
    made.trial(made.winner, "train", 77, 1)

    await expect(page.locator("#count")).to_contain_text("18 episodes")
    await expect(page.locator("tr a code").first).to_have_text("train-77")
    await page.keyboard.type("rd")
    await expect(page.get_by_role("searchbox")).to_have_value("half a word")


async def test_a_row_in_focus_stays_when_newer_ones_push_it_off_the_list(page, made, live):
    await live("/episodes")
    link = page.locator(f'a[href^="/episodes/{made.denied}"]')
    await link.focus()
    for index in range(PAGE_SIZE):
        made.trial(made.winner, "train", 100 + index, 1)

    await expect(page.locator("tr[id]")).to_have_count(PAGE_SIZE + 1)
    await expect(link).to_be_focused()


async def test_it_says_when_its_server_has_gone_and_goes_on_when_that_is_back(page, made):
    async with serve(made.store.folder, 0) as address:
        await page.goto(address)
    await expect(page.locator("#offline")).to_contain_text("out of date")

    advance(made, round=7)
    async with serve(made.store.folder, await page.evaluate("Number(location.port)")):
        await expect(page.locator(".lead")).to_contain_text("round 7")
        await expect(page.locator("#offline")).to_be_hidden()
