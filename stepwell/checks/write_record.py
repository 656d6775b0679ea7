"""What the record shows of one write tool, and whether that bears out what an answer says of it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from stepwell.checks import amounts, figures
from stepwell.checks.results import data_of
from stepwell.json_values import leaves
from stepwell.loop.ids import names_an_identifier
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json
from stepwell.schemas.calls import Action, Observation
from stepwell.schemas.claims import Says

Amount = frozenset[Decimal]
"""The values that one written amount may mean."""

MOST_FIELDS = 2000
_MONEY_NAME = re.compile(
    r"(?i)amount|value|total|price|sum\b|cents|fee|cost|refund|credit|charge|金额"
)
_NOT_THE_WRITES = re.compile(
    r"(?i)order|original|request|balance|remain|price|fee|tax|^total$|id$|days"
)
_ADDRESS = re.compile(
    r"(?<![\w.%+-])[a-z0-9_.%+-]{1,64}+@[a-z0-9-]{1,63}+(?:\.[a-z0-9-]{1,63}+){1,8}"
)
_SHORT_ID = re.compile(r"(?:[^\W\d]+ )?#?(\d{1,4})")
_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?")


@dataclass(frozen=True)
class WriteClaim:
    """What a sentence of an answer says of a write."""

    sentence: str
    says: Says = "made"
    vague: bool = False
    """It does not say what was done, as in "I have submitted it"."""
    target: str | None = None
    """The words that say for what, if they can be told from the rest of the sentence."""
    amounts: tuple[Amount, ...] = ()
    """One of them must be the write's."""
    turned_down: bool = False
    """It goes on to say that the request was refused."""

    @cached_property
    def named(self) -> set[str]:
        return names_in(self.target or "") or names_in(self.sentence)


@dataclass(frozen=True)
class KnownWrite:
    """A write that was made, or a read that shows one."""

    identifiers: set[str]
    amounts: set[Decimal]
    recent: bool = False
    """It was made since the user last spoke."""

    @cached_property
    def shapes(self) -> set[str]:
        return set(map(_shape, self.identifiers))

    @cached_property
    def extremes(self) -> tuple[Decimal, Decimal]:
        return min(self.amounts), max(self.amounts)


@dataclass
class WriteRecord:
    """What the context shows of one write tool's calls, by the identifiers in them."""

    good: set[str] = field(default_factory=set)
    bad: set[str] = field(default_factory=set)
    shapes: set[str] = field(default_factory=set)
    """Of the identifiers that successful calls were given: A1001 and A1002 have the same."""
    cited: set[str] = field(default_factory=set)
    latest: list[bool] = field(default_factory=list)
    """Whether each call since the user last spoke succeeded."""
    in_doubt: bool = False
    doubted: list[set[str]] = field(default_factory=list)
    """For each call whose key another run has in doubt. A call for another key does not settle it."""
    made: list[KnownWrite] = field(default_factory=list)
    attesting: list[Observation] = field(default_factory=list)
    """The reads that show such a write."""
    attested: list[KnownWrite] = field(default_factory=list)
    """What they show of it."""
    awaited: list[KnownWrite] = field(default_factory=list)
    """The calls that have not finished."""
    short_ids: set[str] = field(default_factory=set)
    """Numbers such as 17, which only the reader can tell from an amount."""
    refused: set[Decimal] = field(default_factory=set)
    """The amounts of the calls that have failed since the user last spoke."""
    undone: bool = False
    whole: bool = True
    """No call can have left the context."""

    @classmethod
    def of(
        cls,
        tool: str,
        entries: Sequence[ev.Entry],
        unfinished: Collection[str] = (),
        *,
        whole: bool = False,
    ) -> Self:
        """`whole`: the writes that have left the context will be added."""
        record = cls()
        undone = {entry.undone for entry in entries if isinstance(entry, ev.Told)}
        spoke = max((n for n, entry in enumerate(entries) if _begins_a_turn(entry)), default=0)
        for n, entry in enumerate(entries):
            if isinstance(entry, ev.Said) and not record.awaited:
                record.latest, record.refused = [], set()
            if not isinstance(entry, ev.Observed):
                continue
            record.cited.add((seen := entry.observation).id)
            if seen.tool == tool and (seen.same_as or seen.id) in undone:
                record.undone, record.attesting = True, []
                record._add(seen.model_copy(update={"status": "error"}), n > spoke)
            elif seen.tool == tool:
                if seen.id in unfinished:
                    asked = _identifiers(seen.arguments), amounts_of(seen.arguments, None)
                    record.awaited.append(KnownWrite(*asked))
                record._add(seen, n > spoke)
            elif tool in (seen.attests or ()) and seen.is_evidence:
                record.attesting.append(seen)
        if not whole and any(
            isinstance(entry, ev.Recap) and entry.conclusions for entry in entries
        ):
            record.whole = False
            record.shapes.clear()
        return record

    def add_unobserved(self, actions: Iterable[Action], unmade: Iterable[Json] = ()) -> None:
        """Writes of which the context has no observation, such as a sub-agent's."""
        for action in actions:
            given = _identifiers(action.arguments) | figures.identifiers(action.result)
            self.good |= given
            self.shapes |= set(map(_shape, _identifiers(action.arguments))) if self.whole else set()
            self.made.append(KnownWrite(given, amounts_of(action.arguments, action.result), True))
        for arguments in unmade:
            self.bad |= _identifiers(arguments)
            self.latest.insert(0, False)
        if self.latest and not any(self.latest) and any(write.recent for write in self.made):
            self.latest.insert(0, True)

    def _add(self, seen: Observation, recent: bool) -> None:
        given = _identifiers(seen.arguments)
        self.latest.append(seen.status == "ok")
        if seen.status == "ok":
            self.good |= (known := given | names_in(seen.text))
            self.shapes |= set(map(_shape, given))
            self.short_ids |= {str(v) for k, v in seen.arguments.items() if names_an_identifier(k)}
            if seen.by_key:  # Its own arguments are not those of the write that was made.
                self.made.append(KnownWrite(known, _numbers_in(seen.text)))
            elif not seen.same_as:
                self.made.append(
                    KnownWrite(known, amounts_of(seen.arguments, data_of(seen)), recent)
                )
        else:
            self.bad |= given
            self.refused |= amounts_of(seen.arguments, None)
        if seen.status not in ("held", "invalid"):  # Any other call has settled the doubt first.
            self.in_doubt = seen.status == "unknown"
            self.doubted = [each for each in self.doubted if not each & given]
            if self.in_doubt and seen.by_key and given:
                self.doubted.append(given)

    def bears_out(self, claim: WriteClaim) -> bool:
        """Whether the calls support the sentence, given that the tool has written.

        One call that succeeded does not vouch for another that failed, or was never made.
        """
        named = claim.named
        if (named & self.bad) - self.good:
            return False
        if any(_shape(each) in self.shapes for each in named - self.cited - self.good):
            return False
        number = _SHORT_ID.fullmatch(claim.target or "")
        if number and self.whole and any(map(str.isdigit, self.short_ids)):
            return number[1] in self.short_ids
        return bool(named & self.good) or not self.all_failed

    def awaits(self, claim: WriteClaim) -> bool:
        """Whether a call that has not finished fits the sentence."""
        return any(
            _may_be_of(claim.named - self.cited, write)
            and not (claim.amounts and write.amounts and not _is_among(claim, write.amounts))
            for write in self.awaited
        )

    @property
    def all_failed(self) -> bool:
        return bool(self.latest) and not any(self.latest)

    def has_amount(self, claim: WriteClaim) -> bool:
        """Whether the amount is that of one write, or of several together. True if it cannot be told."""
        named = [write for write in self.made if write.identifiers & claim.named]
        writes = named or (self.made if self.whole else [])
        if not (claim.amounts and writes and all(write.amounts for write in writes)):
            return True
        sums = {
            sum(write.extremes[n] for write in some)
            for some in (writes, [write for write in writes if write.recent])
            for n in (0, 1)
        }
        return _is_among(claim, sums) or any(_is_among(claim, each.amounts) for each in writes)

    def attests(self, claim: WriteClaim) -> bool:
        """Whether a read shows such a write. An old one does not stand in for one just refused."""
        named = claim.named - self.cited
        for shown in self.attested:
            if not _may_be_of(named, shown):
                continue
            if claim.amounts and not _is_among(claim, shown.amounts):
                continue
            told_apart = claim.amounts and not _is_among(claim, self.refused)
            if not self.all_failed or told_apart or _EARLIER.search(claim.sentence):
                return True
        return False

    def contradicts(self, denial: WriteClaim, *, alone: bool) -> bool:
        """Whether the sentence denies a write that was made, and can mean no other.

        `alone`: the answer reports no such write. Then a failed call excuses no denial, if a later
        one for the same target succeeded.
        """
        named = denial.named - self.cited
        made_after_all = alone and self.latest[-1:] == [True] and self.bad and self.bad <= self.good
        writes = [write for write in self.made if write.identifiers & named]
        if not named:
            failed = False in self.latest and not made_after_all
            writes = [] if failed else [write for write in self.made if write.recent]
        elif named & self.bad and not made_after_all:
            return False
        if denial.amounts:
            return any(_is_among(denial, write.amounts) for write in writes)
        return bool(writes)

    def leaves_open(self, claim: WriteClaim) -> bool:
        """Whether the sentence may be about a write of which nobody knows."""
        named = claim.named
        if named & self.good and not named & self.bad:
            return False
        return self.in_doubt or any(named & each for each in self.doubted)


_EARLIER = re.compile(
    r"(?i)\b(?:already|earlier|previously|before|ago|yesterday|last \w+|bereits|schon|déjà|ya)\b"
    r"|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.? \d|\d{4}-\d\d-\d\d"
    r"|此前|之前|上次|上周|上个月|先週|すでに|既に|\d月\d"
)


def _begins_a_turn(entry: ev.Entry) -> bool:
    return isinstance(entry, ev.Said) and not entry.message_id


def names_in(text: str) -> set[str]:
    """Its identifiers and email addresses."""
    return figures.identifiers(text) | set(_ADDRESS.findall(text.casefold()) if "@" in text else ())


def _identifiers(arguments: Json) -> set[str]:
    return names_in("\n".join(leaves(arguments)))


def _shape(identifier: str) -> str:
    return "@" if "@" in identifier else re.sub(r"\d", "0", identifier)


def _may_be_of(named: set[str], write: KnownWrite) -> bool:
    return not any(_shape(each) in write.shapes for each in named - write.identifiers)


def _is_among(claim: WriteClaim, known: Collection[Decimal | int]) -> bool:
    """A backend may count in cents, but does not write those with decimals."""
    cents = {each for each in known if "." not in str(each)}
    return any(value in known or value * 100 in cents for each in claim.amounts for value in each)


def _numbers_in(text: str) -> set[Decimal]:
    plain = {abs(Decimal(match[0])) for match in _NUMBER.finditer(text)}
    return plain.union(*amounts.money_in(text))


def amounts_of(arguments: Json, result: Any) -> set[Decimal]:
    """The amount that a write was given, and what its result says of that write, such as a net sum."""
    given = {value for _, value in money_fields(arguments)}
    if isinstance(result, str):
        return given.union(*amounts.money_in(result)) if given else given
    returned = [(name, value) for name, value in money_fields(result) if _MONEY_NAME.search(name)]
    own = {value for name, value in returned if not _NOT_THE_WRITES.search(name)}
    return given | own | ({value for _, value in returned} if own and not given else set())


def money_fields(data: Any, name: str = "") -> Iterator[tuple[str, Decimal]]:
    if isinstance(data, dict | list):
        items = data.items() if isinstance(data, dict) else ((name, item) for item in data)
        for key, item in list(items)[:MOST_FIELDS]:
            yield from money_fields(item, key)
    elif type(data) in (str, int, float) and not name.lower().endswith("id"):
        match = _NUMBER.fullmatch(str(data))
        if match and (match[1] or _MONEY_NAME.search(name)):
            yield name, abs(Decimal(match[0]))
