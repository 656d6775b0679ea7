"""From what a tool returned to an observation: validated, masked, guarded, verified and sized.

Nothing here may raise. The tool has run, and an error must neither run it again nor hide that.
"""

import asyncio
from contextlib import suppress
from decimal import Decimal
from typing import Any

from stepwell.activities import guardrails
from stepwell.activities.claim_checks import tools_of
from stepwell.activities.runtime import Runtime
from stepwell.activities.tools import facts, file_values
from stepwell.activities.tools.gate import GatedCall, usual_review
from stepwell.agents import files, internal
from stepwell.agents.pending import Pending
from stepwell.agents.plain_data import plain
from stepwell.agents.rows import MOST_ITEMS
from stepwell.agents.verdicts import Check, Denied, ToolError
from stepwell.checks import attesting
from stepwell.masking import hide_fields, sensitive_values
from stepwell.masking.values import KnownValues
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Json, brief, clean, dumps, explain, loads, size
from stepwell.schemas.call_results import (
    NothingDone,
    ToolPending,
    ToolReturned,
)
from stepwell.schemas.calls import Observation, ObservationStatus
from stepwell.schemas.reviews import Hold, Rule
from stepwell.schemas.state import Change
from stepwell.store import StoreError

VERIFY_SECONDS = 15
STORE_PAUSES = (0, 1, 3)


class Unusable(Exception):
    """The result cannot be shown to the model."""


def _observation(gated: GatedCall, status: ObservationStatus, text: str) -> Observation:
    assert gated.arguments is not None
    return Observation(
        id=gated.job.call.id,
        tool=gated.tool.name,
        arguments=brief(gated.arguments.shown),
        status=status,
        text=text,
        untrusted=gated.tool.untrusted or gated.statements.untrusted or None,
        recalled=gated.statements.recalled or None,
        trusted=gated.tool.trusted or None,
    )


async def refusal(gated: GatedCall, error: ToolError | Denied) -> NothingDone:
    """The result of a tool that raised `ToolError` or `Denied`, and so did nothing."""
    text = await asyncio.to_thread(gated.served.safe, error, 8000) or type(error).__name__
    outcome = await _guard(gated, guardrails.Screening(text))
    if outcome.blocked or outcome.reviews:
        outcome.value = "The tool refused, and a guardrail withholds its message."
    seen = _observation(gated, "denied" if isinstance(error, Denied) else "error", outcome.value)
    return NothingDone(
        outcome="again" if isinstance(error, ToolError) and error.retry else "refused",
        observation=seen,
        reason=seen.text,
        firings=outcome.firings or None,
        notes=await asyncio.to_thread(facts.notes, facts.Scrubber(gated, KnownValues([]))),
    )


async def pending(gated: GatedCall, value: Pending) -> ToolPending:
    notes = await asyncio.to_thread(facts.notes, facts.Scrubber(gated, KnownValues([])))
    return ToolPending(ref=value.ref, expires_after=value.expires_after, notes=notes)


async def returned(runtime: Runtime, gated: GatedCall, value: Any) -> ToolReturned:
    try:
        return await _returned(runtime, gated, value)
    except Unusable as problem:
        why = gated.served.safe(problem)
    except Exception as error:
        gated.served.log_failure(f"the result of {gated.tool.name} was unusable", error)
        why = f"The result could not be turned into JSON ({type(error).__name__})."
    return ToolReturned(observation=_without_result(gated, "error", why))


def _without_result(gated: GatedCall, status: ObservationStatus, why: str) -> Observation:
    if gated.job.attempt:
        return _observation(gated, "ok", f"The write was made, but its result is not shown. {why}")
    return _observation(gated, status, why)


async def late_text(gated: GatedCall, value: Any) -> str:
    with suppress(Exception):
        outcome = await _guard(gated, await _text_of(gated, (await _checked(gated, value))[1]))
        if not (outcome.blocked or outcome.reviews or gated.tool.untrusted):
            return str(outcome.value)
    return "The write was made, but its result is not shown."


async def _returned(runtime: Runtime, gated: GatedCall, value: Any) -> ToolReturned:
    declared, value = await _checked(gated, value)
    verified = await _verify(gated, declared)
    with files.collecting() as returned_files:
        outcome = await _text_of(gated, value)
    unguarded = outcome.value
    await _guard(gated, outcome)
    if outcome.blocked:
        seen = _without_result(gated, "denied", outcome.blocked)
        result = ToolReturned(observation=seen, firings=outcome.firings or None)
        if verified and verified.verdict == "adjust" and gated.job.attempt:
            verified.reason, result.verified = facts.WITHHELD, verified
            await _apply_verdict(gated, result, verified, seen)
        return result
    seen = _observation(gated, "ok", outcome.value)
    result = ToolReturned(observation=seen, verified=verified)
    seen.attests = await _attested(gated, declared, seen) or None
    result.for_undo = for_undo(gated, value, seen.text)
    said = gated.statements
    if said.facts or said.retracted or said.flags or said.unflagged or said.notes or verified:
        await _state(gated, result, value, unguarded, outcome)
    result.firings, result.hold = outcome.firings or None, outcome.hold
    if result.change:
        seen.note = facts.corrections(gated, result.change)
    if verified:
        await _apply_verdict(gated, result, verified, seen)
    if returned_files:
        kept, why = await file_values.kept(
            runtime, gated.served, gated.job, returned_files.values()
        )
        seen.files, seen.note = kept or None, " ".join(filter(None, [seen.note, *why])) or None
    await _offload_if_long(runtime, gated, seen)
    return result


async def _attested(gated: GatedCall, declared: Any, seen: Observation) -> list[str]:
    """The writes that this result shows. A function that fails has shown nothing."""
    found, read = [], gated.tool
    for name, hook in read.attests.items():
        write = tools_of(gated.served.agent).get(name)
        try:
            if hook:
                async with asyncio.timeout(VERIFY_SECONDS):
                    shown = await hook(gated.offered | {"result": declared})
            else:
                phrases = write.claims if write else []
                shown = await asyncio.to_thread(attesting.shows, seen, name, phrases)
        except Exception as error:
            gated.served.log_failure(f"attests of {read.name} failed", error)
        else:
            found += [name] * bool(shown)
    return found


def for_undo(gated: GatedCall, value: Any, text: str) -> Json | None:
    """The result as the model gets it, since nothing unmasked may go on record."""
    tool = gated.served.spec.tool(gated.tool.name)
    if not (tool and tool.undo and tool.undo.result) or size(text) > limits.UNDO_RESULT_BYTES:
        return None
    if value is None or isinstance(value, str):
        return {"value": value and text}
    if isinstance(value, Decimal):
        return {"value": text.strip('"')}
    with suppress(ValueError):
        return {"value": loads(text, limits.ARGUMENT_DEPTH - 8)}
    return {"value": text}


async def _state(
    gated: GatedCall,
    result: ToolReturned,
    value: Any,
    unguarded: str,
    outcome: guardrails.Screening,
) -> None:
    """Add what the tool said beside its result. What guardrails make of it joins `outcome`."""
    secrets = sensitive_values(gated.tool.signature.returns, value)
    change = await asyncio.to_thread(_add_scrubbed, gated, result, secrets)
    if any(guardrail.on == "observation" for guardrail in gated.served.agent.guardrails):
        outcome.join(await facts.guard(gated, change, result.verified, unguarded, outcome.value))


def _add_scrubbed(gated: GatedCall, result: ToolReturned, secrets: list[str]) -> Change:
    scrub = facts.Scrubber(gated, KnownValues(secrets))
    result.change, result.notes = facts.change(scrub), facts.notes(scrub)
    if result.verified:
        result.verified.reason = scrub(result.verified.reason, 1000)
    return result.change


async def _checked(gated: GatedCall, value: Any) -> tuple[Any, Any]:
    """The result as its declared type, and the same with arrays, rows and the like made plain."""
    if value is None or type(value) in (str, int, float, bool):
        return (value := _validated(gated, value)), value

    def both() -> tuple[Any, Any]:
        try:
            declared = _validated(gated, value)
        except Unusable:  # Rows may stand for `list[dict]`, and an ORM object for a model.
            if (converted := plain(value)) is value:
                raise
            declared = _validated(gated, converted)
        return declared, plain(declared)

    try:
        return await asyncio.to_thread(both)
    except OverflowError:
        raise Unusable(f"The result has more than {MOST_ITEMS:,} rows. Ask for less.") from None


def _validated(gated: GatedCall, value: Any) -> Any:
    returns = gated.tool.signature.returns
    try:
        return returns.validate_python(_cleaned(value, limits.ARGUMENT_DEPTH))
    except ValueError as error:
        raise Unusable(f"The tool returned what its own type forbids. {explain(error)}") from None


def _cleaned(value: Any, depth: int) -> Any:
    if type(value) is str:
        return clean(value)
    if type(value) is dict and depth:
        return {_cleaned(key, 0): _cleaned(item, depth - 1) for key, item in value.items()}
    if type(value) in (list, tuple) and depth:
        return type(value)(_cleaned(item, depth - 1) for item in value)
    return value


async def _text_of(gated: GatedCall, value: Any) -> guardrails.Screening:
    if isinstance(value, bytes | bytearray):
        try:
            data = value.decode()
        except UnicodeDecodeError:
            raise Unusable(f"The tool returned {len(value)} bytes that are not text.") from None
    else:
        data = hide_fields(gated.tool.signature.returns, value)
    text = "" if data is None else clean(data if isinstance(data, str) else dumps(data))
    if (length := size(text)) > limits.RESULT_BYTES:
        over = (
            f"{length / limits.MB:.1f} MB, over the limit of {limits.RESULT_BYTES // limits.MB} MB"
        )
        raise Unusable(f"The result is {over}. Ask for less.")
    if data is None or isinstance(data, str):
        return await guardrails.masked(gated.served, "observation", text, length)
    outcome = await guardrails.masked(gated.served, "observation", data, length)
    outcome.value = clean(dumps(outcome.value)) if outcome.firings else text
    return outcome


async def _guard(gated: GatedCall, outcome: guardrails.Screening) -> guardrails.Screening:
    offered = facts.offered(gated)
    return await guardrails.guard(gated.served, "observation", outcome, offered)


async def _verify(gated: GatedCall, value: Any) -> ev.Verified | None:
    hook, call = gated.tool.verify, gated.job.call.id
    if hook is None:
        return None
    try:
        async with asyncio.timeout(VERIFY_SECONDS):
            said = await hook(gated.offered | {"result": value})
        if said is None:
            return ev.Verified(call=call, verdict="continue", reason="The result passed its check.")
        if not isinstance(said, Check):
            raise TypeError(f"verify must return a Check or None, not {said!r}")
    except Exception as error:
        gated.served.log_failure(f"verify of {gated.tool.name} failed", error)
        said = Check.adjust(f"The result could not be checked ({type(error).__name__}).")
    return ev.Verified(call=call, verdict=said.verdict, reason=said.reason)


async def _apply_verdict(
    gated: GatedCall, result: ToolReturned, verified: ev.Verified, seen: Observation
) -> None:
    if verified.verdict == "adjust":
        seen.status, seen.check_failed = "error", True
        ran = "The write returned, so do not repeat it, but" if gated.job.attempt else "Careful:"
        seen.note = f"{ran} this result failed its check. {verified.reason}"
    elif verified.verdict == "ask":
        rule = Rule()
        with suppress(Exception):
            rule = internal.rule_of(await usual_review(gated))
        earlier = result.hold or Hold(reason="", rules=[])
        reason = f"{earlier.reason} {verified.reason}".strip()
        result.hold = Hold(reason=reason, rules=[*earlier.rules, rule])


async def _offload_if_long(runtime: Runtime, gated: GatedCall, seen: Observation) -> None:
    """A long result goes to the store, and the observation keeps its two ends."""
    most = gated.served.inline_bytes
    if size(seen.text) <= most:
        return
    whole, part = seen.text, min(most // 8, 1500)
    seen.text = f"{whole[:part]}\n[...]\n{whole[-part // 3 :]}"
    note = (
        f"This is an excerpt of {len(whole):,} characters; the store is down, so the rest is lost."
    )
    for pause in STORE_PAUSES:
        await asyncio.sleep(pause)
        with suppress(StoreError):
            seen.blob = await runtime.store.put_blob(gated.ctx.run_id, whole)
            note = (
                f"This is an excerpt of observation {seen.id}, which has {len(whole):,} characters. "
                "Use search_observations or read_observation for the rest."
            )
            break
    seen.note = f"{seen.note} {note}" if seen.note else note
