"""Runs written event by event, and ways to put them in a store and look at its rows."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from sqlalchemy import select, text

from stepwell.loop.reducer import apply
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Action, Call, LateCommit, Observation
from stepwell.schemas.request import Budget, User
from stepwell.schemas.result import Interruption, Result, Spend, StopReport
from stepwell.schemas.reviews import Decision, PendingReview, Rule
from stepwell.schemas.spec import AgentSpec
from stepwell.store import Store, event_log, tables
from stepwell.store.audit import encoded

DAWN = datetime(2025, 3, 1, tzinfo=UTC)
DERIVED = ("events", "runs", "run_tools", "reviews", "review_roles", "blob_refs")
DERIVED += ("search_terms", "write_log", "decisions")


@dataclass
class Story:
    """Also serves as the run's history."""

    run_id: str = "r1"
    agent: str = "support"
    user: str = "u1"
    started_at: datetime = DAWN
    events: list[ev.Event] = field(default_factory=list)
    request: dict[str, Any] = field(default_factory=dict)
    closed_at: datetime | None = None
    interruption: Interruption | None = None
    error: str | None = None
    previous: str | None = None
    tenant: str | None = None

    def __post_init__(self) -> None:
        self.now = self.started_at
        spec = AgentSpec(name=self.agent, instructions="", tools=[], models=[], budget=Budget())
        origin, user = f"default/{self.started_at}", User(id=self.user, tenant=self.tenant)
        self.add(
            ev.Started(run_id=self.run_id, origin=origin, user=user, spec=spec, budget=Budget())
        )

    def add(self, *events: ev.Event) -> Self:
        for event in events:
            self.events.append(event.model_copy(update={"seq": len(self.events), "at": self.now}))
            self.now += timedelta(seconds=1)
        return self

    def step(self, tool: str = "get_order", text: str = "fine", **seen: Any) -> Self:
        call = Call(id=f"c{sum(isinstance(e, ev.Decided) for e in self.events) + 1}", tool=tool)
        spend, timing = Spend(input_tokens=100, output_tokens=7), ev.Timing()
        observation = Observation(id=call.id, tool=tool, status="ok", text=text, **seen)
        return self.add(
            ev.Decided(summary=tool, calls=[call], model="m", spend=spend, timing=timing),
            ev.Gated(call=call.id, tool=tool, verdict="allow", reason="a read"),
            ev.Observed(observation=observation, timing=timing),
        )

    def review(self, review_id: str = "v1", *rules: Rule, **fields: Any) -> Self:
        fields = {"kind": "action", "tool": "refund", "reason": "money", **fields}
        review = PendingReview(
            id=review_id,
            run_id=self.run_id,
            rules=[*rules] or [Rule()],
            opened_at=self.now,
            **fields,
        )
        return self.add(ev.ReviewOpened(review=review))

    def approve(self, by: str, review_id: str = "v1", *, applied: bool = True) -> Self:
        decision = Decision(decision="approve", review_id=review_id, reviewer=User(id=by))
        return self.add(ev.DecisionJudged(decision=decision, applied=applied, reason="counted"))

    def refund(self, *by: str, review_id: str = "v1") -> Self:
        write = self.late().model_dump(exclude={"idempotent"})
        return self.add(
            ev.ReviewClosed(review_id=review_id, closure="approved", by=list(by)),
            ev.Acted(action=Action(**write, confirmed_by="tool", approved_by=list(by))),
        )

    def late(self, attempt: int = 1) -> LateCommit:
        write = {"call": "c9", "tool": "refund", "arguments": {}, "key": "k1", "result": "paid"}
        return LateCommit(run_id=self.run_id, attempt=attempt, **write)

    def end(self) -> Self:
        run = apply.rebuild(self.events)
        assert run is not None
        stop, actions = StopReport(reason="answered"), run.ledger.actions
        self.closed_at = self.now
        result = Result(status="completed", usage=run.usage, stop=stop, actions=actions)
        return self.add(ev.Ended(result=result))

    def terminate(self) -> Self:
        self.interruption, self.error, self.closed_at = "terminated", "by hand", self.now
        return self

    def reset(self, keep: int) -> "Story":
        story = Story(self.run_id, self.agent, self.user, self.started_at, tenant=self.tenant)
        story.events, story.now = self.events[:keep], self.now + timedelta(hours=1)
        return story


async def deliver(store: Store, run_id: str, events: Sequence[ev.Event]) -> event_log.AppendResult:
    items = [encoded(store.database.codec, event) for event in events]
    return await event_log.append(store.database, {run_id: items})


async def tell(store: Store, *stories: Story) -> None:
    for story in stories:
        assert await deliver(store, story.run_id, story.events) == event_log.AppendResult()


async def dump(store: Store, names: Sequence[str] = DERIVED) -> dict[str, list[dict[str, Any]]]:
    """All rows but superseded events."""
    found = {}
    async with store.database.reading() as connection:
        for name in names:
            table = tables.metadata.tables[name]
            rows = (await connection.execute(select(table).order_by(*table.primary_key))).mappings()
            found[name] = [dict(row) for row in rows if not row.get("superseded")]
    return found


async def sql(store: Store, statement: str) -> list[tuple[Any, ...]]:
    async with store.database.writing() as connection:
        result = await connection.execute(text(statement))
        return [tuple(row) for row in result] if result.returns_rows else []


async def status(store: Store, run_id: str = "r1") -> str | None:
    run = await store.run(run_id)
    return run.status if run else None


async def until(probe: Callable[[], Any | Awaitable[Any]], wanted: Any = True) -> None:
    deadline = asyncio.get_running_loop().time() + 60
    while True:
        found = probe()
        found = await found if isinstance(found, Awaitable) else found
        if found == wanted or asyncio.get_running_loop().time() > deadline:
            assert found == wanted
            return
        await asyncio.sleep(0.02)
