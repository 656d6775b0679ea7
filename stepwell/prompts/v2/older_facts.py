"""Finds the facts that were observed before a write, and so may no longer hold."""

from collections.abc import Iterator, Sequence

from stepwell.loop.context import observations
from stepwell.loop.state import SHOWN_FACTS
from stepwell.prompts import parts
from stepwell.schemas import events as ev
from stepwell.schemas.calls import SUB_AGENT_WRITES, Observation
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.state import Fact, State

OLDER = "Observed before the write {id} ({tool}), which may have changed them: {facts}"
OUT_OF_SIGHT = (
    "The facts from {ids} are old. A write that is no longer shown may have changed them."
)


def overtaken(entries: Sequence[ev.Entry], state: State) -> list[tuple[Fact, Observation]]:
    """Each fact that a write in the context came after, with the first such write."""
    if not state.facts or not entries:
        return []
    spec, first = parts.spec_of(entries), None
    next_write: dict[str, Observation | None] = {}
    for seen in reversed(observations(entries)):
        next_write[seen.id] = first
        first = seen if _may_have_written(seen, spec) else first
    pairs = ((fact, next_write.get(fact.source, first)) for fact in state.facts)
    return [(fact, write) for fact, write in pairs if write]


def lines(entries: Sequence[ev.Entry], state: State, since: int) -> Iterator[str]:
    """Of the writes from the entry `since` on. From 0, also of those that have left the context."""
    recent = {seen.id for seen in observations(entries[since:])}
    found = [pair for pair in overtaken(entries, state) if pair[1].id in recent]
    for id, tool in dict.fromkeys((write.id, write.tool) for _, write in found[-SHOWN_FACTS:]):
        facts = [f"{f.key} [{f.source}]" for f, write in found[-SHOWN_FACTS:] if write.id == id]
        yield OLDER.format(id=id, tool=tool, facts="; ".join(facts))
    if not since and any(tool.writes or tool.agent for tool in parts.spec_of(entries).tools):
        told = recent | {fact.source for fact, _ in found}
        sources = dict.fromkeys(fact.source for fact in state.facts[-SHOWN_FACTS:])
        if ids := [source for source in sources if source not in told]:
            yield OUT_OF_SIGHT.format(ids=", ".join(ids))


def _may_have_written(seen: Observation, spec: AgentSpec) -> bool:
    tool = spec.tool(seen.tool)
    if tool is None or seen.same_as or seen.by_key:
        return False
    if tool.agent:
        _, noted, writes = (seen.note or "").partition(SUB_AGENT_WRITES)
        return bool(noted) and (not writes.startswith("none.") or "not known" in writes)
    return tool.writes and (seen.status in ("ok", "unknown") or seen.failed_its_check)
