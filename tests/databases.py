"""Fixtures for tests that run on both databases."""

import asyncio
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("template") / "store.db"
    _migrate(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def postgres_template(postgres_server: Postgres) -> str:
    _migrate(url := postgres_server.new_database())
    return url


def _migrate(url: str) -> None:
    async def migrate() -> None:
        async with Store(url) as store:
            await store.upgrade()

    with ThreadPoolExecutor() as pool:  # This thread's event loop is the test's.
        pool.submit(asyncio.run, migrate()).result()


@pytest.fixture
def url(kind: str, request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """Of an empty database, unless the test has `database_url`: a copy is quicker than migrating."""
    postgres = request.getfixturevalue("postgres") if kind == "postgresql" else None
    template = None
    if "database_url" in request.fixturenames:
        template = request.getfixturevalue("postgres_template" if postgres else "sqlite_template")
    if postgres:
        return str(postgres.new_database(like=template))
    if template:
        shutil.copy(template, tmp_path / "store.db")
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def database_url(url: str) -> str:
    """Of a database that is ready for a worker."""
    return url
