"""Tells which writes of an atomic group are only a part of it.

A run may make a group several times, such as once for each order. Its writes are sorted into sets
by one argument that the group's tools have in common, and then by their order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from stepwell.loop.ids import names_an_identifier
from stepwell.schemas.run import RunState
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.undo import GroupWrite

Writes = list[GroupWrite]
SETS_INHERITED = 5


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


def for_the_next_turn(run: RunState) -> Writes:
    """The partial sets, which it may finish, and the latest others, which may get one more parcel."""
    writes, wanted = run.ledger.group_writes or [], partial_sets(run)
    for group in run.spec.atomic or ():
        own = [write for write in writes if write.tool in group]
        if _identifies(group, own, name := _linking_argument(own)):
            wanted += _sorted_by(name, own)[-SETS_INHERITED:]
    keys = {write.key for each in wanted for write in each}
    return [write for write in writes if write.key in keys and not write.in_doubt]


def worth_keeping(run: RunState, more: Writes, most: int) -> Writes:
    """At most so many of these, which come after the run's own, with no set cut in two if it can be helped.

    First come the sets that are partial or that the run has begun, and then the latest.
    """
    own = run.ledger.group_writes or []
    begun, writes = {write.key for write in own}, list({w.key: w for w in (*own, *more)}.values())
    sets = [[write] for write in writes if not is_grouped(run.spec, write.tool)]
    for group in run.spec.atomic or ():
        grouped = [write for write in writes if write.tool in group]
        for each in _sorted_by(_linking_argument(grouped), grouped):
            sets.append(each)
            begun |= {write.key for write in _after_the_last_whole(group, each)}
    sets.sort(key=lambda each: (any(write.key in begun for write in each), each[-1].at))
    wanted, kept = {write.key for write in more}, set[str]()
    for each in reversed(sets):
        if len(both := kept | {w.key for w in each if w.key in wanted}) <= most:
            kept = both
    return [write for write in more if write.key in kept] or more[-most:]


def _partial(group: Sequence[str], writes: Writes) -> Iterator[Writes]:
    name = _linking_argument(writes)
    if _are_even(group, writes) and not _identifies(group, writes, name):
        return
    for each in _sorted_by(name, writes):
        rest = _after_the_last_whole(group, each)
        overlapped = _are_even(group, each) and all(write.tool != group[0] for write in rest)
        if rest and not overlapped:
            yield rest


def _counts(write: GroupWrite) -> bool:
    return not (write.unverified or write.in_doubt)


def _are_even(group: Sequence[str], writes: Writes) -> bool:
    counts = Counter(write.tool for write in writes)
    return (
        len(counts) == len(group) and len(set(counts.values())) == 1 and all(map(_counts, writes))
    )


def _sorted_by(name: str | None, writes: Writes) -> list[Writes]:
    sets: dict[str, Writes] = {}
    for write in writes:
        sets.setdefault(str(write.arguments.get(name)) if name else "", []).append(write)
    return list(sets.values())


def _values(name: str, writes: Writes) -> dict[str, set[str]]:
    """By tool."""
    found: dict[str, set[str]] = {write.tool: set() for write in writes}
    for write in writes:
        if write.arguments.get(name) is not None:
            found[write.tool].add(str(write.arguments[name]))
    return found


def _linking_argument(writes: Writes) -> str | None:
    """The argument with the most values that all the tools share: `order_id`, and not `currency`.

    Of equals, it is one named like an identifier, and then the one with the most values in all.
    """
    ranked = []
    for name in sorted({name for write in writes for name in write.arguments}):
        values = list(_values(name, writes).values())
        if len(values) > 1 and (shared := set.intersection(*values)):
            ranked.append((len(shared), names_an_identifier(name), len(set.union(*values)), name))
    return max(ranked)[-1] if ranked else None


def _identifies(group: Sequence[str], writes: Writes, name: str | None) -> bool:
    """Whether it surely names a set. A debit's `account_id` does not, since the credit has another."""
    if name is None or not names_an_identifier(name):
        return False
    values = _values(name, writes)
    return all(each <= values.get(group[0], set()) for each in values.values())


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
