"""What the console needs of a client, and its users do not."""

from stepwell.client.client import Client
from stepwell.history.cache import CachedRun
from stepwell.store import Store


def store_of(client: Client) -> Store:
    return client._open_store()


async def wait_for_the_store(client: Client) -> None:
    await client._wait_for_the_store()


def existing_store_of(client: Client) -> Store | None:
    return client._existing_store()


async def cached_run(client: Client, run_id: str) -> CachedRun:
    """Raises RunNotFound."""
    return await client._histories.read(client.run(run_id).id)
