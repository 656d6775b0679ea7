"""The filters of the inbox, which go along from review to review."""

from datetime import UTC, datetime, timedelta

from fastapi import Request

from stepwell.store.lists import Filters

AGES = {"10m": 600, "1h": 3600, "8h": 8 * 3600, "1d": 86_400}


def asked_in(request: Request) -> dict[str, str]:
    given = {name: request.query_params.get(name, "").strip() for name in ("tool", "agent", "age")}
    if given["age"] not in ("", *AGES):
        raise ValueError(f"age: must be one of {', '.join(AGES)}")
    return {name: value for name, value in given.items() if value}


def filters_of(asked: dict[str, str]) -> Filters:
    """A review whose time is up is left out, though no worker may have closed it yet."""
    now, age = datetime.now(UTC), AGES.get(asked.get("age", ""))
    before = now - timedelta(seconds=age) if age else None
    return Filters(asked.get("agent"), tool=asked.get("tool"), opened_before=before, due_after=now)
