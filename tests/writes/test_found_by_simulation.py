"""Orders of events that `make simulate` and `make chaos` found, most played on a real server."""

from types import SimpleNamespace
from unittest.mock import patch

import pytest

from stepwell import ToolError
from stepwell.activities.tools import execute
from stepwell.activities.versions import too_old
from stepwell.loop.reducer import writes
from stepwell.schemas.events import WriteCleared
from stepwell.schemas.reservations import Reservation
from tests.helpers import Shop, events, eventually, start
from tests.reviews.kit import (
    REFUND,
    Held,
    executions,
    reset,
    reset_to_before,
)
from tests.writes.kit import keyed, waits_for

pytestmark = pytest.mark.server


async def test_a_no_from_reconcile_frees_no_key_while_an_attempt_from_before_a_reset_runs(serve):
    held, asked = Held(), []

    async def gateway(ctx, commit):
        if ctx.attempt == 1 or held.entered.is_set():
            raise ConnectionError
        await held(ctx, commit)

    def look_up():
        asked.append(happened := bool(shop.refunds))
        return happened

    options = {"idempotent": True, "attempts": 2, "timeout": 3, "reconcile": look_up}
    shop = keyed(risk="write", gateway=gateway, **options)
    async with serve(shop.agent(), model=[REFUND, "Done."]) as client:
        run = await start(client)
        await held.entered.wait()
        await reset_to_before(client, run, "tool:refund", 1)
        await eventually(lambda: asked)
        held.go.set()
        result = await run.result()
        assert not events(await run.trace(), "write_cleared")
    assert len(result.actions) == len(shop.refunds) == 1


async def test_a_write_that_failed_before_a_reset_is_not_taken_for_its_second_try(serve):
    held = Held()

    async def gateway(ctx, commit):
        if held.entered.is_set():
            return commit()
        await held(ctx, lambda: None)
        raise ToolError("The gateway refused.")

    shop = keyed(risk="write", gateway=gateway)
    async with serve(shop.agent(), model=[REFUND, REFUND, "Done."]) as client:
        run = await start(client)
        await held.entered.wait()
        await reset_to_before(client, run, "stepwell.model")
        await waits_for(run, "key")
        held.go.set()
        result = await run.result()
    assert len(result.actions) == len(shop.refunds) == 1


async def test_a_run_that_continues_as_new_straight_after_a_reset_still_looks_back(serve):
    shop, replies = Shop(risk="write"), [REFUND]

    def script(request):
        if not request.body.get("tools"):
            return '{"goal": "Refund."}'
        return replies.pop(0) if replies else "Done."

    async with serve(shop.agent(intake=True), model=script, history_events=1) as client:
        run = await start(client)
        await run.result()
        await reset(client, run, next(iter(await executions(client, run))), 4)
        result = await run.result()
    assert [action.key for action in result.actions] == shop.keys != []


async def test_an_attempt_that_no_worker_began_clears_no_write_from_before_a_reset(
    serve, monkeypatch
):
    held, refused = Held(), []

    async def refuse(*given):
        refused.append(given)
        raise too_old("something")

    shop = keyed(risk="write", gateway=held)
    async with serve(shop.agent(), model=[REFUND]) as client:
        run = await start(client)
        await held.entered.wait()
        monkeypatch.setattr(execute, "call", refuse)
        await reset_to_before(client, run, "tool:refund")
        await eventually(lambda: refused)
        await run.cancel()
        result = await run.result()
        held.go.set()
        await eventually(lambda: shop.refunds)
    assert [write.key for write in result.unsettled] == shop.keys


@pytest.mark.parametrize(("holder", "kept"), [("other arguments", True), ("the call's own", False)])
def test_clearing_a_call_keeps_another_write_with_its_key_from_before_a_reset(holder, kept):
    """With `key=`, writes with other arguments have the same idempotency key."""
    own, earlier = (
        Reservation(id="row", generation=1, holder=each) for each in ("the call's own", holder)
    )
    call = SimpleNamespace(key="key", reservation=own, phase="doubt", doubt=None)
    undone = SimpleNamespace(
        unsettled=[SimpleNamespace(key="key", reservation=earlier)], undone=None
    )
    ledger = SimpleNamespace(unsettled=[], before_reset=undone)
    run = SimpleNamespace(ledger=ledger, open_call=lambda call_id: call)
    with patch.object(writes, "move_to"):
        writes.on_cleared(run, WriteCleared(call="c1", key="key", reason="It never began."))
    assert bool(undone.unsettled) == kept
