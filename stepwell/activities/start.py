"""A run's first activity, which loads its agent."""

from stepwell.activities import guardrails, tailor
from stepwell.activities.runtime import Runtime, ServedAgent, failure
from stepwell.loop.rules.budgets import unpriced
from stepwell.prompts.v2.clock import zone_named
from stepwell.schemas import jobs
from stepwell.schemas.spec import AgentSpec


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
    spec = spec if job.rules_version else for_first_release(served, spec)
    result = jobs.StartResult(spec=spec, to_tailor=tailor.is_needed(served) or None)
    if not any(guardrail.on == "input" for guardrail in served.agent.guardrails):
        result.screened = await guardrails.screen_text(served, "input", None, request.input)
    return result


def for_first_release(served: ServedAgent, spec: AgentSpec) -> AgentSpec:
    """The agent, pinned so that the first release's workers can serve its run. They refuse nothing.

    One that declares a feature which they lack stays as it is, since none of them can be serving it.
    """
    models = [*spec.models, *filter(None, [spec.side_model])]
    newer: list[object] = [spec.wait, spec.atomic, spec.reply_while_waiting]
    newer += [each.provider for each in models]
    newer += [tool.undo or tool.handoff or tool.statement for tool in spec.tools]
    newer += [
        bool(tool.reserves or tool.targets or tool.claims_are_read or tool.attests)
        for tool in served.tools.values()
    ]
    if any(newer) or tailor.is_needed(served):
        return spec
    spec = spec.model_copy(deep=True, update={"prompt_version": 1, "rules_version": None})
    for model in filter(None, [*spec.models, spec.side_model]):
        model.retry_for = None
    return spec
