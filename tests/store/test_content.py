"""Observations, blobs and late commits."""

import hashlib
from datetime import timedelta

import pytest

from stepwell.schemas import limits
from stepwell.schemas.calls import Blob
from stepwell.store import Store, StoreError, content
from tests.store.stories import DAWN, Story, tell


async def test_observations_come_newest_first_from_the_runs_named(store: Store) -> None:
    later = Story("a", started_at=DAWN + timedelta(days=1)).step(text="three")
    await tell(store, Story("b").step(text="one").step(text="two"), later, Story("c").step())

    async def texts(*arguments: str, limit: int = 50) -> list[str]:
        return [seen.text for seen in await store.observations(["a", "b"], *arguments, limit=limit)]

    assert await texts() == ["three", "two", "one"]
    assert await texts(limit=2) == ["three", "two"]
    assert await texts("c1") == ["three", "one"]
    assert await texts("c9") == await store.observations([]) == []


@pytest.mark.parametrize(
    ("containing", "found"),
    [("ÉCOLE", "c1"), ("退款", "c2"), ("0%", "c3"), ("a_b", "c4"), ('"x"\n', "c5")],
)
async def test_search_is_literal_and_ignores_case(
    store: Store, containing: str, found: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(content, "OBSERVATIONS_AT_ONCE", 2)
    story = Story()
    for text in ("une école", "已经退款了", "100%", "a_b", 'say "X"\n', "100 aXb"):
        story.step(text=text)
    await tell(store, story.step(text="an excerpt", blob=Blob(digest="d", size=1)))
    seen = await store.observations(["r1"], containing=containing)
    assert [each.id for each in seen] == ["c7", found]


async def test_a_superseded_observation_is_not_found(store: Store) -> None:
    old = Story().step(text="old")
    await tell(store, old)
    await store.restore("r1", old.reset(keep=1).step(text="new"))
    assert [seen.text for seen in await store.observations(["r1"], "c1")] == ["new"]


async def test_a_blob_is_named_by_its_utf8(store: Store) -> None:
    blob = await store.put_blob("r1", "退款\x00")
    assert blob == Blob(digest=hashlib.sha256("退款\x00".encode()).hexdigest(), size=7)
    assert await store.put_blob("r2", "退款\x00") == blob
    assert await store.blob(blob.digest) == "退款\x00"
    assert await store.blob((await store.put_blob("r1", "\ud83d")).digest) == "\ud83d"
    assert await store.blob("unknown") is None


async def test_the_largest_blob(store: Store) -> None:
    text = "x" * limits.RESULT_BYTES
    intact = await store.blob((await store.put_blob("r1", text)).digest) == text
    assert intact
    with pytest.raises(StoreError, match="32 MB"):
        await store.put_blob("r1", text + "x")


async def test_a_late_commit_is_recorded_once(store: Store) -> None:
    story = Story()
    for attempt in (1, 1, 2):
        await store.record_late(story.late(attempt))
    assert [each.commit for each in await store.late_commits("r1")] == [
        story.late(1),
        story.late(2),
    ]
    assert await store.late_commits("r2") == []
