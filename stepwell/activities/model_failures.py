"""What a failed attempt at a model call tells Temporal, the run and the log."""

import random
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from stepwell.activities.runtime import ServedAgent, log, run_id
from stepwell.loop.rules import outages
from stepwell.models.endpoint import Endpoint
from stepwell.models.endpoints import origin_of
from stepwell.models.errors import ModelError
from stepwell.schemas import jobs
from stepwell.schemas.base import Wire
from stepwell.schemas.outages import ModelFailure, Outage
from stepwell.schemas.payloads import pack
from stepwell.schemas.result import Spend

QUICK_ATTEMPTS = 2
"""Before the next model, or the wait. The second spares a run both after a single stray failure."""
QUICK_PAUSE = 2
"""If the server asks for a longer one, there is no second quick attempt."""
TIMER_SLACK = 0.05
"""A retry that is timed for the deadline may begin this much before it."""


def reported(
    served: ServedAgent, endpoint: Endpoint, job: jobs.ModelJob, error: ModelError, seconds: float
) -> ApplicationError:
    """The failure of an attempt that took `seconds`.

    Its details are what all attempts spent, and what this one did, if any usage was reported. For
    a job with an `Outage` there is always a first, and it is a `ModelFailure`.
    """
    spent, attempt = earlier_spend(), activity.info().attempt
    if error.spend:
        spent = spent or Spend()
        spent.add(error.spend)
        activity.heartbeat(spent.model_dump(exclude_none=True))
    first: Wire | None = spent
    retry, pause = error.kind == "transient", error.pause
    if outage := job.outage:
        may_pass = retry and (outage.until is not None or not error.of_the_request)
        tries = outage.tries + attempt if outage.until else 0
        first = ModelFailure(
            model=job.model, may_pass=may_pass, tries=tries, pause=pause, spend=spent
        )
        if may_pass and outage.until:
            left = (outage.until - activity.info().started_time).total_seconds() - seconds
            retry = left > TIMER_SLACK and not _over_budget(outage, spent)
            pause = outages.pause(tries, left, pause, random.random())
        elif may_pass and endpoint.model.attempts is None:
            retry = attempt < QUICK_ATTEMPTS and (pause or 0) <= QUICK_PAUSE
    message = served.safe(error.message)
    if _is_news(job, error, retry):
        origin = origin_of(endpoint.model)
        log.warning("Run %s: %s%s", run_id(), message, f" (at {origin})" if origin else "")
    return ApplicationError(
        message,
        *(pack(each) for each in (first, error.spend) if each),
        type=error.kind,
        non_retryable=not retry,
        next_retry_delay=None if pause is None else timedelta(seconds=pause),
        category=ApplicationErrorCategory.BENIGN,
    )


def earlier_spend() -> Spend | None:
    """What earlier attempts used. Temporal hands their last heartbeat to the next, on any worker."""
    details = activity.info().heartbeat_details
    return Spend.model_validate(details[0]) if details else None


def _over_budget(outage: Outage, spent: Spend | None) -> bool:
    if spent is None:
        return False
    tokens = spent.input_tokens + spent.output_tokens
    used = [(tokens, outage.tokens), (spent.cost or 0, outage.cost)]
    return any(most is not None and amount >= most for amount, most in used)


def _is_news(job: jobs.ModelJob, error: ModelError, retry: bool) -> bool:
    """A call's first failure and a wait's last, since thousands of runs may ask once a minute."""
    if error.kind == "unavailable":  # Many servers refuse an intake, and nothing is wrong.
        return job.purpose not in outages.OPTIONAL
    waiting = job.outage is not None and job.outage.until is not None
    return error.kind == "transient" and (not retry if waiting else activity.info().attempt == 1)
