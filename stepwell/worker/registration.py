"""The workflows and interceptors that Stepwell adds to a Temporal worker's configuration."""

from collections.abc import Sequence
from typing import Any

from temporalio.common import VersioningBehavior
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    UnsandboxedWorkflowRunner,
    Worker,
    WorkerConfig,
    WorkflowInstance,
    WorkflowInstanceDetails,
    WorkflowRunner,
)

from stepwell.schemas.request import WORKFLOW
from stepwell.telemetry.propagation import TracePropagation
from stepwell.worker.early_queries import EarlyQueryGuard
from stepwell.worker.small_cache import SMALL_CACHE_LIMIT, SmallCache
from stepwell.workflows import WORKFLOWS
from stepwell.workflows.versioned import AUTO_UPGRADING_WORKFLOWS


def add_to(config: WorkerConfig) -> None:
    """What is there stays. Stepwell's interceptors come last, and act only on Stepwell's work."""
    config["workflows"] = [*config.get("workflows", ()), *_workflows_for(config)]
    small = [SmallCache()] if config["max_cached_workflows"] < SMALL_CACHE_LIMIT else []
    config["interceptors"] = [*config.get("interceptors", ()), TracePropagation(), *small]
    runner = config.get("unsandboxed_workflow_runner")
    config["unsandboxed_workflow_runner"] = EarlyQueryGuard(
        _OnlyRuns(runner or UnsandboxedWorkflowRunner())
    )


def attach(worker: Worker) -> None:
    """Call it with the worker that was made of such a configuration, before it polls."""
    runner = worker.config(active_config=True)["unsandboxed_workflow_runner"]
    if isinstance(runner, EarlyQueryGuard):  # A later plugin may have wrapped it.
        runner.worker = worker


def _workflows_for(config: WorkerConfig) -> Sequence[type]:
    """A versioned worker needs a versioning behaviour for each, and any other must name none."""
    deployment = config.get("deployment_config")
    if deployment and deployment.use_worker_versioning:
        has_default = deployment.default_versioning_behavior != VersioningBehavior.UNSPECIFIED
        return WORKFLOWS if has_default else AUTO_UPGRADING_WORKFLOWS
    return WORKFLOWS


class _OnlyRuns(WorkflowRunner):
    """Fails the task of a workflow that the worker lacks, as Temporal does with no dynamic one.

    An error from within that workflow could fail it for good, by the worker's failure types.
    """

    def __init__(self, runner: WorkflowRunner) -> None:
        self._runner = runner

    def prepare_workflow(self, defn: Any) -> None:
        self._runner.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        if det.defn.name is None and (kind := det.info.workflow_type) != WORKFLOW:
            raise ApplicationError(
                f"The workflow type {kind} is not registered on this worker. A run's is {WORKFLOW}.",
                type="NotFoundError",
            )
        return self._runner.create_instance(det)
