"""Tells which writes of an atomic group are only a part of it.

A run may make a group several times, such as once for each order. Its writes are sorted into sets
by the arguments that all the group's tools share a value of, and then by their order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from stepwell.loop.ids import digest
from stepwell.schemas.run import RunState
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.undo import GroupWrite

Writes = list[GroupWrite]


def is_grouped(spec: AgentSpec, tool: str) -> bool:
    return any(tool in group for group in spec.atomic or ())


def partial_sets(run: RunState) -> list[Writes]:
    """Each in the order in which its writes were made."""
    writes = run.ledger.group_writes or []
    return [
        each
        for group in (run.spec.atomic or ())
        for each in _partial(group, [write for write in writes if write.tool in group])
    ]


def unfinished(run: RunState) -> Writes:
    """The writes that the run would undo if it ended now."""
    return [write for each in partial_sets(run) for write in each if not write.stands]


def _partial(group: Sequence[str], writes: Writes) -> Iterator[Writes]:
    counts = Counter(write.tool for write in writes if _counts(write))
    if len(counts) == len(group) and len(set(counts.values())) == 1 and all(map(_counts, writes)):
        return
    names, sets = _linking_arguments(writes), dict[str, Writes]()
    for write in writes:
        sets.setdefault(digest([str(write.arguments.get(n)) for n in names]), []).append(write)
    yield from filter(None, (_after_the_last_whole(group, each) for each in sets.values()))


def _counts(write: GroupWrite) -> bool:
    return not (write.unverified or write.in_doubt)


def _linking_arguments(writes: Writes) -> list[str]:
    values: dict[str, set[tuple[str, str]]] = {}
    for write in writes:
        given = {(name, str(value)) for name, value in write.arguments.items()}
        values.setdefault(write.tool, set()).update(given)
    shared = set.intersection(*values.values()) if len(values) > 1 else set()
    return sorted({name for name, _ in shared})


def _after_the_last_whole(group: Sequence[str], writes: Writes) -> Writes:
    """One more write of the tool that made a set whole, such as a second parcel, belongs to it."""
    rest, made, completing = Writes(), set[str](), None
    for write in writes:
        if not rest and write.tool == completing:
            continue
        rest.append(write)
        made |= {write.tool} if _counts(write) else set()
        if len(made) == len(group):
            rest, made, completing = [], set(), write.tool
    return rest
