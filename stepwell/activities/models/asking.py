"""The model activity."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from stepwell.activities import checks, screening
from stepwell.activities.contexts import Loaded
from stepwell.activities.models import decoding
from stepwell.activities.models.decoding import RawReply
from stepwell.activities.models.endpoint import Endpoint
from stepwell.activities.models.faults import Fault
from stepwell.activities.runtime import Runtime, Served, failure, timing
from stepwell.loop import context, prompt, side_prompts
from stepwell.loop.prompt import Prompt
from stepwell.schemas import jobs
from stepwell.schemas.base import dumps


async def ask(runtime: Runtime, job: jobs.ModelJob) -> jobs.Reply:
    served = runtime.served(job)
    loaded = await runtime.contexts.load(job)
    endpoint = served.endpoints[min(job.model, len(served.endpoints) - 1)]
    if job.model == jobs.SIDE_MODEL:
        endpoint = served.side_endpoint or served.endpoints[0]
    request = _prompt(job, loaded, endpoint)
    began = time.monotonic()
    try:
        raw = await _send(endpoint, request, job)
    except Fault as fault:
        retry = fault.kind == "transient"
        raise failure(
            served.safe(fault.message), fault.kind, retry=retry, pause=fault.pause
        ) from None
    sent = 0 if raw.input_tokens and raw.output_tokens else _estimate(request)
    reply = decoding.decoded(raw, prompt.spec_of(loaded.entries), endpoint.name, endpoint.id, sent)
    reply.timing = timing(time.monotonic() - began)
    reply.unchecked = (not reply.calls and not checks.has_checks(served)) or None
    await _mask(served, reply)
    if job.purpose != "step":
        reply.calls, reply.echo = [], None
    if request.schema:
        with suppress(ValueError):
            reply.text = dumps(decoding.json_in(reply.text or ""))
    return reply


def _prompt(job: jobs.ModelJob, loaded: Loaded, endpoint: Endpoint) -> Prompt:
    entries, state = loaded.entries, loaded.state
    most = endpoint.model.context_tokens * 2 // 3
    match job.purpose:
        case "step":
            return prompt.render(entries, state, endpoint.id)
        case "intake":
            return side_prompts.intake(entries, state)
        case "summary":
            return side_prompts.summary(entries, state, job.keep or 0, job.room or 0, most)
        case "reflect":
            return side_prompts.reflection(entries, state, job.answer or "", most * 3 // 4)


async def _send(endpoint: Endpoint, request: Prompt, job: jobs.ModelJob) -> RawReply:
    seconds = endpoint.spec.timeout
    try:
        async with asyncio.timeout(seconds):
            try:
                return await endpoint.ask(request)
            except Fault as fault:  # An answer cannot go without its reflection, as without intake.
                if job.purpose != "reflect" or fault.kind != "unavailable":
                    raise
                return await endpoint.ask(replace(request, schema=None))
    except TimeoutError:
        raise Fault(
            "transient", f"Model {endpoint.name}: no reply in {seconds:g} seconds."
        ) from None


def _estimate(request: Prompt) -> int:
    return context.count_tokens(dumps([request.messages, request.tools]))


async def _mask(served: Served, reply: jobs.Reply) -> None:
    firings = []
    if reply.text:
        outcome = await screening.masked(served, "answer", reply.text, len(reply.text))
        reply.text, firings = outcome.value, outcome.firings
    for call in reply.calls:
        call.arguments, kinds = served.agent.masker.data(call.arguments)
        call.problem = call.problem and served.safe(call.problem)
        firings += screening.masking_firing("arguments", kinds)
    reasoning = (reply.echo or {}).get("message", {})
    for name, text in reasoning.items():
        if isinstance(text, str):  # Structured reasoning is signed, and must go back as it came.
            reasoning[name] = served.agent.masker.text(text)[0]
    reply.firings = firings or None
