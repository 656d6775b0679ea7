"""Callbacks, and the sweep of atomic groups. It only adds, so older workers go on."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "pending_calls",
        sa.Column("ref", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("tenant", sa.Text),
        sa.Column("write_key", sa.Text),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("applied", sa.Boolean, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("pending_calls_run", "pending_calls", ["run_id"])
    given = sa.text("write_key IS NOT NULL")
    op.create_index(
        "pending_calls_write",
        "pending_calls",
        ["write_key"],
        sqlite_where=given,
        postgresql_where=given,
    )
    op.create_table(
        "callbacks",
        sa.Column("ref", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("after_end", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("callbacks_run", "callbacks", ["run_id", "at"])
    op.create_table(
        "group_checks",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=False),
    )
