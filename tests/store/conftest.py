from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from stepwell.store import Store, repairs, writer


@pytest.fixture
async def store(database_url: str) -> AsyncIterator[Store]:
    async with Store(database_url) as store:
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
