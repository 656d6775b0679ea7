"""The system that the agents write to. Its ledger is the truth that a run is held to."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass
from random import Random

from benchmarks.simulation.attempts import WORKER_IS_LOST
from stepwell import ToolError

TIMEOUT = 30
QUORUM_FROM = 500
"""A payment of this much needs two reviewers."""

_FATES = {
    "commits": 10,
    "commits slowly": 2,
    "commits late": 2,
    "commits, then raises": 2,
    "raises": 2,
    "hangs": 1,
    "refuses": 1,
    "is busy": 1,
}


@dataclass(frozen=True)
class Commit:
    agent: str
    tool: str
    order: str
    amount: int
    key: str


class Gateway:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.ledger: list[Commit] = []
        self.in_flight = Counter[str]()
        self.approvers: defaultdict[tuple[str, str, int], set[str]] = defaultdict(set)
        """Who has approved each tool, order and amount, by the reviewers' own account."""
        self.unapproved: list[Commit] = []
        self.cancelled_at = float("inf")
        self.after_cancel: list[Commit] = []
        self.misjudged: set[str] = set()
        """Keys that a person wrongly declared not to have happened. The model may then repeat one."""
        self.unanswered: set[str] = set()
        """Keys of attempts that raised. If one is also misjudged, nothing can tell the run."""

    def has(self, key: str) -> bool:
        return any(commit.key == key for commit in self.ledger)

    def approvers_of(self, commit: Commit) -> set[str]:
        return self.approvers[commit.tool, commit.order, commit.amount]

    async def write(self, commit: Commit, *, idempotent: bool = False) -> str:
        quorum = 1 + (commit.amount >= QUORUM_FROM)
        if commit.tool == "pay" and len(self.approvers_of(commit)) < quorum:
            self.unapproved.append(commit)
        if asyncio.get_running_loop().time() > self.cancelled_at + 0.1:
            self.after_cancel.append(commit)
        fate, seconds = draw_fate(self.random)
        self.in_flight[commit.key] += 1
        try:
            await asyncio.sleep(seconds)
        finally:
            self.in_flight[commit.key] -= 1
        if fate not in ("raises", "hangs") and not (idempotent and self.has(commit.key)):
            self.ledger.append(commit)
        if fate in ("raises", "hangs", "commits, then raises"):
            self.unanswered.add(commit.key)
            raise ConnectionError
        return "Done."


def draw_fate(random: Random) -> tuple[str, float]:
    """What the gateway does with a write, and how long it takes. A refusal is raised.

    A lost worker's write keeps its deadline. `docs/reference/writes.md` says why it has to.
    """
    (fate,) = random.choices(list(_FATES), list(_FATES.values()))
    if fate in ("refuses", "is busy"):
        raise ToolError(f"The gateway {fate}.", retry=fate == "is busy")
    if fate in ("commits late", "hangs") and not WORKER_IS_LOST.get():
        return fate, random.uniform(TIMEOUT + 1, 10 * TIMEOUT)
    return fate, random.uniform(0, 1 if fate == "commits" else TIMEOUT - 1)
