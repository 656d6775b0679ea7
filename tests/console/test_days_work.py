"""A day's work in a real browser, on PostgreSQL, behind a proxy that forwards a JWT."""

import asyncio
import csv
import io
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from fastapi import FastAPI, Request, Response
from playwright.async_api import expect

from stepwell import File, Review, ToolError, User
from stepwell.client import Client
from stepwell.store import Store
from stepwell.testing import call
from tests.console.kit import REFUND, console, token
from tests.console.test_browser import DESKTOP, browser, look  # noqa: F401
from tests.console.test_mounting import listening
from tests.console.test_pages import opened, panes, submit, visitors, words
from tests.helpers import COLLEAGUE, SUPPORT, Shop, agent, at_rest, eventually, review_of, start

pytestmark = pytest.mark.server

AXE = "axe-core@4.14.1"
HEADER = "X-Forwarded-Access-Token"
ASKED = {
    "A1001": ("The kettle came broken. Please refund A1001", "59.90"),
    "A1002": ("水壶坏了，请给我退款 A1002", "120.00"),
    "A1003": ("I was charged twice for A1003", "18.50"),
    "A1004": ("=The lamp never came. Refund A1004", "240.00"),
}


@pytest.fixture(scope="module")
def axe(tmp_path_factory):
    if not shutil.which("npm"):
        assert not os.environ.get("CI"), "CI must have Node.js and npm."
        pytest.skip("The accessibility checker comes from npm.")
    folder = tmp_path_factory.mktemp("axe")
    command = ["npm", "install", "--prefer-offline", "--no-audit", "--prefix", folder, AXE]
    subprocess.run(command, check=True, capture_output=True, timeout=150)
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


@asynccontextmanager
async def proxy(http, signed):
    """As an identity-aware proxy does, it adds the token of whoever has signed in."""
    app = FastAPI()

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    async def forward(request: Request):
        headers = {**request.headers, HEADER: signed}
        url = httpx2.URL(request.url.path, query=request.url.query.encode())
        got = await http.request(request.method, url, headers=headers, content=await request.body())
        http.cookies.clear()
        return Response(got.content, got.status_code, dict(got.headers))

    async with listening(app) as address:
        yield address


def script(request):
    said = [str(m["content"]) for m in request.messages if m["role"] == "user"]
    order = next((each for each in ASKED if each in str(said)), None)
    tools = [each["function"]["name"] for each in request.body.get("tools", ())]
    if "invoice" in said[-1] and "handoff_to_billing" in tools:
        return call("handoff_to_billing")
    if "impossible" in said[-1]:
        return call("give_up", reason="That cannot be done.")
    if order is None or any(m["role"] == "tool" for m in request.messages):
        return "I have looked into it."
    return call("refund", order_id=order, amount=ASKED[order][1])


@pytest.mark.usefixtures("patient_pages")
async def test_a_days_work(serve, browser, postgres, axe):  # noqa: F811
    async def gateway(ctx, commit):
        if ctx.user.id == "customer-3":
            raise ToolError("The card has been closed.")
        commit()

    shop = Shop(gateway=gateway, review=Review(roles=["support"], expires_after=7200))
    support = shop.agent(handoffs=[agent(name="billing")])
    async with Store(url := postgres.new_database()) as store:
        await store.upgrade()
    async with (
        serve(support, model=script, database_url=url) as client,
        console(client, proxy_header=HEADER) as http,
        proxy(http, token("maria", "support", "auditor", "operator")) as address,
    ):
        runs = []
        for n, (words_, _) in enumerate(ASKED.values(), 1):
            runs.append(await start(client, words_, user=User(id=f"customer-{n}")))
            await review_of(runs[-1])
        context = await browser.new_context(
            viewport=DESKTOP, base_url=address, timezone_id="Asia/Shanghai"
        )
        page, faults = await context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        main = page.locator("main")

        async def check(name):
            await look(page, name)
            await page.evaluate(axe)
            for scheme in ("dark", "light"):
                await page.emulate_media(color_scheme=scheme)
                rules = {"runOnly": ["color-contrast"]} if scheme == "dark" else {}
                report = await page.evaluate("rules => axe.run(rules)", rules)
                serious = (
                    v for v in report["violations"] if v["impact"] in ("serious", "critical")
                )
                faults.extend((name, v["id"], v["nodes"][0]["html"]) for v in serious)
                if scheme == "dark" and os.environ.get("CONSOLE_PICTURES"):
                    await look(page, f"{name}-dark")

        await page.goto("/?tool=refund")
        await expect(page.locator("footer")).to_contain_text("Asia/Shanghai")
        await expect(page.locator("#count")).to_have_text(
            "Waiting for you: 4 · 4 match the filters"
        )
        await page.wait_for_load_state()
        await page.keyboard.press("j")
        await page.keyboard.press("Enter")
        await expect(page.locator(".subject")).to_contain_text("A1001")
        await page.wait_for_load_state()
        await page.keyboard.press("e")
        await page.get_by_label("amount").fill("４９．９０")
        await page.get_by_role("link", name="中文").click()
        await expect(page.locator("html")).to_have_attribute("lang", "zh-Hans")
        await expect(page.get_by_label("amount")).to_have_value("４９．９０")
        await check("edit-zh")
        await page.get_by_role("link", name="English").click()
        await page.get_by_role("button", name="Approve with these").click()
        await expect(page.locator(".aftermath")).to_have_text("The action was carried out.")
        await check("decided")
        await page.keyboard.press("n")
        await expect(page.locator(".subject")).to_contain_text("A1002")
        assert "tool=refund" in page.url

        await page.goto("/")
        await expect(page.locator(".inbox li")).to_have_count(3)
        for key in "jxjx":
            await page.keyboard.press(key)
        await check("inbox")
        await page.locator("#together").click()
        await expect(page.locator(".together li")).to_contain_text(["120.00", "18.50"])
        await check("together")
        await page.get_by_role("button", name="Approve all 2").click()
        await expect(page.locator(".receipt")).to_have_count(2)
        await asyncio.gather(*(run.result() for run in runs[:3]))
        assert [order for order, _ in shop.refunds] == ["A1001", "A1002"]

        note = File(b"Invoice 7", "text/plain", name="invoice.txt")
        again = {"user": User(id="customer-1"), "after": runs[0].id, "attachments": [note]}
        await (await start(client, "And my invoice?", **again)).result()
        await (await start(client, "Do the impossible")).result()

        async def stored():
            statuses = sorted(run.status for run in (await client.runs()).items)
            return statuses == ["blocked", *["completed"] * 4, "waiting"]

        await eventually(stored)
        await page.wait_for_load_state()
        await page.keyboard.press("/")
        await page.keyboard.type("MARIA a1001 49.9\n")
        await expect(page.locator(".hits > li")).to_have_count(1)
        await expect(main).to_contain_text("Edited by maria")
        await check("search")
        await page.get_by_role("link", name="The kettle").click()
        await check("run")
        await page.get_by_role("link", name="The whole conversation").click()
        await expect(main).to_contain_text("Agent a handed over to billing")
        await expect(page.get_by_role("link", name="invoice.txt")).to_be_visible()
        await check("conversation")
        await page.goto("/search?q=退款")
        await expect(page.locator(".hits > li")).to_contain_text("A1002")

        await page.goto("/decided")
        await expect(page.locator("tbody tr")).to_contain_text(["Made", "Made"])
        await expect(page.locator("tbody")).to_contain_text("Failed")
        await page.goto("/writes")
        await check("writes")
        await page.get_by_label("Outcome").select_option("failed")
        await page.get_by_role("button", name="Filter").click()
        await expect(page.locator("tbody tr")).to_contain_text("The card has been closed.")
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Export as CSV").click()
        sheet = Path(await (await download.value).path()).read_text("utf-8-sig")
        (row,) = csv.DictReader(io.StringIO(sheet))
        assert (row["outcome"], row["approved_by"]) == ("failed", "maria") and "18.50" in row[
            "arguments"
        ]

        await page.goto("/runs")
        await check("runs")
        await page.goto("/overview")
        await expect(page.locator("#shares")).to_contain_text("Edited 33%")
        await check("overview")
        await page.locator("#waits").get_by_role("link", name="a person").click()
        await page.get_by_role("link", name="The lamp").click()
        await page.get_by_text("Cancel this run").click()
        await page.get_by_role("button", name="Cancel the run").click()
        await expect(page.locator("#status")).to_have_text("Cancelled")
        await context.close()
    assert faults == []


async def test_with_no_worker_a_run_and_a_decision_show_as_queued(
    serve, temporal_server, tmp_path, monkeypatch
):
    monkeypatch.setattr("stepwell.client.delivery.WORKER_SECONDS", 0.2)
    url = f"sqlite:///{tmp_path}/store.db"
    async with serve(Shop().agent(), model=[REFUND], database_url=url) as served:
        review = await review_of(await start(served))
        await at_rest(served, review.run_id)
    async with (
        Client(served.temporal, task_queue=served.task_queue, database_url=url) as client,
        visitors(client, SUPPORT, COLLEAGUE) as (web, colleague),
    ):
        await submit(web, await opened(web, review), "approve")
        again = await opened(web, review)
        assert "Your decision is queued" in words(again) and panes(again) == []
        assert "r1 chose to approve" in words(await opened(colleague, review))
        queued = await start(client, user=SUPPORT)

        async def listed():
            return f"{queued.id} Queued" in words(await web.get("/runs"))

        await eventually(listed)
        assert queued.id not in (await colleague.get("/runs")).text
        await client.temporal.get_workflow_handle(queued.id).terminate()
