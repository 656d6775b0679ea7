"""Search, the write log, decisions and tallies. It only adds, and `reindex` fills them."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_TIME = sa.DateTime(timezone=True)


def _partial(name: str, table: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)


def upgrade() -> None:
    op.add_column("runs", sa.Column("waits_for", sa.Text))
    op.add_column("runs", sa.Column("indexed_seq", sa.Integer, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("index_state", sa.Text))
    _partial("runs_not_indexed", "runs", ["run_id"], "indexed_seq < next_seq")
    _partial("runs_waiting", "runs", ["waits_for", "started_at", "run_id"], "waits_for IS NOT NULL")
    op.add_column("reviews", sa.Column("audience", sa.Text))
    _partial("reviews_open_since", "reviews", ["opened_at"], "closed_at IS NULL")
    alike = ["audience", "agent", "tool", "user_id", "due_at"]
    _partial("reviews_open_alike", "reviews", alike, "closed_at IS NULL")
    op.create_table(
        "search_terms",
        sa.Column("term", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("started_at", _TIME, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
    )
    op.create_index("search_terms_run", "search_terms", ["run_id"])
    op.create_table(
        "write_log",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("at", _TIME, nullable=False),
        sa.Column("own", sa.Boolean, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("agent", sa.Text),
        sa.Column("user_id", sa.Text),
        sa.Column("tenant", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
    )
    newest = ["at", "run_id", "key"]
    op.create_index("write_log_key", "write_log", ["key"])
    op.create_index("write_log_at", "write_log", newest)
    _partial(
        "write_log_open", "write_log", newest, "outcome IN ('in_doubt', 'pending', 'under_way')"
    )
    _partial("write_log_tenant", "write_log", ["tenant", *newest], "tenant IS NOT NULL")
    op.create_table(
        "decisions",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("at", _TIME, nullable=False),
        sa.Column("reviewer", sa.Text, nullable=False),
        sa.Column("reviewer_tenant", sa.Text, nullable=False),
        sa.Column("review_id", sa.Text, nullable=False),
        sa.Column("decision", sa.Text, nullable=False),
    )
    op.create_index("decisions_reviewer", "decisions", ["reviewer", "at", "run_id", "review_id"])
    op.create_table(
        "tallies",
        sa.Column("day", sa.Text, primary_key=True),
        sa.Column("tenant", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("shard", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("amount", sa.BigInteger, nullable=False),
    )
