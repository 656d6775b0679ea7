"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    _events()
    _blobs()
    _runs()
    _reviews()
    _tokens()
    _bookkeeping()


def _partial(name: str, table: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)


def _events() -> None:
    op.create_table(
        "events",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("superseded", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("tool", sa.Text),
        sa.Column("call", sa.Text),
        sa.Column("verdict", sa.Text),
        sa.Column("review_id", sa.Text),
        sa.Column("reviewer", sa.Text),
        sa.Column("write_key", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
    )
    _partial("events_observed", "events", ["run_id", "call"], "type = 'observed'")
    op.create_table(
        "supersessions",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("user_id", sa.Text),
    )
    op.create_table(
        "late_commits",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("write_key", sa.Text, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )


def _blobs() -> None:
    op.create_table(
        "notes",
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("note_id", sa.Text, primary_key=True),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "blob_refs",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
    )
    op.create_index("blob_refs_digest", "blob_refs", ["digest"])


def _runs() -> None:
    op.create_table(
        "runs",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("origin", sa.Text),
        sa.Column("agent", sa.Text),
        sa.Column("user_id", sa.Text),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("simulated", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("stop_reason", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("after", sa.Text),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("updated_at", MOMENT, nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.Column("steps", sa.Integer, nullable=False),
        sa.Column("model_calls", sa.Integer, nullable=False),
        sa.Column("tool_calls", sa.Integer, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("cost", sa.Double),
        sa.Column("actions", sa.Integer, nullable=False),
        sa.Column("open_reviews", sa.Integer, nullable=False),
        sa.Column("next_seq", sa.Integer, nullable=False),
        sa.Column("last_seq", sa.Integer, nullable=False),
    )
    op.create_index("runs_agent", "runs", ["agent", "started_at", "run_id"])
    op.create_index("runs_started", "runs", ["started_at", "run_id"])
    op.create_index("runs_status", "runs", ["status", "started_at", "run_id"])
    op.create_index("runs_user", "runs", ["user_id", "started_at", "run_id"])
    op.create_table(
        "run_tools",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, primary_key=True),
        sa.Column("started_at", MOMENT, nullable=False),
    )
    op.create_index("run_tools_tool", "run_tools", ["tool", "started_at", "run_id"])


def _reviews() -> None:
    op.create_table(
        "reviews",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("review_id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text),
        sa.Column("user_id", sa.Text),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("tool", sa.Text),
        sa.Column("call", sa.Text),
        sa.Column("opened_at", MOMENT, nullable=False),
        sa.Column("expires_at", MOMENT),
        sa.Column("due_at", MOMENT, nullable=False),
        sa.Column("closed_at", MOMENT),
        sa.Column("closure", sa.Text),
        sa.Column("closed_by", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
    )
    _partial(
        "reviews_open",
        "reviews",
        ["due_at", "opened_at", "run_id", "review_id"],
        "closed_at IS NULL",
    )
    _partial(
        "reviews_open_agent",
        "reviews",
        ["agent", "due_at", "opened_at", "run_id", "review_id"],
        "closed_at IS NULL",
    )
    _partial(
        "reviews_open_user",
        "reviews",
        ["user_id", "due_at", "opened_at", "run_id", "review_id"],
        "closed_at IS NULL",
    )
    op.create_table(
        "review_roles",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("review_id", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, primary_key=True),
        sa.Column("due_at", MOMENT, nullable=False),
        sa.Column("opened_at", MOMENT, nullable=False),
    )
    op.create_index(
        "review_roles_role", "review_roles", ["role", "due_at", "opened_at", "run_id", "review_id"]
    )


def _tokens() -> None:
    op.create_table(
        "tokens",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("execution", sa.Text, primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("attempt", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("tokens_at", "tokens", ["at"])


def _bookkeeping() -> None:
    op.create_table(
        "tombstones",
        sa.Column("run_digest", sa.Text, primary_key=True),
        sa.Column("ended_at", MOMENT, nullable=False),
    )
    op.create_table(
        "checks",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("mark", sa.Text, nullable=False),
        sa.Column("at", MOMENT, nullable=False),
    )
    op.create_table(
        "sweeps",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("at", MOMENT, nullable=False),
    )
