"""The pages say only what is so."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest

from stepwell import Budget, Review, ToolError, User
from stepwell.client import internal
from stepwell.console.pages import language, writes_csv
from stepwell.history import reader
from stepwell.schemas.audit import LoggedWrite
from stepwell.testing import ScriptedModel, call, fail
from stepwell.workflows.web_ui import details
from tests.console.test_pages import AUDITOR, REFUND, link, opened, panes, submit, visitors, words
from tests.helpers import COLLEAGUE, CUSTOMER, SUPPORT, Shop, agent, review_of, start
from tests.reviews.kit import reset, resting_point

OPERATOR = User(id="o1", roles=["auditor", "operator"])


@pytest.mark.parametrize(
    ("error", "said", "outcome"),
    [
        (None, "The action was carried out", "made"),
        (ToolError("The card is closed."), "was not carried out. The card is closed.", "failed"),
        (OSError(), "It is not known whether the action", "in_doubt"),
    ],
)
async def test_an_approval_says_what_became_of_the_write(serve, error, said, outcome):
    async def gateway(ctx, commit):
        if error:
            raise error

    async with (
        serve(
            Shop(gateway=gateway).agent(), model=REFUND[: 1 if outcome == "in_doubt" else 2]
        ) as client,
        visitors(client, SUPPORT, AUDITOR) as (web, auditor),
    ):
        review = await review_of(run := await start(client))
        sent = await submit(web, await opened(web, review), "approve")
        await run.wait()
        assert said in words(await web.get(sent.url))
        shared = words(await auditor.get(sent.url))
        assert "Approved by r1" in shared and "Your decision" not in shared
        (write,) = (await client.writes()).items
        assert (write.outcome, write.approved_by) == (outcome, ["r1"])
        assert write.arguments == {"order_id": "A1", "amount": "80.00"}
        assert language.catalogue("en")[f"outcome.{outcome}"] in words(await web.get("/decided"))


async def test_a_void_approval_an_answer_and_an_expired_review(serve, monkeypatch):
    order = {"total": 100}
    shop = Shop(review=Review(roles=["support"], snapshot=order, expires_after=3600))
    async with serve(shop.agent(), model=REFUND) as client, visitors(client, SUPPORT) as [web]:
        first = await review_of(run := await start(client))
        order["total"] = 5
        await run.approve(first.id, reviewer=SUPPORT)
        second = await review_of(run)
        assert "This approval is void" in words(await opened(web, first))
        assert (await client.writes()).items == []

        class Tomorrow(datetime):
            @classmethod
            def now(cls, zone):
                return second.expires_at

        with monkeypatch.context() as patch:
            for module in ("pages.review_page", "pages.inbox_filters", "listing"):
                patch.setattr(f"stepwell.console.{module}.datetime", Tomorrow)
            page = await opened(web, second)
            assert panes(page) == [] and "The review expired" in words(page)
            assert "Nothing is waiting" in words(await web.get("/"))
        await run.respond(second.id, reviewer=SUPPORT, message="Paid in the shop.")
        assert "Answered by r1" in (said := words(await opened(web, second)))
        assert "Paid in the shop." in said
        assert words(await web.get("/decided")).count("Replaced by a later review") == 1


async def test_a_sub_agents_review_and_its_parent(serve):
    clerk = Shop().agent(name="clerk")
    script = [call("clerk", task="Pay them."), REFUND[0], call("give_up", reason="No."), "Sorry."]
    async with (
        serve(agent(clerk.as_tool("A clerk.")), model=script) as client,
        visitors(client, SUPPORT, AUDITOR) as (web, auditor),
    ):
        review = await review_of(run := await start(client))
        said = words(await opened(web, review))
        assert "What another agent asked" in said and "What the user asked" not in said
        assert "Also end the sub-agent clerk" in said
        await client.temporal.get_workflow_handle(run.id).signal("approve", {"review_id": 5})
        await run.status()
        shown = details((await internal.cached_run(client, run.id)).run)
        assert "Signal that workflow, not this one" in shown and "was refused" in shown
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
        assert "The action was carried out" in words(await web.get("/run", params={"id": run.id}))
        said = words(await auditor.get("/run", params={"id": run.id}))
        assert "Completed, with limits" in said and "clerk came to nothing" in said
        listed = await auditor.get("/runs", params={"agent": "A", "tool": "Refund", "user": "u1 "})
        assert listed.text.count('href="/run?') == 1
        assert len((await client.writes(agent="a")).items) == 1
        assert "A sub-agent's task Pay them." in words(await auditor.get("/runs"))


async def test_a_customer_is_shown_nothing_of_the_machinery(serve):
    async with (
        serve(agent(name="secret_agent"), agent(), model=ScriptedModel([fail(401)])) as client,
        visitors(client, CUSTOMER, AUDITOR) as (own, auditor),
    ):
        blocked, unknown = await start(client), await start(client, agent="typo")
        await blocked.result()
        with pytest.raises(Exception, match="secret_agent"):
            await unknown.result()
        for run, secret in ((blocked, "answered 401"), (unknown, "secret_agent")):
            theirs, audited = [
                (await w.get("/run", params={"id": run.id})).text for w in (own, auditor)
            ]
            for each in (secret, "temporal.example"):
                assert each in audited and each not in theirs


@pytest.mark.usefixtures("patient_pages")
async def test_an_operator_resumes_and_cancels_and_a_continued_run_invites_nothing(serve):
    script = [call("get_order", order_id="A1"), REFUND[0]]
    shop = Shop(review=Review(roles=["support"], quorum=2))
    async with (
        serve(shop.agent(), model=script) as client,
        visitors(client, OPERATOR, AUDITOR) as (web, auditor),
    ):
        await (run := await start(client, "Refund A1.", budget=Budget(steps=1))).result()
        page = await web.get("/run", params={"id": run.id})
        assert (
            "Resume it, for a fresh budget" in words(page)
            and "`after`" not in page.text.partition('id="timeline"')[0]
        )
        assert 'id="resume"' not in (await auditor.get(page.url)).text
        form = {"csrf": page.text.partition('name="csrf" value="')[2][:64]}
        resumed = client.run(
            (await web.post("/resume", params={"run": run.id}, data=form)).url.params["id"]
        )
        await resumed.approve((await review_of(resumed)).id, reviewer=COLLEAGUE)
        assert "Needs 1 more of 2" in words(await web.get("/run", params={"id": resumed.id}))
        page = await web.get(page.url)
        assert 'id="resume"' not in page.text and f"Continued in {resumed.id}" in words(page)
        await web.post(
            "/cancel", params={"run": resumed.id}, data=form | {"reason": "A duplicate."}
        )
        assert "By o1. A duplicate." in (await resumed.result()).stop.blocker
        said = words(await web.get("/conversation", params={"id": run.id}))
        assert all(
            each in said for each in ("Turn 2", "Refund A1.", "was resumed", "was cancelled")
        )


@pytest.mark.usefixtures("patient_pages")
async def test_a_write_that_a_later_run_has_undone_no_longer_looks_paid(serve):
    shop = Shop(undo=lambda order_id: None)
    async with serve(shop.agent(), model=REFUND) as client, visitors(client, AUDITOR) as [web]:
        review = await review_of(run := await start(client))
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
        undoing = await run.undo()
        await undoing.approve((await review_of(undoing)).id, reviewer=SUPPORT)
        await undoing.result()
        assert "and has been undone" in words(await opened(web, review))
        assert "Undone refund" in words(await web.get("/conversation", params={"id": run.id}))


async def test_a_search_says_nothing_of_the_runs_of_others(serve):
    shop = Shop(review=Review(reviewers=["named"]))
    people = User(id="u2"), User(id="r9", roles=["reviewer"]), User(id="named")
    async with (
        serve(shop.agent(), model=lambda _: REFUND[0]) as client,
        visitors(client, *people) as (*others, named),
    ):
        for _ in range(3):
            await review_of(await start(client, "My lawyer wants 80USD."))
        for web in others:
            assert (await web.get("/api/search?q=lawyer&limit=1")).json() == {
                "items": [],
                "cursor": None,
            }
        assert len((await named.get("/api/search?q=lawyer+80.00")).json()["items"]) == 3


@pytest.mark.server
async def test_a_second_view_reads_only_what_is_new(serve, monkeypatch):
    script = [*(call("get_order", order_id=f"C{n}") for n in range(2)), *REFUND]
    async with serve(Shop().agent(), model=script, history_events=12) as client:
        review = await review_of(run := await start(client))
        before = len((await internal.cached_run(client, run.id)).record.events)
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
        whole = await run.trace()
        monkeypatch.setattr(reader, "read", None)
        cached = await internal.cached_run(client, run.id)
        assert before < len(whole.events) and cached.record.events == whole.events


@pytest.mark.server
async def test_a_view_after_a_reset_shows_the_new_timeline(serve):
    def script(request):
        return "Done." if request.messages[-1]["role"] == "tool" else REFUND[0]

    async with serve(Shop().agent(), model=script) as client:
        review = await review_of(run := await start(client))
        point = await resting_point(client, run)
        await run.reject(review.id, reviewer=SUPPORT)
        await run.result()
        old = (await internal.cached_run(client, run.id)).execution
        await reset(client, run, *point)
        await run.wait()
        cached, whole = await internal.cached_run(client, run.id), await run.trace()
        assert cached.execution != old and cached.record.events[:8] == whole.events[:8]


async def test_the_inbox_counts_past_its_page_and_a_waiting_run_has_waited(serve, monkeypatch):
    monkeypatch.setattr("stepwell.console.pages.inbox_routes.PAGE_SIZE", 2)
    async with (
        serve(Shop(authorize=None).agent(), model=lambda _: REFUND[0]) as client,
        visitors(client, SUPPORT, CUSTOMER) as (web, own),
    ):
        for user in (CUSTOMER, CUSTOMER, SUPPORT, CUSTOMER):  # Nobody decides their own.
            await review_of(run := await start(client, user=user))
        first = await web.get("/")
        last = await web.get(first.url.join(link(first, "Next page")))
        assert [page.text.count('name="pick"') for page in (first, last)] == [2, 1]
        assert all("Waiting for you: 3" in words(page) for page in (first, last))
        assert "Waiting for you: 3 · 0 match" in words(await web.get("/?age=1h"))
        assert "Nothing is waiting" in words(await own.get("/"))

        class Later(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + timedelta(hours=5)

        monkeypatch.setattr("stepwell.console.pages.run_routes.datetime", Later)
        assert "Waited 5 hours" in words(await own.get("/run", params={"id": run.id}))
        assert "此链接已过期" in words(await own.get("/sign-in?code=old&lang=zh"))


def test_the_runtimes_refusals_are_translated_and_a_policys_words_are_not():
    t = language.Translator("zh")
    assert t.refusal("this review is closed: it was approved by r2") == "此审核已关闭：已由 r2 批准"
    assert t.refusal("the gate refused the edit: Too {much}.") == "修改未通过检查：Too {much}."


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(1)", " \t=1", "＝1", "a;=1", 'a;"=1', "a\n=1"]
)
def test_no_cell_can_act_as_a_formula(text):
    names = dict.fromkeys(
        ("run_id", "call", "tool", "key", "detail", "agent", "user_id", "tenant"), text
    )
    write = LoggedWrite(
        **names, at=datetime.now(UTC), outcome="made", approved_by=[text], arguments={"a": text}
    )
    sheet = writes_csv.of([write]).decode("utf-8-sig")
    for separator in ",;\t":
        rows = csv.reader(io.StringIO(sheet), delimiter=separator)
        assert not [cell for row in rows for cell in row if cell.lstrip()[:1] in set("=+-@＝")]
