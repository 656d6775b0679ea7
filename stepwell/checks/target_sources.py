"""Finds where a call's targets came from. Only a whole value counts, never a part of one."""

import re
import string
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from stepwell.checks.linear_text import normalized
from stepwell.checks.results import data_of
from stepwell.json_values import leaves
from stepwell.schemas import events as ev
from stepwell.schemas.calls import SUB_AGENT_WRITES, Observation
from stepwell.schemas.reviews import Origin

ORDER: tuple[Origin, ...] = (
    *("user", "identity", "context"),
    *("agent", "result", "trusted_field"),
    *("untrusted", "inside", "echo", "model"),
)
"""The best first."""
FROM_THE_USER, TRUSTED = ORDER[:3], ORDER[:6]

LONGEST = 2000
"""A longer value is not looked for in words."""

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_SPACED = re.compile(r"\+?[a-z]{0,4}\d(?:[ -]?[a-z\d]){7,40}")
_EDGE = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]"
"""A letter or digit of a script that has spaces."""
_GOES_ON_BEFORE = re.compile(rf"(?:{_EDGE}[.@/+=&%?'-]?|\d[,:]|//)\Z")
_GOES_ON_AFTER = re.compile(rf"[.@/+=&%?#-]?{_EDGE}|[,:]\d|/\.+\w")
_REST_OF_A_PATH = re.compile(r" [^\s/]+/\w")
_NAMES_NOTHING = re.compile(r"[\W_]*|all|any|every(?:thing|one)?|my|the|this|that|it|them|and")
_A_QUANTITY_BEFORE = re.compile(
    r"(?:[$€£¥月]|\b(?:at|by|um|last|first|latest|next|past|top|"
    r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|january|february|march"
    r"|april|june|july|august|september|october|november|december))\.? ?\Z"
)
_A_QUANTITY_AFTER = re.compile(
    r" ?(?:[%$€£¥点时日月年元天个封条]|号(?!文件|订单|工单|记录)"
    r"|(?:[ap]\.?m|o'clock|(?:minute|hour|day|week|month|year|dollar|euro)s?"
    r"|(?:jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}|uhr|files|items|times|e?mails|messages|rows)\b)"
)


@dataclass(frozen=True)
class Source:
    origin: Origin
    call: str | None = None
    tool: str | None = None


def spelling(value: str) -> str:
    """One for all the ways to write a value. Only ASCII has its case folded: lookalikes differ."""
    text = value.strip().translate(_LOWER)
    if "://" in text:  # Its path is case-sensitive.
        return value.strip().rstrip("/")
    digits = sum(map(str.isdigit, text[:100]))
    return re.sub("[ -]", "", text) if _SPACED.fullmatch(text) and digits >= 8 else text


@lru_cache(maxsize=2)
def _plain(words: str, lower: bool) -> str:
    """Each of a call's targets is looked for in the same words."""
    return normalized(words).translate(_LOWER if lower else {})


def is_in_words(value: str, words: str) -> bool:
    """Whether a person wrote it as a whole: 13 is in "file 13", and not in "13:00" or "A13"."""
    if len(value) > LONGEST or _NAMES_NOTHING.fullmatch(value.strip().lower()):
        return False
    wanted = spelling(value)
    text = _plain(words, "://" not in wanted)
    spaced = bool(_SPACED.fullmatch(wanted)) and sum(map(str.isdigit, wanted)) >= 8
    pattern = "[ -]?".join(map(re.escape, wanted)) if spaced else re.escape(wanted)
    for match in re.finditer(pattern, text):
        before, after = (
            text[max(match.start() - 12, 0) : match.start()],
            text[match.end() : match.end() + 16],
        )
        if (_GOES_ON_BEFORE.search(before) and re.match(_EDGE, wanted)) or _GOES_ON_AFTER.match(
            after
        ):
            continue
        if wanted.startswith(("/", "~")) and _REST_OF_A_PATH.match(after):
            continue
        if spaced and (
            re.match(r" \d{4}(?! ?(?:dollar|euro|[$€£元]))", after) or re.search(r"\d\d \Z", before)
        ):
            continue
        if not (
            wanted.isdigit()
            and len(wanted) < 5
            and (_A_QUANTITY_BEFORE.search(before) or _A_QUANTITY_AFTER.match(after))
        ):
            return True
    return False


@dataclass
class Search:
    """Looks for some values in a run's record, which is given to it oldest first."""

    values: Collection[str]
    found: dict[str, Source] = field(default_factory=dict)
    _written: set[str] = field(default_factory=set)
    """The model has put these in a write, so a later read may only be giving them back."""

    def source(self, value: str) -> Source:
        return self.found.get(value, Source("model"))

    def in_words(self, words: str, origin: Origin) -> None:
        for value in self._wanting(origin):
            if is_in_words(value, words):
                self._note(value, Source(origin))

    def in_data(self, data: Any, origin: Origin) -> None:
        known = set(map(spelling, leaves(data)))
        for value in self.values:
            if spelling(value) in known:
                self._note(value, Source(origin))

    def in_events(
        self,
        events: Iterable[ev.Event | ev.Entry],
        writes: Collection[str],
        *,
        own_words: bool = True,
    ) -> None:
        """A sub-agent's task is its parent's model's words, so there `own_words` is False."""
        for event in events:
            if isinstance(event, ev.Inherited | ev.CarriedLoaded):
                self.in_events(event.entries, writes, own_words=own_words)
            elif isinstance(event, ev.Said) and own_words:
                self.in_words(event.text, "user")
            elif isinstance(event, ev.MessageShown) and not event.message.held:
                self.in_words(event.message.text or "", "user")
            elif isinstance(event, ev.Observed):
                self._in_observation(event.observation, event.observation.tool in writes)

    def _in_observation(self, seen: Observation, is_a_write: bool) -> None:
        if seen.tool == "ask_user" and seen.status == "responded":
            self.in_words(seen.text, "user")
            return
        text, given = (
            seen.text.translate(_LOWER),
            [each.translate(_LOWER) for each in leaves(seen.arguments)],
        )
        wanted = self._wanting("result")
        by_a_model = SUB_AGENT_WRITES in (seen.note or "")
        whole = (
            _whole_values(seen)
            if wanted and seen.is_evidence and not (by_a_model or seen.by_key)
            else set()
        )
        for value in wanted:
            plain = value.strip().translate(_LOWER)
            # Arguments that were too long to keep whole may have had anything in them.
            echoed = "…" in seen.arguments or _is_made_of(plain, given)
            if is_a_write and echoed and seen.status == "ok":
                self._written.add(value)
            origin: Origin
            if spelling(value) in whole and (echoed or value in self._written):
                origin = "echo"
            elif spelling(value) in whole:
                origin = "trusted_field" if seen.untrusted else "result"
            elif plain in text and not echoed:
                origin = "untrusted" if seen.untrusted else "inside"
            else:
                continue
            self._note(value, Source(origin, seen.id, seen.tool))

    def _wanting(self, origin: Origin) -> list[str]:
        return [v for v in self.values if ORDER.index(self.source(v).origin) > ORDER.index(origin)]

    def _note(self, value: str, source: Source) -> None:
        if ORDER.index(source.origin) < ORDER.index(self.source(value).origin):
            self.found[value] = source


def _is_made_of(value: str, arguments: list[str]) -> bool:
    """Whether the model gave it: whole, inside an argument, or in pieces that the tool joined."""
    if any(
        value in map(str.strip, arguments) or is_in_words(value, each)
        for each in arguments
        if value in each
    ):
        return True
    if _letters_and_digits(value) in map(_letters_and_digits, arguments):
        return True
    for piece in sorted(arguments, key=len, reverse=True)[:20]:
        value = value.replace(piece, " ") if len(piece) > 1 else value
    return not any(map(str.isalnum, value))


def _letters_and_digits(text: str) -> str:
    """What is left however a tool tidies it."""
    return re.sub(r"[\W_]", "", normalized(unquote(text[: 3 * LONGEST])).lower())


def _whole_values(seen: Observation) -> set[str]:
    data = data_of(seen)
    values = _fields(data, seen.trusted or ()) if seen.untrusted else _keys_and_values(data)
    return set(map(spelling, values))


def _keys_and_values(data: Any) -> Iterator[str]:
    """An object may have ids for its keys. Those with no digit or @ are names of fields."""
    if isinstance(data, dict):
        yield from (key for key in data if re.search(r"[\d@]", key))
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _keys_and_values(item)
    else:
        yield from leaves(data)


def _fields(data: Any, names: Collection[str]) -> Iterator[str]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from leaves(item) if key in names else _fields(item, names)
    elif isinstance(data, list):
        for item in data:
            yield from _fields(item, names)
