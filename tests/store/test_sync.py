"""The store behind real runs, on a real Temporal server."""

import uuid
from contextlib import suppress
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError

from stepwell import Budget, Review, User, tool
from stepwell.client import Client
from stepwell.history import reader, store_sync
from stepwell.store import Store, Writer
from stepwell.testing import call
from tests.helpers import (
    COLLEAGUE,
    SUPPORT,
    Shop,
    agent,
    at_rest,
    eventually,
    finish,
    handle_of,
    review_of,
    seen,
    start,
)
from tests.store.stories import Story, dump, sql, status, tell, until

pytestmark = pytest.mark.server

LOOK = call("get_order", order_id="A1")
REFUND = call("refund", order_id="A1", amount=30)


@pytest.fixture
def reads(monkeypatch):
    """The ids of the runs whose histories the store's repairs have read."""
    asked, repair = [], store_sync.repair

    async def counted(temporal, store, run_id):
        asked.append(run_id)
        return await repair(temporal, store, run_id)

    monkeypatch.setattr(store_sync, "repair", counted)
    monkeypatch.setattr(store_sync, "QUIET", timedelta(0))
    return asked


async def listed(client, count, which="ExecutionStatus != 'ContinuedAsNew'"):
    """Temporal's lists lag behind its histories."""

    async def counted():
        query = f"TaskQueue = '{client.task_queue}' AND {which}"
        return (await client.temporal.count_workflows(query)).count

    await until(counted, count)


async def caught_up(store, run):
    async def same():
        return await store.events(run.id) == (await run.trace()).events

    await until(same)


async def sweep(client, store, full=False):
    report = await store_sync.sync(client.temporal, store, task_queue=client.task_queue, full=full)
    assert report.failed == {}
    return report


async def test_a_rebuilt_store_equals_the_original(serve, store, url, spare):
    shop = Shop(review=Review(roles=["support"], quorum=2))
    script = [LOOK, REFUND, "Done.", LOOK, REFUND]
    async with serve(shop.agent(), model=script, database_url=url, history_events=20) as client:
        done = await start(client)
        review = await review_of(done)
        for reviewer in (SUPPORT, COLLEAGUE):
            await done.approve(review.id, reviewer=reviewer)
        await done.result()
        waiting = await start(client, after=done.id)
        await waiting.approve((await review_of(waiting)).id, reviewer=SUPPORT)
        await until(lambda: sql(store, "SELECT count(*) FROM events WHERE reviewer = 'r1'"), [(2,)])
        await at_rest(client, waiting.id)  # It may yet continue as new, which is one more event.
        await caught_up(store, waiting)
    await listed(client, 2)
    assert (await sweep(client, spare, full=True)).repaired == 2
    original = await dump(store)
    assert original == await dump(spare)
    assert {row["status"] for row in original["runs"]} == {"completed", "waiting"}
    assert "continued" in {row["type"] for row in original["events"]}
    assert (await sweep(client, store, full=True)).repaired == 0


async def test_the_inbox_needs_no_worker(serve, store, url):
    async with serve(Shop().agent(), model=[REFUND], database_url=url) as client:
        review = await review_of(await start(client))
        await until(lambda: status(store, review.run_id), "waiting")
    async with Client(client.temporal, database_url=url) as alone:
        [entry] = (await alone.reviews(roles=["support"])).items
        [run] = (await alone.runs(tool="refund")).items
    assert (entry.review, entry.agent, entry.user_id) == (review, "a", "u1")
    assert run.run_id == review.run_id


async def test_the_sweep_closes_a_terminated_run_and_finds_a_refused_one(serve, store, url):
    options = {"model": [REFUND], "database_url": url, "sweep_interval": 0.1}
    async with serve(Shop().agent(), **options) as client:
        run = await start(client)
        await until(lambda: status(store, run.id), "waiting")
        await handle_of(client, run).terminate(reason="a mistake")
        with suppress(WorkflowFailureError):
            await client.temporal.execute_workflow(
                "AgentRun", [7], id=client.task_queue, task_queue=client.task_queue
            )
        await until(lambda: status(store, run.id), "terminated")
        await until(lambda: status(store, client.task_queue), "failed")
    assert (await store.run(run.id)).error == "a mistake"
    assert "malformed" in (await store.run(client.task_queue)).error
    assert (await store.reviews()).items == []


async def test_a_sweep_reads_only_the_histories_that_have_changed(serve, spare, reads):
    shop = Shop(review=Review(roles=["support"], quorum=2))
    async with serve(shop.agent(), model=["Done.", REFUND, REFUND]) as client:
        await finish(client)
        idle, busy = await start(client), await start(client)
        await review_of(idle)
        review = await review_of(busy)
        for run in (idle, busy):  # A history still grows while its review is being recorded.
            await at_rest(client, run.id)
        await listed(client, 3)

        async def reads_nothing():
            reads.clear()
            return (await sweep(client, spare)).seen == 3 and not reads

        await until(reads_nothing)
        assert len((await spare.runs()).items) == 3
        await busy.approve(review.id, reviewer=SUPPORT)  # Still waiting: no list shows this.

        async def approvals():
            await sweep(client, spare)
            return sum(len(each.review.approvals) for each in (await spare.reviews()).items)

        await until(approvals, 1)
    assert set(reads) == {busy.id}


async def test_a_live_row_with_no_workflow_is_closed_in_its_own_namespace_only(serve, spare):
    ours, theirs = Story(uuid.uuid4().hex).review(), Story(uuid.uuid4().hex).review()
    theirs.events[0].origin = "another/1"
    await tell(spare, ours, theirs)
    async with serve(agent(), model=[]) as client:
        assert (await sweep(client, spare)).repaired == 1
    assert (await spare.run(ours.run_id)).error == store_sync.GONE
    assert [each.review.run_id for each in (await spare.reviews()).items] == [theirs.run_id]


async def test_one_unreadable_history_does_not_end_a_sync(serve, spare, monkeypatch):
    async with serve(agent(), model=["One.", "Two."]) as client:
        (_, good), (_, bad) = await finish(client), await finish(client)
    await listed(client, 2, "ExecutionStatus = 'Completed'")
    read = reader.read

    async def flaky(temporal, run_id):
        return await read(temporal, run_id) if run_id == good.run_id else 1 / 0

    monkeypatch.setattr(reader, "read", flaky)
    report = await store_sync.sync(client.temporal, spare, task_queue=client.task_queue)
    assert (report.repaired, list(report.failed)) == (1, [bad.run_id])


async def test_runs_go_on_while_the_database_is_down(serve, postgres):
    url, shop = postgres.new_database(), Shop()
    async with Store(url) as store:
        await store.upgrade()
        postgres.stop()
        async with serve(shop.agent(), model=["Lost."], database_url=url) as first:
            _, lost = await finish(first)
        options = {"database_url": url, "task_queue": first.task_queue, "sweep_interval": 0.2}
        async with serve(shop.agent(), model=[LOOK, REFUND, "Done."], **options) as client:
            run = await start(client)
            await run.approve((await review_of(run)).id, reviewer=SUPPORT)
            assert (await run.result()).answer == "Done."
            postgres.start()
            await caught_up(store, run)
            await caught_up(store, client.run(lost.run_id))


async def test_eviction_and_replay_repeat_no_row(serve, store, url):
    options = {"model": [LOOK, REFUND, "Done."], "database_url": url, "cached_runs": 0}
    async with serve(Shop().agent(), **options) as client:
        run = await start(client)
        await run.approve((await review_of(run)).id, reviewer=SUPPORT)
        await run.result()
        await caught_up(store, run)
        trace = await run.trace()
    assert await sql(store, "SELECT count(*) FROM events") == [(len(trace.events),)]
    assert await sql(store, "SELECT closure FROM reviews") == [("approved",)]
    assert await sql(store, "SELECT steps, actions FROM runs") == [(3, 1)]


async def test_events_that_a_worker_lost_are_fetched(serve, store, url, monkeypatch):
    offer = Writer.offer

    def lossy(self, run_id, events):
        offer(self, run_id, [event for event in events if event.seq != 2])

    monkeypatch.setattr(Writer, "offer", lossy)
    async with serve(Shop().agent(), model=[LOOK, REFUND], database_url=url) as client:
        run = await start(client)
        await until(lambda: status(store, run.id), "waiting")
        await caught_up(store, run)


async def test_after_a_reset_both_decisions_are_on_record(serve, store, url):
    async with serve(Shop().agent(), model=[REFUND, "No.", "Yes."], database_url=url) as client:
        run = await start(client)
        review = await review_of(run)
        items = (await handle_of(client, run).fetch_history()).events
        tasks = [e for e in items if e.HasField("workflow_task_completed_event_attributes")]
        await run.reject(review.id, reviewer=SUPPORT)
        await run.result()
        await caught_up(store, run)
        await client.temporal.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=client.temporal.namespace,
                workflow_execution=WorkflowExecution(workflow_id=run.id),
                workflow_task_finish_event_id=tasks[-1].event_id,
                reset_reapply_exclude_types=[
                    "RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL",
                    "RESET_REAPPLY_EXCLUDE_TYPE_UPDATE",
                ],
                request_id=uuid.uuid4().hex,
            )
        )
        await run.respond((await review_of(run)).id, reviewer=COLLEAGUE, message="Paid by hand.")
        assert (await run.result()).answer == "Yes."
        await caught_up(store, run)
    query = "SELECT superseded > 0, verdict FROM events WHERE type = 'decision_judged' ORDER BY 1"
    assert await sql(store, query) == [(False, "respond"), (True, "reject")]


async def test_what_was_purged_stays_gone_after_a_sync(serve, store, url):
    async with serve(agent(), model=["One.", "Two."], database_url=url) as client:
        _, purged = await finish(client)
        _, kept = await finish(client, user=User(id="u2"))
    await listed(client, 2, "ExecutionStatus = 'Completed'")
    assert (await store.purge(user="u1")).purged == 1
    for full in (True, False):
        assert (await sweep(client, store, full)).repaired == 0
    assert not await store_sync.repair(client.temporal, store, purged.run_id)
    assert await sql(store, "SELECT DISTINCT run_id FROM events") == [(kept.run_id,)]


async def test_a_long_run_only_appends(serve, store, url):
    @tool(risk="read")
    async def page(number: int) -> str:
        """Read a page."""
        return f"Page {number}."

    script = [*(call("page", number=number) for number in range(100, 160)), "Done."]
    reader = agent(page, budget=Budget(steps=100))
    async with serve(reader, model=script, database_url=url, history_events=300) as client:
        run = await start(client)
        early = await eventually(lambda: sql(store, "SELECT * FROM events ORDER BY seq"))
        assert (await run.result()).status == "completed"
        await caught_up(store, run)
    assert (await sql(store, "SELECT * FROM events ORDER BY seq"))[: len(early)] == early
    sizes = dict(await sql(store, "SELECT step, sum(length(body)) FROM events GROUP BY step"))
    assert sizes[60] < sizes[10] * 1.5


async def test_nul_and_lone_surrogates_reach_the_store(serve, store, url):
    @tool(risk="read")
    async def odd() -> str:
        """Read something odd."""
        return "nul \x00 half \ud83d 退款"

    async with serve(agent(odd), model=[call("odd"), "Done \x00."], database_url=url) as client:
        run = await start(client, "Go \x00.")
        assert (await run.result()).status == "completed"
        await caught_up(store, run)
    [seen] = await store.observations([run.id], containing="退款")
    assert seen.text == "nul \ufffd half \ufffd 退款"


async def test_a_store_that_goes_down_as_a_write_returns_neither_repeats_nor_hides_it(
    serve, postgres, monkeypatch
):
    monkeypatch.setattr("stepwell.activities.tools.results.STORE_PAUSES", (0,))
    url, paid = postgres.new_database(), []

    @tool(risk="write")
    def pay() -> str:
        """Pay, and return a receipt that is too long for history."""
        paid.append(1)
        postgres.stop()
        return "Paid. " * 20_000

    async with Store(url) as store:
        await store.upgrade()
        async with serve(agent(pay), model=[call("pay"), "Done."], database_url=url) as client:
            try:
                result, trace = await finish(client)
            finally:
                postgres.start()
            await caught_up(store, client.run(trace.run_id))
            assert (await store.run(trace.run_id)).actions == 1
    assert (paid, [action.confirmed_by for action in result.actions]) == ([1], ["tool"])
    assert "the store is down" in seen(trace)[0].note


async def test_with_every_worker_down_a_sync_finds_a_review_that_died_with_its_worker(
    serve, store, url, monkeypatch
):
    def offer(self, run_id, events, offer=Writer.offer):
        offer(self, run_id, [event for event in events if event.type != "review_opened"])

    async def no_sweep(*_):
        """The one that a worker makes as it starts could come late enough to find the review."""

    monkeypatch.setattr(Writer, "offer", offer)
    monkeypatch.setattr(store_sync, "sweep_forever", no_sweep)
    async with serve(Shop().agent(), model=[REFUND], database_url=url) as client:
        review = await review_of(await start(client))
    assert (await store.reviews()).items == []
    await sweep(client, store, full=True)
    assert [entry.review for entry in (await store.reviews()).items] == [review]
