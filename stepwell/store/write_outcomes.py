"""Follows each of a run's writes through its events, to an outcome. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import Field

from stepwell.schemas import events as ev
from stepwell.schemas.audit import WriteOutcome
from stepwell.schemas.base import Json, Wire, clip
from stepwell.schemas.calls import Action, Observation, WriteRef

DETAIL_CHARACTERS = 500


class Attempted(Wire):
    """What one run knows of the write with one idempotency key."""

    key: str
    call: str
    tool: str
    at: datetime
    seq: int
    own: bool
    """False if it is another run's, which this one has settled, undone or delegated."""
    outcome: WriteOutcome | Literal["skipped"]
    """`skipped`: something stood in its way, so its tool never ran."""
    arguments: Json | None = None
    approved_by: list[str] = Field(default_factory=list)
    detail: str | None = None


class OpenCalls(Wire):
    """What has to be kept between batches of events. It holds only ids."""

    keys: dict[str, str] = Field(default_factory=dict)
    """By call."""
    approvers: dict[str, list[str]] = Field(default_factory=dict)
    reviewed: dict[str, str] = Field(default_factory=dict)
    """The call of each open review."""


def keys_in(events: Iterable[ev.Event]) -> set[str]:
    """Besides those of open calls, these are the keys whose writes the events can change."""
    found = set()
    for event in events:
        if isinstance(event, ev.WriteStarted | ev.WriteCleared | ev.Undone):
            found.add(event.key)
        elif isinstance(event, ev.Acted):
            found.add(event.action.key)
        elif isinstance(event, ev.WriteDoubted | ev.WriteAdopted):
            found.add(event.write.key)
        elif isinstance(event, ev.ResetNoticed):
            found.update(write.key for write in (*event.made, *event.unsettled))
    return found


@dataclass
class WriteOutcomes:
    run_id: str
    open: OpenCalls = field(default_factory=OpenCalls)
    writes: dict[str, Attempted] = field(default_factory=dict)
    """By key."""

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Observed):
            self._observed(event.observation)
        elif (isinstance(event, ev.Gated) and event.verdict == "review") or isinstance(
            event, ev.WriteDeferred | ev.WriteFound
        ):
            self._skip(event.call)
        elif (
            isinstance(event, ev.ReviewOpened)
            and event.review.call
            and event.review.kind == "action"
        ):
            self.open.reviewed[event.review.id] = event.review.call
            self._skip(event.review.call)
        elif isinstance(event, ev.ReviewClosed):
            call = self.open.reviewed.pop(event.review_id, None)
            if call and event.closure in ("approved", "edited"):
                self.open.approvers[call] = event.by
        elif isinstance(event, ev.WriteStarted):
            self._started(event)
        elif isinstance(event, ev.CallPending) and event.pending.write:
            self._set(event, event.pending.write, "pending")
        elif isinstance(event, ev.WriteDoubted | ev.WriteAdopted):
            self._set(event, event.write, "in_doubt", event.write.reason)
        elif isinstance(event, ev.WriteCleared):
            write = self._get(event, event.key, event.call)
            if not (write.own and write.outcome == "skipped"):
                write.outcome, write.detail = "failed", clip(event.reason, DETAIL_CHARACTERS)
        elif isinstance(event, ev.Acted):
            self._made(event, event.action)
        elif isinstance(event, ev.Undone):
            self._get(event, event.key, event.call, event.tool).outcome = "undone"
        elif isinstance(event, ev.ResetNoticed):
            for action in event.made:
                self._made(event, action)
            for unsettled in event.unsettled:
                self._set(event, unsettled, "in_doubt", unsettled.reason)

    def interrupt(self) -> None:
        """The run has closed with no result, so nobody will hear of what was under way."""
        for write in self.writes.values():
            if write.outcome in ("under_way", "pending"):
                write.outcome = "in_doubt"
        self.open = OpenCalls()

    def _get(self, event: ev.Event, key: str, call: str, tool: str = "") -> Attempted:
        if key not in self.writes:
            self.writes[key] = Attempted(
                key=key,
                call=call,
                tool=tool,
                at=event.at,
                seq=event.seq,
                own=False,
                outcome="skipped",
            )
        return self.writes[key]

    def _started(self, event: ev.WriteStarted) -> None:
        write = self._get(event, event.key, event.call, event.tool)
        if write.outcome == "skipped" or write.call != event.call:
            write.at, write.seq = event.at, event.seq
        write.own, write.call, write.tool = True, event.call, event.tool
        write.approved_by = self.open.approvers.get(event.call, write.approved_by)
        if write.outcome in ("skipped", "failed"):
            write.outcome, write.detail = "under_way", None
        self.open.keys[event.call] = event.key

    def _set(
        self, event: ev.Event, ref: WriteRef, outcome: WriteOutcome, detail: str | None = None
    ) -> Attempted:
        write = self._get(event, ref.key, ref.call, ref.tool)
        write.own |= ref.run_id == self.run_id and not isinstance(event, ev.WriteAdopted)
        write.outcome, write.arguments = outcome, ref.arguments
        write.detail = detail and clip(detail, DETAIL_CHARACTERS)
        return write

    def _made(self, event: ev.Event, action: Action) -> None:
        if not action.simulated:
            adopted = action.key in self.writes and not self.writes[action.key].own
            write = self._set(
                event, action, "undone" if action.undone else "made", action.unverified
            )
            write.own &= not adopted
            write.approved_by = action.approved_by or write.approved_by

    def _skip(self, call: str) -> None:
        write = self.writes.get(self.open.keys.get(call, ""))
        if write and write.outcome in ("under_way", "failed"):
            write.outcome = "skipped"

    def _observed(self, seen: Observation) -> None:
        self.open.approvers.pop(seen.id, None)
        write = self.writes.get(self.open.keys.pop(seen.id, ""))
        if write and write.outcome in ("under_way", "pending", "failed"):
            write.outcome = "in_doubt" if seen.status == "unknown" else "failed"
            write.detail = clip(seen.text, DETAIL_CHARACTERS)
