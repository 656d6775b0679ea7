"""The workflows. They hold no user code, and leave every rule to `stepwell.loop`."""

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from stepwell.workflows.agent_run import AgentRun
from stepwell.workflows.notices import Delivery

WORKFLOWS = [AgentRun, Delivery]


def sandbox() -> SandboxedWorkflowRunner:
    """Importing these anew for every run would be slow enough to trip the deadlock detector."""
    modules = ("stepwell", "pydantic", "pydantic_core")
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules(*modules))
