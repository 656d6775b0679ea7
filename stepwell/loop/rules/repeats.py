"""Tells a write that the run has made before. It may still be meant: on, off, on."""

from collections.abc import Iterable

from stepwell.schemas import events as ev
from stepwell.schemas.run import OpenCall, RunState

IN_REVIEW = "This is a repeat: the run has made, or asked for, the same write before."
IN_OBSERVATION = "This was a repeat: the same write has now been made more than once in this run."


def was_made(run: RunState, call: OpenCall, fingerprint: str) -> bool:
    tool, ledger = run.spec.tool(call.call.tool), run.ledger
    if not (run.spec.rules_version and tool and tool.writes) or tool.repeatable:
        return False
    standing = ledger.occurrences.get(fingerprint, 0) - (ledger.undone or {}).get(fingerprint, 0)
    return standing > ledger.floor and not call.undoes


def was_asked_for(run: RunState, call: OpenCall, fingerprint: str) -> bool:
    """Whether it was made, or stands earlier in the same reply and may yet be."""
    tool = run.spec.tool(call.call.tool)
    if not (run.spec.rules_version and tool and tool.writes) or tool.repeatable:
        return False
    earlier = (each.clearance for each in run.calls[: run.calls.index(call)])
    pending = any(cleared and cleared.fingerprint == fingerprint for cleared in earlier)
    return pending or was_made(run, call, fingerprint)


def has_just_repeated(run: RunState, call: OpenCall) -> bool:
    mine = (run.run_id, call.call.id)
    return bool(call.key) and any(
        a.repeat and (a.run_id, a.call) == mine for a in run.ledger.actions
    )


def fingerprints_by_key(events: Iterable[ev.Event]) -> dict[str, list[str]]:
    """Those under which each write was asked for. One that a reviewer edited has several."""
    by_call: dict[str, dict[str, None]] = {}
    by_key: dict[str, list[str]] = {}
    for event in events:
        if isinstance(event, ev.Gated) and event.fingerprint:
            by_call.setdefault(event.call, {})[event.fingerprint] = None
        elif isinstance(event, ev.WriteStarted):
            by_key[event.key] = list(by_call.get(event.call, ()))
        elif isinstance(event, ev.ResetNoticed):
            by_key |= event.fingerprints or {}
    return by_key
