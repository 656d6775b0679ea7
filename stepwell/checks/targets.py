"""Finds the values that a call would affect: its declared targets, and those inside its other text."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from stepwell.checks.figures import leaves
from stepwell.checks.linear_text import normalized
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


def targets_of(arguments: Json, declared: Collection[str], untrusted: str = "") -> Iterator[Target]:
    """A bare name with an unusual ending counts as a link if the `untrusted` text has it."""
    outside = set(_domains(untrusted.lower()))
    for name, given in arguments.items():
        if name in declared:
            yield from (Target(name, text, True) for text in leaves(given) if text.strip())
            continue
        for text in _texts(given):
            yield from (Target(name, value, False) for value in _inside(text, outside))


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
        if found := list(_in_word(match[0].rstrip(".:!?"), outside)):
            rest.append(text[end : match.start()])
            end = match.end()
            yield from found
    for piece in [*rest, text[end:]]:
        yield from (match[0] for match in _ACCOUNT.finditer(piece))


def _in_word(word: str, outside: set[str]) -> Iterator[str]:
    if "." not in word and ":" not in word:
        return
    if link := _LINK.search(word):
        yield from (match[0] for match in _ADDRESS.finditer(word, 0, link.start()))
        if not word[: link.start()][-1:].isalpha() or "//" in word or "www" in link[0].lower():
            yield word[link.start() :]
    elif addresses := [match[0] for match in _ADDRESS.finditer(word)]:
        yield from addresses
    else:
        for match in _DOMAIN.finditer(word):
            name, ending = word[match.start() : match.end(1)].lower(), match[1].lower()
            if (
                match["path"]
                or ending in _COMMON_ENDINGS
                or (name in outside and ending not in _FILE_ENDINGS)
            ):
                yield word[match.start() :]
                return
