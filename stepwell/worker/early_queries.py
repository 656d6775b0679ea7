"""Keeps a query from running a workflow ahead of its history.

A query that has waited for a dead worker reaches another with the whole history, and so with events
that no completed workflow task has brought. Temporal's core applies them, and keeps the commands for
the next task. A replay has that task's events all at once, gives other commands, and fails for ever.

Nothing in an activation tells such events from those of a completed task. So a run that was replayed
only to answer a query leaves the cache afterwards, and its next task replays it again.
"""

from typing import Any

from temporalio import worker
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion

from stepwell.schemas.request import WORKFLOW

QUERY_WITHOUT_A_TASK = "legacy_query"
REFUSAL = "The cached run was replayed for a query, and may be ahead of its history."


class EarlyQueryGuard(worker.WorkflowRunner):
    """Wraps a worker's runner of unsandboxed workflows. Only runs are guarded."""

    def __init__(self, runner: worker.WorkflowRunner) -> None:
        self._runner = runner
        self.worker: worker.Worker | None = None
        """Whose cache to evict from. Without it, the run's next task fails once, which evicts too."""

    def prepare_workflow(self, defn: Any) -> None:
        self._runner.prepare_workflow(defn)

    def create_instance(self, det: worker.WorkflowInstanceDetails) -> worker.WorkflowInstance:
        instance = self._runner.create_instance(det)
        if det.info.workflow_type != WORKFLOW:
            return instance
        activate, replayed, may_be_ahead = instance.activate, False, False

        def guarded(act: WorkflowActivation) -> WorkflowActivationCompletion:
            nonlocal replayed, may_be_ahead
            kind = act.jobs[0].WhichOneof("variant") if act.jobs else None
            if kind == "query_workflow":
                if replayed and act.jobs[0].query_workflow.query_id == QUERY_WITHOUT_A_TASK:
                    may_be_ahead = True
                    self._evict(act.run_id)
            elif may_be_ahead and kind != "remove_from_cache":
                refused = WorkflowActivationCompletion(run_id=act.run_id)
                refused.failed.failure.message = REFUSAL
                return refused
            else:
                replayed = act.is_replaying
            return activate(act)

        instance.activate = guarded  # type: ignore[method-assign]
        return instance

    def _evict(self, run_id: str) -> None:
        """Temporal has no public way to evict. If a later version lacks this, the refusal does it."""
        if core := getattr(self.worker, "_bridge_worker", None):
            core.request_workflow_eviction(run_id)
