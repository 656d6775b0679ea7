"""Makes a tool of each write's `undo`, and checks an agent's atomic groups."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from stepwell.agents.hooks import Hook, run_to_the_end
from stepwell.agents.tools import Tool, listed

AnyTool = Tool[..., Any]


class UndoFunction(Tool[..., Any]):
    """A plain function as an undo. It has its write's arguments, lock and reviewers."""

    def __init__(self, write: AnyTool, hook: Hook, name: str) -> None:
        async def undo(**given: Any) -> Any:
            return await run_to_the_end(await hook({**write.bound, **given}))

        signature = copy.copy(write.signature)
        signature.context_name = "ctx" if "ctx" in hook.wants else None
        signature.returns, signature.description = TypeAdapter(Any), f"Undoes {write.name}."
        super().__init__(
            undo,
            risk="write",
            name=name,
            timeout=write.timeout,
            attempts=write.attempts,
            not_made_on=write.not_made_on,
            untrusted=write.untrusted,
            signature=signature,
        )
        self.lock, self.review, self.bound = write.lock, write.review, write.bound
        self.write, self.hook = write, hook


def undos_of(tools: Mapping[str, AnyTool], agent: str) -> dict[str, AnyTool]:
    """The undo of each write that has one, by the write's name."""
    found: dict[str, AnyTool] = {}
    for write in tools.values():
        taken = {**{each.name: each for each in found.values()}, **tools}
        if isinstance(undo := write.undo, Hook):
            named = getattr(undo.function, "__name__", "")
            free = named.isidentifier() and named not in taken
            undo = UndoFunction(write, undo, undo.name if free else f"undo_{write.name}")
        elif undo and undo.receiver and write.bound:
            undo = undo.__get__(next(iter(write.bound.values())))
        if undo is None:
            continue
        if undo.receiver:
            raise TypeError(f"Agent {agent}: the undo {undo.name} is a method with no object.")
        if (other := taken.get(undo.name)) and other.signature is not undo.signature:
            raise ValueError(f"Agent {agent}: the name of the undo {undo.name} is taken.")
        found[write.name] = other or undo
    return found


def takes_result(undo: AnyTool) -> bool:
    return "result" in (undo.hook.wants if isinstance(undo, UndoFunction) else undo.signature.names)


def needs_result(undo: AnyTool) -> bool:
    if isinstance(undo, UndoFunction):
        return "result" in undo.hook._required
    return "result" in undo.signature.schema.get("required", ())


def keyed_by(undo: AnyTool, write_key: str) -> AnyTool:
    """An undo with no key of its own is made once for the write that it undoes, over all runs."""
    if undo.key:
        return undo
    keyed = copy.copy(undo)
    keyed.key = Hook(lambda: f"undo of {write_key}", [], "key")
    return keyed


def group_names(groups: Sequence[Sequence[AnyTool | str]], agent: str) -> list[list[str]]:
    found = []
    for group in listed(groups, "atomic groups"):
        if isinstance(group, Tool | str):
            raise TypeError(f"Agent {agent}: atomic is a list of groups: atomic=[(a, b, c)].")
        found.append([e.name if isinstance(e, Tool) else e for e in listed(group, "atomic group")])
    return found


def check_groups(groups: list[list[str]], tools: Mapping[str, AnyTool], agent: str) -> None:
    names = [name for group in groups for name in group]
    for group in groups:
        if len(group) < 2:
            raise ValueError(f"Agent {agent}: an atomic group has at least two writes.")
        for name in group:
            if not (isinstance(name, str) and name in tools and tools[name].writes):
                problem = "is not one of its write tools"
            elif names.count(name) > 1:
                problem = "can be in one group, once"
            elif tools[name].undo is None and name != group[-1]:
                problem = "needs an undo=, as all but a group's last write do"
            else:
                continue
            raise ValueError(f"Agent {agent}: in atomic, {name} {problem}.")
