"""Fixtures for tests that run on both databases."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from stepwell.store import Store
from tests.postgres import Postgres


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server: Postgres) -> Postgres:
    postgres_server.start()  # An earlier test may have failed while it had the server stopped.
    return postgres_server


@pytest.fixture(params=["sqlite", "postgresql"])
def kind(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def url(kind: str, request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """Of an empty database."""
    if kind == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return str(request.getfixturevalue("postgres").new_database())


@pytest.fixture
async def database_url(url: str) -> str:
    """Of a database that is ready for a worker."""
    async with Store(url) as store:
        await store.upgrade()
    return url
