"""Brings a callback to the run that waits for it, or puts it on record if that has ended."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python
from temporalio.client import Client

from stepwell.client.delivery import deliver
from stepwell.history import traces
from stepwell.history.recheck import signal_recheck
from stepwell.loop.reducer.apply import rebuild
from stepwell.loop.rules import callbacks as rules
from stepwell.masking import DEFAULT_KINDS, Masker
from stepwell.schemas import jobs, limits
from stepwell.schemas.callbacks import Arrival, Callback, CallbackVerdict, Resolution
from stepwell.schemas.calls import LateCommit, WriteRef
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.payloads import checked
from stepwell.schemas.reviews import Receipt
from stepwell.store import Store
from stepwell.store.callbacks import Callbacks, Waiter


def callback_of(ref: str | int, result: Any, error: str | None) -> Callback:
    """Raises ValueError. `result` is `...` if it was not given."""
    fields: dict[str, Any] = {"ref": ref, "error": error}
    if result is not ...:
        try:
            fields["result"] = to_jsonable_python(result)
        except ValueError:
            raise ValueError("result: must be what JSON can hold") from None
    return Callback.of(checked(Resolution, fields, limits.CALLBACK_BYTES))


async def resolve(
    temporal: Client, store: Store, callback: Callback, tenant: str | None
) -> Receipt:
    content = Masker(DEFAULT_KINDS).data({"result": callback.result, "error": callback.error})[0]
    masked, kept = (
        callback.model_copy(update=content),
        Callbacks(store.database, temporal.namespace),
    )
    found = await kept.receive(callback, masked, tenant)
    if isinstance(found, str):
        return rules.receipt(found)
    receipts = []
    for waiter in found:
        arrival = waiter.arrival(callback.digest, callback.failed)
        if waiter.outcome != callback.digest and not waiter.applied:
            await _deliver(
                temporal, waiter, waiter.arrival()
            )  # Its own delivery may have been cut off.
        receipt = await _deliver(temporal, waiter, arrival)
        if receipt is None or receipt.reason == rules.REASONS["late"]:
            verdict = await _after_the_call(temporal, store, waiter, arrival)
            if verdict != "repeat" and receipt is None:
                await kept.came_after_end(waiter.run_id, masked, verdict)
            receipt = receipt or rules.receipt(verdict)
        receipts.append(receipt.model_copy(update={"run_id": waiter.run_id}))
    return max(receipts, key=lambda each: (each.applied, each.queued))


async def _deliver(temporal: Client, waiter: Waiter, arrival: Arrival) -> Receipt | None:
    handle = temporal.get_workflow_handle(waiter.run_id)
    return await deliver(handle, jobs.STORED_CALLBACK, jobs.STORED_CALLBACK, arrival)


async def _after_the_call(
    temporal: Client, store: Store, waiter: Waiter, arrival: Arrival
) -> CallbackVerdict:
    """The first callback still settles the write's reservation, and shows as a late commit."""
    if waiter.outcome != arrival.digest:
        return "conflict"
    if waiter.applied:
        return "repeat"
    run, write = None, waiter.pending.write
    with suppress(RunNotFound):
        run = rebuild((await traces.find(temporal, lambda: store, waiter.run_id)).events)
    if run and rules.judge(run, arrival).verdict == "conflict":
        return "conflict"
    made = write and run and any(action.key == write.key for action in run.ledger.actions)
    if write is None or made or arrival.inconclusive:
        return "late"
    if not arrival.failed:
        fields = {name: getattr(write, name) for name in WriteRef.model_fields}
        await store.record_late(LateCommit(**fields, attempt=1, result=rules.REPORTED))
    if held := write.reservation:
        rows, now = store.reservations, datetime.now(UTC)
        for run_id in await (rows.free(held) if arrival.failed else rows.made(held, None, now)):
            await signal_recheck(temporal, run_id)
    return "late"
