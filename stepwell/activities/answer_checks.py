"""Checks a draft answer. A check that fails to run has not been passed."""

import asyncio
from typing import Any

from stepwell.activities import claim_checks, grounding, guardrails
from stepwell.activities.claim_checks import Judge
from stepwell.activities.runtime import Runtime, ServedAgent
from stepwell.agents import internal
from stepwell.agents.verdicts import Denied
from stepwell.checks.figures import field_names
from stepwell.json_values import leaves
from stepwell.loop import note_marker
from stepwell.loop.context import observations
from stepwell.loop.rules.builtin_tools import USER_FACING_ARGUMENTS
from stepwell.masking import hide_fields
from stepwell.models.decoder import json_in
from stepwell.models.text_calls import find_call
from stepwell.models.thoughts import find_thought
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import clip, dumps, explain, size
from stepwell.schemas.events import Entry, Started, Told
from stepwell.schemas.spec import AgentSpec
from stepwell.threads import off_loop

CHECK_SECONDS = 30


def has_checks(served: ServedAgent) -> bool:
    agent = served.agent
    return bool(
        internal.required_tools(agent)
        or agent.checks
        or agent.grounded
        or served.takes_handoffs
        or agent.output
        or any(t.claims or t.claims_are_read for t in claim_checks.tools_of(agent).values())
        or any(guardrail.on == "answer" for guardrail in agent.guardrails)
    )


async def stray_markup(served: ServedAgent, answer: str) -> list[str]:
    """Why this text is no answer: it has the runtime's words, a call or thoughts in it."""
    return await off_loop(len(answer), _stray_markup, served.spec, answer)


def _stray_markup(spec: AgentSpec, answer: str) -> list[str]:
    problems = []
    if note_marker.MARK in answer:
        problems.append("It repeats the runtime's words. Write your own, for the user.")
    if call := find_call(answer, [tool.alias for tool in spec.tools]):
        what = f"a call to {call.tool}" if call.tool else "a tool call"
        problems.append(
            f"It has {what} as text, and text runs nothing. An answer has no call in it: "
            "if you only quote one, say it in your own words."
        )
    if find_thought(answer):
        problems.append(
            "It has your thoughts in it. Write only what is for the user. "
            "A tag that you only mention goes in backticks."
        )
    return problems


async def check(runtime: Runtime, job: jobs.CheckJob) -> jobs.CheckResult:
    entries = [*(await runtime.contexts.load(job)).entries, *(job.extra or ())]
    if job.claims is not None:
        false = await asyncio.to_thread(
            Judge.of(runtime, job, entries).as_read, job.answer, job.claims
        )
        return jobs.CheckResult(problems=_misreports(false))
    return await _check(runtime, job, entries)


def _misreports(found: list[claim_checks.Finding]) -> list[str]:
    return [f'The answer says "{clip(words, 200)}", but {wrong}' for words, wrong in found]


async def _check(runtime: Runtime, job: jobs.CheckJob, entries: list[Entry]) -> jobs.CheckResult:
    served = runtime.served(job)
    agent = served.agent
    ctx = await runtime.context(job, job.user, wanted=True)
    stray = await stray_markup(served, job.answer)
    interim = job.extra is not None  # It has no output, and the task is not over.
    no_output = interim and agent.output is not None
    try:
        typed, output = (None, None) if interim else _output(served, job.output, job.answer)
        if size(job.answer) + size(dumps(output)) > limits.REPLY_BYTES:
            return jobs.CheckResult(problems=["The answer is too long."])
        outcome = await guardrails.masked(served, "answer", job.answer, len(job.answer))
        offered = {"ctx": ctx} if no_output else {"ctx": ctx, "output": typed}
        await guardrails.guard(served, "answer", outcome, offered)
        if (
            agent.output
            and not interim
            and any(guardrail.on == "answer" for guardrail in agent.guardrails)
        ):
            given = job.output if job.output is not None else json_in(job.answer)
            fields = set(field_names(agent.output.json_schema()))
            guarded = await guardrails.guard_output(served, ctx, given, fields, outcome)
            typed, output = _output(served, guarded, job.answer)
    except ValueError as error:
        return jobs.CheckResult(
            problems=stray or [served.safe(f"The output is not valid. {explain(error)}")]
        )
    answer, screened = outcome.value, outcome.screened(job.answer)
    said = "\n".join([answer, *leaves(output)])
    problems = [] if answer.strip() else ["Nothing is left of the answer."]
    problems += stray
    problems += [
        f"You have not used {tool.alias}. Call it, and answer from its result. "
        "If it can give none, call give_up."
        for name in internal.required_tools(agent)
        if not interim and name not in job.observed and (tool := served.spec.tool(name))
    ]
    judge = Judge.of(runtime, job, entries)
    problems += _misreports(await asyncio.to_thread(judge.by_phrases, said))
    if agent.grounded and (loose := await grounding.ungrounded(runtime, job, ctx, entries, said)):
        problems.append(grounding.reason(loose))
    problems += await _own_checks(
        served, {"ctx": ctx, "answer": answer} | ({} if no_output else {"output": typed})
    )
    to_read = None if problems or screened.blocked else claim_checks.to_read(judge.tools, said)
    return jobs.CheckResult(problems=problems, output=output, screened=screened, to_read=to_read)


def _output(served: ServedAgent, given: Any, answer: str) -> tuple[Any, Any]:
    """As the agent's type, and as JSON."""
    adapter = served.agent.output
    if adapter is None:
        return None, given
    if given is None:
        try:
            given = json_in(answer)
        except ValueError:
            raise ValueError("Give your answer by calling final_answer.") from None
    try:
        typed = adapter.validate_json(dumps(given))
        return typed, hide_fields(adapter, typed)
    except ValueError:
        raise
    except Exception as error:
        served.log_failure("a validator of the output failed", error)
        raise ValueError(f"Its validator failed ({type(error).__name__}).") from None


async def check_user_facing_calls(runtime: Runtime, job: jobs.ModelJob, reply: jobs.Reply) -> None:
    """Check a question, or a reason for giving up, as an answer is. The user sees those too."""
    served = runtime.served(job)
    asides = [
        call for call in reply.calls if call.tool in USER_FACING_ARGUMENTS and not call.problem
    ]
    for call in asides:
        said = "\n".join(
            str(call.arguments.get(name) or "") for name in USER_FACING_ARGUMENTS[call.tool]
        )
        if stray := await stray_markup(served, said):
            call.problem = f"The user may not be shown this. {' '.join(stray)}"
    if not ((asides := [call for call in asides if not call.problem]) and has_checks(served)):
        return
    entries = (await runtime.contexts.load(job)).entries
    assert isinstance(entries[0], Started)
    offered: dict[str, Any] = {"ctx": await runtime.context(job, entries[0].user, wanted=True)}
    if served.agent.output is None:
        offered["output"] = None
    undone = {entry.undone for entry in entries if isinstance(entry, Told)}
    stands = (seen for seen in observations(entries) if seen.id not in undone)
    written = list({seen.tool for seen in stands if seen.is_evidence})
    tools = claim_checks.claimable_in(runtime, served.agent, entries)
    judge = Judge(tools, entries, written, goes_on=True)
    words = []
    for call in asides:
        problems: list[str] = []
        for name in USER_FACING_ARGUMENTS[call.tool]:
            if not isinstance(text := call.arguments.get(name), str):
                continue
            outcome = await guardrails.guard(served, "answer", guardrails.Screening(text), offered)
            call.arguments[name] = outcome.value
            reply.firings = [*(reply.firings or ()), *outcome.firings] or None
            problems += [each.reason for each in outcome.firings if each.effect != "rewrite"]
            words.append(outcome.value)
            false = await asyncio.to_thread(judge.by_phrases, outcome.value)
            problems += [f"It reports a write, but {wrong}" for _, wrong in false]
        if problems:
            call.problem = served.safe(f"The user may not be shown this. {' '.join(problems)}")
    if not all(call.problem for call in asides):
        reply.to_read = claim_checks.to_read(judge.tools, "\n".join(words))


async def _own_checks(served: ServedAgent, offered: dict[str, Any]) -> list[str]:
    problems = []
    for hook in served.agent.checks:
        if "output" in hook.wants and "output" not in offered:
            continue
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                said = await hook(offered)
        except Denied as denial:
            said = str(denial) or False
        except Exception as error:
            served.log_failure(f"the check {hook.name} failed", error)
            said = f"The check {hook.name} could not run ({type(error).__name__})."
        if said is not None and said is not True:
            problems.append(served.safe(said or f"The answer failed the check {hook.name}."))
    return problems
