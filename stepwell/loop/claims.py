"""Does an answer claim a write? This matches words, and does not understand them.

A phrase is a verb and what it is about: "refund submitted", or "退款 提交". Each use of the verb is
a claim unless its own clause denies it, asks it or makes it a condition. In doubt it is a claim.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepwell.loop import wording
from stepwell.schemas.base import clip

Phrase = str | re.Pattern[str]

_SENTENCE = re.compile(r"(?:[^.!?;。\n]|\.(?=\w)|(?<=\b[Nn]o)\.(?= [A-Z]?\d)){1,1000}\??")
_MARKUP = re.compile(r"[*`~\u200b-\u200d\u00ad]|</?\w{1,10}>|\]\([^()\s]{0,500}\)|[\[\]\"“”]")
_ASIDE = re.compile(r"\([^()]*\)")
_CLAUSE_END = re.compile(
    r"(?<!\d)[,:]|[,:](?!\d)|[—–|]| -+ |\b(?:and|but|so|because|since|though|although)\b"
    r"|但是?|所以|因此|不过|并且|请问"
)
_PAST = re.compile(r"(?:ed|sent|paid|made|written)(?:\||$)")
_DONE_MARK = re.compile(r"已经?|了$")
_REACH = 160


@dataclass(frozen=True)
class Claim:
    sentence: str
    vague: bool = False
    """It does not say what was done, as in "I have submitted it"."""


def found(answer: str, phrases: Sequence[Phrase]) -> Iterator[Claim]:
    """Each sentence that makes one of the claims. A pattern matches wherever it is found."""
    plain = unicodedata.normalize("NFKC", answer).replace("’", "'").replace("_", " ")
    sentences = dict.fromkeys(_SENTENCE.findall(_MARKUP.sub("", plain))) if phrases else {}
    for phrase in phrases:
        if isinstance(phrase, re.Pattern):
            yield from (Claim(clip(match.group(), 200)) for match in phrase.finditer(answer))
            continue
        verb, topics = _parsed(phrase)
        for sentence in sentences:
            text = " ".join(sentence.casefold().split())
            if verb.search(text) and (named := list(_uses(text, verb, topics))):
                yield Claim(sentence.strip(), vague=not any(named))


def _parsed(phrase: str) -> tuple[re.Pattern[str], list[re.Pattern[str]]]:
    """The verb is the word in the past tense, or else the last."""
    words = _DONE_MARK.sub(" ", phrase.casefold()).split() or [phrase]
    words = [word for word in words if word not in wording.AUXILIARIES] or words
    verb = next((word for word in reversed(words) if _PAST.search(word)), words[-1])
    return _word(verb), [_word(word) for word in words if word != verb]


def _word(word: str) -> re.Pattern[str]:
    """Chinese has no spaces, so only Latin letters count as a word's neighbours."""
    choices = [
        rf"(?<![a-z]){re.escape(each)}s?(?![a-z])" if each.isascii() else re.escape(each)
        for each in word.split("|")
        if each
    ]
    return re.compile("|".join(choices) or re.escape(word))


def _uses(sentence: str, verb: re.Pattern[str], topics: list[re.Pattern[str]]) -> Iterator[bool]:
    """For each use of the verb that is a claim: whether it names its topic."""
    for text in [_ASIDE.sub("", sentence), *(aside[1:-1] for aside in _ASIDE.findall(sentence))]:
        text = " ".join(wording.IDIOM.sub(",", text).split())
        ends = list(_CLAUSE_END.finditer(text))
        for match in verb.finditer(text):
            starts = [0, *(end.end() for end in ends if end.end() <= match.start())]
            stop = next((end.start() for end in ends if end.start() >= match.end()), len(text))
            before, after = text[starts[-1] : match.start()][-_REACH:], text[match.end() : stop]
            lead = text[: match.start()][-_REACH:]
            if carried := wording.CARRIED_ON.search(lead):
                before = lead[: carried.start()].rstrip() + " "
            last = stop == len(text) and len(after.split()) <= 1
            asked = text.endswith("?") and (last or wording.ASKING.match(before))
            if asked or wording.ANSWERED_NO.match(text, match.end()):
                continue
            if not wording.says_done(before, match.group(), after):
                continue
            bare = wording.names_nothing(before, after)
            if all(topic.search(sentence if bare else text[:stop]) for topic in topics):
                yield True
            elif bare:
                yield False
