"""The job every contender does, and the interface it does it through.

A contender is a module in `contenders/` with `serve(settings)`, an async context manager that runs
its worker and gives a `Service`. It runs twice: basic, and with its `if GUARDED:` blocks.
"""

import os
from dataclasses import dataclass
from typing import Protocol

CONTENDERS = {
    "stepwell": "Stepwell",
    "temporal_pydantic": "Pydantic AI",
    "temporal_openai": "OpenAI Agents",
    "langgraph_pg": "LangGraph",
    "dbos_openai": "DBOS",
}
GUARDED = os.environ.get("COMPARE_GUARDED") == "1"
MODEL = "scripted"
INSTRUCTIONS = "Look the order up, refund it, and tell the customer what happened."


@dataclass(frozen=True)
class Settings:
    temporal: str
    queue: str
    database: str


@dataclass(frozen=True)
class Ticket:
    id: str
    order_id: str
    requester: str

    @property
    def prompt(self) -> str:
        return f"Please refund order {self.order_id}."


@dataclass(frozen=True)
class Decision:
    review_id: str
    reviewer: str
    yes: bool
    """Approved or, if the question was about an outcome, happened."""
    about_outcome: bool = False


class Service(Protocol):
    """What a help desk calls. The agent asks for a decision with `shop.request_review`."""

    async def open(self, ticket: Ticket) -> None: ...

    async def decide(self, ticket: Ticket, decision: Decision) -> bool:
        """Whether the decision was accepted."""

    async def answer(self, ticket: Ticket) -> str:
        """Waits for the run's end, and gives what the customer is told."""
