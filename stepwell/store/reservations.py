"""The rows by which runs share keys, locks and limits. `docs/reference/reservations.md` has their life.

A row is taken before its write begins, and settled only on proof. Each change is made under an
advisory lock on the row's id, and taking one also locks its lock and its limits' buckets.
"""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeVar

from sqlalchemy import bindparam, or_, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.loop.ids import digest
from stepwell.schemas.reservations import Release, Reservation, Settlement, WriteRecord
from stepwell.store import limit_uses, write_watchers
from stepwell.store import tables as t
from stepwell.store.database import Database
from stepwell.store.errors import StoreError
from stepwell.store.limit_uses import Quota
from stepwell.store.write_watchers import Watcher

SECONDS = 10

State = Literal[
    "started",  # The write is in flight, or its worker has died.
    "overdue",  # It is past its timeout, and was still running.
    "doubt",  # It ended in a way that leaves its outcome unknown.
    "made",
    "freed",  # It certainly did not happen, or was undone.
]

Body = TypeVar("Body")

_UNREADABLE = Release(by="?", reason="It is under an encryption key that is no longer set.")
_BY_ID = select(t.writes).where(t.writes.c.id == bindparam("write"))
_BY_ID_OR_LOCK = select(t.writes).where(
    or_(t.writes.c.id == bindparam("write"), t.writes.c.lock == bindparam("name"))
)
_UPDATE = update(t.writes).where(t.writes.c.id == bindparam("write"))


def id_of_key(tenant: str | None, tool: str, key: str) -> str:
    return digest("key", tenant, tool, key)


def _id_of_undone(write_key: str) -> str:
    return digest("undone", write_key)


class Place(NamedTuple):
    """Whose a row is."""

    tenant: str | None
    namespace: str
    task_queue: str


@dataclass
class WriteRow:
    """A row of `writes`, with its body decoded as `record`."""

    id: str
    generation: int
    state: State
    holder: str
    tenant: str | None
    tool: str
    namespace: str
    task_queue: str
    started_at: datetime
    deadline: datetime
    attempt: str | None = None
    lock: str | None = None
    started_by: str | None = None
    made_at: datetime | None = None
    purged: bool = False
    record: WriteRecord | None = None

    @property
    def unsettled(self) -> bool:
        return self.state not in ("made", "freed")

    @property
    def reservation(self) -> Reservation:
        return Reservation(id=self.id, generation=self.generation, holder=self.holder)


def next_generation(row: WriteRow | None) -> int:
    """The generation that holds the row, or that the next write to take it will have."""
    return 1 if row is None else row.generation + (row.state == "freed")


@dataclass(frozen=True)
class Claim:
    """What one write needs. A write with no key has no `id` until it is attempted."""

    id: str | None
    lock: str | None
    quotas: Sequence[Quota]


@dataclass
class Standing:
    """What the store has on a claim."""

    row: WriteRow | None = None
    locked_by: WriteRow | None = None
    """Another write."""
    used: list[Decimal] = field(default_factory=list)
    """For each quota."""


class Reservations:
    def __init__(self, database: Database) -> None:
        self.database = database

    async def database_id(self) -> str:
        """Tells this database from others. The first to ask makes it."""
        db, value = self.database, select(t.identity.c.value).filter_by(name="database")
        async with db.writing(seconds=SECONDS) as connection:
            await db.put(connection, t.identity, [{"name": "database", "value": uuid.uuid4().hex}])
            return str(await connection.scalar(value))

    @asynccontextmanager
    async def locked(self, claim: Claim) -> AsyncIterator[AsyncConnection]:
        """A transaction, during which nobody else takes any part of the claim."""
        names = filter(None, [claim.id, claim.lock, *(quota.bucket for quota in claim.quotas)])
        async with self.database.writing(names, SECONDS) as connection:
            yield connection

    async def standing(self, connection: AsyncConnection, claim: Claim, now: datetime) -> Standing:
        found = Standing()
        if claim.id or claim.lock:
            given = {"write": claim.id or "", "name": claim.lock or ""}
            for row in map(self._row, await connection.execute(_BY_ID_OR_LOCK, given)):
                if row.id == claim.id:
                    found.row = row
                else:
                    found.locked_by = row
        found.used = [await limit_uses.used(connection, quota, now) for quota in claim.quotas]
        return found

    async def take(self, connection: AsyncConnection, claim: Claim, row: WriteRow) -> None:
        await self._put(connection, row)
        await limit_uses.add(connection, row.id, row.generation, claim.quotas, row.started_at)

    async def try_again(self, connection: AsyncConnection, row: WriteRow, until: datetime) -> None:
        """An idempotent write in doubt is retried. No one attempt can now prove that it failed."""
        state = "overdue" if row.state == "overdue" else "started"
        await _update(connection, row.id, state=state, attempt=None, deadline=until)

    async def extend(self, reservation: Reservation, until: datetime) -> bool:
        """Move the deadline on. False if the reservation has been settled."""
        async with self._changing(reservation.id) as (connection, row):
            if row and _holds(row, reservation):
                await _update(connection, row.id, deadline=until)
                return True
        return False

    async def doubt(self, reservation: Reservation, attempt: str, *, running: bool) -> None:
        async with self._changing(reservation.id) as (connection, row):
            if row and _holds(row, reservation):
                running |= row.state == "overdue" and row.attempt != attempt
                await _update(connection, row.id, state="overdue" if running else "doubt")

    async def made(
        self, reservation: Reservation, result: str | None, now: datetime, unverified: bool = False
    ) -> list[str]:
        """The write happened, even if it was thought not to have. Gives the runs to tell."""
        async with self._changing(reservation.id) as (connection, row):
            if row is None or not reservation.holder:
                return []
            same = row.reservation == reservation
            if same and row.made_at:  # Known already, and perhaps undone since.
                return []
            if not _holds(row, reservation):
                await limit_uses.set_counted(connection, row.id, reservation.generation, True)
                if row.state != "freed":
                    return []
            record = row.record if same and not row.purged else None
            body = record and self.database.codec.encode(
                record.model_copy(update={"result": result, "unverified": unverified or None})
            )
            made = {"made_at": now, "holder": reservation.holder, "body": body}
            started_by = row.started_by if record else None
            await _update(
                connection, row.id, state="made", lock=None, started_by=started_by, **made
            )
            return await write_watchers.to_wake(connection, row.id, row.lock, made=True)

    async def free(self, reservation: Reservation, attempt: str | None = None) -> list[str]:
        """The write certainly did not happen. Gives the runs to tell.

        An `attempt` knows that only of itself, and so frees only a row that it alone has tried.
        """
        async with self._changing(reservation.id) as (connection, row):
            if row and _holds(row, reservation) and attempt in (None, row.attempt):
                return await _free(connection, row)
        return []

    async def undone(self, reservation: Reservation) -> list[str]:
        """The write was made, and has been reversed. Gives the runs to tell."""
        async with self._changing(reservation.id) as (connection, row):
            if row and row.state != "freed" and row.reservation == reservation:
                await _update(connection, row.id, made_at=row.made_at or row.started_at)
                return await _free(connection, row)
        return []

    async def settle_undone(self, settlement: Settlement, place: Place, now: datetime) -> list[str]:
        """What is undone by hand, or by another run, gets a row that says so."""
        if key := settlement.undone_key:
            row = WriteRow(
                id=_id_of_undone(key),
                generation=1,
                state="made",
                holder=key,
                tool="(undone)",
                started_at=now,
                deadline=now,
                made_at=now,
                **place._asdict(),
            )
            async with self._changing(row.id) as (connection, _):
                await self._put(connection, row)
        return await self.undone(settlement.reservation) if settlement.reservation.id else []

    async def is_undone(self, key: str) -> bool:
        async with self.database.reading(SECONDS) as connection:
            row = await self._get(connection, _id_of_undone(key))
        return row is not None and row.state == "made"

    async def fence(self, unused: WriteRow) -> WriteRow:
        """Read a row. If nobody has taken this generation, see to it that nobody now can."""
        async with self._changing(unused.id) as (connection, row):
            if row and (row.state != "freed" or row.generation >= unused.generation):
                return row
            await self._put(connection, unused)
            return unused

    async def release(
        self, write_id: str, release: Release, now: datetime
    ) -> tuple[WriteRow | None, list[str]]:
        """Free a write on an operator's word. Gives the row as it was, and the runs to tell.

        Raises ValueError if the write is in flight.
        """
        async with self._changing(write_id) as (connection, row):
            if row is None or row.state == "freed":
                return row, []
            if row.state == "started" and now < row.deadline:
                raise ValueError("That write is in flight. Look again once it is past its timeout.")
            entry = {"write_id": row.id, "generation": row.generation, "at": now}
            entry |= {"state": row.state, "run_id": None if row.purged else row.started_by}
            entry["body"] = self.database.codec.encode(release)
            await self.database.put(connection, t.write_frees, [entry], replace=True)
            return row, await _free(connection, row)

    async def releases(self, write_id: str) -> list[tuple[datetime, str, Release]]:
        """When operators freed the write, from which state, and why. Oldest first."""
        query = select(t.write_frees).filter_by(write_id=write_id).order_by(t.write_frees.c.at)
        async with self.database.reading() as connection:
            rows = await connection.execute(query)
        decode = self.database.codec.release
        return [(row.at, row.state, self._read(decode, row.body) or _UNREADABLE) for row in rows]

    async def find(self, write_id: str) -> tuple[WriteRow | None, list[Watcher]]:
        async with self.database.reading(SECONDS) as connection:
            row = await self._get(connection, write_id)
            return row, await write_watchers.of(connection, write_id)

    async def unsettled(self, **columns: str | None) -> list[WriteRow]:
        """Those in flight or in doubt whose columns have these values, oldest first."""
        query = select(t.writes).where(text(t.UNSETTLED)).filter_by(**columns)
        async with self.database.reading() as connection:
            rows = await connection.execute(query.order_by(t.writes.c.started_at))
        return [self._row(row) for row in rows]

    @asynccontextmanager
    async def _changing(
        self, write_id: str | None
    ) -> AsyncIterator[tuple[AsyncConnection, WriteRow | None]]:
        assert write_id is not None
        async with self.database.writing([write_id], SECONDS) as connection:
            yield connection, await self._get(connection, write_id)

    async def _get(self, connection: AsyncConnection, write_id: str) -> WriteRow | None:
        return next(map(self._row, await connection.execute(_BY_ID, {"write": write_id})), None)

    async def _put(self, connection: AsyncConnection, row: WriteRow) -> None:
        columns = dict(vars(row))
        record = columns.pop("record")
        columns["body"] = record and self.database.codec.encode(record)
        await self.database.put(connection, t.writes, [columns], replace=True)

    def _row(self, row: Any) -> WriteRow:
        columns = row._asdict()
        body = columns.pop("body")
        return WriteRow(**columns, record=body and self._read(self.database.codec.write, body))

    def _read(self, decode: Callable[[str], Body], body: str) -> Body | None:
        """None if its encryption key has been dropped. The row's columns still refuse a repeat."""
        try:
            return decode(body)
        except StoreError:
            if self.database.codec.keys is None:
                raise
            return None


def _holds(row: WriteRow, reservation: Reservation) -> bool:
    return row.unsettled and row.reservation == reservation


async def _update(connection: AsyncConnection, write_id: str, **columns: Any) -> None:
    await connection.execute(_UPDATE, {"write": write_id, **columns})


async def _free(connection: AsyncConnection, row: WriteRow) -> list[str]:
    personal = {"body": None, "started_by": None} if row.purged else {}
    await _update(connection, row.id, state="freed", lock=None, **personal)
    await limit_uses.set_counted(connection, row.id, row.generation, False)
    return await write_watchers.to_wake(connection, row.id, row.lock, made=False)
