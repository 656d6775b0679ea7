"""The worker's queue to the store."""

import asyncio
import logging
from typing import Any

import pytest
from sqlalchemy import Engine, event

from stepwell.store import Store, Writer, repairs
from tests.postgres import Postgres
from tests.store.stories import Story, deliver, sql, status, tell, until


class Histories:
    """Stands in for Temporal."""

    def __init__(self, store: Store, *stories: Story) -> None:
        self.store, self.stories = store, {story.run_id: story for story in stories}
        self.asked: list[str] = []

    async def __call__(self, run_id: str) -> None:
        self.asked.append(run_id)
        await self.store.restore(run_id, self.stories[run_id])


async def test_events_are_committed_unasked_on_flush_and_on_exit(store: Store) -> None:
    story, histories = Story().review().refund("ann").end(), Histories(store)
    async with Writer(store, histories) as writer:
        writer.offer("r1", story.events[:1])
        await until(lambda: status(store), "running")
        writer.offer("r1", story.events[1:2])
        assert await writer.flush(30)
        assert await status(store) == "waiting"
        writer.offer("r1", story.events[2:])
    assert await status(store) == "completed"
    assert histories.asked == []


async def test_a_busy_writer_commits_less_often_but_still_flushes_at_once(store, monkeypatch):
    monkeypatch.setattr("stepwell.store.writer.BUSY_INTERVAL_SECONDS", 3600)
    stories = [Story(f"r{n}").review().refund("ann").end() for n in range(5)]
    async with Writer(store, Histories(store)) as writer:
        for story in stories:
            writer.offer(story.run_id, story.events[:1])
        await until(lambda: status(store), "running")
        writer.offer("r1", stories[1].events[1:2])
        await asyncio.sleep(0.5)
        assert await status(store) == "running"
        assert await writer.flush(30)
        writer.offer("r1", stories[1].events[2:])
        await until(lambda: status(store), "completed")


async def test_a_batch_takes_few_statements_however_many_runs_and_steps(store: Store) -> None:
    stories = [Story(f"r{n}") for n in range(100)]
    for _ in range(1700):
        stories[0].step()
    await tell(store, *stories)
    statements = []

    def note(*arguments: Any) -> None:
        statements.append(arguments[2])

    event.listen(Engine, "before_cursor_execute", note)
    try:
        async with Writer(store, Histories(store)) as writer:
            for story in stories:
                writer.offer(story.run_id, story.step().events[-3:])
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert len(statements) == 7
    assert [each.split()[0] for each in statements if " events" in each] == ["INSERT"]
    assert await sql(store, "SELECT count(*) FROM events") == [(100 * 4 + 1700 * 3,)]


async def test_a_repair_updates_the_tallies_once_so_that_it_cannot_deadlock_a_writer(store):
    old = Story().step().end()
    await tell(store, old)
    statements = []

    def note(*arguments):
        statements.append(arguments[2])

    event.listen(Engine, "before_cursor_execute", note)
    try:
        await store.restore(old.run_id, old.reset(keep=2).review())
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert sum("INTO tallies" in each for each in statements) == 1


@pytest.mark.usefixtures("hurried")
async def test_a_lasting_gap_and_a_conflict_are_repaired(store: Store) -> None:
    gappy, old = Story("gappy").step().review(), Story("reset").step().end()
    new = old.reset(keep=2).review()
    await tell(store, old)
    async with Writer(store, Histories(store, gappy, new)) as writer:
        writer.offer("gappy", gappy.events[2:])
        writer.offer("reset", new.events[2:])
        await until(lambda: store.events("gappy"), gappy.events)
        await until(lambda: store.events("reset"), new.events)


@pytest.mark.usefixtures("hurried")
async def test_a_gap_that_another_worker_fills_costs_no_history(store: Store) -> None:
    filled, lasting = Story("filled").step(), Story("lasting").step()
    histories = Histories(store, filled, lasting)
    writer = Writer(store, histories)
    for story in (filled, lasting):
        await deliver(store, story.run_id, story.events[1:])
        writer._repairs.gap(story.run_id, 3)
    await deliver(store, "filled", filled.events[:1])
    async with writer:
        await until(lambda: store.events("lasting"), lasting.events)
    assert histories.asked == ["lasting"]


@pytest.mark.usefixtures("hurried")
async def test_a_repair_that_keeps_failing_is_given_up(
    spare: Store, caplog: pytest.LogCaptureFixture
) -> None:
    histories = Histories(spare)
    async with Writer(spare, histories) as writer:
        for each in Story().step().step().events[1:]:
            writer.offer("r1", [each])
        await until(lambda: "could not be repaired" in caplog.text)
    assert len(histories.asked) == repairs.MOST_TRIES


@pytest.mark.usefixtures("hurried")
async def test_an_outage_is_logged_once_and_loses_nothing(
    postgres: Postgres, caplog: pytest.LogCaptureFixture
) -> None:
    queued, dropped = Story("queued").end(), Story("dropped").step(text="x" * 50_000).end()
    async with Store(postgres.new_database()) as store:
        await store.upgrade()
        await store.prepare()
        histories = Histories(store, dropped)
        async with Writer(store, histories, queue_bytes=20_000) as writer:
            postgres.stop()
            writer.offer("queued", queued.events)
            writer.offer("dropped", dropped.events)
            assert [await writer.flush(30) for _ in range(3)] == [False] * 3
            assert histories.asked == []
            postgres.start()
            await until(lambda: store.events("queued"), queued.events)
            await until(lambda: store.events("dropped"), dropped.events)
    assert set(histories.asked) == {"dropped"}
    full, down = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    assert "queue is full" in full and "is unavailable" in down


async def test_events_wait_for_a_missing_schema(postgres: Postgres) -> None:
    async with Store(postgres.new_database()) as store, Writer(store, Histories(store)) as writer:
        writer.offer("r1", Story().events)
        assert not await writer.flush(30)
        await store.upgrade()
        assert await writer.flush(30)
        assert await status(store) == "running"


async def test_a_poison_batch_blocks_no_other_run(
    store: Store, caplog: pytest.LogCaptureFixture
) -> None:
    stories = [Story(f"r{n}").step(text="a secret") for n in range(5)]
    stories[3].events[3].step = 2**70
    async with Writer(store, Histories(store)) as writer:
        for story in stories:
            writer.offer(story.run_id, story.events)
        writer.offer("junk", [None])  # type: ignore[list-item]
        assert await writer.flush(30)
    assert {run.run_id for run in (await store.runs()).items} == {"r0", "r1", "r2", "r4"}
    assert "'r3' could not be stored" in caplog.text and "a secret" not in caplog.text
