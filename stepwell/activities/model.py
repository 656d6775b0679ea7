"""The model activity."""

import asyncio
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from temporalio import activity

from stepwell import prompts
from stepwell.activities import answer_checks, guardrails, model_failures, model_files, token_stream
from stepwell.activities.context_cache import LoadedContext
from stepwell.activities.runtime import Runtime, ServedAgent, failure, timing
from stepwell.models import decoder, usage
from stepwell.models.credentials import LoadContext
from stepwell.models.endpoint import Endpoint
from stepwell.models.errors import ModelError
from stepwell.models.protocol import OnText, RawReply
from stepwell.prompts import auxiliary, claims, signatures
from stepwell.prompts.messages import Prompt
from stepwell.prompts.v2 import transcript
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.base import dumps
from stepwell.threads import off_loop

LOADING_SECONDS = 60
CHECKING_SECONDS = 180
"""Every part but the wait for a slot needs its own limit, since the activity's is very long."""

_PROSE = ("reasoning_content", "reasoning", "text", "summary", "thinking")


async def ask(runtime: Runtime, job: jobs.ModelJob) -> jobs.Reply:
    served, now = runtime.served(job), asyncio.get_running_loop().time
    arrived = now()
    if job.outage:
        job.model = job.outage.model_for(activity.info().attempt)
    async with asyncio.timeout(LOADING_SECONDS):
        loaded = await runtime.contexts.load(job)
    started = loaded.entries[0]
    assert isinstance(started, ev.Started)
    endpoint = _endpoint(served, job, started)
    context = partial(runtime.context, job, started.user, wanted=True)
    sink: AbstractAsyncContextManager[OnText | None] = nullcontext()
    if job.purpose == "step" and served.agent.stream:
        sink = token_stream.publishing(runtime, served, job, loaded)
    try:
        async with endpoint.slots.one, sink as on_text:
            began = now()
            prompt, raw, unseen = await model_files.ask(
                runtime,
                served,
                endpoint,
                loaded.entries,
                partial(_prompt, job, loaded, endpoint),
                lambda prompt: _send(endpoint, prompt, job, context, on_text),
            )
            took = timing(now() - began)
    except ModelError as error:
        raise model_failures.reported(served, endpoint, job, error, now() - arrived) from None
    bare = jobs.Reply(
        model=endpoint.name,
        endpoint=endpoint.id,
        spend=usage.spend_of(raw, prompt, endpoint.price),
        failed_spend=model_failures.earlier_spend(),
        timing=took,
    )
    size = len(repr(raw))
    async with asyncio.timeout(CHECKING_SECONDS):
        reply = await off_loop(size, decoder.decoded, raw, started.spec.tools, bare)
        if not reply.calls and not answer_checks.has_checks(served):
            reply.unchecked = not await answer_checks.stray_markup(served, reply.text or "") or None
        await off_loop(size, _mask, served, reply)
        await answer_checks.check_user_facing_calls(runtime, job, reply)
    if job.purpose not in ("step", "interim"):
        reply.calls, reply.echo = [], None
    reply.note, reply.echo = prompt.note, signatures.bound_to(reply.echo, prompt)
    reply.unseen_files = unseen or None
    if prompt.schema and not prompt.arguments_of:
        with suppress(ValueError):
            reply.text = dumps(decoder.object_in(reply.text or ""))
    return reply


def _endpoint(served: ServedAgent, job: jobs.ModelJob, started: ev.Started) -> Endpoint:
    if job.model == jobs.SIDE_MODEL:
        return served.side_endpoint or served.endpoints[0]
    endpoint = served.endpoints[min(job.model, len(served.endpoints) - 1)]
    if job.model == 0 and started.simulation and started.simulation.model:
        try:
            endpoint = served.endpoint_pool.renamed(endpoint, started.simulation.model)
        except ValueError as error:
            raise failure(served.safe(error), "unavailable", retry=False) from None
        if started.budget.cost and not endpoint.price:
            message = f"The run has a cost budget, but model {endpoint.name} has no known price."
            raise failure(served.safe(message), "unavailable", retry=False)
    return endpoint


def _prompt(
    job: jobs.ModelJob, loaded: LoadedContext, endpoint: Endpoint, unseen: Collection[str]
) -> Prompt:
    entries, state = loaded.entries, loaded.state
    most = endpoint.model.context_tokens * 2 // 3
    match job.purpose:
        case "step":
            now, hints = job.now or activity.info().started_time, endpoint.model.hints
            return prompts.render(entries, state, endpoint.id, hints=hints, now=now, unseen=unseen)
        case "interim":
            return transcript.render([*entries, *(job.extra or ())], endpoint.id, None, unseen)
        case "claims":
            return claims.reading(job.claimable or [], job.answer or "")
        case "intake":
            return auxiliary.intake(entries, state)
        case "summary":
            return auxiliary.summary(entries, state, job.keep or 0, job.room or 0, most)
        case "reflect":
            return auxiliary.reflection(entries, state, job.answer or "", most * 3 // 4)


async def _send(
    endpoint: Endpoint,
    prompt: Prompt,
    job: jobs.ModelJob,
    context: LoadContext,
    on_text: OnText | None,
) -> RawReply:
    try:
        # A call's arguments are no answer's text, so they are not streamed.
        raw = await endpoint.ask(prompt, context, None if prompt.arguments_of else on_text)
    except ModelError as error:  # A run can go without its intake, but not a step or reflection.
        if error.kind != "unavailable" or not prompt.schema or job.purpose == "intake":
            raise
        raw = await endpoint.ask(replace(prompt, schema=None), context)
    if prompt.arguments_of:
        return await off_loop(len(raw.text), decoder.as_call, raw, prompt.arguments_of)
    return raw


def _mask(served: ServedAgent, reply: jobs.Reply) -> None:
    firings = []
    if reply.text:
        reply.text, kinds = served.masker.text(reply.text)
        firings += guardrails.masking_firing("answer", kinds)
    for call in reply.calls:
        call.arguments, kinds = served.masker.data(call.arguments)
        call.problem = call.problem and served.safe(call.problem)
        firings += guardrails.masking_firing("arguments", kinds)
    reply.echo = _masked_reasoning(served, reply.echo)
    reply.firings = firings or None


def _masked_reasoning(served: ServedAgent, value: Any, name: str = "") -> Any:
    """What is signed or encrypted must go back as it came."""
    if isinstance(value, str):
        return served.masker.text(value)[0] if name in _PROSE else value
    if isinstance(value, list):
        return [_masked_reasoning(served, item, name) for item in value]
    if isinstance(value, dict) and not value.get("signature"):
        return {key: _masked_reasoning(served, item, key) for key, item in value.items()}
    return value
