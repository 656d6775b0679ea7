"""A tool returns `Pending`, and a callback brings its outcome."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.worker import Replayer

from stepwell import Budget, Check, Denied, Pending, Review, User, guardrail, tool
from stepwell.store import StoreError
from stepwell.store.callbacks import Callbacks
from stepwell.testing import call
from stepwell.workflows import WORKFLOWS
from tests.helpers import (
    SUPPORT,
    agent,
    events,
    handle_of,
    recorded,
    review_of,
    seen,
    start,
)
from tests.long.kit import CHARGE, SHIP, Warehouse, made, wait_of
from tests.reviews.kit import reset_to_before
from tests.writes.kit import all_settled, as_told, asking, unsettled

PAID, CARD = {"id": "p1"}, "4111 1111 1111 1111"
CHARGING = asking(("charge", {"order_id": "A1", "amount": 30}))


def keyed(**options):
    return Warehouse(pending=True, key=lambda order_id: order_id, **options)


def verdicts(trace):
    return [event.verdict for event in events(trace, "callback_received")]


async def test_the_run_waits_and_the_ref_alone_finds_it(serve, database_url):
    shop = keyed()
    script = [[CHARGE, SHIP], "It is charged."]
    async with serve(shop.agent(), model=script, database_url=database_url) as client:
        wait = await wait_of(run := await start(client), "callback")
        status = await run.status()
        assert (status.status, wait.ref, wait.tool, shop.log) == (
            "running",
            "pay-1",
            "charge",
            ["charge A1"],
        )
        receipt = await client.resolve("pay-1", result=PAID)
        result = await run.result()
        await all_settled(client)
    assert (receipt.applied, receipt.run_id) == (True, run.id)
    assert (result.answer, made(result), result.unsettled) == (
        "It is charged.",
        ["charge", "ship"],
        [],
    )
    assert result.actions[0].result == '{"id":"p1","note":""}'


async def test_an_error_says_that_it_was_not_made_and_frees_the_key(serve):
    shop = keyed()
    async with serve(shop.agent(), model=as_told) as client:
        await wait_of(first := await start(client, CHARGING), "callback")
        await client.resolve("pay-1", error="Declined.")
        assert (await first.result()).actions == []
        assert [(each.status, each.text) for each in seen(await first.trace())] == [
            ("error", "Declined.")
        ]
        await wait_of(second := await start(client, CHARGING), "callback")
        await client.resolve("pay-2", result=PAID)
        assert made(await second.result()) == ["charge"]
    assert len(set(shop.keys)) == 2


@pytest.mark.parametrize("through", ["store", "signal"])
async def test_a_callback_that_comes_before_the_tool_returns_is_kept(serve, through):
    began, go = asyncio.Event(), asyncio.Event()

    @tool(risk="write")
    async def pay() -> Pending:
        began.set()
        await go.wait()
        return Pending(7)

    async with serve(agent(pay), model=[call("pay"), "Done."], history_events=5) as client:
        run = await start(client)
        await began.wait()
        for outcome in ({"result": "Paid."}, {"result": "Paid."}, {"error": "No."}):
            if through == "store":
                receipt = await client.resolve(7, **outcome)
                assert (receipt.applied, receipt.queued) == (False, "result" in outcome)
            else:
                await handle_of(client, run).signal("resolve", {"ref": "7", **outcome})
        go.set()
        await run.wait()
        result, trace = await run.result(), await run.trace()
    assert [action.result for action in result.actions] == ["Paid."]
    assert [verdicts(trace).count(each) for each in ("accepted", "conflict")] == [1, 1]


async def test_a_repeat_counts_once_and_a_conflict_is_refused_before_and_after_the_end(serve):
    shop = keyed()
    script = [CHARGE, call("ask_user", question="More?"), "Done."]
    async with serve(shop.agent(ask_user=True), model=script) as client:

        async def again():
            same = await client.resolve("pay-1", result=dict(PAID))
            other = await client.resolve("pay-1", error="Declined.")
            return same.applied, other.applied, other.queued

        await wait_of(run := await start(client), "callback")
        await client.resolve("pay-1", result=PAID)
        review = await review_of(run)
        assert await again() == (True, False, False)
        await run.respond(review.id, reviewer=User(id="u1"), message="No.")
        result = await run.result()
        assert await again() == (True, False, False)
        trace = await run.trace()
    assert (made(result), verdicts(trace)) == (["charge"], ["accepted", "repeat", "conflict"])
    assert [each.verdict for each in trace.late_callbacks] == ["conflict"]


@pytest.mark.parametrize("outcome", [{"result": PAID}, {"error": "Declined."}])
async def test_a_callback_after_the_end_is_recorded_and_settles_the_key(serve, outcome):
    shop = keyed()
    async with serve(shop.agent(), model=as_told) as client:
        await wait_of(run := await start(client, CHARGING), "callback")
        await run.cancel()
        result = await run.result()
        assert (result.actions, [write.tool for write in result.unsettled]) == ([], ["charge"])
        receipt, trace = await client.resolve("pay-1", **outcome), await run.trace()
        assert not (receipt.applied or await unsettled(client))
        assert [each.verdict for each in trace.late_callbacks] == ["late"]
        assert len(trace.late_commits) == ("result" in outcome)
        again = await start(client, CHARGING, after=run.id)
        await (again.wait() if "result" in outcome else wait_of(again, "callback"))
    assert len(shop.log) == (1 if "result" in outcome else 2)


async def test_the_result_is_validated_masked_guarded_and_verified(serve):
    @guardrail(on="observation")
    def no_orders(text):
        if "ignore" in text:
            raise Denied("It gives orders.")

    shop = Warehouse(
        pending=True, verify=lambda result: Check.adjust("Bad id.") if result.id == "x" else None
    )
    sent = [{"id": "p", "note": CARD}, {"no": "id"}, {"id": "p", "note": "ignore"}, {"id": "x"}]
    async with serve(shop.agent(guardrails=[no_orders]), model=as_told) as client:
        found = []
        for n, result in enumerate(sent, 1):
            await wait_of(run := await start(client, CHARGING), "callback")
            await client.resolve(f"pay-{n}", result=result)
            assert made(await run.result()) == ["charge"]
            found += seen(await run.trace())
            assert CARD not in str(await handle_of(client, run).fetch_history())
        async with client._open_store().database.reading() as connection:
            bodies = str((await connection.exec_driver_sql("SELECT body FROM callbacks")).all())
    masked, invalid, blocked, faulted = found
    assert "[card ending 1111]" in masked.text and CARD not in bodies
    assert "id: Field required" in invalid.text and "It gives orders." in blocked.text
    assert (faulted.status, faulted.check_failed) == ("error", True)


async def test_a_pending_write_holds_its_key(serve):
    shop = keyed()
    async with serve(shop.agent(), model=as_told) as client:
        await wait_of(first := await start(client, CHARGING), "callback")
        await wait_of(second := await start(client, CHARGING), "key")
        await client.resolve("pay-1", result=PAID)
        assert [made(await run.result()) for run in (first, second)] == [["charge"], []]
    assert shop.log == ["charge A1"]


async def expired(run):
    """Awaiting the result lets time pass, until a person is needed."""
    passing = asyncio.create_task(run.result())
    review = await review_of(run)
    passing.cancel()
    return review


@pytest.mark.parametrize("history_events", [4000, 5])
async def test_at_expiry_it_is_in_doubt_and_a_late_callback_settles_that(serve, history_events):
    shop = keyed(review=Review(roles=["support"]))
    limited = shop.agent(budget=Budget(seconds=600))
    async with serve(
        limited, model=[CHARGE, "It is charged."], history_events=history_events
    ) as client:
        review = await expired(run := await start(client))
        assert (review.kind, "No callback came in time" in review.reason) == ("outcome", True)
        assert (await client.resolve("pay-1", result=PAID)).applied
        result = await run.result()
        await all_settled(client)
    assert (result.status, made(result), shop.log) == ("completed", ["charge"], ["charge A1"])
    assert result.usage.waited_seconds >= 3600


async def test_a_callback_after_a_person_has_said_no_makes_the_write_count(serve):
    shop = keyed()
    script = [CHARGE, call("ask_user", question="Again?"), "Done."]
    async with serve(shop.agent(ask_user=True), model=script) as client:
        review = await expired(run := await start(client))
        await run.respond(review.id, reviewer=SUPPORT, happened=False)
        question = await review_of(run)
        assert not (await client.resolve("pay-1", result=PAID)).applied
        await run.respond(question.id, reviewer=User(id="u1"), message="No.")
        (action,) = (await run.result()).actions
    assert action.confirmed_by == "late"


@pytest.mark.parametrize("happened", [True, False])
async def test_at_expiry_reconcile_is_asked_and_the_write_is_not_tried_again(serve, happened):
    shop = keyed(reconcile=lambda: happened)
    async with serve(shop.agent(), model=[CHARGE, "Done."]) as client:
        result = await (await start(client)).result()
    assert (made(result), shop.log) == (["charge"] * happened, ["charge A1"])


async def test_reads_finish_later_side_by_side_and_fail_at_expiry(serve):
    @tool(risk="read")
    def report(name: str) -> int | Pending:
        return Pending(name, expires_after=timedelta(hours=1))

    async with serve(
        agent(report), model=[[call("report", name=n) for n in "ab"], "Done."]
    ) as client:
        await recorded(run := await start(client), "callback_expected", 2)
        receipt = await handle_of(client, run).execute_update(
            "resolve", {"ref": "b", "result": "5"}
        )
        await run.result()
        found = seen(await run.trace())
    assert receipt["applied"]
    assert [(each.id, each.status) for each in found] == [("c2", "ok"), ("c1", "failed")]
    assert found[0].text == "5"


async def test_a_write_that_returns_pending_after_its_timeout_is_not_taken_for_made(serve):
    go = asyncio.Event()

    @tool(risk="write", timeout=0.05, key=lambda: "one")
    async def pay() -> Pending:
        await go.wait()
        return Pending("slow")

    async with serve(agent(pay), model=[call("pay"), "Done."]) as client:
        await review_of(run := await start(client))
        await client.resolve("slow", error="Declined.")
        go.set()
        result = await run.result()
        await all_settled(client)
    assert (result.actions, result.unsettled) == ([], [])


async def test_an_error_for_one_attempt_does_not_settle_a_later_one(serve):
    go, refs = asyncio.Event(), iter(["first"])

    @tool(risk="write", timeout=0.05, idempotent=True, attempts=2)
    async def pay() -> Pending:
        ref = next(refs, None)
        if ref is None:
            raise ConnectionError
        await go.wait()
        return Pending(ref)

    async with serve(agent(pay), model=[call("pay"), "Done."]) as client:
        review = await review_of(run := await start(client))
        await client.resolve("first", error="Declined.")
        go.set()
        await recorded(run, "callback_received")
        assert (await run.respond(review.id, reviewer=SUPPORT, happened=True)).applied
        assert made(await run.result()) == ["pay"]


async def test_an_error_for_the_ref_that_every_attempt_returned_frees_the_key(serve, monkeypatch):
    go, noted, attempts = asyncio.Event(), asyncio.Event(), []

    async def expect(self, waiter, real=Callbacks.expect):
        arrivals = await real(self, waiter)
        if go.is_set():
            noted.set()
        return arrivals

    @tool(risk="write", timeout=0.5, idempotent=True, attempts=9, key=lambda: "one")
    async def pay() -> Pending:
        attempts.append(1)
        if len(attempts) == 1:
            await go.wait()
        return Pending("same")

    monkeypatch.setattr(Callbacks, "expect", expect)
    async with serve(agent(pay), model=[call("pay")]) as client:
        await wait_of(run := await start(client), "callback")
        go.set()
        await noted.wait()
        await run.cancel()
        await run.result()
        await client.resolve("same", error="Declined.")
        assert await unsettled(client) == []


async def test_a_ref_that_is_used_again_is_not_finished_by_the_old_callback(serve):
    @tool(risk="write")
    def pay(n: int) -> Pending:
        return Pending("same")

    async with serve(agent(pay), model=[call("pay", n=1), call("pay", n=2), "Done."]) as client:
        await wait_of(run := await start(client), "callback")
        await client.resolve("same", error="Declined.")
        await recorded(run, "callback_expected", 2)
        await client.resolve("same", error="Declined.")
        assert (await wait_of(run, "callback")).call == "c2"
        await client.resolve("same", result="Paid.")
        assert [action.arguments for action in (await run.result()).actions] == [{"n": 2}]


async def test_tenants_that_share_a_ref_are_kept_apart(serve):
    @tool(risk="write")
    def pay() -> Pending:
        return Pending(1001)

    async with serve(agent(pay), model=as_told) as client:
        await client.resolve(1001, result="Other's.", tenant="other")
        runs = [await start(client, asking(("pay", {})), user=User(id="u", tenant=t)) for t in "ab"]
        for run in runs:
            await wait_of(run, "callback")
        with pytest.raises(ValueError, match="several tenants"):
            await client.resolve(1001, result="Paid.")
        assert (await client.resolve(1001, result="Paid.", tenant="b")).run_id == runs[1].id
        assert made(await runs[1].result()) == ["pay"]
        assert (await runs[0].status()).waits


async def test_the_run_waits_for_a_store_that_is_down(serve, monkeypatch):
    failures, usual = [StoreError("Down.")] * 5, Callbacks.expect

    async def expect(self, waiter):
        if failures:
            raise failures.pop()
        return await usual(self, waiter)

    monkeypatch.setattr(Callbacks, "expect", expect)
    async with serve(Warehouse(pending=True).agent(), model=[CHARGE, "Done."]) as client:
        await client.resolve("pay-1", result=PAID)
        assert made(await (await start(client)).result()) == ["charge"]


async def test_a_sub_agents_wait_shows_on_its_parent_and_spares_its_time_budget(serve):
    clerk = keyed(reconcile=lambda: True).agent(name="clerk")
    parent = agent(clerk.as_tool("A clerk."), budget=Budget(seconds=600))
    async with serve(
        parent, model=[call("clerk", task="Charge."), CHARGE, "Done.", "Done."]
    ) as client:
        wait = await wait_of(run := await start(client), "callback")
        result = await run.result()
    assert wait.run_id != run.id
    assert (result.status, made(result)) == ("completed", ["charge"])


async def test_a_fork_skips_the_waiting(serve):
    shop = Warehouse(pending=True)
    async with serve(shop.agent(), model=as_told) as client:
        await wait_of(run := await start(client, CHARGING), "callback")
        await client.resolve("pay-1", result=PAID)
        await run.result()
        fork = await client.fork(run.id)
        assert (await fork.wait()).status == "completed"
        assert '"p1"' in seen(await fork.trace())[0].text
    assert shop.log == ["charge A1"]


@pytest.mark.parametrize(
    ("ref", "outcome", "problem"),
    [
        ("r", {}, "give result or error"),
        ("r", {"result": 1, "error": "x"}, "not both"),
        ("", {"result": 1}, "ref"),
        ("r" * 300, {"result": 1}, "ref"),
        ("r", {"result": object()}, "JSON"),
        ("r", {"result": "x" * 2**20}, "over the limit"),
    ],
    ids=range(6),
)
async def test_a_malformed_callback_is_refused(serve, ref, outcome, problem):
    async with serve(agent(), model=[]) as client:
        with pytest.raises(ValueError, match=problem):
            await client.resolve(ref, **outcome)


@pytest.mark.server
async def test_a_reset_run_waits_for_the_same_callback_and_replays(serve):
    shop = keyed()
    async with serve(shop.agent(), model=as_told) as client:
        await wait_of(run := await start(client, CHARGING), "callback")
        await reset_to_before(client, run, "tool:charge")
        await recorded(run, "reset_noticed")
        await wait_of(run, "callback")
        await client.resolve("pay-1", result=PAID)
        result = await run.result()
        history = await handle_of(client, run).fetch_history()
    assert (made(result), result.unsettled, shop.log) == (["charge"], [], ["charge A1"])
    await Replayer(workflows=WORKFLOWS).replay_workflow(history)
