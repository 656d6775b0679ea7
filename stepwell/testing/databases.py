"""An empty store for each test. Copying one is far quicker than migrating one."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from stepwell.store import Store


@asynccontextmanager
async def new_database() -> AsyncIterator[str]:
    """The URL of a SQLite file that lasts as long as the block."""
    with tempfile.TemporaryDirectory(prefix="stepwell-") as folder:
        path = Path(folder, "stepwell.db")
        path.write_bytes(await asyncio.to_thread(_migrated))
        yield f"sqlite:///{path}"


@cache
def _migrated() -> bytes:
    async def migrate(path: Path) -> None:
        async with Store(f"sqlite:///{path}") as store:
            await store.upgrade()

    with tempfile.TemporaryDirectory(prefix="stepwell-") as folder:
        asyncio.run(migrate(path := Path(folder, "empty.db")))
        return path.read_bytes()
