import gzip
from pathlib import Path

import asyncpg
import pytest

from stepwell.encryption import SETTING
from stepwell.store import Store
from tests.released.record import KEY


@pytest.fixture
async def store(request, kind, url, monkeypatch):
    """The database in the test module's `FOLDER`, migrated."""
    monkeypatch.setenv(SETTING, KEY)
    name = {"sqlite": "sqlite.db.gz", "postgresql": "postgresql.sql.gz"}[kind]
    data = gzip.decompress((request.module.FOLDER / name).read_bytes())
    if kind == "sqlite":
        Path(url.removeprefix("sqlite:///")).write_bytes(data)
    else:
        connection = await asyncpg.connect(url)
        await connection.execute(data.decode())
        await connection.close()
    async with Store(url) as store:
        await store.upgrade()
        yield store
