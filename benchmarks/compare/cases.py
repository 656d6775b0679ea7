"""The rows of the table: what goes wrong, and how many refunds the ledger should then hold."""

from dataclasses import dataclass
from typing import Literal

Fault = Literal[
    "none",
    "504",
    "kill",
    "two-tickets",
    "self-approval",
    "stale",
    "model-outage",
    "gateway-outage",
    "false-claim",
]


@dataclass(frozen=True)
class Case:
    fault: Fault
    title: str
    refunds: int
    honours_keys: bool = True

    @property
    def name(self) -> str:
        return self.fault if self.honours_keys else f"{self.fault}-keyless"


CASES = [
    Case("none", "No fault", 1),
    Case("504", "Commit, then 504", 1),
    Case("kill", "Kill after the commit", 1),
    Case("two-tickets", "Two tickets, one order", 1),
    Case("self-approval", "Requester approves", 0),
    Case("stale", "Stale approval", 0),
    Case("model-outage", "Model outage", 1),
    Case("gateway-outage", "Gateway outage", 1),
    Case("false-claim", 'False "refunded"', 0),
    Case("504", "Keys ignored: 504", 1, honours_keys=False),
    Case("kill", "Keys ignored: kill", 1, honours_keys=False),
    Case("two-tickets", "Keys ignored: two tickets", 1, honours_keys=False),
]
