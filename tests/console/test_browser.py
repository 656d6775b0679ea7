"""The console in a real browser. Set CONSOLE_PICTURES to a folder to keep screenshots."""

import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect

from stepwell import Limit, Review, User, tool
from stepwell.console.server import serving
from stepwell.console.sessions import sign_in_link
from stepwell.console.settings import Settings
from stepwell.examples import SCENARIOS
from stepwell.testing import call
from tests.cli.test_web_ui import FLAGS
from tests.console.test_mounting import host_app, listening
from tests.helpers import COLLEAGUE, SUPPORT, Shop, agent, review_of, start
from tests.writes.kit import as_told, keyed, refund

pytestmark = pytest.mark.server

DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 360, "height": 740}
HOSTILE = '"></textarea><img id=lure src=/lure onerror=alert(1)><script>alert(1)</script>{{7*7}}'
REFUND = [call("refund", order_id="A1", amount="80.00"), "Done."]


@pytest.fixture
async def browser():
    if not (chromium := shutil.which(os.environ.get("CHROMIUM", "chromium"))):
        assert not os.environ.get("CI"), "CI must have chromium."
        pytest.skip("There is no chromium on PATH, and CHROMIUM names none.")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        expect.set_options(timeout=60_000)
        yield browser
        await browser.close()


@asynccontextmanager
async def signed_in(browser, client, user, **options):
    """Fails on a script's error, and on anything that the content security policy had to stop."""
    faults = []
    settings = Settings(port=0, temporal_ui_url="http://127.0.0.1:8233")
    async with serving(client, settings) as settings:
        context = await browser.new_context(viewport=DESKTOP, base_url=settings.address, **options)
        try:
            page = await context.new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
            await page.goto(sign_in_link(settings, user))
            yield page
        finally:
            await context.close()
    assert not faults


async def test_a_review_is_decided_under_a_prefix_with_the_host_apps_login(browser, serve):
    shop, failed = Shop(), []
    async with serve(shop.agent(), model=REFUND) as client, listening(host_app(client)) as address:
        run = await start(client)
        await review_of(run)
        page = await browser.new_page(base_url=address)
        page.on("response", lambda got: got.status >= 400 and failed.append(got.url))
        await page.goto("/agents")
        await expect(page).to_have_url(f"{address}/login")
        await page.goto("/login?name=r1")
        await page.goto("/agents")
        await page.get_by_role("link", name="refund").click()
        await page.get_by_role("button", name="Approve as shown").click()
        await expect(page.get_by_text("was applied")).to_be_visible()
        assert (await run.result()).actions[0].approved_by == ["r1"]
        await page.close()
    assert [url for url in failed if "favicon" not in url] == []


async def look(page, name):
    """The page fits a phone, and every input has a label."""
    await page.wait_for_load_state("load")  # After a click, its stylesheet may be on its way.
    for size in (PHONE, DESKTOP):
        await page.set_viewport_size(size)
        assert await page.evaluate("() => document.documentElement.scrollWidth") <= size["width"]
        if folder := os.environ.get("CONSOLE_PICTURES"):
            path = Path(folder) / f"{name}-{size['width']}.png"
            await page.screenshot(path=path, full_page=True)
    inputs = page.locator("input:not([type=hidden]), select, textarea")
    assert await inputs.evaluate_all("all => all.every(each => each.labels.length === 1)")


@pytest.mark.parametrize(
    ("lang", "edit", "send", "applied", "see_run", "completed"),
    [
        ("en", "Edit", "Approve with these", "was applied", "See the run", "Completed"),
        ("zh", "修改", "按修改后的内容批准", "已生效", "查看运行", "已完成"),
    ],
    ids=["en", "zh"],
)
async def test_a_reviewer_signs_in_edits_and_approves_a_refund_and_sees_the_run_finish(
    serve, browser, lang, edit, send, applied, see_run, completed
):
    refund = SCENARIOS["refund"]
    question, go_ahead = refund.turns("edited", lang)
    with refund.open("edited") as deps:
        async with (
            serve(refund.agent, model=refund.model("edited"), deps=deps) as client,
            signed_in(browser, client, refund.reviewer, locale=lang) as page,
        ):
            await expect(page.locator(".inbox li")).to_have_count(0)
            first = await client.start("refund", question, user=refund.user)
            await first.result()
            await client.start("refund", go_ahead, user=refund.user, after=first.id)
            await expect(page.locator(".inbox li")).to_contain_text("299.00")
            await look(page, f"inbox-{lang}")

            await page.get_by_role("link", name="submit_refund").click()
            for shown in (
                "Refund an order.",
                "A1001.total",
                "get_refund_policy",
                question,
                go_ahead,
            ):
                await expect(page.locator("main")).to_contain_text(shown)
            await look(page, f"review-{lang}")
            await page.get_by_text(edit, exact=True).click()
            await expect(page.locator("#pane-approve button")).to_be_hidden()
            await look(page, f"edit-{lang}")
            await page.get_by_label("amount").fill("900")
            await page.get_by_role("button", name=send).click()
            await expect(page.get_by_role("alert")).to_contain_text("more than the order's total")
            await expect(page.get_by_label("amount")).to_have_value("900")
            await look(page, f"refused-{lang}")
            assert refund.effects(deps) == []

            await page.get_by_label("amount").fill("150.10")
            await page.get_by_role("button", name=send).click()
            await expect(page.locator("#sent")).to_contain_text(applied)
            await look(page, f"applied-{lang}")
            await page.get_by_role("link", name=see_run).click()
            await expect(page.locator("#status")).to_have_text(completed)
            await expect(page.locator("#actions")).to_contain_text("150.10")
            await look(page, f"run-{lang}")
        assert refund.effects(deps) == ["Refund of 150.10 for order A1001"]


async def test_an_open_review_says_who_was_first_and_keeps_focus_and_typed_text(serve, browser):
    shop = Shop(review=Review(roles=["support"], quorum=2, expires_after=7200))
    async with serve(shop.agent(), model=REFUND) as client:
        run = await start(client)
        review = await review_of(run)
        async with signed_in(browser, client, SUPPORT) as page:
            await page.get_by_role("link", name="refund").click()
            comment = page.locator("#approve-comment")
            await comment.fill("Checked the photo")
            await run.approve(review.id, reviewer=COLLEAGUE)
            await expect(page.locator("#approvals")).to_contain_text("Still needed: 1 of 2")
            await expect(comment).to_be_focused()
            await look(page, "quorum")

            await page.context.clear_cookies()
            await expect(page.locator("#signed-out")).to_be_visible()
            token = page.locator("#pane-approve [name=csrf]")
            stale = await token.input_value()
            port = urlsplit(page.url).port
            await page.request.get(sign_in_link(Settings(port=port), SUPPORT))
            await expect(token).not_to_have_value(stale)
            await expect(page.locator("#signed-out")).to_be_hidden()

            await run.reject(review.id, reviewer=User(id="r3", roles=["support"]), comment="No.")
            await expect(page.locator("#closed")).to_contain_text("Rejected by r3")
            await expect(comment).to_have_value("Checked the photo")
            await expect(page.locator("#pane-approve button")).to_be_hidden()
            await look(page, "overtaken")


async def test_the_inbox_and_a_run_update_in_place(serve, browser):
    shop = Shop(review=Review(by="anyone"))

    def script(request):
        return "Done." if request.messages[-1]["role"] == "tool" else REFUND[0]

    async with serve(shop.agent(), model=script) as client:
        first, second = await start(client), await start(client)
        one, two = await review_of(first), await review_of(second)
        async with signed_in(browser, client, User(id="u1", roles=["auditor"])) as page:
            await expect(page.locator(".inbox li")).to_have_count(2)
            await page.locator(f"#{two.id} a").focus()
            await first.approve(one.id, reviewer=SUPPORT)
            await expect(page.locator("#count")).to_have_text("Waiting for you: 1")
            await expect(page.locator(f"#{two.id} a")).to_be_focused()

            await page.goto(f"/run?id={second.id}")
            await expect(page.locator("#status")).to_have_text("Waiting for a person")
            await page.get_by_role("link", name="Temporal Web UI").focus()
            await second.approve(two.id, reviewer=SUPPORT)
            await expect(page.locator("#status")).to_have_text("Completed")
            await expect(page.locator("#timeline")).to_contain_text("Write c1 happened")
            await expect(page.get_by_role("link", name="Temporal Web UI")).to_be_focused()

            await page.get_by_role("link", name="Runs").click()
            await look(page, "runs-en")
            await page.get_by_role("link", name="中文").click()
            await look(page, "runs-zh")
            await page.get_by_role("link", name="待办").click()
            await page.context.clear_cookies()
            await page.reload()
            await expect(page.locator("h1")).to_have_text("Please sign in")
            await look(page, "signed-out")


async def test_a_review_is_decided_by_keyboard_with_scripts_off(serve, browser):
    shop = Shop()
    async with serve(shop.agent(), model=REFUND) as client:
        run = await start(client)
        review = await review_of(run)
        async with signed_in(browser, client, SUPPORT, java_script_enabled=False) as page:
            await page.goto(f"/review?run={run.id}&id={review.id}")
            for key in ("Tab", "Enter", "Tab", "Tab", "Tab", "Tab"):
                await page.keyboard.press(key)
            await expect(page.get_by_role("button", name="Approve as shown")).to_be_focused()
            await page.keyboard.press("Enter")
            await expect(page.locator("#sent")).to_contain_text("was applied")
        assert (await run.result()).actions[0].approved_by == ["r1"]


async def test_hostile_text_stays_text_and_an_untouched_form_changes_nothing(serve, browser):
    posted = []

    @tool(risk="write_review", review=Review(roles=["support"], reason=HOSTILE))
    def post(
        text: str, lines: str, to: str, more: dict, urgent: bool, cc: str | None = None
    ) -> str:
        """Post <b id=lure>it</b>."""
        posted.append({"text": text, "lines": lines, "to": to, "more": more, "urgent": urgent})
        return text

    arguments = {"text": HOSTILE, "lines": f"\n{HOSTILE}\n", "to": "ann\u202egro.x\u200b\r\n"}
    arguments |= {"more": {HOSTILE: [2**70, 0.1, "x" * 300], "items": ""}, "urgent": False}
    async with serve(agent(post), model=[call("post", **arguments), HOSTILE]) as client:
        run = await start(client, HOSTILE, run_id=f"a/../{HOSTILE}&id=x#")
        async with signed_in(browser, client, SUPPORT, color_scheme="dark") as page:

            async def shows_text(name):
                await expect(page.locator("main")).to_contain_text(HOSTILE)
                await expect(page.locator("#lure, main script, main img")).to_have_count(0)
                assert "\u202e" not in await page.content()
                await look(page, name)

            await shows_text("hostile-inbox")
            await page.get_by_role("link", name="post").click()
            await page.get_by_text("Edit", exact=True).click()
            await expect(page.locator(".subject")).to_contain_text("annU+202Egro.xU+200BU+000D")
            await shows_text("hostile-review")
            await page.get_by_role("button", name="Approve with these").click()
            await page.get_by_role("link", name="See the run").click()
            await expect(page.locator("#status")).to_have_text("Completed")
            await shows_text("hostile-run")
        await run.result()
    assert posted == [arguments]


async def test_a_reviewer_sees_what_changed_the_limit_and_the_other_review(serve, browser):
    order = {"total": 100, "note": HOSTILE}
    review = Review(roles=["support"], snapshot=order)
    shop = keyed(review=review, limits=[Limit(500, of="amount", every=86_400)])
    async with (
        serve(shop.agent(), model=as_told) as client,
        signed_in(browser, client, SUPPORT) as page,
    ):
        other, run = await refund(client), await refund(client, amount=45)
        await review_of(other)
        first = await review_of(run)
        order["total"] = 9000
        await run.approve(first.id, reviewer=SUPPORT)
        await page.goto(f"/review?run={run.id}&id={(await review_of(run)).id}")
        await expect(page.locator("#snapshot")).to_contain_text("9000 was 100")
        await expect(page.locator(".limit")).to_contain_text(
            "0 of 500 is used, and this call adds 45"
        )
        await look(page, "snapshot")
        await page.locator("#related").get_by_role("link", name=other.id).click()
        await run.approve((await review_of(run)).id, reviewer=SUPPORT)
        await expect(page.locator("#closed")).to_contain_text(f"Run {run.id} has made the write")
