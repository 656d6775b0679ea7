"""The tables. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)


class UtcDateTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, so it is converted going in and restored coming out."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(
        name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where)
    )


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


metadata = MetaData()

# The record: what runs did. Only a purge deletes from these.

events = Table(
    "events",
    metadata,
    _key("run_id"),
    _key("superseded", Integer),  # 0 in the current timeline; else see `supersessions`.
    _key("seq", Integer),
    _required("at", UtcDateTime),
    _required("step", Integer),
    _required("type"),
    Column("tool", Text),
    Column("call", Text),
    Column("verdict", Text),
    Column("review_id", Text),
    Column("reviewer", Text),
    Column("write_key", Text),
    _required("body"),
    _partial("events_observed", "run_id", "call", where="type = 'observed'"),
)

supersessions = Table(
    "supersessions",
    metadata,
    _key("run_id"),
    _key("number", Integer),
    _required("at", UtcDateTime),
    Column("user_id", Text),  # Of the run that was replaced: a reused id may change hands.
    Column("tenant", Text),
)

late_commits = Table(
    "late_commits",
    metadata,
    _key("run_id"),
    _key("write_key"),
    _key("attempt", Integer),
    _required("at", UtcDateTime),
    _required("tool"),
    _required("call"),
    _required("body"),
)

blobs = Table(
    "blobs",
    metadata,
    _key("digest"),
    _required("size", Integer),
    _required("body", LargeBinary),
)

blob_refs = Table(
    "blob_refs",
    metadata,
    _key("run_id"),
    _key("digest"),
    Index("blob_refs_digest", "digest"),
)

uploads = Table(
    "uploads",
    metadata,
    _key("holder"),  # What stands for it in `blob_refs`.
    Column("tenant", Text),
    _required("user_id"),
    _required("at", UtcDateTime),
    _required("body"),
    Index("uploads_user", "user_id"),
    Index("uploads_at", "at"),
)

notes = Table(
    "notes",
    metadata,
    _key("user_id"),
    _key("agent"),
    _key("note_id"),
    _required("at", UtcDateTime),
    _required("body"),
)

# Apart from `notes`, which an older worker reads by the user's id alone.
tenant_notes = Table(
    "tenant_notes",
    metadata,
    _key("tenant"),
    _key("user_id"),
    _key("agent"),
    _key("note_id"),
    _required("at", UtcDateTime),
    _required("body"),
)

# Projections of the current timeline.

NOT_INDEXED = "indexed_seq < next_seq"
_OF_A_TENANT = "tenant IS NOT NULL"
_OPEN_OF_A_TENANT = "closed_at IS NULL AND tenant IS NOT NULL"

runs = Table(
    "runs",
    metadata,
    _key("run_id"),
    Column("origin", Text),
    Column("agent", Text),
    Column("user_id", Text),
    _required("status"),
    Column("simulated", Boolean, nullable=False, server_default=false()),
    Column("stop_reason", Text),
    Column("error", Text),
    Column("after", Text),
    _required("started_at", UtcDateTime),
    _required("updated_at", UtcDateTime),
    Column("ended_at", UtcDateTime),
    _required("steps", Integer),
    _required("model_calls", Integer),
    _required("tool_calls", Integer),
    _required("input_tokens", BigInteger),
    _required("output_tokens", BigInteger),
    Column("cost", Double),
    _required("actions", Integer),
    _required("open_reviews", Integer),
    _required("next_seq", Integer),  # The events before it have been projected.
    _required("last_seq", Integer),  # The highest stored. From `next_seq` up, there is a gap.
    Column("tenant", Text),
    Column("conversation", Text),
    Column("waits_for", Text),
    Column("indexed_seq", Integer, nullable=False, server_default="0"),  # See `indexes`.
    Column("index_state", Text),
    _partial("runs_not_indexed", "run_id", where=NOT_INDEXED),
    _partial("runs_waiting", "waits_for", "started_at", "run_id", where="waits_for IS NOT NULL"),
    _partial("runs_conversation", "conversation", where="conversation IS NOT NULL"),
    _partial("runs_after", "after", where='"after" IS NOT NULL'),
    Index("runs_started", "started_at", "run_id"),
    Index("runs_agent", "agent", "started_at", "run_id"),
    Index("runs_user", "user_id", "started_at", "run_id"),
    Index("runs_status", "status", "started_at", "run_id"),
    _partial("runs_tenant", "tenant", "started_at", "run_id", where=_OF_A_TENANT),
    _partial("runs_tenant_user", "tenant", "user_id", "started_at", "run_id", where=_OF_A_TENANT),
)

run_tools = Table(
    "run_tools",
    metadata,
    _key("run_id"),
    _key("tool"),
    _required("started_at", UtcDateTime),
    Index("run_tools_tool", "tool", "started_at", "run_id"),
)

_URGENCY = ("due_at", "opened_at", "run_id", "review_id")

reviews = Table(
    "reviews",
    metadata,
    _key("run_id"),
    _key("review_id"),
    Column("agent", Text),
    Column("user_id", Text),
    _required("kind"),
    Column("tool", Text),
    Column("call", Text),
    _required("opened_at", UtcDateTime),
    Column("expires_at", UtcDateTime),
    _required(
        "due_at", UtcDateTime
    ),  # `expires_at`, or the far future, so that an index can sort it.
    Column("closed_at", UtcDateTime),
    Column("closure", Text),
    Column("closed_by", Text),
    _required("body"),
    Column("tenant", Text),
    Column("audience", Text),  # While it is open, who may decide it.
    _partial("reviews_open_since", "opened_at", where="closed_at IS NULL"),
    _partial(
        "reviews_open_alike",
        "audience",
        "agent",
        "tool",
        "user_id",
        "due_at",
        where="closed_at IS NULL",
    ),
    _partial("reviews_open", *_URGENCY, where="closed_at IS NULL"),
    _partial("reviews_open_agent", "agent", *_URGENCY, where="closed_at IS NULL"),
    _partial("reviews_open_user", "user_id", *_URGENCY, where="closed_at IS NULL"),
    _partial("reviews_open_tenant", "tenant", *_URGENCY, where=_OPEN_OF_A_TENANT),
    _partial("reviews_open_tenant_user", "tenant", "user_id", *_URGENCY, where=_OPEN_OF_A_TENANT),
)

review_roles = Table(
    "review_roles",
    metadata,
    _key("run_id"),
    _key("review_id"),
    _key("role"),  # One that may decide this open review. Empty: no role is needed.
    _required("due_at", UtcDateTime),
    _required("opened_at", UtcDateTime),
    Index("review_roles_role", "role", *_URGENCY),
)

# Indexes of the events, for search, audits and the overview.

search_terms = Table(
    "search_terms",
    metadata,
    _key("term", BigInteger),
    _key("started_at", UtcDateTime),
    _key("run_id"),
    Index("search_terms_run", "run_id"),
)

OPEN_WRITE = "outcome IN ('in_doubt', 'pending', 'under_way')"

write_log = Table(
    "write_log",
    metadata,
    _key("run_id"),
    _key("key"),
    _required("call"),
    _required("tool"),
    _required("at", UtcDateTime),
    _required("own", Boolean),  # False for what this run has learned of another's write.
    _required("outcome"),
    Column("agent", Text),
    Column("user_id", Text),
    Column("tenant", Text),
    _required("body"),
    Index("write_log_key", "key"),
    Index("write_log_at", "at", "run_id", "key"),
    _partial("write_log_open", "at", "run_id", "key", where=OPEN_WRITE),
    _partial("write_log_tenant", "tenant", "at", "run_id", "key", where=_OF_A_TENANT),
)

decisions = Table(
    "decisions",
    metadata,
    _key("run_id"),
    _key("seq", Integer),
    _required("at", UtcDateTime),
    _required("reviewer"),
    _required("reviewer_tenant"),  # Empty for none.
    _required("review_id"),
    _required("decision"),
    Index("decisions_reviewer", "reviewer", "at", "run_id", "review_id"),
)

tallies = Table(
    "tallies",
    metadata,
    _key("day"),
    _key("tenant"),  # Empty for none.
    _key("name"),
    _key("shard", Integer),
    _required("amount", BigInteger),
)

# Streamed text, which lasts for minutes.

tokens = Table(
    "tokens",
    metadata,
    _key("run_id"),
    _key("execution"),
    _key("step", Integer),
    _key("attempt"),
    _key("number", Integer),
    _required("at", UtcDateTime),
    _required("body"),
    Index("tokens_at", "at"),
)

# Bookkeeping.

tombstones = Table(
    "tombstones",
    metadata,
    _key("run_digest"),  # A run id may name its user, so only its hash stays.
    _required("ended_at", UtcDateTime),
)

checks = Table(
    "checks",
    metadata,
    _key("run_id"),
    _required("mark"),  # How far the history had got when a sweep last compared it.
    _required("at", UtcDateTime),
)

sweeps = Table(
    "sweeps",
    metadata,
    _key("scope"),
    _required("at", UtcDateTime),
)

# Reservations, which outlast their runs. A purge leaves only digests and times in `writes`.

UNSETTLED = "state IN ('started', 'overdue', 'doubt')"

writes = Table(
    "writes",
    metadata,
    _key("id"),
    _required("generation", Integer),
    _required("state"),
    _required("holder"),
    Column("attempt", Text),  # The activity that took the row, while no other has tried the write.
    Column("lock", Text),
    Column("tenant", Text),
    _required("tool"),
    _required("namespace"),
    _required("task_queue"),
    Column("started_by", Text),  # A run's id.
    _required("started_at", UtcDateTime),
    _required("deadline", UtcDateTime),
    Column("made_at", UtcDateTime),
    _required("purged", Boolean),
    Column("body", Text),
    _partial("writes_lock", "lock", where="lock IS NOT NULL", unique=True),
    _partial("writes_unsettled", "started_at", where=UNSETTLED),
    _partial("writes_run", "started_by", where="started_by IS NOT NULL"),
)

limit_uses = Table(
    "limit_uses",
    metadata,
    _key("write_id"),
    _key("generation", Integer),
    _key("bucket"),
    _required("at", UtcDateTime),
    Column("expires_at", UtcDateTime),
    _required("millionths", BigInteger),
    _required("counted", Boolean),  # False once freed. A late commit makes it count again.
    Index("limit_uses_window", "bucket", "at"),
)

write_watchers = Table(
    "write_watchers",
    metadata,
    _key("subject"),  # A write's id, or a lock.
    _key("run_id"),
    _key("review_id"),  # Empty for a wait.
    _required("kind"),
    _required("since", UtcDateTime),
    Index("write_watchers_run", "run_id"),
)

write_frees = Table(
    "write_frees",
    metadata,
    _key("write_id"),
    _key("generation", Integer),
    _required("at", UtcDateTime),
    _required("state"),  # As it was.
    Column("run_id", Text),
    _required("body"),
    Index("write_frees_run", "run_id"),
)

# Callbacks. `ref` is a digest of the namespace and the ref.

pending_calls = Table(
    "pending_calls",
    metadata,
    _key("ref"),
    _key("run_id"),
    _key("call"),
    Column("tenant", Text),
    Column("write_key", Text),
    _required("at", UtcDateTime),
    Column("outcome", Text),  # The digest of the callback that counts.
    _required("failed", Boolean),
    _required("applied", Boolean),
    _required("body"),
    Index("pending_calls_run", "run_id"),
    _partial("pending_calls_write", "write_key", where="write_key IS NOT NULL"),
)

callbacks = Table(
    "callbacks",
    metadata,
    _key("ref"),
    _key("run_id"),  # Empty until a call has returned the ref.
    _key("scope"),  # Until then, whose it is: `*` for anyone's, or else `:` and the tenant.
    _key("digest"),
    _required("at", UtcDateTime),
    _required("failed", Boolean),
    Column("after_end", Text),  # Its verdict, if it came after the run had ended.
    _required("body"),
    Index("callbacks_run", "run_id", "at"),
)

group_checks = Table(
    "group_checks",
    metadata,
    _key("run_id"),
    _required("ended_at", UtcDateTime),  # The ending whose atomic groups a sweep has checked.
)

identity = Table(
    "identity",
    metadata,
    _key("name"),
    _required("value"),
)
