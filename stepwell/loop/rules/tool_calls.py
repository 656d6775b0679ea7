"""Turns the gate's ruling and the tool's result into an observation."""

from collections.abc import Iterator
from typing import Any

from stepwell.loop.reducer import progress
from stepwell.loop.rules import files, pending, plan, repeats, reviews
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Json, brief, clip, dumps, size
from stepwell.schemas.call_results import (
    CallResult,
    NothingDone,
    Ruling,
    ToolPending,
    ToolReturned,
)
from stepwell.schemas.calls import Observation, ObservationStatus
from stepwell.schemas.reviews import Closure, Decision, Hold, PendingReview
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.state import Change

SHARED_TEXT = 4000
"""A result up to this long is repeated for an identical call. A longer one is pointed at."""

CROWDED_TEXT = 2000
"""How much of a held result is kept once the run's open reviews hold a page of text."""

CROWDED = "Too many results were held for review at once, so only the start of this one was kept."
EXCERPT = "This is an excerpt of a longer result, and approving releases all of it."
REPEAT = "You have made this very call before, with the same outcome. Do something else, or answer."
MADE_ALREADY = "This write has been made already."
WRAP_UP = "The goal is met. Call no more tools, and give your answer."


def observation(call: OpenCall, status: ObservationStatus, text: str) -> Observation:
    arguments = call.clearance.arguments if call.clearance else call.call.arguments
    return Observation(
        id=call.call.id, tool=call.call.tool, arguments=brief(arguments), status=status, text=text
    )


def with_note(seen: Observation, note: str) -> Observation:
    return seen.model_copy(update={"note": f"{seen.note} {note}" if seen.note else note})


def settle(
    run: RunState, call: OpenCall, status: ObservationStatus, text: str
) -> Iterator[ev.Event]:
    """Settle a call for which no tool ran."""
    return observe(run, call, observation(call, status, text))


def observe(
    run: RunState,
    call: OpenCall,
    seen: Observation,
    change: Change | None = None,
    timing: ev.Timing | None = None,
) -> Iterator[ev.Event]:
    """Settle a call, change the state as its observation says, and settle its twins."""
    if call.edit and call.clearance:
        before, after = dumps(brief(as_asked(run, call))), dumps(brief(call.clearance.arguments))
        seen = with_note(seen, f"A reviewer changed your arguments from {before} to {after}.")
    if over := files.past_the_limit(run, seen):
        kept = [file for file in seen.files or () if file.id not in over]
        note = f"{', '.join(over)}: not kept, since a run takes at most {limits.FILES} files."
        seen = with_note(seen.model_copy(update={"files": kept or None}), note)
    if not seen.same_as and progress.is_repeat(run, seen):
        seen = with_note(seen, REPEAT)
    if repeats.has_just_repeated(run, call):
        seen = with_note(seen, repeats.IN_OBSERVATION)
    twins = [other for other in run.calls if other.phase == "twin" and other.same_as == seen.id]
    yield ev.Observed(observation=seen, timing=timing, by_runtime=bool(call.issued) or None)
    if call.issued:  # The result stays out of it, since these words are the runtime's own.
        yield ev.Told(text=f"The runtime called {seen.tool} ({seen.status}). {call.issued.reason}")
    if change := _change_of(run, seen, change):
        yield ev.StateChanged(change=change)
    for twin in twins:
        yield from observe(run, twin, shared_observation(twin, seen))


def as_asked(run: RunState, call: OpenCall) -> Json:
    """The arguments as they first were, however many edits have come since."""
    if call.issued:
        return call.issued.call.arguments
    reply = next(entry for entry in reversed(run.context) if isinstance(entry, ev.Decided))
    return next(each.arguments for each in reply.calls if each.id == call.call.id)


def shared_observation(call: OpenCall, seen: Observation) -> Observation:
    """Another call's observation, as the answer to this one."""
    text = seen.text if len(seen.text) <= SHARED_TEXT else f"See the result of {seen.id}."
    update: Json = {"id": call.call.id, "text": text, "same_as": seen.same_as or seen.id}
    update |= dict.fromkeys(("blob", "files"))
    return with_note(
        seen.model_copy(update=update),
        "This call is the same as an earlier one, so it was not run again. That was its result.",
    )


def _change_of(run: RunState, seen: Observation, stated: Change | None) -> Change | None:
    """How an observation changes the state. Only evidence makes facts or settles missing items."""
    if seen.same_as:
        return None
    fields: dict[str, Any] = {}
    tool = run.spec.tool(seen.tool)
    if seen.is_evidence:
        fields = {name: value for name, value in stated or () if value}
        keys = [fact.key for fact in fields.get("facts", ())]
        names = {name.casefold() for name in [*(tool.settles if tool else ()), *keys]}
        fields["settled"] = [item for item in run.state.missing if item.casefold() in names]
    if seen.files:
        fields |= files.change_fields(run, seen.files)
    if seen.untrusted and seen.tool not in run.state.untrusted:
        fields["untrusted"] = [*(fields.get("untrusted") or ()), seen.tool]
    if run.state.plan:
        fields |= plan.tracked(run.state, seen, stated if seen.is_evidence else None)
    fields = {name: value for name, value in fields.items() if value}
    return Change(**fields) if fields else None


def verdict_events(call: OpenCall, ruling: Ruling, *, edit: bool = False) -> Iterator[ev.Event]:
    for firing in ruling.firings or ():
        yield ev.GuardrailFired(firing=firing, call=call.call.id)
    yield ev.Gated(
        call=call.call.id,
        tool=call.call.tool,
        verdict=ruling.verdict,
        reason=ruling.reason,
        arguments=ruling.arguments,
        fingerprint=ruling.fingerprint,
        rules=ruling.rules,
        edit=edit or None,
        basis=ruling.basis,
        reservation=None if ruling.arguments is None else ruling.reservation,
    )


def action_review(run: RunState, call: OpenCall, ruling: Ruling, **fields: Any) -> ev.ReviewOpened:
    assert ruling.rules and ruling.arguments is not None
    hold = Hold(reason=ruling.reason, rules=ruling.rules)
    if repeats.was_asked_for(run, call, ruling.fingerprint or ""):
        hold.reason = f"{repeats.IN_REVIEW} {hold.reason}"
    asked = call.call
    fields["messages"] = reviews.messages_shown(run)
    if basis := ruling.basis:
        fields |= {name: value for name, value in basis if name != "digests"}
        fields["salt"] = basis.digests and "".join(basis.digests)
    return reviews.opened(
        run, "action", hold, tool=asked.tool, arguments=ruling.arguments, call=asked.id, **fields
    )


def not_allowed(run: RunState, call: OpenCall, ruling: Ruling) -> Iterator[ev.Event]:
    if ruling.verdict == "review":
        yield action_review(run, call, ruling)
    else:
        yield from settle(run, call, "invalid" if ruling.invalid else "denied", ruling.reason)


def call_finished(run: RunState, call: OpenCall, result: CallResult) -> Iterator[ev.Event]:
    """What follows a call's last attempt, once the verdict is on record."""
    if isinstance(result, ToolReturned):
        yield from _returned(run, call, result)
    elif isinstance(result, ToolPending):
        yield from pending.returned(run, call, result)
    elif isinstance(result, NothingDone) and result.observation:
        yield from _notes_and_firings(call, result)
        yield from observe(run, call, result.observation, timing=result.timing)
    elif result.ruling and result.ruling.verdict != "allow":
        yield from not_allowed(run, call, result.ruling)
    else:
        failure = observation(call, "failed", result.reason or "The call failed.")
        yield from observe(run, call, failure, timing=result.timing)


def _notes_and_firings(call: OpenCall, result: ToolReturned | NothingDone) -> Iterator[ev.Event]:
    yield from result.notes or ()
    for firing in result.firings or ():
        yield ev.GuardrailFired(firing=firing, call=call.call.id)


def _returned(run: RunState, call: OpenCall, result: ToolReturned) -> Iterator[ev.Event]:
    yield from _notes_and_firings(call, result)
    if result.verified:
        yield result.verified
        if result.verified.verdict == "done":
            yield ev.Told(text=WRAP_UP, about="goal")
    if result.hold:
        yield from _held(run, result.observation, result.hold, result)
    else:
        yield from observe(run, call, result.observation, result.change, result.timing)


def _held(run: RunState, seen: Observation, hold: Hold, result: ToolReturned) -> Iterator[ev.Event]:
    """Hold a result for review. The reviewer reads the text that the model would get."""
    texts = [seen.text, *(review.content for review in run.reviews)]
    if seen.blob:
        hold = Hold(reason=f"{hold.reason} {EXCERPT}", rules=hold.rules)
    elif len(seen.text) > CROWDED_TEXT and size(dumps(texts)) > limits.PAGE_BYTES:
        seen = with_note(seen.model_copy(update={"text": clip(seen.text, CROWDED_TEXT)}), CROWDED)
    yield ev.Withheld(observation=seen, change=result.change, timing=result.timing)
    yield reviews.opened(
        run,
        "action",
        hold,
        subject="observation",
        tool=seen.tool,
        arguments=seen.arguments,
        content=seen.text,
        files=seen.files,
        call=seen.id,
    )


def read_finished(run: RunState, call: OpenCall, result: CallResult) -> Iterator[ev.Event]:
    if result.ruling:
        yield from verdict_events(call, result.ruling)
    yield from call_finished(run, call, result)


def refusal_text(closure: Closure, decision: Decision | None) -> str:
    if closure == "expired":
        return "Nobody decided the review in time."
    reason = f" Reason: {decision.comment}" if decision and decision.comment else ""
    return f"A reviewer rejected it.{reason}"


def review_closed(
    run: RunState, review: PendingReview, closure: Closure, decision: Decision | None
) -> Iterator[ev.Event]:
    call = run.open_call(review.call)
    assert call is not None
    message = decision.message if decision and closure == "responded" else None
    if held := call.withheld:
        if closure == "approved":
            yield from observe(run, call, held.observation, held.change, held.timing)
        else:
            yield from withhold(
                run, call, message or refusal_text(closure, decision), bool(message)
            )
    elif message:
        seen = observation(call, "responded", message)
        seen.files = run.files_received(review_id=review.id)
        yield from observe(run, call, seen)
    elif closure != "approved":
        nothing = "No answer came." if review.kind == "question" else "The call did not run."
        yield from settle(run, call, "rejected", f"{nothing} {refusal_text(closure, decision)}")


def withhold(
    run: RunState, call: OpenCall, text: str, responded: bool = False
) -> Iterator[ev.Event]:
    """The tool ran, but the model does not get its result."""
    assert call.withheld is not None
    seen = observation(call, "responded" if responded else "rejected", text)
    done = "The write was made" if call.key else "The tool ran"
    seen = with_note(seen, f"{done}, but its result is withheld.")
    return observe(run, call, seen, timing=call.withheld.timing)


def abandon(run: RunState, call: OpenCall, why: str) -> Iterator[ev.Event]:
    """Settle a call that will not be finished, and close what it waits for."""
    for review in [review for review in run.reviews if review.call == call.call.id]:
        yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=why)
    for wait in [wait for wait in run.other_waits if wait.call == call.call.id]:
        yield ev.WaitClosed(wait_id=wait.id, closure="abandoned")
    if call.withheld:
        yield from withhold(run, call, "The run ended before a person had looked.")
    else:
        yield from settle(run, call, "held", why)
