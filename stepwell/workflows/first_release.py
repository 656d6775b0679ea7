"""Keeps a run of the first release replayable by that release's workers, during an upgrade."""

from stepwell.schemas import jobs
from stepwell.schemas.call_results import ToolReturned
from stepwell.schemas.spec import AgentSpec


def drop_newer_fields(spec: AgentSpec, result: object) -> None:
    """Take out of an activity's result what those workers would skip, if the run is theirs.

    Otherwise the two would number its events differently, or disagree on its context's digest.
    These are the fields that come even if the agent uses no newer feature.
    """
    if spec.rules_version or spec.prompt_version > 1:
        return
    if isinstance(result, jobs.Reply):
        result.failed_spend = result.spend.cache_write_tokens = None
    elif isinstance(result, ToolReturned):
        result.observation.check_failed = None
