"""Checks a draft answer. A check that fails to run has not been passed."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from stepwell.activities import files, guardrails
from stepwell.activities.runtime import Runtime, ServedAgent
from stepwell.activities.tools.archive import Archive
from stepwell.agents import internal
from stepwell.agents.agent import Agent
from stepwell.agents.context import Context
from stepwell.agents.tools import Tool
from stepwell.agents.verdicts import Denied
from stepwell.checks import dates, figures, write_claims
from stepwell.loop import note_marker
from stepwell.loop.context import observations
from stepwell.masking import hide_fields
from stepwell.models.decoder import json_in
from stepwell.models.text_calls import find_call
from stepwell.models.thoughts import find_thought
from stepwell.prompts.v2.clock import zone_named
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import clip, dumps, explain, size
from stepwell.schemas.events import Entry, Recap, Said, Started, Told
from stepwell.schemas.spec import AgentSpec
from stepwell.threads import off_loop

CHECK_SECONDS = 30
USER_FACING_ARGUMENTS = {"give_up": ("reason", "next"), "ask_user": ("question",)}

Tools = dict[str, Tool[..., Any]]


def has_checks(served: ServedAgent) -> bool:
    agent = served.agent
    return bool(
        internal.required_tools(agent)
        or agent.checks
        or agent.grounded
        or served.takes_handoffs
        or agent.output
        or any(tool.claims for tool in _all_tools(agent).values())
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
            fields = set(_field_names(agent.output.json_schema()))
            guarded = await guardrails.guard_output(served, ctx, given, fields, outcome)
            typed, output = _output(served, guarded, job.answer)
    except ValueError as error:
        return jobs.CheckResult(
            problems=stray or [served.safe(f"The output is not valid. {explain(error)}")]
        )
    answer, screened = outcome.value, outcome.screened(job.answer)
    said = "\n".join([answer, *figures.leaves(output)])
    problems = [] if answer.strip() else ["Nothing is left of the answer."]
    problems += stray
    problems += [
        f"You have not used {tool.alias}. Call it, and answer from its result. "
        "If it can give none, call give_up."
        for name in internal.required_tools(agent)
        if not interim and name not in job.observed and (tool := served.spec.tool(name))
    ]
    entries = [*(await runtime.contexts.load(job)).entries, *(job.extra or ())]
    tools = _claimable(runtime, job)
    false = await asyncio.to_thread(list, _false_claims(tools, job.written, entries, said))
    false = false or await asyncio.to_thread(list, _false_denials(tools, job, said))
    problems += [f'The answer says "{clip(words, 200)}", but {wrong}' for words, wrong in false]
    if agent.grounded and (loose := await _ungrounded(runtime, job, ctx, entries, said)):
        problems.append(
            f"No tool result, and nothing that the user said, has: {', '.join(loose[:10])}. "
            "Look it up, or leave it out."
        )
    problems += await _own_checks(
        served, {"ctx": ctx, "answer": answer} | ({} if no_output else {"output": typed})
    )
    return jobs.CheckResult(problems=problems, output=output, screened=screened)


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


def _field_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield from schema["properties"]
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _field_names(part)


def _all_tools(agent: Agent) -> dict[str, Tool[..., Any]]:
    """An agent may no more claim a sub-agent's write than its own."""
    below = map(_all_tools, filter(None, map(internal.sub_agent_of, agent.tools.values())))
    undos = {undo.name: undo for undo in internal.undos_of(agent).values()}
    return {name: tool for tools in [*below, undos, agent.tools] for name, tool in tools.items()}


def _claimable(runtime: Runtime, job: jobs.CheckJob) -> Tools:
    """With the tools of the agents that had the run before."""
    served = filter(None, map(runtime.agents.get, [*(job.previous_agents or ()), job.agent]))
    return {name: tool for each in served for name, tool in _all_tools(each.agent).items()}


def _false_claims(
    tools: Tools, written: Sequence[str], entries: Sequence[Entry], said: str
) -> Iterator[tuple[str, str]]:
    """For each write that is misreported: a sentence that does it, and what is wrong."""
    made = {name: list(write_claims.found(said, tool.claims)) for name, tool in tools.items()}
    explained = {claim.sentence for name in written for claim in made.get(name, ())}
    for name, found in made.items():
        if not tools[name].claims:
            continue
        record = write_claims.WriteRecord.of(name, entries)
        if name in written:
            false = [each for each in found if not record.bears_out(each)]
        else:
            false = [each for each in found if not (each.vague and each.sentence in explained)]
        doubtful = record.in_doubt or record.doubted
        settled = write_claims.asserted_either_way(said, tools[name].claims) if doubtful else ()
        unknown = [each for each in settled if record.leaves_open(each)]
        if unknown or record.in_doubt:
            false += unknown
            wrong = f"it is not known whether a call to {name} happened. Say just that."
        else:
            wrong = (
                f"no such call to {name} is known to have succeeded. Do not say that it was done."
            )
        if false:
            yield false[0].sentence, wrong


def _false_denials(tools: Tools, job: jobs.CheckJob, said: str) -> Iterator[tuple[str, str]]:
    """Denials of writes of which the context has no observation, such as a sub-agent's."""
    for name, tool in tools.items():
        made = [action for action in job.unreported or () if action.tool == name]
        if not (tool.claims and (made or name in (job.unsettled or ()))):
            continue
        claimed = {claim.sentence for claim in write_claims.found(said, tool.claims)}
        targets = figures.identifiers(dumps([action.arguments for action in made]))
        for claim in write_claims.asserted_either_way(said, tool.claims):
            named = figures.identifiers(claim.sentence)
            if claim.sentence in claimed or (made and named and not named & targets):
                continue
            known = f"{name} did happen" if made else f"it is not known whether {name} happened"
            yield claim.sentence, f"{known}. Say just that."
            break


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
    for call in asides:
        problems: list[str] = []
        for name in USER_FACING_ARGUMENTS[call.tool]:
            if not isinstance(text := call.arguments.get(name), str):
                continue
            outcome = await guardrails.guard(served, "answer", guardrails.Screening(text), offered)
            call.arguments[name] = outcome.value
            reply.firings = [*(reply.firings or ()), *outcome.firings] or None
            problems += [each.reason for each in outcome.firings if each.effect != "rewrite"]
            false = _false_claims(_all_tools(served.agent), written, entries, outcome.value)
            problems += [
                f"It reports a write, but {wrong}"
                for _, wrong in await asyncio.to_thread(list, false)
            ]
        if problems:
            call.problem = served.safe(f"The user may not be shown this. {' '.join(problems)}")


async def _ungrounded(
    runtime: Runtime, job: jobs.CheckJob, ctx: Context[Any], entries: Sequence[Entry], said: str
) -> list[str]:
    seen = observations(entries)
    sources = [entry.text for entry in entries if isinstance(entry, Said)]
    sources += [fact.value for fact in ctx.state.facts]
    sources += [each.text for each in seen if figures.is_source(each)]
    ran = [each for each in seen if each.is_evidence and not each.by_key]
    sources += [dumps(each.arguments) for each in ran if each.tool in job.written]
    sources += [each.id for each in seen]
    sources += [f"{file.id} {file.name or ''}" for file in ctx.files]
    if job.time_told:
        said = dates.without_the_time(said, job.time_told.astimezone(zone_named(job.user.timezone)))
    loose = await asyncio.to_thread(figures.ungrounded, said, sources)
    for file in (each for each in ctx.files if each.is_text):
        if not loose:
            break
        text = await files.read_text(runtime, file) or ""
        sources.append(await files.masked(runtime.served(job), text, 0, limits.MB))
        loose = await asyncio.to_thread(figures.ungrounded, said, sources)
    shortened = any(isinstance(entry, Recap) and entry.conclusions for entry in entries)
    if shortened or any(each.blob for each in seen):
        archive = Archive(runtime, job, job.earlier_runs or [])
        loose = [item for item in loose[:20] if not await _in_archive(archive, item)] + loose[20:]
    return loose


async def _in_archive(archive: Archive, item: str) -> bool:
    with suppress(Exception):
        async for seen, text in archive.find(containing=item):
            if not seen.is_evidence:
                continue
            around = await asyncio.to_thread(figures.mentions, text, item)
            if not await asyncio.to_thread(figures.ungrounded, item, around):
                return True
    return False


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
