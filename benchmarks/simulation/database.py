"""The store's database, in memory and with no thread. It is slow at times, and goes down."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from random import Random
from typing import Any

from sqlalchemy import Connection, Table, create_engine

from benchmarks.simulation.attempts import stop_if_killed
from stepwell.store import StoreUnavailable, tables
from stepwell.store.database import Database

LATENCY = 0.05
"""The most seconds that pass before a transaction, and again after it."""


@cache
def _connection() -> Connection:
    """One for all seeds, so that each statement is compiled once."""
    connection = create_engine("sqlite://").connect()
    tables.metadata.create_all(connection)
    connection.commit()
    return connection


class _AsyncConnection:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def execute(self, *given: Any) -> Any:
        result = self._connection.execute(*given)
        return result.freeze()() if result.returns_rows else result

    async def scalar(self, *given: Any) -> Any:
        return self._connection.scalar(*given)

    async def scalars(self, *given: Any) -> Any:
        return (await self.execute(*given)).scalars()


class MemoryDatabase(Database):
    """Each is empty at first, and only the latest can be used."""

    def __init__(self, random: Random) -> None:
        super().__init__("sqlite:///never-opened")
        self._random, self._connection = random, _connection()
        self._write_lock, self.down = asyncio.Lock(), False
        self.failure_rate = 0.0
        """How often a transaction fails, before it begins or after it has committed."""
        for table in reversed(tables.metadata.sorted_tables):
            self._connection.exec_driver_sql(f"DELETE FROM {table.name}")
        self._connection.commit()

    async def prepare(self) -> None:
        """The tables are there."""

    def insert_at_once(self, table: Table, row: dict[str, Any]) -> None:
        with self._connection.begin():
            self._connection.execute(table.insert(), row)

    def reading(self, seconds: float = 0) -> AbstractAsyncContextManager[Any]:  # type: ignore[override]
        return self._transaction()

    def writing(  # type: ignore[override]
        self, run_ids: Iterable[str] = (), seconds: float = 0
    ) -> AbstractAsyncContextManager[Any]:
        return self._transaction()

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[_AsyncConnection]:
        await self._cross_the_network()
        async with self._write_lock:
            with self._connection.begin():
                yield _AsyncConnection(self._connection)
        await self._cross_the_network()

    async def _cross_the_network(self) -> None:
        await asyncio.sleep(self._random.uniform(0, LATENCY))
        stop_if_killed()
        if self.down or self._random.random() < self.failure_rate:
            raise StoreUnavailable("The database is unavailable.")
