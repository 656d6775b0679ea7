"""Holds each run against the gateway's ledger, and the store against the histories."""

import asyncio
from collections.abc import Iterator, Sequence

from benchmarks.chaos.people import People
from benchmarks.chaos.world import TRIES
from stepwell.client import Client
from stepwell.schemas import events as ev
from stepwell.schemas.trace import Trace
from stepwell.store import Store
from stepwell.worker.replay import replay_run

SWEEPS_SECONDS = 90
LAST_EVENTS = 8


def wrong_with(trace: Trace, people: People) -> Iterator[str]:
    run_id, result = trace.run_id, trace.result
    yield from people.gateway.ledger.untrue_in(trace)
    if run_id in people.late_applied:
        yield "late decision applied"
    if run_id in people.operator.terminated:
        return
    if result is None or not (result.status == "completed" or _gave_up(trace)):
        yield f"stuck run: {trace.status}, {last_words(trace)}"
        return
    if run_id in people.given_up_on:
        yield "stuck run: it ended only after its time was up"
    if result.unsettled and not _left_to_recovery(trace, people):
        yield "untrue result: it ended with a write in doubt"
    judged = {e.decision.decision_id for e in trace.events if isinstance(e, ev.DecisionJudged)}
    if set(people.sent[run_id]) - judged or not _acted_on_its_approvals(trace):
        yield "lost decision"


def _left_to_recovery(trace: Trace, people: People) -> bool:
    """A run may end without asking again for the write that an interruption left in doubt."""
    return bool(trace.after) or trace.run_id in people.operator.reset


def _acted_on_its_approvals(trace: Trace) -> bool:
    """The last approval was followed by an attempt, or by word of why there was none."""
    waiting = False
    for event in trace.events:
        if isinstance(event, ev.ReviewClosed):
            waiting = event.closure in ("approved", "edited")
        elif isinstance(event, ev.WriteStarted | ev.WriteDeferred | ev.WriteFound | ev.Acted):
            waiting = False
    return not waiting


def _gave_up(trace: Trace) -> bool:
    """A run is right to stop for an operator once each of the model's tries has failed."""
    failed = {event.call for event in trace.events if isinstance(event, ev.WriteCleared)}
    stopped = trace.result is not None and trace.result.stop.reason == "repeated_failure"
    return stopped and len(failed) >= TRIES


def last_words(trace: Trace) -> str:
    """The servers are gone by the time anyone reads the verdict."""
    last = (event.model_dump_json(exclude_none=True) for event in trace.events[-LAST_EVENTS:])
    return "after:\n  " + "\n  ".join(last)


async def not_replaying(client: Client, run_ids: Sequence[str]) -> list[str]:
    replays = [(run_id, await replay_run(client, run_id)) for run_id in run_ids]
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
