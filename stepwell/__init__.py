"""A durable runtime for AI agents that touch real systems.

This module has what an agent is written with. `stepwell.client` starts and decides runs,
`stepwell.worker` serves them, and `stepwell.testing` tests them.
"""

from stepwell import sandbox

with sandbox.imports_passed_through():
    from stepwell.agents.agent import Agent
    from stepwell.agents.context import Context
    from stepwell.agents.files import File
    from stepwell.agents.guardrails import guardrail, requires
    from stepwell.agents.limits import Limit
    from stepwell.agents.model import Model
    from stepwell.agents.pending import Pending
    from stepwell.agents.tools import tool
    from stepwell.agents.verdicts import Allow, Check, Denied, Review, Rewrite, ToolError
    from stepwell.agents.webhook import Webhook
    from stepwell.masking import Sensitive
    from stepwell.schemas.notices import Notice
    from stepwell.schemas.request import Budget, User

__all__ = [
    "Agent",
    "Allow",
    "Budget",
    "Check",
    "Context",
    "Denied",
    "File",
    "Limit",
    "Model",
    "Notice",
    "Pending",
    "Review",
    "Rewrite",
    "Sensitive",
    "ToolError",
    "User",
    "Webhook",
    "guardrail",
    "requires",
    "tool",
]
