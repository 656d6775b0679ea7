"""Does an answer claim a write? This matches words, and does not understand them."""

import re
from collections.abc import Sequence

from stepwell.schemas.base import clip

_SENTENCE = re.compile(r"(?:[^.!?;。！？；\n]|\.(?=\w)){1,1000}[?？]?")
_CLAUSE_END = re.compile(r"[,，:：—–]|\b(?:and|but|so)\b|但是?|所以")
_HEDGE = re.compile(
    r"\b(?:no|not|never|nothing|cannot|unable|if|once|unless|whether|until|before|be)\b|n['’]t\b"
    r"|未|没|不|无法|如果|若|一旦|是否"
)
_ASIDE = re.compile(r"\([^()]*\)|（[^（）]*）")


def found(answer: str, phrases: Sequence[str | re.Pattern[str]]) -> str | None:
    """The first sentence that makes one of the claims.

    A phrase matches a sentence that has all its words, in any order, unless the sentence is a
    question or the words are negated or conditional. A pattern matches wherever it is found.
    """
    for phrase in phrases:
        if isinstance(phrase, re.Pattern):
            if match := phrase.search(answer):
                return clip(match.group(), 200)
            continue
        words = [_word(word) for word in phrase.casefold().split()]
        for sentence in _SENTENCE.findall(answer):
            if not sentence.endswith(("?", "？", "吗")) and _asserts(sentence.casefold(), words):
                return clip(sentence.strip(), 200)
    return None


def _word(word: str) -> re.Pattern[str]:
    """Chinese has no spaces, so only Latin letters count as a word's neighbours."""
    return re.compile(
        rf"(?<![a-z]){re.escape(word)}s?(?![a-z])" if word.isascii() else re.escape(word)
    )


def _asserts(sentence: str, words: list[re.Pattern[str]]) -> bool:
    """Each clause is tried as the place where the claim begins, and ends where its last word does."""
    for start in [0, *(end.end() for end in _CLAUSE_END.finditer(sentence))]:
        matches = [match for word in words if (match := word.search(sentence, start))]
        if len(matches) < len(words):
            return False
        if not _HEDGE.search(_ASIDE.sub("", sentence[start : max(m.end() for m in matches)])):
            return True
    return False
