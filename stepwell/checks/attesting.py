"""Tells whether a read's result shows that a write was made earlier, by the words in it.

An order that merely has `refund_days`, `refundable` or `refunded: false` shows no refund.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from stepwell.checks import amounts, write_claims
from stepwell.checks.results import data_of
from stepwell.checks.write_record import KnownWrite, money_fields, names_in
from stepwell.json_values import leaves
from stepwell.schemas.base import dumps
from stepwell.schemas.calls import Observation

MOST_FIELDS = 5000
MOST_WRITES = 50
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")
_GENERIC = frozenset(
    """submit create make do issue process send add update set get post request start run order
    customer user new the to for a an""".split()  # noqa: SIM905
)
_OF_ONE_MADE = frozenset(
    """amount id ids at on date total cents reference ref number history status last is
    previous""".split()  # noqa: SIM905
)
_NEGATIVE = re.compile(
    r"(?i)none|null|no|false|n/?a|never|0+(?:[.,]0+)?|not\b.*|un\w+|\w*eligible|available|possible"
    r"|requested|(?:pending|a?waiting|in.?review|on.?hold|needs).*|open|new|error|expired"
    r"|failed|rejected|declined|denied|cancell?ed|无|否|未.*|"
)


def shows(seen: Observation, write: str, phrases: Sequence[write_claims.Phrase]) -> bool:
    """`write` is the tool's name, and `phrases` are its `claims`."""
    return _shows(data_of(seen), seen.tool, write, phrases)


def writes_in(
    seen: Observation,
    write: str,
    phrases: Sequence[write_claims.Phrase],
    made: Sequence[KnownWrite],
) -> Iterator[KnownWrite]:
    """What a result that shows the write says of its target and its amount.

    An order's total stands for the amount only if there is no better one, in the result or in `made`.
    """
    result = data_of(seen)
    lists = (
        [result]
        if isinstance(result, list)
        else result.values()
        if isinstance(result, dict)
        else ()
    )
    items = [item for each in lists if isinstance(each, list) for item in each][:MOST_FIELDS]
    showing = [i for i in items if isinstance(i, dict) and _shows(i, "", write, phrases)]
    others = (
        set[str]().union(*(names_in(dumps(i)) for i in items if isinstance(i, dict)))
        if showing
        else set()
    )
    around = (names_in(dumps(seen.arguments)) | names_in(seen.text)) - others
    around |= names_in(dumps(seen.arguments))
    for part in showing[:MOST_WRITES] or [result]:
        named = around | (names_in(dumps(part)) if showing else set())
        of_it = [
            {name: value}
            for name, value in _fields(part, "")
            if _forms_of(write) & set(_words(name))
        ]
        found = {amount for _, amount in money_fields(of_it)}
        ours = any(each.recent and each.identifiers & named for each in made)
        if not found and not ours:
            found = {amount for _, amount in money_fields(part)}
            found = found.union(*amounts.money_in("\n".join(leaves(part))))
            found |= (
                {abs(Decimal(str(part)))}
                if isinstance(result, int | float) and not isinstance(result, bool)
                else set()
            )
        yield KnownWrite(named, found)


def _forms_of(write: str) -> set[str]:
    stems = [word for word in _words(write) if word not in _GENERIC] or _words(write)
    return {form for stem in stems for form in _forms(stem)}


def _shows(result: Any, read: str, write: str, phrases: Sequence[write_claims.Phrase]) -> bool:
    forms = _forms_of(write)
    past = {form for form in forms if form.endswith("ed") or form == "paid"}
    if isinstance(result, str):
        return any(write_claims.found(result, [*phrases, *past]))
    listed = bool(forms & set(_words(read))) and "policy" not in _words(read)
    for name, value in _fields(result, "(all)" if listed else ""):
        parts = _words(name)
        of_it = bool(forms & set(parts)) and set(parts) <= forms | _OF_ONE_MADE
        if (of_it or (name == "(all)" and _lists_some(value))) and _is_something(value):
            return True
        if (
            isinstance(value, str)
            and len(value) < 200
            and _says_so(name, value, forms, past, phrases)
        ):
            return True
    return False


def _says_so(
    name: str, value: str, forms: set[str], past: set[str], phrases: Sequence[write_claims.Phrase]
) -> bool:
    """As a status, a kind of entry, or a line of a log."""
    if value.lower() in forms and name.lower() in ("type", "kind", "event", "action"):
        return True
    return any(write_claims.found(value, [*phrases, *past]))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _forms(stem: str) -> list[str]:
    return [stem, f"{stem}s", f"{stem}ed", f"{stem}d", f"{stem}{stem[-1]}ed"]


def _fields(data: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each name and value, at any depth. An entry that says that it failed is passed over."""
    left = [(name, data)]
    for name, value in left:
        yield name, value
        if len(left) < MOST_FIELDS and _is_something(value):
            if isinstance(value, dict):
                left += value.items()
            elif isinstance(value, list):
                left += [("", item) for item in value]


def _lists_some(value: Any) -> bool:
    """Of a read that is named after the write: whether it has an entry, and not only an empty list."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    lists = [each for each in value.values() if isinstance(each, list)]
    return any(map(_is_something, lists)) if lists else bool({"id", "amount"} & value.keys())


def _is_something(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_something, value))
    if isinstance(value, dict):
        status = value.get("status", value.get("state"))
        return bool(value) and not (isinstance(status, str) and _NEGATIVE.fullmatch(status[:40]))
    return bool(value) and not _NEGATIVE.fullmatch(str(value)[:40].strip())
