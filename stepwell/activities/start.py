"""A run's first activity, which loads its agent."""

from stepwell.activities import guardrails, tailor, versions
from stepwell.activities.runtime import Runtime, failure
from stepwell.loop.rules.budgets import unpriced
from stepwell.prompts.v2.clock import zone_named
from stepwell.schemas import jobs


async def start(runtime: Runtime, job: jobs.StartJob) -> jobs.StartResult:
    """Runs no user code, so that it is quick and safe to repeat."""
    served, request = runtime.served(job), job.request
    if problem := unpriced(served.spec, request.budget):
        raise failure(problem, "request", retry=False)
    try:
        zone_named(request.user.timezone)
    except ValueError as error:
        raise failure(str(error), "request", retry=False) from None
    spec = tailor.by_roles(served, request.user)
    spec = spec.model_copy(update={"notifiers": 0}) if request.simulation else spec
    spec = spec if job.rules_version else versions.for_first_release(spec)
    result = jobs.StartResult(spec=spec, to_tailor=tailor.is_needed(served) or None)
    if not any(guardrail.on == "input" for guardrail in served.agent.guardrails):
        result.screened = await guardrails.screen_text(served, "input", None, request.input)
    return result
