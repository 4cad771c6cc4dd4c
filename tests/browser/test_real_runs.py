"""Runs of the real loop and kernel, with scripted models on loopback, as the live page tells of them."""

import asyncio
import json
import re
import threading
from collections import Counter
from contextlib import ExitStack

import pytest
from support import warm
from support.browser import expect, table
from support.endpoint import mock_endpoint, refusal
from support.projects import coadapt_command, sums, write_project
from support.proposing import heeding

import coadapt
from coadapt.core.errors import CoadaptError

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def model(project):
    """The project's model. From its twentieth request on, it answers with whatever `then()` gives."""
    with mock_endpoint(lambda body: "7" if len(endpoint.requests) < 20 else endpoint.then()) as endpoint:
        write_project(project, endpoint.url)
        yield endpoint


def held_by(event):
    return lambda: event.wait(120) and "7"


async def test_a_killed_run_is_shown_as_stopped_with_the_next_step(page, project, live, model):
    model.then = held_by(done := threading.Event())
    process = warm.forks().Process(target=coadapt.evolve, args=(project,))
    await live()
    process.start()
    try:
        await expect(page.locator("#verdict .mark")).to_have_text("running")
    finally:
        process.kill()
        done.set()

    await expect(page).to_have_title("The run has stopped · coadapt")
    await expect(page.locator("#stopped")).to_contain_text(
        re.compile("killed.*Run coadapt evolve", re.DOTALL)
    )


async def test_retries_show_while_they_last_and_a_refused_key_is_the_reason(page, project, live, model):
    model.then = lambda: refusal(429, "Slow down.", Retry_After="1")
    await live()
    run = asyncio.create_task(asyncio.to_thread(coadapt.evolve, project))
    await expect(page.locator("#retrying")).to_contain_text("429")

    model.then = lambda: refusal(401, "Incorrect API key.")
    with pytest.raises(CoadaptError):
        await run
    await expect(page.locator("#stopped")).to_contain_text(re.compile("401.*coadapt evolve", re.DOTALL))
    await expect(page.locator("#retrying")).to_be_hidden()


async def test_a_run_that_the_kernel_stopped_says_how_to_resume_it(page, project, live, model):
    model.then = held_by(done := threading.Event())
    await live()
    run = asyncio.create_task(asyncio.to_thread(coadapt.evolve, project))
    await expect(page.locator("#verdict .mark")).to_have_text("running")

    await asyncio.to_thread(coadapt_command, "kernel", "stop", project)
    done.set()
    with pytest.raises(CoadaptError):
        await run
    await expect(page.locator("#stopped")).to_contain_text("coadapt kernel resume")


def judge(body):
    record = body["messages"][-1]["content"]
    return "Score: 0" if "No." in record else "Score: 1"


def proposer(body):
    return "Solve the odd and the even ones."


async def test_one_account_adds_up_to_what_the_models_served(page, project, live):
    with ExitStack() as stack:
        roles = {"Agent": heeding, "Judge": judge, "Proposer": proposer}
        served = {role: stack.enter_context(mock_endpoint(respond)) for role, respond in roles.items()}
        prices = {"Agent": 100, "Judge": 300, "Proposer": 1000}
        priced = {
            role: f"usd_per_million_input = {usd}\nusd_per_million_output = {usd}\n"
            for role, usd in prices.items()
        }

        def configure(episodes):
            tables = "".join(
                f'[{role.lower()}]\nname = "{role}"\nurl = "{served[role].url}"\n{priced[role]}'
                for role in ("Judge", "Proposer")
            )
            tables += f'[search]\nrounds = 1\nmethod = "rhi"\nchildren = 1\n[budget]\nepisodes = {episodes}\n'
            write_project(project, served["Agent"].url, sums(), 'scorer = "judge"', priced["Agent"], tables)

        async def check(work, earlier):
            """Do some work, and compare the page with all that was served since `earlier`."""
            await asyncio.to_thread(work, project)
            now = Counter({(role, "calls"): len(one.requests) for role, one in served.items()})
            now.update(
                {(role, "tokens"): one.prompt_tokens + one.reply_tokens for role, one in served.items()}
            )
            spent = now - earlier
            rows = {
                role: (spent[role, "calls"], spent[role, "tokens"], spent[role, "tokens"] * usd / 1e6)
                for role, usd in prices.items()
                if spent[role, "calls"]
            }
            rows["Total"] = tuple(map(sum, zip(*rows.values(), strict=True)))
            await live()
            await page.reload()
            by_role, by_stage = [await figures(page, name) for name in ("by-role", "by-stage")]
            assert by_role == {role: pytest.approx(row, abs=0.005) for role, row in rows.items()}
            assert by_stage.pop("Total") == by_role["Total"]
            assert list(map(sum, zip(*by_stage.values(), strict=True))) == pytest.approx(
                rows["Total"], abs=0.02
            )
            return now, by_role, by_stage

        configure(60)
        first, by_role, _ = await check(coadapt.evolve, Counter())
        assert list(by_role) == [*roles, "Total"]
        await expect(page.locator("#reused")).to_have_count(0)

        configure(70)
        await check(coadapt.evolve, first)
        await expect(page.locator("#reused")).to_contain_text(re.compile(r"\d+ were reused"))
        *_, by_stage = await check(lambda folder: coadapt.explain(folder, samples=2), first)
        assert "Explanations" in by_stage

        await asyncio.to_thread(coadapt.evaluate, project)
    await compares_any_two(page, live)


async def figures(page, name):
    rows = await table(page, name)
    return {row: tuple(json.loads(re.sub("[$,]", "", cell)) for cell in cells) for row, cells in rows.items()}


async def compares_any_two(page, live):
    await page.get_by_role("link", name="All runs").click()
    await expect(page.locator("#runs td a")).to_have_text(
        [re.compile("^Evaluation"), *[re.compile("^Run")] * 2]
    )
    await page.get_by_role("radio", name=re.compile("Run .* as A")).last.check()
    await page.get_by_role("radio", name=re.compile("Evaluation .* as B")).check()
    await page.get_by_role("button", name="Compare").click()

    assert (await table(page, "facts"))["Outcome"] == ["The agent improved", "Scored"]
    await expect(page.locator("#shared-other")).to_contain_text("A scores 100% and B 100%")
    await page.get_by_role("link", name=re.compile("^Evaluation")).click()
    await page.locator("#attempts a").first.click()
    await expect(page.locator("article")).to_contain_text("scored 100%")
