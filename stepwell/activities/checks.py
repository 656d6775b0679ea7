"""Checks a draft answer. A check that fails to run has not been passed."""

import asyncio
from contextlib import suppress
from typing import Any

from stepwell.activities import screening
from stepwell.activities.archive import Archive
from stepwell.activities.models.decoding import json_in
from stepwell.activities.runtime import Runtime, Served
from stepwell.agents.context import Context
from stepwell.agents.verdicts import Denied
from stepwell.loop import claims, grounding
from stepwell.loop.context import observations
from stepwell.masking import hide_fields
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import dumps, explain, size
from stepwell.schemas.events import Recap, Said

CHECK_SECONDS = 30


def has_checks(served: Served) -> bool:
    agent = served.agent
    return bool(
        agent.required
        or agent.checks
        or agent.grounded
        or agent.output
        or any(tool.claims for tool in agent.tools.values())
        or any(guardrail.on == "answer" for guardrail in agent.guardrails)
    )


async def check(runtime: Runtime, job: jobs.CheckJob) -> jobs.CheckResult:
    served = runtime.served(job)
    agent = served.agent
    ctx = await runtime.context(job, job.user, wanted=True)
    try:
        typed, output = _output(served, job)
    except ValueError as error:
        return jobs.CheckResult(problems=[f"The output is not valid. {explain(error)}"])
    if size(job.answer) + size(dumps(output)) > limits.REPLY_BYTES:
        return jobs.CheckResult(problems=["The answer is too long."])
    screened = await screening.screen_text(served, "answer", ctx, job.answer, output=typed)
    answer = screened.text or job.answer
    said = "\n".join([answer, *grounding.leaves(output)])
    problems = [
        f"You have not used {name}. Call it, and answer from its result."
        for name in agent.required
        if name not in job.observed
    ]
    for tool in agent.tools.values():
        if tool.name not in job.written and (claim := claims.found(said, tool.claims)):
            problems.append(
                f'The answer says "{claim}", but no call to {tool.name} is known to have '
                "succeeded. Do not say that it was done."
            )
    if agent.grounded and (loose := await _ungrounded(runtime, job, ctx, said)):
        problems.append(
            f"No tool result, and nothing that the user said, has: {', '.join(loose[:10])}. "
            "Look it up, or leave it out."
        )
    problems += await _own_checks(served, {"ctx": ctx, "answer": answer, "output": typed})
    return jobs.CheckResult(problems=problems, output=output, screened=screened)


def _output(served: Served, job: jobs.CheckJob) -> tuple[Any, Any]:
    """As the agent's type, and as JSON."""
    adapter, given = served.agent.output, job.output
    if adapter is None:
        return None, given
    if given is None:
        try:
            given = json_in(job.answer)
        except ValueError:
            raise ValueError("Give your answer by calling final_answer.") from None
    typed = adapter.validate_json(dumps(given))
    return typed, hide_fields(adapter, typed)


async def _ungrounded(
    runtime: Runtime, job: jobs.CheckJob, ctx: Context[Any], said: str
) -> list[str]:
    entries = (await runtime.contexts.load(job)).entries
    seen = observations(entries)
    sources = [entry.text for entry in entries if isinstance(entry, Said)]
    sources += [fact.value for fact in ctx.state.facts]
    sources += [each.text for each in seen if each.is_evidence or each.status == "responded"]
    sources += [dumps(e.arguments) for e in seen if e.is_evidence and e.tool in job.written]
    sources += [each.id for each in seen]
    loose = await asyncio.to_thread(grounding.ungrounded, said, sources)
    shortened = any(isinstance(entry, Recap) and entry.conclusions for entry in entries)
    if shortened or any(each.blob for each in seen):
        archive = Archive(runtime, job, job.earlier_runs or [])
        loose = [item for item in loose[:20] if not await _in_archive(archive, item)] + loose[20:]
    return loose


async def _in_archive(archive: Archive, item: str) -> bool:
    with suppress(Exception):
        async for seen, text in archive.find(containing=item):
            around = await asyncio.to_thread(grounding.mentions, text, item)
            if seen.is_evidence and not grounding.ungrounded(item, around):
                return True
    return False


async def _own_checks(served: Served, offered: dict[str, Any]) -> list[str]:
    problems = []
    for hook in served.agent.checks:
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
