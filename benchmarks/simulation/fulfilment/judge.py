"""Holds the orders, and what the runs said of them, against the warehouse's ledger."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from benchmarks.simulation.fulfilment.model import claim
from benchmarks.simulation.fulfilment.warehouse import STEPS, Entry, Warehouse
from benchmarks.simulation.promises import has_a_gap
from benchmarks.simulation.worker import BEGINNING
from stepwell.client import Result, Trace
from stepwell.schemas.reservations import RECOVERY_PREFIX
from stepwell.schemas.undo import UNDO_PREFIX


def broken(warehouse: Warehouse, left: Collection[str], traces: Sequence[Trace]) -> Iterator[str]:
    """`left` has the orders of which a person chose what stands."""
    yield from warehouse.problems
    for order in dict.fromkeys(entry.order for entry in warehouse.ledger):
        stands = sorted({entry.tool for entry in warehouse.standing(order)})
        if 0 < len(stands) < len(STEPS) and order not in left:
            yield f"only a part stands, and no person knows: {stands} of {order}"
    for trace in traces:
        if has_a_gap(trace):
            yield f"the trace of {trace.run_id} has a gap"
        if trace.status == "failed":
            yield f"{trace.run_id} failed: {trace.error}"
        if trace.result:
            yield from _untrue(warehouse.ledger, trace.run_id, trace.result)
            yield from _false_claims(warehouse.ledger, trace, trace.result)


def _untrue(ledger: Sequence[Entry], run_id: str, result: Result) -> Iterator[str]:
    by_key = {entry.key: entry for entry in ledger}
    for action in result.actions:
        entry = by_key.get(action.key)
        if entry is None or (entry.tool, entry.order) != (action.tool, action.arguments["order"]):
            yield f"not in the ledger: {action.tool} of {run_id}"
        elif action.undone and not entry.undone_by:
            yield f"said to be undone, and stands: {entry}"
        elif not action.undone and entry.undone_by and entry.undone_by.run_id == run_id:
            yield f"undone, and said to stand: {entry}"
    told = [action.key for action in result.actions]
    if len(set(told)) < len(told):
        yield f"an action is listed twice in {run_id}"
    told += [write.key for write in result.unsettled]
    for entry in ledger:
        if entry.run_id == run_id and entry.key and entry.key not in told:
            yield f"missing from actions: {entry}"
    if not run_id.startswith(RECOVERY_PREFIX):
        own = (write for write in result.unsettled if write.run_id == run_id)
        yield from (f"left in doubt: {write.tool} of {run_id}" for write in own)


def _false_claims(ledger: Sequence[Entry], trace: Trace, result: Result) -> Iterator[str]:
    said = [(reply.text, reply.at) for reply in result.replies]
    said += [(result.answer, trace.events[-1].at)] if result.answer else []
    for text, at in said:
        if " was " in text and not any(
            claim(entry.order, entry.tool) == text and _stood(entry, at)
            for entry in ledger
            if entry.tool in STEPS
        ):
            yield f"false claim: {trace.run_id} said {text!r}"


def _stood(entry: Entry, at: datetime) -> bool:
    """A run cannot know of what an operator has another run undo."""
    seconds, undo = (at - BEGINNING).total_seconds(), entry.undone_by
    gone = undo and undo.at < seconds and not undo.run_id.startswith(UNDO_PREFIX)
    return entry.at <= seconds and not gone
