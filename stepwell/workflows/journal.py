"""Records a run's events, and keeps those that have not reached history yet."""

import hashlib
from collections.abc import Callable, Iterable

from temporalio import workflow

from stepwell.loop.reducer import apply
from stepwell.loop.rules.undo import stop_is_deferred
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.jobs import ContextPage, ContextQuery, Cursor, Job
from stepwell.schemas.run import RunState
from stepwell.schemas.tool_cache import share_tools

EMPTY = ""
"""The digest of a context with no entries."""


class Journal:
    """Stamps and applies each event, and holds it in an outbox until an activity's input carries it.

    It also keeps a digest of each prefix of the context, by which workers cache that context.
    """

    run: RunState

    def __init__(self) -> None:
        self.begun = False
        self.listeners: list[Callable[[ev.Event], None]] = []
        """Each sees an event just before it is applied."""
        self.backlog = 0
        """Bytes in the outbox."""
        self._outbox: list[tuple[ev.Event, int]] = []
        self._digests = [EMPTY]
        """Item n names the context's first n entries."""
        self._sizes: list[int] = []
        self._shown: int | None = 0
        """How many entries the last model call had. None if the context has restarted since."""

    def begin(self, event: ev.Started) -> None:
        event.at = workflow.now()
        share_tools(event)
        self.run, self.begun = apply.begin(event), True
        data = event.to_bytes()
        self._enqueue(event, len(data))
        self._add_digest(data)

    def resume(self, run: RunState, outbox: Iterable[ev.Event] = ()) -> None:
        for holder in (run.spec, *run.context[:1]):
            share_tools(holder)
        self.run, self.begun = run, True
        self._rebuild_digests()
        for event in outbox:
            self._enqueue(event, len(event.to_bytes()))

    def must_stop(self) -> bool:
        """Whether the run has been cancelled, and is not seeing to the undo that has to come first."""
        deferred = self.begun and stop_is_deferred(self.run)
        return workflow.cancellation_reason() is not None and not deferred

    def tick(self) -> None:
        apply.advance(self.run, workflow.now())

    def record(self, events: ev.Event | Iterable[ev.Event]) -> None:
        run, now = self.run, workflow.now()
        apply.advance(run, now)
        for event in [events] if isinstance(events, ev.Stamped) else events:
            event.seq, event.at = run.seq, now
            event.step = run.usage.steps + isinstance(event, ev.Decided)
            for listener in self.listeners:
                listener(event)
            if event.type not in ev.FORMAT_1_TYPES and event.type not in run.event_types:
                # Code that would not record this event fails on the marker when it replays.
                workflow.patched(f"event-{event.type}")
            apply.apply(run, event)
            data = event.to_bytes()
            self._enqueue(event, len(data))
            if ev.as_entry(event):
                self._add_digest(data)
            elif isinstance(event, ev.Compacted | ev.Inherited | ev.CarriedLoaded | ev.HandedOff):
                self._rebuild_digests()

    def take(self) -> list[ev.Event]:
        """Remove a page of the outbox. The caller must put it in history, in this workflow task."""
        count = used = 0
        for _, size in self._outbox:
            if count and used + size > limits.PAGE_BYTES:
                break
            count, used = count + 1, used + size
        page, self._outbox = self._outbox[:count], self._outbox[count:]
        self.backlog -= used
        return [event for event, _ in page]

    @property
    def outbox(self) -> list[ev.Event]:
        return [event for event, _ in self._outbox]

    @property
    def needs(self) -> list[str] | None:
        return (self.run.newer_event_types or None) if self.begun else None

    def attach_cursor(self, job: Job, *, for_model: bool, bare: bool = False) -> None:
        """Give the job a cursor, and the entries since the last model call if they are few."""
        context, shown = self.run.context, self._shown
        if for_model:
            self._shown = len(context)
        job.cursor = Cursor(digest=self._digests[-1])
        if shown is None:
            return
        new = context[shown:]
        if not for_model and all(isinstance(entry, ev.Decided) for entry in new):
            job.cursor.digest = self._digests[shown]  # A reply alone changes nothing for a tool.
            return
        if bare:
            return
        events = job.events or []
        fresh = events[0].seq if events else self.run.seq
        resent = [entry for entry in new if entry.seq < fresh and not isinstance(entry, ev.Recap)]
        most = limits.PAGE_BYTES if for_model else limits.RESENT_TO_TOOLS_BYTES
        if new and sum(self._sizes[shown : shown + len(resent)]) <= most:
            job.cursor.base, job.cursor.since = self._digests[shown], new[0].seq
            if resent:
                job.events, job.fresh = [*resent, *events], fresh

    def page(self, query: ContextQuery) -> ContextPage:
        """For a worker that lacks the context. Raises ValueError if the run has left it behind."""
        total = self._digests.index(query.digest)
        start = query.offset
        if start is None:
            known = query.have in self._digests[: total + 1]
            start = self._digests.index(query.have) if known and query.have else 0
        end, used = start, 0
        while end < total and (end == start or used + self._sizes[end] <= limits.PAGE_BYTES):
            end, used = end + 1, used + self._sizes[end]
        return ContextPage(start=start, entries=self.run.context[start:end], total=total)

    def _enqueue(self, event: ev.Event, size: int) -> None:
        self._outbox.append((event, size))
        self.backlog += size

    def _add_digest(self, data: bytes) -> None:
        self._digests.append(hashlib.sha256(self._digests[-1].encode() + data).hexdigest()[:24])
        self._sizes.append(len(data))

    def _require_known(self) -> None:
        """An exception here fails the workflow task, which Temporal then offers to other workers."""
        entries = [entry.type for entry in self.run.context if isinstance(entry, ev.UnknownEvent)]
        if unknown := [*self.run.unknown_event_types, *entries]:
            raise NotImplementedError(
                f"This worker's Stepwell is too old for the run: it does not know {unknown[0]}."
            )

    def _rebuild_digests(self) -> None:
        self._require_known()
        self._digests, self._sizes, self._shown = [EMPTY], [], None
        for entry in self.run.context:
            self._add_digest(entry.to_bytes())
