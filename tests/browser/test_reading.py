"""Finding one's way through a finished run, and the cause of its gain."""

import pytest
from support.browser import MARKUP, PHONE, expect, open_folds, table, width
from support.pictures import png
from support.stored_run import SEALED, StoredRun

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.episode import TestRun as Verified
from coadapt.core.episode import TurnStep, WorkspaceResult
from coadapt.core.history import Born, EditShare, Noted
from coadapt.core.media import Media
from coadapt.core.task import Score

pytestmark = pytest.mark.asyncio(loop_scope="module")


def rewrite(made, name, **changes):
    """Change a stored episode, and return the path of its page."""
    made.store.put_episode(made.store.episode(name).but(**changes))
    return f"/episodes/{name}"


async def test_back_and_reload_keep_the_view_its_folds_and_the_scroll(page, made, live):
    made.unseal().finish()
    await page.set_viewport_size({"width": 900, "height": 300})
    await live()
    row = page.locator(f"#candidate-{made.edited[:16]} a")
    await row.scroll_into_view_if_needed()
    in_the_tree = await page.evaluate("scrollY")
    await row.click()
    await page.locator(".edit summary").click()
    task = page.locator(".fixed a").first
    await task.scroll_into_view_if_needed()
    at_the_task = await page.evaluate("scrollY")
    await task.click()
    await expect(page.locator("article")).to_have_count(2)

    for move in (page.go_back, page.reload):
        await move()
        await expect(page.locator("main h2")).to_have_text("examples")
        await expect(page.locator(".edit .diff")).to_be_hidden()
        await page.wait_for_function(f"() => scrollY === {at_the_task}")
    await page.go_back()
    await page.wait_for_function(f"() => scrollY === {in_the_tree}")
    assert min(in_the_tree, at_the_task) > 0


async def test_every_page_shows_markup_as_text_fits_a_phone_and_has_no_id_twice(page, made, live):
    made.unseal().finish()
    first, second = made.run.header.id, StoredRun(made.store, "second").search().run.header.id
    await page.set_viewport_size(PHONE)
    own = ["/run", "/episodes", f"/candidates/{made.edited}", f"/episodes/{made.before[0]}/{made.after[0]}"]
    for path in [*(f"{path}?of={first}" for path in own), "/runs", f"/compare?a={first}&b={second}"]:
        await live(path)
        await open_folds(page)
        await expect(page.locator("main")).to_contain_text(MARKUP[:40])
        ids = await page.locator("[id]").evaluate_all("all => all.map((one) => one.id)")
        assert sorted(ids) == sorted(set(ids))
        assert (await page.locator("main img, main script").count(), await width(page)) == (0, 360), path
    assert page.complaints == []


async def test_long_examples_hide_no_change_of_code(page, made, live):
    start = made.store.candidate(made.start).harness
    examples = "".join(f'"example {n}",\n' for n in range(9000))
    harness = Harness(files={**start.files, "a.json": examples, "planning.py": "retries = 2\n"})
    made.store.put_candidate(winner := Candidate(harness=harness))
    edit = made.edit("both", diff=start.diff(harness))
    made.record(Born(candidate=winner.id, parent=made.start, edits=(edit,)))
    made.unseal().finish(winner=winner.id)

    for path in ("/", f"/candidates/{winner.id}"):
        await live(path)
        files = page.locator(":is(#changes, #candidate) .changed")
        await expect(files.locator("summary")).to_have_text(["planning.py +1 -0", "a.json +9,000 -0"])
        await expect(files.get_by_text("+retries = 2")).to_be_visible()
        await files.locator("summary").last.click()
        assert (await files.locator("pre").last.inner_text()).count("example") == 9000


async def test_a_repaired_call_is_shown_with_the_tools_and_the_expected_answer(page, made, live):
    made.unseal().finish()
    made.run.add_tasks("test", [made.run.task("test-1").but(reference={"order": 7})])
    asked, ran = made.store.episode(made.after[1]).steps
    wrong = Message(role="assistant", calls=(ToolCall(name="refnd", arguments={"id": "7"}),))
    asked = asked.but(reply=Reply(message=wrong), request=asked.request.but(tools=made.run.tools()))

    await live(rewrite(made, made.after[1], steps=(asked.but(repaired=asked.reply.message), ran)))
    await expect(page.locator(".repaired")).to_be_visible()
    await live(rewrite(made, made.after[1], steps=(asked, ran)))
    await page.reload()
    await page.get_by_text("What the model was shown").click()

    await expect(page.locator(".expected pre")).to_have_text('{"order": 7}')
    await expect(page.get_by_text("Gives the money back")).to_be_visible()
    await expect(page.locator('[id^="step-0"]')).to_contain_text('refnd({"id": "7"})')
    await expect(page.locator('[id^="step-1"]')).to_contain_text('refund({"order": "test-1"')
    await expect(page.locator('[id^="step-1"]')).to_contain_text("the harness changed the model's call")


async def test_an_episode_says_why_it_ended_and_why_it_scored_so(page, made, live):
    names = [made.trial(made.start, "train", index, 0) for index in (10, 11)]
    asked, _ = made.store.episode(names[0]).steps
    cut = asked.but(reply=Reply(message=Message(role="assistant", content="It is"), finish="length"))
    told = {
        rewrite(made, names[0], answer="", score=Score(value=0)): "ran out of turns",
        rewrite(made, names[1], steps=(cut,)): "cut off at the limit on tokens",
        f"/episodes/{made.denied}": "denied 1 call, which sets the score to 0%. The scorer gave 100%.",
    }
    for path, reason in told.items():
        await live(path)
        await expect(page.locator(".ending").first).to_contain_text(reason)


async def test_a_transcript_shows_a_conversation_a_workspace_and_an_image(page, made, live):
    photo = Media.of(png(200, 90), "image/png")
    made.store.blobs.put(photo.data)
    earlier = (Message(role="user", content="Hello."),)
    made.run.add_tasks("train", [made.run.task("train-0").but(media=(photo,), context=earlier)])
    turn = TurnStep(source="user", action="Reply 1", observation="Wish 1")
    diff = "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"
    workspace = WorkspaceResult(diff=diff, tests=Verified(passed=False, output="1 failed"))

    await live(rewrite(made, made.denied, steps=(turn,), workspace=workspace))

    await expect(page.locator(".task .turn").first).to_contain_text("Hello.")
    await expect(page.locator("article .turn > pre")).to_contain_text(["Reply 1", "Wish 1", "1 failed"])
    await expect(page.locator(".workspace .added")).to_have_text("+x = 2")
    assert await page.locator("img").evaluate("image => image.naturalWidth") == 90


async def test_the_filters_of_the_list_combine_and_its_links_lead_both_ways(page, made, live):
    await live("/episodes")
    await page.get_by_label("Split").select_option("validation")
    await page.get_by_label("Outcome").select_option("failed")
    await page.get_by_label("Candidate").select_option(label="examples")
    await page.get_by_role("button", name="Filter").click()
    await expect(page.locator("#count")).to_contain_text("2 of 17 episodes")
    await page.get_by_role("searchbox").fill("REQUEST tion-3")
    await page.keyboard.press("Enter")
    await expect(page.locator("tr a code")).to_have_text(["validation-3"])

    await page.locator("tr a", has_text="request").click()
    await page.get_by_role("link", name="All episodes of this task").click()
    await expect(page.locator("tr[id] td:nth-child(3)")).to_have_count(3)
    await page.get_by_role("link", name="Trained by apa").click()
    await page.get_by_role("link", name="Its episodes").click()
    await expect(page.locator("#count")).to_contain_text("4 of 17 episodes")


async def test_a_list_that_was_cut_short_opens_whole(page, made, live):
    for number in range(34):
        made.record(Noted(text=f"Note {number}"))
    await live()
    await page.get_by_role("link", name="Show 5 more notes").click()
    await expect(page.locator("#notes")).to_contain_text("Note 33")


async def test_the_current_agent_has_one_score(page, made, live):
    made.run.set_progress(made.run.progress().but(score=0.75))
    made.trial(made.winner, "validation", 4, 0)
    await live()
    await expect(page.locator(".lead")).to_contain_text("scores 60% on 5 validation tasks")
    await expect(page.locator(f"#candidate-{made.winner[:16]}")).to_contain_text("60% of 5")
    assert "75%" not in "".join(await page.locator("#verdict, #lineage, #front, title").all_text_contents())


async def test_it_shows_each_edits_share_the_front_and_the_causes_of_failures(page, made, live):
    share = EditShare(name="examples", reason="", gain=0.2, share=0.8, tasks=4)
    made.unseal().finish(edits=(share,))
    await live()

    assert await table(page, "front") == {"Trained by apa": ["75%", "100 tokens"]}
    await expect(page.locator("#shares .share")).to_contain_text("80% of the gain")
    denied = page.locator("#causes details", has_text="Denied call")
    await expect(denied.locator(".number")).to_have_text("0 → 1")
    await denied.locator("summary").click()
    await denied.get_by_role("link", name="test-0").click()
    await expect(page.locator(".turn:target")).to_contain_text("Over the limit")
    await expect(page.locator(".task")).to_contain_text(SEALED)
    await page.go_back()
    await page.locator("#shares").get_by_role("link", name="examples").click()
    await expect(page.locator(".edit .callout")).to_have_text("Copies text from 1 training task: train-1")


@pytest.mark.parametrize("path", ["/nowhere", "/episodes/unknown", "/episodes?only=best", "/compare"])
async def test_an_error_page_has_a_way_back(page, made, live, path):
    assert (await live(path)).status in (400, 404)
    await page.get_by_role("link", name="Back to the latest run").click()
    await expect(page.locator("h1")).to_have_text("No verdict yet.")
