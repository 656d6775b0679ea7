"""Keeps the writes that were asked for and not made, for the statement."""

from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import brief
from stepwell.schemas.calls import Observation
from stepwell.schemas.run import RunState
from stepwell.schemas.statement import UnmadeWrite, Why

_WHY: dict[str, Why] = {
    "rejected": "rejected",
    "responded": "rejected",
    "denied": "denied",
    "error": "failed",
    "failed": "failed",
    "held": "not_run",
    "invalid": "not_run",
}


def on_observed(run: RunState, seen: Observation) -> None:
    """A write that was made can have any status, if its result is withheld or fails its check."""
    tool, call = run.spec.tool(seen.tool), run.open_call(seen.id)
    if not (tool and tool.writes) or seen.same_as or (call and call.undoes):
        return
    acted = any((a.run_id, a.call) == (run.run_id, seen.id) for a in run.ledger.actions[-5:])
    why = "in_doubt" if seen.by_key and seen.status == "unknown" else _WHY.get(seen.status)
    if why and not acted and (why == "in_doubt" or not seen.by_key):
        _keep(
            run,
            UnmadeWrite(
                call=seen.id, tool=seen.tool, arguments=brief(seen.arguments, 300), why=why
            ),
        )


def on_found(run: RunState, event: ev.WriteFound) -> None:
    if (made := event.write).run_id != run.run_id:
        why: Why = "in_doubt" if made.unverified else "made_earlier"
        arguments = brief(made.arguments or {}, 300)
        _keep(run, UnmadeWrite(call=event.call, tool=event.tool, arguments=arguments, why=why))


def on_returned(run: RunState, event: ev.Returned) -> None:
    for write in event.unmade or ():
        _keep(run, write)
    run.ledger.wordings = (run.ledger.wordings or {}) | (event.wordings or {}) or None


def _keep(run: RunState, write: UnmadeWrite) -> None:
    """A call that only was not run says nothing once the model has asked for that tool again."""
    others = [
        each
        for each in run.ledger.unmade or ()
        if each.tool != write.tool or (each.why != "not_run" and each.arguments != write.arguments)
    ]
    run.ledger.unmade = [*others, write][-limits.UNMADE_WRITES :]
