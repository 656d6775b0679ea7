"""Compares what a release stored with what today's code reads from it."""

import json

from sqlalchemy import select

from stepwell.store import tables


def within(old, new):
    """`new`, without the fields that have been added since `old`."""
    if hasattr(new, "model_dump"):
        new = new.model_dump(mode="json")
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: within(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(within, old, new))
    return new


async def check_tables(store, names, readers):
    """Every table has rows, and its reader loses nothing of a row's body. Returns the rows."""
    rows = {}
    async with store.database.reading() as connection:
        for name in names:
            rows[name] = (await connection.execute(select(tables.metadata.tables[name]))).all()
    assert [name for name in names if not rows[name]] == []
    for name, read in readers.items():
        bodies = [row.body for row in rows[name] if row.body]
        assert bodies, name
        for body in bodies:
            old = json.loads(store.database.codec._plain(body))
            assert within(old, read(body)) == old, name
    return rows
