"""The offline report."""

import pytest
from support.browser import MARKUP, PHONE, expect, open_folds, width

from coadapt.core.result import Cells, Effect
from coadapt.pages.html import write_report

pytestmark = pytest.mark.asyncio(loop_scope="module")

GREEN, RED = "rgb(29, 122, 90)", "rgb(184, 69, 59)"


def address(made):
    return write_report(made.store, made.run).as_uri()


async def test_it_shows_markup_as_text_loads_nothing_and_fits_a_phone(page, made):
    await page.set_viewport_size(PHONE)
    await page.goto(address(made.unseal().finish()))
    await open_folds(page)

    await expect(page.locator("#worse .turn.denied")).to_contain_text(MARKUP)
    assert await page.locator("img, script").count() == 0
    assert await width(page) == PHONE["width"]
    assert (page.requests, page.complaints) == ([page.url], [])


async def test_it_follows_the_colour_scheme_and_sets_attempts_side_by_side(page, made):
    await page.goto(address(made.unseal().finish()))
    for scheme, colour in [("light", "rgb(250, 249, 246)"), ("dark", "rgb(19, 22, 25)")]:
        await page.emulate_media(color_scheme=scheme)
        await expect(page.locator("body")).to_have_css("background-color", colour)
    before, after = [await one.bounding_box() for one in await page.locator("#worse .broken article").all()]
    assert before["y"] == after["y"]
    assert before["x"] + before["width"] < after["x"]


async def test_a_script_that_got_into_it_would_not_run(page, made):
    path = write_report(made.store, made.run)
    path.write_text(path.read_text().replace("<main>", '<main><script>document.title = "ran"</script>'))
    await page.goto(path.as_uri())
    assert await page.title() == "No verdict yet · coadapt"
    assert "Content Security Policy" in page.complaints[0]


async def test_fixed_tasks_stand_under_why_and_broken_ones_under_what_got_worse(page, made):
    await page.goto(address(made.unseal().finish()))
    await expect(page.locator("#why #fixed summary > code")).to_have_text(["test-1", "test-2", "test-3"])
    await expect(page.locator("#worse .tasks summary > code")).to_have_text(["test-0"])


@pytest.mark.parametrize(("after", "colour"), [(0.7, GREEN), (0.3, RED)])
async def test_only_a_gain_is_drawn_in_green(page, made, after, colour):
    effect = Effect(gain=after - 0.5, interval=(after - 0.6, after - 0.4))
    figures = {"before": 0.5, "after": after, "cells": Cells(base=0.5, harness=after), **dict(effect)}
    await page.goto(address(made.unseal().finish(effects={}, **figures)))

    await expect(page.locator(".interval circle")).to_have_css("fill", colour)
    await expect(page.locator(".combination.both rect").last).to_have_css("fill", colour)


async def test_the_reason_for_an_invalid_verdict_comes_before_any_score(page, made):
    notes = (f"a note {MARKUP}", "The scorer failed on 30 test tasks.")
    await page.goto(address(made.unseal().finish(verdict="invalid", notes=notes)))

    await expect(page.locator("h1 + *")).to_have_text("The scorer failed on 30 test tasks.")
    await expect(page.locator("#notes")).not_to_contain_text("The scorer failed")
