"""`Store`: the interface that the rest of Stepwell uses."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Self, get_args

from stepwell.schemas.audit import LoggedWrite, RunDigest
from stepwell.schemas.base import clean, to_seconds
from stepwell.schemas.calls import Blob, LateCommit, Observation
from stepwell.schemas.events import CommittedLate, Event
from stepwell.schemas.result import Interruption, RunStatus
from stepwell.schemas.summaries import Conversation, Page, PurgeReport, ReviewSummary, RunSummary
from stepwell.store import (
    blobs,
    content,
    conversations,
    digests,
    lists,
    rebuild,
    retention,
    rows,
    search,
    write_log,
)
from stepwell.store.database import Database
from stepwell.store.notes import Notes
from stepwell.store.reservations import Reservations

STATUSES = (*get_args(RunStatus), *get_args(Interruption))


def check_status(status: str | None) -> None:
    if status is not None and status not in STATUSES:
        raise ValueError(f"status: must be one of {', '.join(STATUSES)}")


class Store:
    """Runs, reviews and events in PostgreSQL or SQLite.

    The URL defaults to `STEPWELL_DATABASE_URL`, and else to a file under `STEPWELL_HOME`. Nothing
    is opened until it is needed. Every method has a time limit, and raises `StoreError` for trouble
    with the database and `ValueError` for a bad argument.
    """

    def __init__(self, url: str | None = None) -> None:
        self.database = Database(url)

    @property
    def reservations(self) -> Reservations:
        """The runtime's and the command line's view of keys, locks and limits."""
        return Reservations(self.database)

    def __repr__(self) -> str:
        return f"Store({self.database.location})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def prepare(self) -> None:
        """Migrate SQLite, or check that PostgreSQL has been migrated."""
        await self.database.prepare()

    async def upgrade(self) -> None:
        """Migrate either database. Any number of processes may do so at once."""
        await self.database.upgrade()

    async def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        await self.database.close()

    async def run(self, run_id: str) -> RunSummary | None:
        async with self.database.reading() as connection:
            found = await rows.load_runs(connection, [clean(run_id)])
        return next((RunSummary(**vars(run)) for run in found.values()), None)

    async def events(self, run_id: str) -> list[Event]:
        """The run's events up to the first gap, without any that were superseded."""
        return await content.events(self.database, clean(run_id))

    async def observations(
        self,
        run_ids: Sequence[str],
        call_id: str | None = None,
        *,
        containing: str | None = None,
        limit: int = 50,
    ) -> list[Observation]:
        """These runs' observations, newest first.

        `containing` ignores case, and keeps all whose text is in a blob.
        """
        named = [clean(run_id) for run_id in run_ids]
        return await content.observations(self.database, named, call_id, containing, limit)

    async def put_blob(self, run_id: str, text: str) -> Blob:
        """Keep a text until every run that refers to it has been purged."""
        return await blobs.put(self.database, clean(run_id), text.encode(errors="surrogatepass"))

    async def blob(self, digest: str) -> str | None:
        data = await blobs.get(self.database, clean(digest))
        return None if data is None else data.decode(errors="surrogatepass")

    async def conversation(self, id: str) -> Conversation | None:
        """The turns of the conversation that has this id, or a run with this id."""
        return await conversations.find(self.database, clean(id))

    def notes(self, agent: str, user_id: str, *, tenant: str | None = None) -> Notes:
        return Notes(self.database, agent, user_id, tenant=tenant)

    async def record_late(self, commit: LateCommit) -> None:
        """Note a write that returned after its run had ended. Noting it again changes nothing."""
        await content.record_late(self.database, commit)

    async def late_commits(self, run_id: str) -> list[CommittedLate]:
        """The run's late commits, oldest first. They have no `seq`, so only `at` is stamped."""
        return await content.late_commits(self.database, clean(run_id))

    async def runs(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        status: str | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[RunSummary]:
        """A page of runs.

        Newest first. `tool` is one that the model asked for; the times bound a run's start.
        An empty `tenant` keeps the runs that have none.
        """
        check_status(status)
        filters = lists.Filters(agent, user, status, tenant)
        return await lists.runs(self.database, filters, tool, since, until, limit, cursor)

    async def reviews(
        self,
        roles: Sequence[str] | None = None,
        *,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[ReviewSummary]:
        """Open reviews, by earliest expiry and then by age.

        `roles` keeps those that a reviewer with these roles could decide. That leaves out the
        ones that only the run's own user may. An empty `tenant` keeps those that have none.
        """
        filters = lists.Filters(agent, user, tenant=tenant)
        return await lists.reviews(self.database, roles, filters, limit, cursor)

    async def search(
        self, query: str, *, tenant: str | None = None, limit: int = 20, cursor: str | None = None
    ) -> Page[RunDigest]:
        """The runs that have all the query's words, newest first, with their reviews and writes."""
        found = await search.runs(self.database, query, search.Scope(tenant), limit, cursor)
        items = await digests.of_runs(self.database, found.items)
        return Page[RunDigest](items=items, cursor=found.cursor)

    async def writes(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        tool: str | None = None,
        outcome: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[LoggedWrite]:
        """The writes that runs have attempted, newest first. Names match in any letter case."""
        filters = lists.Filters(agent, user, tenant=tenant, tool=tool, any_case=lists.NAMES)
        return await write_log.page(self.database, filters, outcome, since, until, limit, cursor)

    async def purge(
        self,
        *,
        older_than: float | timedelta | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> PurgeReport:
        """Remove the ended runs that match all that is given: an age, a user, a tenant.

        A `user` with no `tenant` is the one who has none. A user's notes go too, and so do all of
        a tenant's if only `tenant` is given.
        """
        if older_than is None and user is None and not tenant:
            raise ValueError("purge needs older_than, user or tenant")
        before = None
        if older_than is not None:
            now, seconds = datetime.now(UTC), to_seconds(older_than)
            if not seconds >= 0:
                raise ValueError("older_than: must not be negative")
            before = now - timedelta(seconds=min(seconds, now.timestamp()))
        return await retention.purge(self.database, before, user and clean(user), tenant)

    async def restore(self, run_id: str, history: rebuild.RecordedRun) -> bool:
        """Make a run's rows agree with its history, and say whether they changed."""
        return await rebuild.restore(self.database, clean(run_id), history)
