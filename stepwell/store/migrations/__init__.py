"""Alembic's script directory. `stepwell.store.schema` runs it."""
