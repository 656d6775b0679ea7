"""What is asked, and what is recorded of each attempt."""

from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any, Literal

from pydantic import BaseModel

from stepwell.examples import SCENARIOS, Scenario

Loop = Literal["stepwell", "plain"]

PATHS = {
    "weather": ["rain", "dry"],
    "refund": ["approved", "rejected", "not-yours"],
    "sales": ["stockout", "price"],
    "payment": ["lost-callback", "declined", "rejected", "not-yours"],
}
"""No prompt, check or example was tuned on the payment tasks. Keep it so."""
WRITTEN = {
    "weather": "select text from notes",
    "refund": "select order_id, amount from refunds",
    "payment": "select id, paid_by from orders where paid_by is not null",
}
STEPS = 14
"""The most replies in one turn, for either loop."""


@dataclass(frozen=True)
class Task:
    agent: str
    path: str
    lang: str

    @property
    def name(self) -> str:
        return f"{self.agent}-{self.path}-{self.lang}"

    def has(self, words: str) -> bool:
        return f"-{words}-" in f"-{self.name}-"

    @property
    def scenario(self) -> Scenario:
        return SCENARIOS[self.agent]

    def written(self, db: Connection) -> list[dict[str, str]]:
        query = WRITTEN.get(self.agent)
        return [dict(row) for row in db.execute(query)] if query else []


TASKS = [
    Task(agent, path, lang) for lang in ("en", "zh") for agent in PATHS for path in PATHS[agent]
]


class Call(BaseModel):
    tool: str
    arguments: Any
    ok: bool = False
    result: str = ""


class Step(BaseModel):
    """One reply of the model, and what it was told in return."""

    text: str | None = None
    calls: list[Call] = []
    told: str | None = None


class Turn(BaseModel):
    said: str
    steps: list[Step] = []
    ended: str = "steps"
    """One of Stepwell's stop reasons."""
    error: str | None = None
    """Why the model gave no reply."""
    answer: str | None = None
    """As it was delivered."""
    output: Any = None
    written: list[dict[str, str]] = []
    """The database's notes, refunds or repaired orders when the turn had ended."""


class Transcript(BaseModel):
    task: Task
    loop: Loop
    turns: list[Turn]
