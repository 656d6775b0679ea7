"""The warehouse, payment gateway and carrier that `fulfilment.py` calls, and stand-ins for them."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import Connection
from typing import Protocol

from pydantic import BaseModel

from stepwell import ToolError
from stepwell.examples import data


class Order(BaseModel):
    id: str
    customer: str
    item: str
    total: str
    reserved: bool
    paid: bool


class Accepted(BaseModel):
    ref: str
    answer_within_seconds: float


class Payment(BaseModel):
    id: str


class Parcel(BaseModel):
    delivered: bool
    due_in_seconds: int


class Services(Protocol):
    """A write raises `ToolError` only if it certainly did nothing."""

    async def order(self, order_id: str) -> Order | None: ...
    async def reserve(self, order_id: str, key: str) -> None: ...
    async def release(self, order_id: str, key: str) -> None: ...
    async def charge(self, order_id: str, key: str) -> Accepted: ...
    async def refund(self, order_id: str, key: str, payment_id: str | None) -> None: ...
    async def went_through(self, key: str) -> bool | None: ...
    async def ship(self, order_id: str, key: str) -> None: ...
    async def track(self, order_id: str) -> Parcel: ...


class LocalServices:
    """All three in one database. Whoever reads `webhooks` plays the gateway's sender."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.webhooks = asyncio.Queue[dict[str, str]]()

    async def order(self, order_id: str) -> Order | None:
        row = self._db.execute("select * from orders where id = ?", (order_id,)).fetchone()
        return Order.model_validate(dict(row)) if row else None

    async def reserve(self, order_id: str, key: str) -> None:
        self._write("reserved", order_id, key, "reserved = true")

    async def release(self, order_id: str, key: str) -> None:
        self._write("released", order_id, key, "reserved = false")

    async def charge(self, order_id: str, key: str) -> Accepted:
        ref, query = f"ch_{key[-8:]}", "select declined from orders where id = ?"
        if reason := self._db.execute(query, (order_id,)).fetchone()[0]:
            self.webhooks.put_nowait({"ref": ref, "status": "declined", "reason": reason})
        else:
            self._write("charged", order_id, key, "paid = true")
            self.webhooks.put_nowait({"ref": ref, "status": "captured"})
        return Accepted(ref=ref, answer_within_seconds=3600)

    async def refund(self, order_id: str, key: str, payment_id: str | None) -> None:
        self._write("refunded", order_id, key, "paid = false")

    async def went_through(self, key: str) -> bool | None:
        return bool(self._db.execute("select 1 from journal where key = ?", (key,)).fetchone())

    async def ship(self, order_id: str, key: str) -> None:
        query = "select 1 from orders join routes using (town) where id = ?"
        if not self._db.execute(query, (order_id,)).fetchone():
            raise ToolError("No carrier serves the address.")
        self._write("shipped", order_id, key, "shipped = true")

    async def track(self, order_id: str) -> Parcel:
        due = self._db.execute(
            "select at + days * seconds_a_day from journal, orders join routes using (town), clock"
            " where what = 'shipped' and order_id = id and id = ?",
            (order_id,),
        ).fetchone()
        if due is None:
            raise ToolError(f"The carrier has no parcel for order {order_id}.")
        left = max(math.ceil(due[0] - time.time()), 0)
        return Parcel(delivered=not left, due_in_seconds=left)

    def _write(self, what: str, order_id: str, key: str, change: str) -> None:
        entry = (key, order_id, what, time.time())
        if self._db.execute("insert or ignore into journal values (?, ?, ?, ?)", entry).rowcount:
            self._db.execute(f"update orders set {change} where id = ?", (order_id,))


@contextmanager
def local() -> Iterator[Services]:
    with data.database(data.FULFILMENT) as db:
        yield LocalServices(db)
