"""The pages over HTTP, on real runs."""

import asyncio
import html
import re
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import pytest

from stepwell import Review, User, guardrail, tool
from stepwell.console.pages import timeline
from stepwell.console.server import serving
from stepwell.console.service import Service
from stepwell.console.sessions import sign_in_link
from stepwell.console.settings import Settings
from stepwell.testing import call
from stepwell.testing.harness import pointed_at
from stepwell.worker import Worker
from tests.helpers import (
    COLLEAGUE,
    CUSTOMER,
    FINANCE,
    SUPPORT,
    Shop,
    agent,
    events,
    eventually,
    review_of,
    seen,
    start,
)
from tests.reviews.kit import staged

AUDITOR = User(id="a1", roles=["auditor"])
REFUND = [call("refund", order_id="A1", amount="80.00"), "Done."]


@asynccontextmanager
async def visitors(client, *users):
    settings = Settings(port=0, temporal_ui_url="https://temporal.example/")
    async with serving(client, settings) as settings, AsyncExitStack() as stack:
        made = []
        for user in users:
            options = {"follow_redirects": True, "timeout": 90, "trust_env": False}
            web = httpx2.AsyncClient(base_url=settings.address, **options)
            made.append(await stack.enter_async_context(web))
            await web.get(sign_in_link(settings, user))
        yield made


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def panes(response):
    return re.findall(r'name="pane" value="(\w+)"', response.text)


def link(response, text):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>(<bdi>)?{text}', response.text)[1])


async def opened(web, review):
    return await web.get("/review", params={"run": review.run_id, "id": review.id})


async def submit(web, page, pane, **typed):
    assert pane in panes(page)
    hidden = dict(re.findall(r'name="(csrf|nonce)" value="([^"]*)"', page.text))
    return await web.post(page.url, data=hidden | {"pane": pane} | typed)


async def test_a_double_submit_counts_once_and_a_latecomer_is_told_who_was_first(serve):
    shop, third = Shop(review=Review(roles=["support"], quorum=2)), User(id="r3", roles=["support"])
    async with (
        serve(shop.agent(), model=REFUND) as client,
        visitors(client, SUPPORT, COLLEAGUE, third) as people,
    ):
        run = await start(client)
        review = await review_of(run)
        first, second, late = [(web, await opened(web, review)) for web in people]
        for answer in await asyncio.gather(submit(*first, "approve"), submit(*first, "approve")):
            assert "Your approval was counted" in words(answer)
            assert "Still needed: 1 of 2, from the role support" in words(answer)
            assert "approve" not in panes(answer)
        for _ in range(2):
            assert "Your decision was applied" in words(await submit(*second, "approve"))
        answer = await submit(*late, "reject", comment="Looks wrong.")
        assert answer.status_code == 409
        for said in ("was not applied", "Approved by r1, r2", "Looks wrong."):
            assert said in words(answer)
        await run.result()
        assert len(events(await run.trace(), "decision_judged")) == 2
    assert len(shop.refunds) == 1


async def test_a_form_that_cannot_be_read_keeps_what_was_typed_and_sends_nothing(serve):
    async with (
        serve(Shop().agent(), model=REFUND[:1]) as client,
        visitors(client, SUPPORT) as [web],
    ):
        run = await start(client)
        page = await opened(web, await review_of(run))
        for pane, typed, problem in [
            ("edit", {"arg-1": "1,200", "comment": "Less."}, "no separators"),
            ("json", {"arguments": "[12345]"}, "must be a JSON object"),
            ("reject", {"comment": " "}, "Give a reason"),
            ("respond", {"message": ""}, "cannot be empty"),
            ("approve", {"comment": "y" * 10_001}, "at most 10000"),
        ]:
            answer = await submit(web, page, pane, **typed)
            assert answer.status_code == 422 and problem in words(answer)
            assert f'id="pane-{pane}" open' in answer.text
            assert all(text in answer.text for text in typed.values())
        csrf = re.search(r'name="csrf" value="([^"]*)"', page.text)[1]
        assert (await web.post(page.url, data={"csrf": csrf, "pane": "other"})).status_code == 422
        assert not events(await run.trace(), "decision_judged")

        answer = await submit(web, page, "reject", comment="Fraud.", stop="on")
        assert "Rejected by r1" in words(answer)
        assert (await run.result()).status == "blocked"
        assert "Why it stopped Rejected by a reviewer" in words(
            await web.get("/run", params={"id": run.id})
        )


async def test_an_edit_that_needs_more_approvals_leads_to_its_new_review(serve):
    shop = Shop(
        review=Review(roles=["support"], quorum=2, escalate_after=9000, escalate_to=["boss"])
    )
    async with serve(shop.agent(), model=REFUND[:1]) as client, visitors(client, SUPPORT) as [web]:
        page = await opened(web, await review_of(await start(client)))
        assert "Opens to boss in 2 hours" in words(page)
        answer = await submit(web, page, "json", arguments='{"order_id": "A2", "amount": "5.10"}')
        assert "waits in a new review" in words(answer)
        following = words(await web.get(link(answer, "Open the new review")))
        assert "amount 5.10" in following and "r1 edited these arguments" in following
    assert shop.refunds == []


async def test_with_no_worker_a_decision_is_queued_and_its_page_later_says_applied(temporal_server):
    async with staged(temporal_server, REFUND) as stage, visitors(stage.client, SUPPORT) as [web]:
        agents = [pointed_at(Shop().agent(), stage.model.url)]
        async with Worker(stage.client, agents=agents, drain=1):
            run = await start(stage.client)
            page = await opened(web, await review_of(run))
        answer = await submit(web, page, "approve")
        assert "Your decision is queued" in words(answer) and not panes(answer)
        async with Worker(stage.client, agents=agents, drain=1):
            await run.result()
        assert "Your decision was applied" in words(await web.get(answer.url))


async def test_a_decision_whose_answer_was_lost_can_be_sent_again_and_counts_once(
    serve, monkeypatch
):
    decide = Service.decide

    async def losing(*args, **fields):
        await decide(*args, **fields)
        monkeypatch.setattr(Service, "decide", decide)
        raise TimeoutError

    monkeypatch.setattr(Service, "decide", losing)
    async with serve(Shop().agent(), model=REFUND) as client, visitors(client, SUPPORT) as [web]:
        run = await start(client)
        answer = await submit(
            web, await opened(web, await review_of(run)), "approve", comment="Fine."
        )
        assert "not known whether your decision arrived" in words(answer) and "Fine." in answer.text
        assert "was applied" in words(await submit(web, answer, "approve", comment="Fine."))
        await run.result()
        assert len(events(await run.trace(), "decision_judged")) == 1


async def test_an_outcome_review_asks_only_whether_it_happened(serve):
    async def gateway(ctx, pay):
        pay()
        raise ConnectionError("The line dropped.")

    shop = Shop(gateway=gateway, risk="write")
    async with serve(shop.agent(), model=REFUND) as client, visitors(client, SUPPORT) as [web]:
        run = await start(client)
        page = await opened(web, await review_of(run))
        assert panes(page) == ["outcome"] and shop.keys[0] in words(page)
        assert (await submit(web, page, "outcome")).status_code == 422
        assert "was applied" in words(await submit(web, page, "outcome", happened="yes"))
        assert (await run.result()).actions[0].confirmed_by == "reviewer"
        assert "not known whether write c1" in words(await web.get(f"/run?id={run.id}"))


async def test_the_user_answers_a_question(serve):
    script = [call("ask_user", question="Which order?"), "Done."]
    async with (
        serve(agent(ask_user=True), model=script) as client,
        visitors(client, CUSTOMER) as [web],
    ):
        run = await start(client)
        page = await opened(web, await review_of(run))
        assert panes(page) == ["respond", "reject"] and "Which order?" in words(page)
        await submit(web, page, "respond", message="A1,\r\nplease")
        await run.result()
        assert seen(await run.trace())[0].text == "A1,\nplease"


@pytest.mark.parametrize("stage", ["input", "observation", "answer"])
async def test_a_held_text_is_shown_and_can_be_replaced(serve, stage):
    @guardrail(stage)
    def hold(text: str):
        return Review(roles=["support"], reason="Look first.") if "held" in text else None

    @tool(risk="read", untrusted=True)
    def fetch() -> str:
        """Fetch."""
        return "held observation"

    held = agent(fetch, guardrails=[hold])
    async with (
        serve(held, model=[call("fetch"), "held answer"]) as client,
        visitors(client, SUPPORT) as [web],
    ):
        run = await start(client, "held input")
        page = await opened(web, await review_of(run))
        assert panes(page) == ["approve", "respond", "reject"] and f"held {stage}" in words(page)
        assert ("has read untrusted text, through fetch" in words(page)) == (stage == "answer")
        await submit(web, page, "respond", message="Other words.")
        assert (await run.result()).status == "completed"
        assert "Other words." in words(await web.get(f"/run?id={run.id}"))


async def test_only_those_who_may_decide_get_a_form(serve):
    async with (
        serve(Shop().agent(), model=REFUND[:1]) as client,
        visitors(client, SUPPORT, CUSTOMER, FINANCE) as [support, customer, finance],
    ):
        review = await review_of(await start(client))

        async def listed():
            return review.id in (await support.get("/")).text

        await eventually(listed)
        assert "Nothing is waiting for you" in words(await finance.get("/"))
        assert (await opened(finance, review)).status_code == 404
        page = await opened(customer, review)
        assert "not yours to decide" in words(page) and not panes(page)


async def test_runs_link_to_their_kin_and_a_fork_is_marked_as_simulated(serve):
    inner = Shop(risk="write").agent(name="billing")
    outer = agent(inner.as_tool("Handles money."))
    script = [call("billing", task="Refund A1."), *REFUND, "Done.", *REFUND]
    async with serve(outer, model=script) as client, visitors(client, AUDITOR) as [web]:
        run = await start(client, run_id="ticket/7?")
        await run.result()
        [child] = (await run.trace()).children
        page = await web.get("/run", params={"id": run.id})
        assert link(page, "Open in the Temporal") == (
            "https://temporal.example/namespaces/default/workflows/ticket%2F7%3F"
        )
        page = await web.get(link(page, re.escape(child)))
        assert "Started by ticket/7?" in words(page) and "imulat" not in words(page)
        fork = await client.fork(child)
        await fork.result()
        shown = words(await web.get("/run", params={"id": fork.id}))
        assert "it wrote nothing" in shown and "Write c1 was only simulated" in shown

        async def marked():
            return words(await web.get("/runs")).count("Simulated") == 1

        await eventually(marked)


async def test_a_reviewer_gets_no_link_to_a_run_that_is_not_theirs_to_see(serve):
    async with (
        serve(Shop().agent(), model=["Hello.", REFUND[0]]) as client,
        visitors(client, SUPPORT, CUSTOMER) as [support, customer],
    ):
        await (await start(client, run_id="earlier")).result()
        run = await start(client, after="earlier")
        await review_of(run)
        for web in (support, customer):
            page = await web.get(f"/run?id={run.id}")
            links = {html.unescape(each) for each in re.findall('href="(/r[^"]*)"', page.text)}
            assert {(await web.get(each)).status_code for each in links} == {200}
            assert "Continues earlier" in words(page)
            assert ("/run?id=earlier" in links) == (web is customer)


async def test_a_reviewer_is_shown_all_the_text_that_approving_releases(serve):
    @guardrail("observation")
    def hold(text: str):
        return Review(roles=["support"])

    @tool(risk="read")
    def fetch(n: int, length: int) -> str:
        """Fetch."""
        return f"{'word ' * (length // 5)}end-{n}"

    crowd = [call("fetch", n=n, length=30_000) for n in range(20)]
    script = [call("fetch", n=0, length=90_000), crowd, "Done."]
    async with (
        serve(agent(fetch, guardrails=[hold]), model=script) as client,
        visitors(client, SUPPORT) as [web],
    ):
        run = await start(client)
        stored = await review_of(run)
        assert "approving releases all of it" in words(await opened(web, stored))
        await run.reject(stored.id, reviewer=SUPPORT)

        async def all_held():
            return len(found := (await run.status()).pending_reviews) == 20 and found

        held = await eventually(all_held)
        assert f"end-{held[0].arguments['n']}" in words(await opened(web, held[0]))
        assert len(held[-1].content) == 2000
        for review in held:
            await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
        released = {each.id: each.text for each in seen(await run.trace())[1:]}
        assert released == {review.call: review.content for review in held}


async def test_a_long_timeline_comes_in_pages_that_leave_nothing_out(serve, monkeypatch):
    monkeypatch.setattr(timeline, "EVENTS_PER_PAGE", 10)

    @tool(risk="read")
    def look(n: int) -> str:
        """Look."""
        return f"item-{n}."

    script = [*(call("look", n=n) for n in range(8)), "Done."]
    async with serve(agent(look), model=script) as client, visitors(client, CUSTOMER) as [web]:
        run = await start(client)
        await run.result()
        page, found = await web.get(f"/run?id={run.id}"), set()
        assert "The run ended" in words(page) and "Step 1 " not in words(page)
        while True:
            found |= set(re.findall(r"look \(c(\d)\): returned", words(page)))
            if 'rel="prev"' not in page.text:
                break
            page = await web.get(page.url.join(link(page, "Earlier")))
        assert found == set("12345678") and "Page 1 of" in words(page)


async def test_the_list_of_runs_filters_and_pages(serve, monkeypatch):
    monkeypatch.setattr("stepwell.console.pages.list_routes.PAGE_SIZE", 2)
    async with (
        serve(agent(), model=lambda request: "Done.") as client,
        visitors(client, AUDITOR) as [web],
    ):
        for user in (CUSTOMER, CUSTOMER, CUSTOMER, SUPPORT):
            await (await start(client, user=user)).result()

        async def stored():
            return len((await client.runs(status="completed")).items) == 4

        await eventually(stored)
        page = await web.get("/runs?user=u1&status=completed&agent=&until=9999-12-31")
        following = await web.get(page.url.join(link(page, "Next page")))
        assert [each.text.count('href="/run?') for each in (page, following)] == [2, 1]
        for query in ("status=blocked", "until=2001-01-01", "tool=refund"):
            assert "No runs match" in words(await web.get(f"/runs?{query}"))
        for query in ("status=lost", "since=soon", "cursor=x"):
            assert (await web.get(f"/runs?{query}")).status_code == 422
