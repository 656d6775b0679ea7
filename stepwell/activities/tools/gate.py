"""The policy gate. It runs before every call, by the worker's current code, and fails closed.

In order: the tool exists; the user has its roles; the arguments are valid and pass the guardrails;
the key, lock and limits; the resource is the user's; the policies; the risk class; where its
targets came from; and what untrusted text the run has seen.
"""

import asyncio
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from stepwell.activities import guardrails
from stepwell.activities.reservations.reserver import Finding, Reserver
from stepwell.activities.runtime import ABSENT, Runtime, ServedAgent, failure, is_last_attempt
from stepwell.activities.tools import file_values, snapshots, targets
from stepwell.activities.tools.archive import Archive
from stepwell.agents import files, internal
from stepwell.agents.context import Context, Statements
from stepwell.agents.hooks import Hook
from stepwell.agents.signature import Validated
from stepwell.agents.tools import Tool
from stepwell.agents.undo import UndoFunction, keyed_by
from stepwell.agents.unset_fields import unset_again
from stepwell.agents.verdicts import Allow, Denied, Review, ToolError
from stepwell.checks.target_sources import TRUSTED
from stepwell.loop.ids import digest
from stepwell.loop.rules import approval_basis, reviews
from stepwell.masking.placeholders import placeholders_in
from stepwell.schemas import jobs
from stepwell.schemas.base import Json, dumps, explain
from stepwell.schemas.call_results import (
    Ruling,
)
from stepwell.schemas.calls import Firing
from stepwell.schemas.events import Said
from stepwell.schemas.reviews import Basis, Rule, TargetSource

GATE_SECONDS = 20
RETRY_PAUSES = (0.25, 1, 4)


class Invalid(Denied):
    """The call is malformed."""


@dataclass
class GatedCall:
    """One call on its way through the gate."""

    runtime: Runtime
    served: ServedAgent
    tool: Tool[..., Any]
    job: jobs.CallJob
    ctx: Context[Any]
    arguments: Validated | None = None
    firings: list[Firing] | None = None
    usual: Review | None = None
    """What the tool's `review` function has said in this pass of the gate."""
    reserver: Reserver | None = None
    """Absent if the tool has no key, lock or limit, and in a fork or an eval."""
    targets: list[TargetSource] | None = None

    @property
    def values(self) -> dict[str, Any]:
        """A copy, so that nothing that looks at the arguments can change what runs."""
        assert self.arguments is not None
        values = dict(self.arguments.values)
        for name, value in values.items():
            with suppress(TypeError):  # A validator may have made a live object of it.
                values[name] = deepcopy(value)
        return values

    @property
    def statements(self) -> Statements:
        return internal.statements_of(self.ctx)

    @property
    def offered(self) -> dict[str, Any]:
        """What the tool's hooks may ask for by name."""
        return {**self.values, **self.tool.bound, "ctx": self.ctx}


def removed(job: jobs.CallJob) -> Ruling:
    return Ruling(verdict="deny", reason=f"The tool {job.call.tool} is no longer available.")


async def load_call(runtime: Runtime, job: jobs.CallJob) -> GatedCall:
    served = runtime.served(job)
    tool = served.tools.get(job.call.tool)
    if tool is None:
        raise failure(removed(job).reason, ABSENT, pause=1.5)
    tool = keyed_by(tool, job.undoes.key) if job.undoes else tool
    wanted = (
        tool.wants_context
        or tool.signature.takes_files
        or any("ctx" in policy.wants for policy in served.agent.policies)
        or guardrails.wants_context(served, "arguments", "observation")
    )
    fields: Json = {"_archive": Archive(runtime, job, job.earlier_runs or [])}
    if job.attempt:
        fields |= {"idempotency_key": job.attempt.key, "attempt": job.attempt.number}
    reserves = tool.reserves or bool(job.attempt and job.attempt.reservation)
    real = not isinstance(job, jobs.SimulateCallJob)
    ctx = await runtime.context(job, job.user, wanted=wanted, **fields)
    reserver = Reserver(runtime, tool, job) if reserves and real else None
    return GatedCall(runtime, served, tool, job, ctx, reserver=reserver)


async def gate(runtime: Runtime, job: jobs.CallJob) -> Ruling:
    if job.call.tool not in runtime.served(job).tools and is_last_attempt():
        return removed(job)
    return await judge(await load_call(runtime, job))


async def judge(gated: GatedCall) -> Ruling:
    served = gated.served
    try:
        ruling = await _judge_with_retries(gated)
    except (Denied, ToolError) as denial:
        reason = served.safe(denial) or "Not allowed."
        ruling = Ruling(verdict="deny", reason=reason, invalid=isinstance(denial, Invalid) or None)
    except Exception as error:
        served.log_failure(f"the gate failed on {gated.tool.name}", error)
        what = type(error).__name__
        if isinstance(gated.job, jobs.SimulateCallJob) and gated.job.simulation.recording:
            what += (
                f": {served.safe(error, 300)}"  # A case is read by its developer, not by a user.
            )
        reason = f"The permission check failed ({what}), so the call is denied."
        ruling = Ruling(verdict="deny", reason=reason)
    ruling.firings = gated.firings or None
    return ruling


async def _judge_with_retries(gated: GatedCall) -> Ruling:
    """A passing fault in a check must not cost an approval that a person has given."""
    cleared, loop = gated.job.clearance, asyncio.get_running_loop()
    last_start = loop.time() + GATE_SECONDS
    for pause in RETRY_PAUSES if cleared and cleared.approvals else ():
        try:
            return await asyncio.wait_for(_judge(gated), GATE_SECONDS)
        except (Denied, ToolError) as denial:
            if not (isinstance(denial, ToolError) and denial.retry):
                raise
        except Exception as error:
            gated.served.log_failure(
                f"the gate failed on {gated.tool.name}, and tries again", error
            )
        await asyncio.sleep(pause)
        if loop.time() > last_start:
            break
    async with asyncio.timeout(GATE_SECONDS):
        return await _judge(gated)


async def _judge(gated: GatedCall) -> Ruling:
    tool, job, gated.usual = gated.tool, gated.job, None
    if lacking := [role for role in tool.roles if role not in job.user.roles]:
        raise Denied(f"The user lacks the role {', '.join(lacking)}, which {tool.name} needs.")
    if job.hidden:
        raise Denied(f"The tool {tool.name} is not offered in this run.")
    demands = await prepare(gated)
    assert gated.arguments is not None
    as_made = job.unedited or job.call.arguments == gated.arguments.shown
    if isinstance(tool, UndoFunction) and not as_made:
        raise Denied("The write's arguments no longer validate to those that it was made with.")
    if mask := await _placeholder_in(gated):
        raise Invalid(
            f"The arguments hold {mask}, which stands for a value that was masked. The tool would "
            "get those words, and not the value. Leave it out, or refer to the thing by an id."
        )
    found = Finding()
    if gated.reserver:  # Before the checks below, so that the lock is held over them.
        found = await gated.reserver.check(
            gated.offered, gated.arguments.shown, _fingerprint(gated)
        )
    if found.obstacle and found.is_passing:
        return found.obstacle
    if tool.authorize and (said := await tool.authorize(gated.offered)) not in (None, True):
        if said is not False:
            raise TypeError(f"authorize must return None or raise Denied, not return {said!r}")
        raise Denied("The user may not use this resource.")
    if found.obstacle:
        await _ask_policies(gated, demands)  # Whom they deny learns nothing of the other write.
        return found.obstacle.model_copy(update={"fingerprint": _fingerprint(gated)})
    return await _ruling(gated, [*demands, *_over_limits(gated, found)], found)


def _over_limits(gated: GatedCall, found: Finding) -> list[Review]:
    """The reviews that the limits demand. Raises Denied if one allows none."""
    demands = []
    for limit, use in zip(gated.tool.limits, found.limits, strict=False):
        if not use.passed:
            continue
        reason = f"This call would pass a limit: {use}."
        if limit.over is None:
            raise Denied(reason)
        demands.append(copy(limit.over))
        demands[-1].reason = f"{reason} {limit.over.reason or ''}".strip()
    return demands


async def _ruling(gated: GatedCall, demands: list[Review], found: Finding) -> Ruling:
    assert gated.arguments is not None
    if gated.tool.targets and not gated.job.undoes:
        shown = gated.arguments.shown
        gated.targets = await targets.sources_of(gated.runtime, gated.job, gated.tool, shown)
    rules, reasons = await rules_for(gated, demands)
    ruling = Ruling(
        verdict="review" if rules else "allow",
        reason=gated.served.safe(" ".join(reasons)),
        arguments=gated.arguments.shown,
        fingerprint=_fingerprint(gated),
        rules=rules or None,
        reservation=found.reservation,
    )
    if not rules:
        return ruling
    asked = [await usual_review(gated), *demands]
    ruling.basis = await snapshots.basis_of(gated.served, asked, gated.offered, found)
    if gated.targets:
        ruling.basis = (ruling.basis or Basis()).model_copy(update={"targets": gated.targets})
    cleared, user = gated.job.clearance, gated.job.user
    if not (cleared and cleared.approvals):
        return ruling
    if ruling.basis and (void := approval_basis.why_void(cleared.basis, ruling.basis)):
        ruling.reason = f"{void} {ruling.reason}"
        if void == approval_basis.CHANGED and cleared.basis:
            ruling.basis.previous_snapshot = cleared.basis.snapshot
    elif not reviews.approvals_lacking(rules, cleared.approvals, user.id, cleared.escalated_to):
        names = ", ".join(approval.reviewer.id for approval in cleared.approvals)
        return Ruling(verdict="allow", reason=f"Approved by {names}, as the rule requires.")
    if ruling.reservation and gated.reserver and gated.reserver.holds:  # It will now be freed.
        after = {"generation": ruling.reservation.generation + 1}
        ruling.reservation = ruling.reservation.model_copy(update=after)
    return ruling


async def _placeholder_in(gated: GatedCall) -> str | None:
    """A placeholder of a kind that the agent masks, or that came with the user's words."""
    own = gated.tool.name not in gated.served.agent.tools  # Stepwell's search may look for one.
    if (
        own
        or gated.job.undoes
        or internal.sub_agent_of(gated.tool)
        or isinstance(gated.job, jobs.SimulateCallJob)
    ):
        return None
    assert gated.arguments is not None
    for text, kind in placeholders_in(dumps(gated.arguments.shown)):
        if kind is None or kind in gated.served.masker.kinds:
            return text
        if gated.job.cursor:
            entries = (await gated.runtime.contexts.load(gated.job)).entries
            if any(isinstance(entry, Said) and text in entry.text for entry in entries):
                return text
    return None


async def prepare(gated: GatedCall) -> list[Review]:
    """Set the arguments that would run. If some were cleared earlier, it is those or none.

    A validator need not give the same result twice (it may fill in the time), nor leave its own
    result alone (it may halve a number). So both the original and the cleared form are tried.
    """
    job = gated.job
    demands = await _prepare(gated, job.call.arguments)
    if job.clearance and _fingerprint(gated) != job.clearance.fingerprint:
        demands = await _prepare(gated, job.clearance.arguments)
        if _fingerprint(gated) != job.clearance.fingerprint:
            raise Denied("The arguments no longer validate to those that were cleared. Ask again.")
        assert gated.arguments is not None
        unset_again(gated.arguments.values, job.call.arguments, nulls=True)
    assert gated.arguments is not None
    unset_again(gated.arguments.values, job.unedited or job.call.arguments, nulls=False)
    return demands


async def _prepare(gated: GatedCall, arguments: Json) -> list[Review]:
    tool = gated.tool
    try:
        gated.arguments = await _validated(gated, arguments)
        outcome = guardrails.Screening(gated.arguments.shown)
        offered = {"ctx": gated.ctx, "tool": tool.name}
        await guardrails.guard(gated.served, "arguments", outcome, offered)
        gated.firings = outcome.firings
        if outcome.blocked:
            raise Denied(outcome.blocked)
        if any(firing.effect == "rewrite" for firing in outcome.firings):
            gated.arguments = await _validated(gated, to_jsonable_python(outcome.value))
    except ValueError as error:
        raise Invalid(f"Invalid arguments. {explain(error)}") from None
    return outcome.reviews


async def _validated(gated: GatedCall, arguments: Json) -> Validated:
    with files.collecting(gated.ctx.files) as named:
        validated = gated.tool.signature.validate(arguments)
    await file_values.fill(gated.runtime, gated.job, named.values(), gated.ctx.files)
    return validated


def _fingerprint(gated: GatedCall) -> str:
    assert gated.arguments is not None
    return digest(gated.tool.name, gated.arguments.canonical, length=24)


async def _ask_policies(gated: GatedCall, demands: list[Review]) -> Allow | Review | None:
    """What the tool's own policy says. The reviews that the agent's demand join `demands`."""
    tool = gated.tool
    own = await _policy(tool.policy, gated.offered, Allow, Review) if tool.policy else None
    about = {"ctx": gated.ctx, "tool": tool.name, "risk": tool.risk}
    for policy in gated.served.agent.policies:  # These can only tighten.
        about["arguments"] = gated.values
        if isinstance(said := await _policy(policy, about, Allow, Review), Review):
            demands.append(said)
    return own


async def rules_for(gated: GatedCall, demands: list[Review]) -> tuple[list[Rule], list[str]]:
    """The rules that a review must meet, none if the call may just run, and the reasons.

    Each review that they come from joins `demands`.
    """
    tool, own = gated.tool, await _ask_policies(gated, demands)
    if unsourced := [each for each in gated.targets or () if not each.accepted]:
        only = " It destroys something after untrusted text, so the user must name it." * any(
            each.origin in TRUSTED for each in unsourced
        )
        demands.append(Review(reason=" ".join(map(str, unsourced[:3])) + only))
    if gated.job.untrusted and (tool.writes or tool.outward) and (unsourced or not gated.targets):
        sources = ", ".join(gated.job.untrusted)
        why = f"The run has seen untrusted text (from {sources}), which may be behind this call."
        demands.append(Review(reason=why))
    if gated.job.undoes and gated.job.undoes.review:
        demands.append(Review(reason=gated.job.undoes.review))
    if isinstance(own, Review) or (own is None and tool.risk == "write_review"):
        demands.insert(0, own or Review())
    elif not demands:
        checked = " The resource is the user's." if tool.authorize else ""
        checked += "".join(f" {each}" for each in (gated.targets or ())[:3])
        return [], [own.reason if own else f"A {tool.risk} needs no review.{checked}"]
    rules = [internal.rule_of(demand) for demand in demands]
    reasons = [demand.reason for demand in demands if demand.reason]
    # A demand that names nobody goes to those who review this tool.
    if not all(map(reviews.names_people, rules)):
        if isinstance(own, Review) and reviews.names_people(internal.rule_of(own)):
            usual = own
        else:
            usual = await usual_review(gated)
            reasons = [*filter(None, [usual.reason]), *reasons]
        rules = [
            each
            for rule in rules
            for each in reviews.with_default_reviewers(rule, internal.rule_of(usual))
        ]
    unique = [rule for n, rule in enumerate(rules) if rule not in rules[:n]]
    effect = "changes a real system" if tool.writes else "is held by a policy"
    return unique, reasons or [f"{tool.name} {effect}, so a person must approve it."]


async def usual_review(gated: GatedCall) -> Review:
    review = gated.usual or gated.tool.review
    if isinstance(review, Hook):
        review = await review(gated.offered)
        if not isinstance(review, Review):
            raise TypeError(f"review must return a Review, not {review!r}")
        gated.usual = review
    return review or Review()


async def _policy(hook: Hook, offered: dict[str, Any], *kinds: type) -> Any:
    said = await hook(offered)
    if said is not None and not isinstance(said, kinds):
        raise TypeError(f"the policy {hook.name} must return Allow, Review or None, not {said!r}")
    return said
