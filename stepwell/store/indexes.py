"""Keeps the search terms, the write log, the decisions and the tallies in step with runs' events.

They are written with the events. A run whose `indexed_seq` is behind, because an older worker stored
it, is left to `reindex`.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from pydantic import Field
from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas import events as ev
from stepwell.schemas.base import Wire, clean
from stepwell.store import search_terms, tallies
from stepwell.store import tables as t
from stepwell.store.audit import Row, label
from stepwell.store.database import Database
from stepwell.store.errors import StoreError
from stepwell.store.projection import Projection, RunRow
from stepwell.store.write_outcomes import Attempted, OpenCalls, WriteOutcomes, keys_in


class _State(Wire):
    """A run's `index_state`. It holds only ids and counts, and is not encrypted."""

    calls: OpenCalls = Field(default_factory=OpenCalls)
    waits: dict[str, str] = Field(default_factory=dict)
    added: tallies.Added = Field(default_factory=tallies.Added)

    @classmethod
    def of(cls, run: RunRow) -> "_State":
        return cls.model_validate_json(run.index_state or "{}")


async def update(
    db: Database,
    connection: AsyncConnection,
    changed: Sequence[Projection],
    removed: tallies.Changes | None = None,
) -> None:
    """Call it before the runs' rows are saved, since it changes them. `removed` is from `remove`."""
    states = {each.run.run_id: _State.of(each.run) for each in changed if _is_in_step(each)}
    stored = await _stored_writes(connection, changed, states)
    terms, writes, decisions, changes = (
        list[Row](),
        list[Row](),
        list[Row](),
        tallies.Changes(removed or ()),
    )
    for batch in changed:
        run = batch.run
        if (state := states.get(run.run_id)) is None:
            continue
        try:
            known = [db.codec.read(Attempted, body) for body in stored[run.run_id]]
        except (StoreError, ValueError):  # That must not keep its events from being stored.
            continue
        writes += _writes(db, batch, state, known)
        terms += _terms(db, batch)
        decisions += _decisions(batch)
        run.waits_for = _waits_for(batch, state.waits)
        changes.subtract(state.added.rows())
        state.added = tallies.after(state.added, batch)
        changes.update(state.added.rows())
        run.indexed_seq, run.index_state = (
            run.next_seq,
            state.model_dump_json(exclude_defaults=True),
        )
    await db.put(connection, t.search_terms, terms)
    await db.put(connection, t.write_log, writes, replace=True)
    await db.put(connection, t.decisions, decisions)
    await tallies.add(db, connection, changes)


async def remove(connection: AsyncConnection, runs: Collection[RunRow]) -> tallies.Changes:
    """The caller applies the tallies' changes. Applied twice in one transaction, they could deadlock."""
    changes = tallies.Changes()
    for run in runs:
        changes.subtract(_State.of(run).added.rows())
        run.indexed_seq, run.index_state = 0, None
    for table in (t.search_terms, t.write_log, t.decisions):
        await connection.execute(delete(table).where(table.c.run_id.in_([r.run_id for r in runs])))
    return changes


def _is_in_step(batch: Projection) -> bool:
    first = batch.events[0].seq if batch.events else batch.run.next_seq
    return batch.is_whole or first == batch.run.indexed_seq


async def _stored_writes(
    connection: AsyncConnection, changed: Sequence[Projection], states: dict[str, _State]
) -> dict[str, list[str]]:
    wanted = {
        (batch.run.run_id, key)
        for batch in changed
        if batch.run.indexed_seq and (state := states.get(batch.run.run_id))
        for key in keys_in(batch.events).union(state.calls.keys.values())
    }
    found: dict[str, list[str]] = defaultdict(list)
    if wanted:
        log = t.write_log.c
        query = select(log.run_id, log.key, log.body).where(log.key.in_({key for _, key in wanted}))
        for row in await connection.execute(query):
            if (row.run_id, row.key) in wanted:
                found[row.run_id].append(row.body)
    return found


def _writes(db: Database, batch: Projection, state: _State, known: list[Attempted]) -> list[Row]:
    run = batch.run
    outcomes = WriteOutcomes(run.run_id, state.calls, {write.key: write for write in known})
    for event in batch.events:
        outcomes.apply(event)
    if run.interrupted:
        outcomes.interrupt()
    state.calls = outcomes.open
    return [
        {"run_id": run.run_id, "agent": run.agent, "user_id": run.user_id, "tenant": run.tenant}
        | {name: getattr(write, name) for name in ("key", "call", "at", "own", "outcome")}
        | {"tool": label(write.tool) or "", "body": db.codec.encode(write)}
        for write in outcomes.writes.values()
    ]


def _terms(db: Database, batch: Projection) -> list[Row]:
    run = batch.run
    found = set[str]().union(*map(search_terms.of_event, batch.events))
    if not run.indexed_seq and (batch.events or run.ended_at):
        first = next(
            (e.spec.name for e in batch.events[:1] if isinstance(e, ev.Started)), run.agent
        )
        found |= search_terms.of_text(f"{run.run_id} {first or ''} {run.user_id or ''}")
        found |= {search_terms.of_tenant(run.tenant)} if run.tenant else set()
    secret = search_terms.secrets_of(db.codec)[0]
    place = {"run_id": run.run_id, "started_at": run.started_at}
    return [place | {"term": search_terms.digest(term, secret)} for term in found]


def _decisions(batch: Projection) -> list[Row]:
    return [
        {
            "run_id": batch.run.run_id,
            "seq": event.seq,
            "at": event.at,
            "reviewer": label(event.decision.reviewer.id),
            "reviewer_tenant": label(event.decision.reviewer.tenant) or "",
            "review_id": clean(event.decision.review_id),
            "decision": event.decision.decision,
        }
        for event in batch.events
        if isinstance(event, ev.DecisionJudged) and event.applied and not batch.run.simulated
    ]


def _waits_for(batch: Projection, waits: dict[str, str]) -> str | None:
    """A review comes before any other wait. Of those, it is the oldest."""
    for event in batch.events:
        if isinstance(event, ev.WaitOpened):
            waits[event.wait.id] = event.wait.kind
        elif isinstance(event, ev.WaitClosed):
            waits.pop(event.wait_id, None)
        elif isinstance(event, ev.Delegated):
            waits["child"] = "child"
        elif isinstance(event, ev.Returned):
            waits.pop("child", None)
    if batch.run.ended_at:
        waits.clear()
    return "review" if batch.run.open_reviews else next(iter(waits.values()), None)
