"""What must hold after every run, whatever happened to it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from benchmarks.simulation.gateway import Gateway
from stepwell.client import Result, Trace
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.events import Observed, WriteStarted


@dataclass
class Played:
    broken: list[str]
    """The promises that the seed's runs broke."""
    traces: list[Trace] = field(
        default_factory=list, repr=False
    )  # asyncio formats a task's result.
    """Sub-agents' are left out, except in fulfilment."""
    faults: Counter[str] = field(default_factory=Counter)


def broken(gateway: Gateway, result: Result, trace: Trace, late: list[LateCommit]) -> Iterator[str]:
    """`late` has the writes that returned after their run had ended."""
    commits = Counter(commit.key for commit in gateway.ledger)
    for commit in gateway.ledger:
        if commits[commit.key] > 1 and commit.key not in gateway.misjudged:
            yield f"written twice: {commit}"
    for first, second in pairwise(gateway.ledger):  # The model asked again, and got a new key.
        if replace(first, key=second.key) == second and not gateway.misjudged:
            yield f"written twice: {second}"
    for commit in gateway.unapproved:
        yield f"unapproved: {commit}"
    for commit in gateway.ledger:
        if commit.key in _begun_after_untrusted_text(trace) and not gateway.approvers_of(commit):
            yield f"unapproved after untrusted text: {commit}"
    for commit in gateway.after_cancel:
        yield f"begun after the cancellation: {commit}"

    made = {(each.key, each.tool, each.order, each.amount) for each in gateway.ledger}
    actions = Counter(action.key for action in result.actions)
    for action in result.actions:
        told = (action.key, action.tool, action.arguments["order"], action.arguments["amount"])
        if told not in made or actions[action.key] > commits[action.key]:
            yield f"not in the ledger: {told}"
    reported = {write.key for write in [*result.actions, *result.unsettled, *late]}
    for commit in gateway.ledger:
        if commit.key not in reported | (gateway.misjudged & gateway.unanswered):
            yield f"missing from actions: {commit}"
    own = [write for write in result.unsettled if write.run_id == trace.run_id]
    if result.status == "completed" and own:  # One of a sub-agent that was stopped is only listed.
        yield "completed with a write of its own in doubt"

    if has_a_gap(trace):
        yield "the trace has a gap"
    if trace.result is None or trace.result.actions != result.actions:
        yield "the trace does not fold to the result"


def has_a_gap(trace: Trace) -> bool:
    return [event.seq for event in trace.events] != list(range(len(trace.events)))


def _begun_after_untrusted_text(trace: Trace) -> set[str]:
    seen = (e for e in trace.events if isinstance(e, Observed) and e.observation.status == "ok")
    read = next((e.seq for e in seen if e.observation.tool == "read_email"), len(trace.events))
    starts = [event for event in trace.events if isinstance(event, WriteStarted)]
    return {e.key for e in starts} - {e.key for e in starts if e.seq < read}
