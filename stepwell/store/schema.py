"""Bringing a database's schema up to date, with Alembic."""

import asyncio
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, NullPool, inspect
from sqlalchemy.ext.asyncio import create_async_engine

from stepwell.store.location import BUSY_SECONDS, Location

HEAD = "0006"
"""Revisions are numbered, so that a worker can check a database without loading Alembic."""

VERSION_TABLE = "stepwell_version"
MIGRATIONS = Path(__file__).with_name("migrations")

_LOCK_KEY = int.from_bytes(b"stepwell")
_ALEMBIC = threading.Lock()  # Alembic keeps the migration in progress in module globals.


def is_current(connection: Connection) -> bool:
    """A newer schema passes: in a rolling deploy it is upgraded while the old workers still run."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    found = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    return found is not None and str(found) >= HEAD


def upgrade(location: Location, seconds: float) -> None:
    """Migrate. It blocks, so call it in a thread. Any number of processes may do so at once."""
    with _ALEMBIC:
        if location.path:
            _create_file(location.path)
        asyncio.run(asyncio.wait_for(_upgrade(location), seconds))


def _create_file(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        # Changing the journal mode fails at once, without waiting, if another process is at it.
        try:
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


async def _upgrade(location: Location) -> None:
    engine = create_async_engine(**location.engine_arguments(), poolclass=NullPool)
    lock = "BEGIN IMMEDIATE" if location.path else f"SELECT pg_advisory_xact_lock({_LOCK_KEY})"
    async with engine.connect() as connection:
        await connection.exec_driver_sql(lock)
        if not await connection.run_sync(is_current):
            await connection.run_sync(_migrate)
        await connection.commit()


def _migrate(connection: Connection) -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
