"""Counts for the overview, kept as runs change, so that reading them costs the same for any number.

Each run remembers what it has added, and takes that back when it changes or is purged.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas import events as ev
from stepwell.schemas.audit import Overview
from stepwell.schemas.base import Wire, clean
from stepwell.store import tables as t
from stepwell.store.audit import label
from stepwell.store.database import Database
from stepwell.store.lists import of_tenant
from stepwell.store.projection import Projection

BOUNDS = (60, 600, 3600, 8 * 3600, 86_400)
NANODOLLARS = 10**9
NOW = ""
"""In place of a day, for what is so at present."""

_SHARD = random.SystemRandom().randrange(16)
"""Workers seldom wait for each other's rows."""

Changes = Counter[tuple[str, str, str]]
"""By day, tenant and name."""


class Added(Wire):
    """What one run has added. A name is a measure, a space, and what it is of."""

    day: str = ""
    tenant: str = ""
    amounts: dict[str, int] = Field(default_factory=dict)

    def rows(self) -> dict[tuple[str, str, str], int]:
        return {
            (NOW if name.startswith("waits ") else self.day, self.tenant, name): amount
            for name, amount in self.amounts.items()
        }


def after(before: Added, batch: Projection) -> Added:
    run, passing = batch.run, ("status ", "stop ", "waits ")
    amounts = Counter({k: n for k, n in before.amounts.items() if not k.startswith(passing)})
    amounts[f"status {run.status}"] = 1
    if run.stop_reason:
        amounts[f"stop {run.stop_reason}"] = 1
    if run.waits_for:
        amounts[f"waits {run.waits_for}"] = 1
    for event in batch.events:  # Not the run's totals, which hold those of its sub-agents.
        if isinstance(event, ev.Decided | ev.Consulted) and (spend := event.spend):
            amounts["cost "] += round((spend.cost or 0) * NANODOLLARS)
            amounts["tokens input"] += spend.input_tokens
            amounts["tokens cached"] += spend.cached_tokens or 0
    for row in map(batch.reviews.__getitem__, batch.changed_reviews):
        review = row.review
        if row.only_confirms_an_edit:
            continue
        if row.closure and review.kind == "action" and review.subject == "call":
            amounts[f"{row.closure} {label(review.tool)}"] += 1
        if row.closed_at and row.closed_by:
            seconds = (row.closed_at - review.opened_at).total_seconds()
            amounts[f"within {next((n for n in BOUNDS if seconds < n), 0)}"] += 1
            amounts["deciding "] += round(seconds)
    day = run.started_at.date().isoformat()
    return Added(day=day, tenant=run.tenant or "", amounts=dict(sorted((+amounts).items())))


async def add(db: Database, connection: AsyncConnection, changes: Changes) -> None:
    """In one order, so that two workers cannot each hold a row that the other wants."""
    rows = [
        {"day": day, "tenant": tenant, "name": name, "shard": _SHARD, "amount": amount}
        for (day, tenant, name), amount in sorted(changes.items())
        if amount
    ]
    if rows:
        await connection.execute(_ADD[db.embedded], rows)


_ADD = {
    embedded: insert.on_conflict_do_update(
        index_elements=list(t.tallies.primary_key),
        set_={"amount": t.tallies.c.amount + insert.excluded.amount},
    )
    for embedded, insert in (
        (True, sqlite.insert(t.tallies)),
        (False, postgresql.insert(t.tallies)),
    )
}


async def overview(db: Database, days: Iterable[date], tenant: str | None) -> Overview:
    wanted, c = {day.isoformat(): day for day in days}, t.tallies.c
    sums = select(c.day, c.name, func.sum(c.amount)).where(c.day.in_([NOW, *wanted]))
    sums = sums if tenant is None else sums.where(c.tenant == clean(tenant))
    oldest = select(func.min(t.reviews.c.opened_at)).where(t.reviews.c.closed_at.is_(None))
    by_day: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    total: dict[str, Counter[str]] = defaultdict(Counter)
    async with db.reading() as connection:
        for day, name, amount in await connection.execute(sums.group_by(c.day, c.name)):
            measure, _, of = name.partition(" ")
            if amount:
                by_day[measure, day][of] = int(amount)
                total[measure][of] += int(amount)
        opened = await connection.scalar(oldest.where(*of_tenant(t.reviews, tenant)))
    closures: dict[str, dict[str, int]] = defaultdict(dict)
    for closure in ("approved", "edited", "rejected", "responded", "expired", "abandoned"):
        for tool, count in total[closure].items():
            closures[tool][closure] = count
    return Overview(
        days={day: by_day["status", text] for text, day in wanted.items()},
        cost_by_day={
            d: by_day["cost", text].get("", 0) / NANODOLLARS for text, d in wanted.items()
        },
        stop_reasons={day: by_day["stop", text] for text, day in wanted.items()},
        input_tokens=total["tokens"]["input"],
        cached_tokens=total["tokens"]["cached"],
        closures=dict(sorted(closures.items())),
        decided_within={bound: total["within"][str(bound)] for bound in (*BOUNDS, 0)},
        decision_seconds=total["deciding"][""],
        waits=dict(total["waits"].most_common()),
        oldest_review=opened,
    )
