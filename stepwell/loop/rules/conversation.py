"""What a run takes over from the ended run that it continues.

Facts, claims, files, evidence, context, untrusted marks and unsettled writes carry over. The goal and
the plan belong to the old task, and approvals to the old calls, so they do not.
"""

from collections.abc import Iterator
from itertools import chain

from stepwell.loop import atomic, context
from stepwell.loop.reducer import apply
from stepwell.loop.rules import compaction, resets, result, writes
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.call_results import (
    WriteInDoubt,
)
from stepwell.schemas.run import RunState
from stepwell.schemas.state import State


def id_of(run: RunState) -> str:
    """A turn that the first release began knows only its latest earlier runs."""
    earlier = run.earlier_runs if run.started.after else []
    return run.started.conversation or next(iter(earlier), run.run_id)


def close_terminated(run: RunState) -> None:
    """Close the calls that a terminated run left open. A write in flight stays in doubt."""
    lost = WriteInDoubt(reason="The run was terminated during the attempt.")
    started = [call for call in run.calls if call.phase == "started"]
    rules = [*(writes.attempted(run, call, lost) for call in started), result.close_open_work(run)]
    for event in chain(*rules, _writes_from_before_a_reset(run)):
        event.seq, event.at, event.step = run.seq, run.now, run.usage.steps
        apply.apply(run, event)


def _writes_from_before_a_reset(run: RunState) -> Iterator[ev.Event]:
    """A run that ends by itself adds these to its result. One that was terminated could not."""
    yield from (ev.Acted(action=action) for action in resets.made_before(run))
    yield from (ev.WriteDoubted(write=write) for write in resets.in_doubt(run))


def inherited(ended: RunState) -> ev.Inherited:
    unreported = ended.ledger.unreported if ended.child else None
    last = ended.ledger.last if unreported else None
    if ended.calls or (ended.result is None and ended.ledger.before_reset):
        close_terminated(ended)
    entries = ended.context
    recap = next((entry for entry in entries if isinstance(entry, ev.Recap)), None)
    conclusions = recap.conclusions if recap else ""
    kept = context.shortened(entries, len(entries), None)
    tokens = limits.INHERITED_BYTES // context.BYTES_PER_TOKEN
    while sum(len(entry.to_bytes()) for entry in kept) > limits.INHERITED_BYTES:
        tokens = tokens * 3 // 4
        keep, length = compaction.fitting(entries, tokens, tokens) if tokens else (0, None)
        kept = context.shortened(entries, keep, length) if tokens else []
        conclusions = compaction.conclusions(entries, keep, compaction.CONCLUSIONS_TOKENS)
    old = ended.state
    return ev.Inherited(
        state=State(
            claims=old.claims,
            facts=old.facts,
            flags=[flag for flag in old.flags if flag.source != "intake"],
            untrusted=old.untrusted,
            files=old.files,
        ),
        conclusions=conclusions,
        entries=kept,
        calls=ended.call_count,
        runs=[*ended.earlier_runs, ended.run_id][-limits.EARLIER_RUNS :],
        unsettled=ended.ledger.unsettled,
        evidence=ended.evidence,
        observed=ended.observed,
        written=ended.ledger.tools,
        unreported=unreported,
        last_write=last.fingerprints if last else None,
        carried=context.carried_by(entries),
        group_writes=[
            write.model_copy(update={"stands": True, "chosen": None, "result": None})
            for write in atomic.for_the_next_turn(ended)
        ]
        or None,
    )
