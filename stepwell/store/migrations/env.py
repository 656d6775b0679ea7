"""Runs the migrations inside the transaction, and under the lock, that the caller holds."""

from alembic import context

from stepwell.store.schema import VERSION_TABLE

if __name__ != "stepwell.store.migrations.env":  # Alembic loads it by path. An import does nothing.
    context.configure(
        connection=context.config.attributes["connection"],
        version_table=VERSION_TABLE,
        transactional_ddl=True,
    )
    context.run_migrations()
