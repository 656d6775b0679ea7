"""What a run costs: its backend's CPU time and stored data, and its requests to the model."""

from contextlib import suppress

import aiohttp
import psutil
from psycopg import AsyncConnection, sql
from temporalio.client import Client

from benchmarks.histories import activity_count, history_sizes
from benchmarks.race.task import Json


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or reaped."""
    root = psutil.Process(pid)
    total = 0.0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            spent = process.cpu_times()
            total += spent.user + spent.system + spent.children_user + spent.children_system
    return total


async def history_bytes(address: str, workflow_id: str) -> int:
    """Of all its executions, as the server counts them against its limits."""
    return sum(await history_sizes(await Client.connect(address), workflow_id))


async def activities(address: str, workflow_id: str) -> int:
    return await activity_count(await Client.connect(address), workflow_id)


async def database_bytes(address: str) -> int:
    """Of the live rows in all tables: after TOAST compression, without indexes or WAL."""
    size = sql.SQL("select coalesce(sum(pg_column_size(t.*)), 0) from {} t")
    async with await AsyncConnection.connect(address) as db:
        tables = await db.execute("select schemaname, relname from pg_stat_user_tables")
        sizes = []
        for table in await tables.fetchall():
            sizes += await (await db.execute(size.format(sql.Identifier(*table)))).fetchall()
    return sum(stored for (stored,) in sizes)


async def recorded_requests(model_url: str) -> list[Json]:
    """Those that the mock has recorded since it was last asked, oldest first."""
    async with aiohttp.request("POST", f"{model_url}/recording", raise_for_status=True) as response:
        return list(await response.json())
