"""Keeps the runs that were read lately, and fetches only what their histories have gained since."""

import asyncio
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from stepwell.history import carried, reader, traces
from stepwell.history.reader import History
from stepwell.loop.reducer import apply
from stepwell.schemas import events as ev
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.run import RunState

if TYPE_CHECKING:
    from stepwell.store import Store

MOST_RUNS = 200
MOST_EVENTS = 50_000
PAGE = 16
"""Batches of events in the first page. Most polls find fewer that are new."""

_LATEST_KEPT: dict[str, int | None] = {
    **dict.fromkeys(("started", "inherited", "handed_off", "decision_judged", "not_undone")),
    **dict.fromkeys(("observed", "acted", "undone", "replied", "delegated", "child_waiting"), 20),
}


@dataclass
class CachedRun:
    execution: str | None
    record: History
    run: RunState | None = None
    _applied: int = 0
    _kept: dict[str, deque[ev.Event]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """Of its events, by type."""

    def catch_up(self) -> None:
        for event in self.record.events[self._applied :]:
            if isinstance(event, ev.Started):
                self.run = apply.begin(event)
            elif self.run:
                apply.apply(self.run, event)
            self.counts[event.type] += 1
            if event.type in _LATEST_KEPT:
                self._kept.setdefault(event.type, deque(maxlen=_LATEST_KEPT[event.type])).append(
                    event
                )
        self._applied = len(self.record.events)

    def outline(self, shown: range) -> list[ev.Event]:
        """The events in that range, and the few others that say who may see the run and what it did."""
        kept = [event for events in self._kept.values() for event in events]
        found = {e.seq: e for e in (*kept, *self.record.events[shown.start : shown.stop])}
        return [found[seq] for seq in sorted(found)]


class HistoryCache:
    def __init__(self, temporal: Client, store: Callable[[], "Store | None"]) -> None:
        self._temporal, self._store = temporal, store
        self._runs: OrderedDict[str, CachedRun] = OrderedDict()
        self._reading: dict[str, asyncio.Event] = {}

    async def read(self, run_id: str) -> CachedRun:
        """As of now. A later read changes it, so use it before the next await. Raises RunNotFound."""
        while other := self._reading.get(run_id):
            await other.wait()
        self._reading[run_id] = asyncio.Event()
        try:
            # It is taken out meanwhile, so that one whose update is cut short is not used again.
            found = await self._updated(run_id, self._runs.pop(run_id, None))
        finally:
            self._reading.pop(run_id).set()
        found.catch_up()
        if found.execution:
            self._runs[run_id] = found
        while len(self._runs) > 1 and (
            len(self._runs) > MOST_RUNS
            or sum(len(each.record.events) for each in self._runs.values()) > MOST_EVENTS
        ):
            self._runs.popitem(last=False)
        return found

    async def _updated(self, run_id: str, known: CachedRun | None) -> CachedRun:
        try:
            current = (await self._temporal.get_workflow_handle(run_id).describe()).run_id
        except RPCError as error:
            if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                raise
            current = None
        with suppress(RPCError, RunNotFound):  # Its earlier execution may be gone.
            if known and current and await self._extend(run_id, known, current):
                return known
        record = await traces.find(self._temporal, self._store, run_id, current)
        return CachedRun(current, await carried.expand(record, self._store))

    async def _extend(self, run_id: str, known: CachedRun, current: str) -> bool:
        """False if the run was reset, or its id was used again."""
        record, converter = known.record, self._temporal.data_converter
        if record.closed_at is None:
            for item in await self._after(run_id, known.execution or "", record.last_event_id):
                await reader.absorb(record, item, converter)
        while record.next:
            later = await reader.read_one(self._temporal, run_id, record.next)
            last = record.events[-1].seq if record.events else -1
            later.events = record.events + [event for event in later.events if event.seq > last]
            later.request, later.started_at = record.request, record.started_at
            known.execution, known.record, record = record.next, later, later
        return known.execution == current

    async def _after(self, run_id: str, execution: str, event_id: int) -> list[HistoryEvent]:
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self._temporal.namespace, maximum_page_size=PAGE
        )
        request.execution.workflow_id, request.execution.run_id = run_id, execution
        found: list[HistoryEvent] = []
        while True:
            service = self._temporal.workflow_service
            page = await service.get_workflow_execution_history_reverse(request, retry=True)
            new = [item for item in page.history.events if item.event_id > event_id]
            found += new
            if len(new) < len(page.history.events) or not page.next_page_token:
                return found[::-1]
            request.next_page_token, request.maximum_page_size = page.next_page_token, 256
