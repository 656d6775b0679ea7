"""Finds the values that a call would affect: its declared targets, and those inside its other text."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from stepwell.checks.linear_text import normalized
from stepwell.json_values import leaves
from stepwell.schemas.base import Json

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_WORD = re.compile(r"""[^\s<>"'`()\[\]{}|\\,;*\u3000-\u303f\u3040-\u30ff\u4e00-\u9fff“”‘’]+""")
_LINK = re.compile(
    r"(?i)(?:https?|s?ftp|wss?|file|s3|data|javascript|tel|sms):(?=.)|(?<![\w:])//\w|www\.\w"
)
_DOMAIN = re.compile(
    r"(?<![\w.-])(?:[\w-]{1,63}+\.){1,8}([^\W\d_]{2,24}+)(?![\w-])(?P<path>[/?:]\w)?"
)
_ADDRESS = re.compile(r"(?<![\w.%+-])[\w.%+-]{1,64}+@(?:[\w-]{1,63}+\.){1,8}[\w-]{2,24}+")
_IP_ADDRESS = re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?![\w.])")
_HOST_AFTER_A_LINK = re.compile(r"[^\s@/]{1,100}@\S{1,200}")
"""What comes before an @ in a link is only a user's name."""
_MONEY = re.compile(r"(?i)amount|total|price|cents")
_COMMON_ENDINGS = frozenset(
    """com org net edu gov io co ai app dev xyz info biz me ly ru cn uk de fr jp top site online
    link click example test""".split()  # noqa: SIM905
)
_FILE_ENDINGS = frozenset(
    "pdf doc docx xls xlsx ppt pptx txt csv json xml html md png jpg jpeg gif zip py js ts".split()  # noqa: SIM905
)
_ACCOUNT = re.compile(
    r"(?<![A-Za-z0-9_+-])(?<!\d[.,:])(?:"
    r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?\d[A-Z0-9]{0,2})?"  # IBAN
    r"|(?!\d{4}-\d\d-\d\d(?!\d)|\d\d-\d\d-\d{4}(?![\d-])|\d{4}-\d{4}(?![\d-]))\+?\d(?:[ -]?\d){7,33}"
    r"|(?=[A-Za-z]{0,80}\d)[A-Za-z0-9]{20,80}"  # An IBAN in lower case, or a wallet.
    r")(?![A-Za-z0-9]|[.,:]\d)"
)


@dataclass(frozen=True)
class Target:
    argument: str
    value: str
    declared: bool


def targets_of(
    arguments: Json, declared: Collection[str], untrusted: str = "", fields: Collection[str] = ()
) -> Iterator[Target]:
    """A bare name with an unusual ending counts as a link if the `untrusted` text has it.

    `fields` are the names in the tool's schema. Any other key of a declared argument is a target.
    """
    outside = set(_domains(untrusted.lower()))
    for name, given in arguments.items():
        if name in declared:
            for text in filter(str.strip, _declared(given, fields)):
                addresses, names = _addresses(text)
                yield from (Target(name, each, True) for each in addresses)
                yield from (Target(name, each, False) for each in _inside(names, outside))
        elif not (_MONEY.search(name) and str(given).isdigit()):
            for text in _texts(given):
                yield from (Target(name, value, False) for value in _inside(text, outside))


def _declared(value: object, fields: Collection[str]) -> Iterator[str]:
    """In `{"bo@x.example": 50}` the key is the target, and the number is not."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from () if key in fields else (key,)
            if key in fields or type(item) not in (int, float):
                yield from _declared(item, fields)
    elif isinstance(value, list):
        for item in value:
            yield from _declared(item, fields)
    else:
        yield from leaves(value)


def _addresses(text: str) -> tuple[list[str], str]:
    """Each of "a@x.example, Bo <b@x.example>", and the names. Anything else stays one value."""
    if "@" not in text or len(text) > 2000:
        return [text], ""
    parts = re.split("[,;]", re.sub(r'"[^"]*"', lambda name: re.sub("[,;]", " ", name[0]), text))
    found = [re.fullmatch(r"([^<>@]*)<([^<>\s]+)>\s*|\s*([^<>\s]+@[^<>\s]+)\s*", p) for p in parts]
    if not all(found):
        return [text], ""
    return [m[2] or m[3] for m in found if m], " ".join(m[1] or "" for m in found if m)


def _texts(value: object) -> Iterator[str]:
    """Its keys are the model's too."""
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield str(value)


def _domains(text: str) -> Iterator[str]:
    return (text[match.start() : match.end(1)] for match in _DOMAIN.finditer(text))


def _inside(text: str, outside: set[str]) -> Iterator[str]:
    rest = []
    text = _INVISIBLE.sub("", normalized(text))
    end = 0
    for match in _WORD.finditer(text):
        word = match[0]
        if "://" in word and (host := _HOST_AFTER_A_LINK.match(text, match.end())):
            word += host[0]
        if found := list(_in_word(word.rstrip(".:!?"), outside)):
            rest.append(text[end : match.start()])
            end = match.end()
            yield from found
    for piece in [*rest, text[end:]]:
        yield from (match[0] for match in _ACCOUNT.finditer(piece))


def _in_word(word: str, outside: set[str]) -> Iterator[str]:
    """A link takes the rest of its word, so a trusted value inside it vouches for nothing."""
    if "." not in word and ":" not in word:
        return
    link = _LINK.search(word)
    head = word[: link.start()] if link else word
    unaddressed = _ADDRESS.sub(lambda address: " " * len(address[0]), head)
    start = _bare_link_at(unaddressed, outside)
    if (
        start is None
        and link
        and (not head[-1:].isalpha() or "//" in word or "www" in link[0].lower())
    ):
        start = link.start()
    yield from (m[0] for m in _ADDRESS.finditer(head) if start is None or m.start() < start)
    if start is not None:
        yield word[start:]


def _bare_link_at(word: str, outside: set[str]) -> int | None:
    for match in _DOMAIN.finditer(word):
        name, ending = word[match.start() : match.end(1)].lower(), match[1].lower()
        if (
            (match["path"] and ending not in ("js", "ts"))
            or ending in _COMMON_ENDINGS
            or (name in outside and ending not in _FILE_ENDINGS)
        ):
            return match.start()
    return found.start() if (found := _IP_ADDRESS.search(word)) else None
