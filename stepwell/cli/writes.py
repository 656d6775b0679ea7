"""`stepwell writes`: finds a write by its key, and lets an operator free it."""

import getpass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli import output
from stepwell.cli.command import AsJson, command, connected, message_for
from stepwell.cli.reports import field
from stepwell.cli.wait_lines import shell_command, when
from stepwell.history.recheck import signal_recheck
from stepwell.schemas.base import Json, clean, dumps
from stepwell.schemas.reservations import Release

if TYPE_CHECKING:
    from stepwell.store import Store
    from stepwell.store.reservations import WriteRow

REASON_CHARACTERS = 2000

_STATES = {
    "started": "in flight",
    "overdue": "in doubt",
    "doubt": "in doubt",
    "made": "made",
    "freed": "free",
}


def register(app: typer.Typer) -> None:
    app.command()(writes)


@command
async def writes(
    tool: Annotated[str | None, typer.Argument(metavar="[TOOL]", help="The tool's name.")] = None,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="What its key gave.")] = None,
    tenant: Annotated[str | None, typer.Option(help="The key's tenant.", metavar="NAME")] = None,
    write_id: Annotated[
        str | None, typer.Option("--id", help="From the list, in place of a key.", metavar="ID")
    ] = None,
    free: Annotated[
        bool, typer.Option("--free", help="It did not happen, or was undone: let it run again.")
    ] = False,
    reason: Annotated[str, typer.Option(help="Why. It goes on record.", metavar="TEXT")] = "",
    by: Annotated[str | None, typer.Option(help="Default: your login name.", metavar="ID")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the write with this key. With no key, list those in flight, pending or in doubt."""
    from stepwell.store import Store
    from stepwell.store.reservations import id_of_key

    if write_id and tool:
        output.fail("Give a tool and a key, or --id, but not both.", output.Exit.USAGE)
    if tool and key is not None:
        write_id = id_of_key(tenant or None, tool, clean(key))
    if problem := _misuse(write_id, free, reason):
        output.fail(problem, output.Exit.USAGE)
    async with Store() as store:
        if write_id is None:
            return await _list(store, tool, tenant, as_json)
        if free:
            release = Release(by=clean(by or getpass.getuser()), reason=clean(reason))
            await _free(store, clean(write_id), release)
        return await _show(store, clean(write_id), as_json)


def _misuse(write_id: str | None, free: bool, reason: str) -> str | None:
    if free and write_id is None:
        return "Say which write to free: a tool and a key, or --id."
    if free != bool(reason.strip()):
        return "--free and --reason go together."
    if len(reason) > REASON_CHARACTERS:
        return f"The reason is over the limit of {REASON_CHARACTERS:,} characters."
    return None


async def _list(store: "Store", tool: str | None, tenant: str | None, as_json: bool) -> None:
    filters: dict[str, str | None] = {"tool": clean(tool)} if tool else {}
    if tenant is not None:
        filters["tenant"] = clean(tenant) or None
    found = [await _described(store, row) for row in await store.reservations.unsettled(**filters)]
    if as_json:
        return output.print_json(found)
    if not found:
        return output.note("No write is in flight or in doubt.")
    names = ["tool", "key", "lock", "tenant", "state", "run_id", "started_at", "id"]
    columns = ["Tool", "Key", "Lock", "Tenant", "State", "Run", "Started", "Id"]
    return output.table(columns, [[_cell(each[name]) for name in names] for each in found])


async def _free(store: "Store", write_id: str, release: Release) -> None:
    row, _ = await store.reservations.find(write_id)
    if row and (found := await _described(store, row))["state"] == "pending":
        resolve = output.plain(shell_command("resolve", [found["ref"]], "--error WHY"))
        output.fail(f"That write waits for its callback. If it was not made, run `{resolve}`.")
    was, watching = await store.reservations.release(write_id, release, datetime.now(UTC))
    if was and was.state == "freed":
        output.fail("That write is free already.", output.Exit.REFUSED)
    if not watching:
        return
    try:
        async with connected() as client:
            for run_id in watching:
                await signal_recheck(client.temporal, run_id)
    except Exception as error:
        if message_for(error) is None:
            raise
        output.note("Temporal cannot be reached, so its runs will hear at a worker's next sweep.")


async def _show(store: "Store", write_id: str, as_json: bool) -> None:
    row, watchers = await store.reservations.find(write_id)
    if row is None:
        output.fail(
            f"There is no such write in {store.database.location}. A key must match exactly, "
            "and a tenant's needs --tenant."
        )
    found = await _described(store, row)
    reviews = [{"run_id": w.run_id, "id": w.review_id} for w in watchers if w.review_id]
    frees = [
        {"at": at, "was": _STATES[state], **dict(release)}
        for at, state, release in await store.reservations.releases(write_id)
    ]
    if as_json:
        return output.print_json(found | {"reviews": reviews, "frees": frees})
    output.say(output.text(f"{row.tool}: ", (found["state"], "bold")))
    labels = {"run_id": "run", "started_at": "started", "made_at": "made"}
    labels["expires_at"] = "expires"
    for name, value in found.items():
        if name not in ("tool", "state"):
            field(labels.get(name, name.removesuffix("_key")), output.plain(_cell(value)))
    for review in reviews:
        field("review", output.plain(f"{review['id']} of run {review['run_id']}"))
    for each in frees:
        story = f"{_cell(each['at'])} by {each['by']}, when {each['was']}: {each['reason']}"
        field("freed", output.plain(story))
    return None


async def _described(store: "Store", row: "WriteRow") -> Json:
    """After a purge, what named the run, the user or the arguments is gone."""
    from stepwell.store.callbacks import Callbacks

    record, waiter = row.record, None
    if record and row.unsettled:
        waiter = await Callbacks(store.database, row.namespace).of_write(record.idempotency_key)
    silent = row.state == "started" and row.deadline < datetime.now(UTC)
    pending = waiter and row.state == "started" and not silent
    return {
        "tool": row.tool,
        "state": "pending" if pending else _STATES["doubt" if silent else row.state],
        "key": record and record.key,
        "lock": record and record.lock,
        "tenant": row.tenant,
        "user": record and record.user.id,
        "arguments": record and record.arguments,
        "result": record and record.result,
        "run_id": row.started_by,
        "started_at": row.started_at,
        "made_at": row.made_at,
        "ref": waiter and waiter.pending.ref,
        "expires_at": waiter and waiter.pending.expires_at,
        "idempotency_key": record and record.idempotency_key,
        "id": row.id,
    }


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return when(value)
    return dumps(value) if isinstance(value, dict) else str(value or "")
