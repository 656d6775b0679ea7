"""Holds each run against the gateway's ledger, and the store against the histories."""

import asyncio
from collections.abc import Iterator, Sequence

from benchmarks.chaos.people import People
from benchmarks.chaos.world import ASKED, EDITED, TRIES, Order
from stepwell.client import Client
from stepwell.schemas.events import DecisionJudged, ReviewClosed, WriteCleared
from stepwell.schemas.trace import Trace
from stepwell.store import Store
from stepwell.worker.replay import replay_run

SWEEPS_SECONDS = 90
LAST_EVENTS = 8


def wrong_with(order: Order, trace: Trace, people: People) -> Iterator[str]:
    paid = people.gateway.ledger.get(order.id, [])
    allowed = {"approve": ASKED, "edit": EDITED}.get(order.decision)
    if len(paid) > 1:
        yield f"duplicate write: paid {paid}"
    if any(amount != allowed for amount in paid):
        yield f"unapproved write: paid {paid} on {order.decision}"
    if (result := trace.result) is None or not (
        result.status == "completed" or _gave_up(order, trace)
    ):
        yield f"stuck run: {trace.status}, {_last_words(trace)}"
        return
    if order.id in people.given_up_on:
        yield "stuck run: it ended only after its time was up"
        return
    judged = {e.decision.decision_id for e in trace.events if isinstance(e, DecisionJudged)}
    closed = any(isinstance(event, ReviewClosed) for event in trace.events)
    tried = paid or not allowed or any(isinstance(event, WriteCleared) for event in trace.events)
    if not (closed and tried) or set(people.sent[order.id]) - judged:
        yield "lost decision"
    if order.id in people.late_applied:
        yield "late decision applied"
    if [action.arguments["amount"] for action in result.actions] != paid or result.unsettled:
        yield f"untrue result: {len(result.actions)} actions, paid {paid}"


def _gave_up(order: Order, trace: Trace) -> bool:
    """A run is right to stop for an operator once each of the model's tries has failed."""
    failed = {event.call for event in trace.events if isinstance(event, WriteCleared)}
    stopped = trace.result is not None and trace.result.stop.reason == "repeated_failure"
    return stopped and order.decision != "reject" and len(failed) >= TRIES


def _last_words(trace: Trace) -> str:
    """The servers are gone by the time anyone reads the verdict."""
    last = (event.model_dump_json(exclude_none=True) for event in trace.events[-LAST_EVENTS:])
    return "after:\n  " + "\n  ".join(last)


async def not_replaying(client: Client, orders: Sequence[Order]) -> list[str]:
    replays = [(order.id, await replay_run(client, order.id)) for order in orders]
    return [f"{id}: replay {r.verdict}: {r.detail}" for id, r in replays if r.verdict != "ok"]


async def stale_in(store: Store, traces: Sequence[Trace]) -> list[str]:
    """The runs that the workers' own repairs have not brought level with their histories."""
    stale = list(traces)
    for _ in range(SWEEPS_SECONDS):
        stale = [trace for trace in stale if not await _level(store, trace)]
        if not stale:
            break
        await asyncio.sleep(1)
    return [trace.run_id for trace in stale]


async def _level(store: Store, trace: Trace) -> bool:
    row = await store.run(trace.run_id)
    same = row and (row.status, row.open_reviews) == (trace.status, len(trace.pending_reviews))
    return bool(same) and await store.events(trace.run_id) == trace.events
