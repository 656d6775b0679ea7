"""Rows under a key that has since been dropped."""

import base64
from datetime import timedelta

import pytest

from stepwell.encryption import SETTING
from stepwell.store import Store, StoreError, Writer
from tests.store.stories import DAWN, Story, sql, status, tell
from tests.store.test_writer import Histories

OLD, NEW = (base64.b64encode(bytes([n]) * 32).decode() for n in range(2))


@pytest.fixture
def store_with(database_url, monkeypatch):
    def make(*keys):
        monkeypatch.setenv(SETTING, ",".join(keys))
        return Store(database_url)

    return make


@pytest.mark.parametrize("keys", [[NEW], []])
async def test_a_row_that_cannot_be_read_holds_up_no_other_run(store_with, keys, caplog):
    async with store_with(OLD) as store:
        await tell(store, Story("reused").end())
    async with store_with(*keys) as store, Writer(store, Histories(store)) as writer:
        for story in (Story("reused", started_at=DAWN + timedelta(days=40)), Story("other")):
            writer.offer(story.run_id, story.events)
        assert await writer.flush(30)
        assert await status(store, "other") == "running"
    assert "'reused' could not be stored" in caplog.text and SETTING in caplog.text


@pytest.mark.parametrize("keys", [[NEW], []])
async def test_a_text_that_comes_again_is_stored_anew_only_if_its_key_is_gone(store_with, keys):
    async with store_with(OLD) as store:
        digest = (await store.put_blob("a", "a long text")).digest
        first = await sql(store, "SELECT body FROM blobs")
    async with store_with(NEW, OLD) as store:
        await store.put_blob("b", "a long text")
        assert await sql(store, "SELECT body FROM blobs") == first
    async with store_with(*keys) as store:
        with pytest.raises(StoreError, match=SETTING):
            await store.blob(digest)
        await store.put_blob("c", "a long text")
        assert await store.blob(digest) == "a long text"
