from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest

from stepwell.store import Store, repairs, writer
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
async def store(url: str) -> AsyncIterator[Store]:
    async with Store(url) as store:
        await store.upgrade()
        yield store


@pytest.fixture
async def spare(tmp_path: Path) -> AsyncIterator[Store]:
    """A second store, to compare the first with."""
    async with Store(f"sqlite:///{tmp_path}/spare.db") as store:
        yield store


@pytest.fixture
def hurried(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.05)
    for name in ("GAP_SECONDS", "PAUSE_SECONDS", "TICK_SECONDS"):
        monkeypatch.setattr(repairs, name, 0.02)
