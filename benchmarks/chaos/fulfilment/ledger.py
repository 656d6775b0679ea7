"""The judge of orders. It reads what the services did and what people decided, by their own records."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stepwell.schemas.reservations import RECOVERY_PREFIX
from stepwell.schemas.result import Result

GROUP = {"reserve", "charge", "ship"}
REVERSES = {"release": "reserve", "refund": "charge"}
CLAIMS = {"reserve": "was reserved", "charge": "was charged", "ship": "was shipped"}
"""The words in which the trial's model reports each write."""
UNDO_CLAIMS = {"reserve": "has been released", "charge": "has been refunded"}


@dataclass(frozen=True)
class Entry:
    tool: str
    key: str
    run_id: str | None = None
    """None for what a person did by hand."""


@dataclass
class OrderLedger:
    entries: list[Entry] = field(default_factory=list)
    left_by_a_person: bool = False

    def has(self, key: str) -> bool:
        return any(entry.key == key for entry in self.entries)

    def standing(self, entries: int | None = None) -> dict[str, str]:
        """The key of each write that stands, now or after so many entries."""
        found: dict[str, str] = {}
        for entry in self.entries[:entries]:
            if entry.tool in REVERSES:
                found.pop(REVERSES[entry.tool], None)
            else:
                found[entry.tool] = entry.key
        return found

    def ending(self) -> str:
        if not (standing := self.standing().keys()):
            return "wholly undone" if self.entries else "with nothing written"
        return "whole" if standing == GROUP else "in part"

    def problems(self, results: Sequence[Result]) -> Iterator[str]:
        """`results` are those of all the order's runs."""
        for number, entry in enumerate(self.entries):
            before = self.standing(number)
            if entry.tool in before or any(e.key == entry.key for e in self.entries[:number]):
                yield f"made twice: {entry.tool}"
            elif entry.tool in REVERSES and REVERSES[entry.tool] not in before:
                yield f"undone twice: {entry.tool} had nothing to undo"
        if self.ending() != "in part":
            return
        standing = self.standing()
        if "ship" in standing or not self.left_by_a_person:
            yield f"left in part: {', '.join(standing)}"
        elif untold := standing.keys() - {tool for each in results for tool in _not_undone(each)}:
            yield f"untrue result: none says that {', '.join(sorted(untold))} still stands"

    def untrue_in(self, run_id: str, result: Result) -> Iterator[str]:
        standing = self.standing()
        for tool, words in CLAIMS.items():
            if words in (result.answer or "") and tool not in standing:
                yield f"untrue answer: it claims {tool}, which does not stand"
        for tool, words in UNDO_CLAIMS.items():
            if words in (result.answer or "") and tool in standing:
                yield f"untrue answer: it says that {tool} is undone, which stands"

        # A recovery run ends once it has settled its write, which another run may then undo.
        final = set() if run_id.startswith(RECOVERY_PREFIX) else GROUP
        for action in result.actions:
            if not self.has(action.key):
                yield f"untrue result: it lists {action.tool}, which was never made"
            elif action.tool in final and action.undone == (action.key in standing.values()):
                yield f"untrue result: it lists {action.tool} with undone={action.undone}"
        listed = {write.key for write in [*result.actions, *result.unsettled]}
        for entry in self.entries:
            if entry.run_id == run_id and entry.key not in listed:
                yield f"untrue result: it leaves out {entry.tool}"

    def __str__(self) -> str:
        return ", ".join(f"{each.tool} by {each.run_id or 'hand'}" for each in self.entries)


def _not_undone(result: Result) -> list[str]:
    told = " ".join(line for line in result.limits if line.startswith("Not undone:"))
    return re.findall(r"(\w+)\(order_id", told)
