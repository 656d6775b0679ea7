"""Leads from a callback's ref to the run that waits for it, and keeps callbacks until it has them.

A callback's content stays here and out of history. Once it has been checked and masked, its row
holds only what was made of it. Each change is made under an advisory lock on the ref.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.loop.ids import digest
from stepwell.loop.rules.callbacks import received
from stepwell.schemas.base import Wire
from stepwell.schemas.call_results import NothingDone, ToolReturned
from stepwell.schemas.callbacks import Arrival, Callback, CallbackVerdict, PendingCall
from stepwell.schemas.events import CallbackReceived
from stepwell.store import tables as t
from stepwell.store.database import Database

EARLY_LIFETIME = timedelta(days=7)
"""How long a callback is kept while no call has returned its ref."""

ANYONES = "*"
AMBIGUOUS = "Calls of several tenants have returned this ref. Say which tenant the callback is for."


class _Body(Wire):
    callback: Callback
    returned: ToolReturned | None = None
    refused: NothingDone | None = None


@dataclass
class Waiter:
    """A call that returned a ref."""

    run_id: str
    tenant: str | None
    pending: PendingCall
    outcome: str | None = None
    """The digest of the callback that counts."""
    failed: bool = False
    applied: bool = False

    @property
    def write_key(self) -> str | None:
        return self.pending.write.key if self.pending.write else None

    @property
    def is_spent(self) -> bool:
        """The write failed, and a later attempt may have its idempotency key."""
        return self.failed and self.applied

    @property
    def speaks_for_its_write(self) -> bool:
        """Of an attempt that was followed by another, only a success does."""
        return not self.pending.retried or (self.outcome is not None and not self.failed)

    def arrival(self, digest: str | None = None, failed: bool | None = None) -> Arrival:
        """By default, of the callback that counts."""
        failed = self.failed if failed is None else failed
        return Arrival(
            ref=self.pending.ref,
            digest=digest or self.outcome or "",
            failed=failed,
            stored=True,
            key=self.write_key,
            inconclusive=(failed and self.pending.retried) or None,
        )


class Callbacks:
    def __init__(self, database: Database, namespace: str) -> None:
        self._db, self._namespace = database, namespace

    async def receive(
        self, callback: Callback, masked: Callback, tenant: str | None
    ) -> list[Waiter] | CallbackVerdict:
        """Keep a callback. Gives the calls that it concerns, or its verdict if there is none yet.

        One that cannot count is kept as `masked`. Raises ValueError if its tenant is unclear.
        """
        ref = self._id(callback.ref)
        async with self._db.writing([ref]) as connection:
            found = await self._waiters(connection, t.pending_calls.c.ref == ref)
            waiters = [each for each in found if tenant in (None, each.tenant or "")]
            if len({each.tenant for each in waiters}) > 1:
                raise ValueError(AMBIGUOUS)
            if not waiters:
                return await self._keep_early(connection, callback, masked, tenant)
            concerned = _concerned(waiters, callback)
            for waiter in concerned:
                if waiter.outcome is None:
                    waiter.outcome, waiter.failed = callback.digest, callback.failed
                    await self._put_waiter(connection, waiter)
                kept = callback if waiter.outcome == callback.digest else masked
                await self._put(connection, waiter.run_id, _Body(callback=kept))
            return concerned

    async def _keep_early(
        self, connection: AsyncConnection, callback: Callback, masked: Callback, tenant: str | None
    ) -> CallbackVerdict:
        await remove_unclaimed(connection)
        scope = ANYONES if tenant is None else f":{tenant}"
        earlier = await self._rows(connection, callback.ref, "", scope)
        conflict = bool(earlier) and earlier[0].digest != callback.digest
        await self._put(connection, "", _Body(callback=masked if conflict else callback), scope)
        return "conflict" if conflict else "kept"

    async def expect(self, waiter: Waiter) -> list[Arrival]:
        """Note a call's ref, and give the callbacks that it has had. The first one counts."""
        ref, scopes = self._id(waiter.pending.ref), (ANYONES, f":{waiter.tenant or ''}")
        async with self._db.writing([ref]) as connection:
            others = await self._waiters(connection, t.pending_calls.c.ref == ref)
            if waiter.pending.retried:  # The later attempt may have returned this very ref.
                known = (each.pending for each in others if each.run_id == waiter.run_id)
                call = waiter.pending.call
                waiter.pending = next((each for each in known if each.call == call), waiter.pending)
            same = next((each for each in others if each.outcome and _is_same(each, waiter)), None)
            if same:
                rows = await self._rows(connection, waiter.pending.ref, same.run_id, "")
                rows = [row for row in rows if row.digest == same.outcome]
                waiter.outcome, waiter.failed = same.outcome, same.failed
            else:
                rows = await self._rows(connection, waiter.pending.ref, "", *scopes)
                early = t.callbacks.c.run_id == "", t.callbacks.c.scope.in_(scopes)
                await connection.execute(delete(t.callbacks).filter_by(ref=ref).where(*early))
                waiter.outcome, waiter.failed = (
                    (rows[0].digest, rows[0].failed) if rows else (None, False)
                )
            own = {"run_id": waiter.run_id, "scope": "", "after_end": None}
            await self._db.put(connection, t.callbacks, [row._asdict() | own for row in rows])
            await self._put_waiter(connection, waiter)
        return [waiter.arrival()] if same else [waiter.arrival(r.digest, r.failed) for r in rows]

    async def content(
        self, run_id: str, arrival: Arrival
    ) -> Callback | ToolReturned | NothingDone | None:
        """The callback, or what has been made of it."""
        async with self._db.reading() as connection:
            rows = await self._rows(connection, arrival.ref, run_id, "")
        bodies = (self._db.codec.read(_Body, r.body) for r in rows if r.digest == arrival.digest)
        return next((body.returned or body.refused or body.callback for body in bodies), None)

    async def applied(
        self, waiter: Waiter, arrival: Arrival, result: ToolReturned | NothingDone
    ) -> None:
        body = _Body(callback=Callback(**dict(arrival)))
        if isinstance(result, ToolReturned):
            body.returned = result
        else:
            body.refused = result
        waiter.outcome, waiter.failed, waiter.applied = arrival.digest, arrival.failed, True
        async with self._db.writing([self._id(arrival.ref)]) as connection:
            await self._put_waiter(connection, waiter)
            await self._put(connection, waiter.run_id, body, replace=True)

    async def came_after_end(self, run_id: str, masked: Callback, verdict: CallbackVerdict) -> None:
        ref, body = self._id(masked.ref), self._db.codec.encode(_Body(callback=masked))
        row = update(t.callbacks).filter_by(ref=ref, run_id=run_id, digest=masked.digest)
        async with self._db.writing([ref]) as connection:
            await connection.execute(row.values(after_end=verdict, body=body))

    async def of_write(self, key: str) -> Waiter | None:
        async with self._db.reading() as connection:
            found = await self._waiters(connection, t.pending_calls.c.write_key == key)
        spent = {each.pending.ref for each in found if each.is_spent}
        left = [e for e in reversed(found) if e.pending.ref not in spent and e.speaks_for_its_write]
        return next((each for each in left if each.outcome), left[0] if left else None)

    def _id(self, ref: str) -> str:
        return digest("ref", self._namespace, ref)

    async def _waiters(
        self, connection: AsyncConnection, which: ColumnElement[bool]
    ) -> list[Waiter]:
        query = select(t.pending_calls).where(which).order_by(t.pending_calls.c.at)
        read = self._db.codec.read
        return [
            Waiter(r.run_id, r.tenant, read(PendingCall, r.body), r.outcome, r.failed, r.applied)
            for r in await connection.execute(query)
        ]

    async def _rows(
        self, connection: AsyncConnection, ref: str, run_id: str, *scopes: str
    ) -> list[Any]:
        query = select(t.callbacks).filter_by(ref=self._id(ref), run_id=run_id)
        query = query.where(t.callbacks.c.scope.in_(scopes)).order_by(t.callbacks.c.at)
        return list(await connection.execute(query))

    async def _put_waiter(self, connection: AsyncConnection, waiter: Waiter) -> None:
        row = {name: value for name, value in vars(waiter).items() if name != "pending"}
        row |= {"ref": self._id(waiter.pending.ref), "call": waiter.pending.call}
        row |= {"write_key": waiter.write_key, "at": datetime.now(UTC)}
        row["body"] = self._db.codec.encode(waiter.pending)
        await self._db.put(connection, t.pending_calls, [row], replace=True)

    async def _put(
        self,
        connection: AsyncConnection,
        run_id: str,
        body: _Body,
        scope: str = "",
        replace: bool = False,
    ) -> None:
        callback = body.callback
        row: dict[str, Any] = {"ref": self._id(callback.ref), "run_id": run_id, "scope": scope}
        row |= {"digest": callback.digest, "failed": callback.failed, "at": datetime.now(UTC)}
        row |= {"after_end": None, "body": self._db.codec.encode(body)}
        await self._db.put(connection, t.callbacks, [row], replace=replace)


def _concerned(waiters: list[Waiter], callback: Callback) -> list[Waiter]:
    """A ref that is used again belongs to the latest write, unless this is an earlier one's repeat."""
    took = [each for each in waiters if each.outcome == callback.digest]
    waiting = [each for each in waiters if each.outcome is None]
    if not waiting or (waiting[-1].write_key and any(each.write_key for each in took)):
        return took or waiters[-1:]
    return [each for each in waiting if each.write_key == waiting[-1].write_key]


def _is_same(known: Waiter, new: Waiter) -> bool:
    """Whether it is the same call, or the same write as another run has it."""
    if known.write_key != new.write_key:
        return False
    same_call = (known.run_id, known.pending.call) == (new.run_id, new.pending.call)
    return same_call or bool(known.write_key and not known.is_spent)


async def remove_unclaimed(connection: AsyncConnection) -> None:
    old = t.callbacks.c.at < datetime.now(UTC) - EARLY_LIFETIME
    await connection.execute(delete(t.callbacks).filter_by(run_id="").where(old))


async def after_end(db: Database, run_id: str) -> list[CallbackReceived]:
    """The callbacks that came after the run had ended, oldest first."""
    query = select(t.callbacks).filter_by(run_id=run_id).where(t.callbacks.c.after_end.is_not(None))
    async with db.reading() as connection:
        rows = await connection.execute(query.order_by(t.callbacks.c.at))
    found = []
    for row in rows:
        event = received(db.codec.read(_Body, row.body).callback.arrival, row.after_end)
        found.append(event.model_copy(update={"at": row.at}))
    return found
