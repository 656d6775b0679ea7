"""Finds where an answer says that a write was made, by the phrases in its tool's `claims` option.

This matches words, and does not understand them. A phrase is a verb and what it is about: "refund
submitted", or "退款 提交". Each use of the verb counts unless its own clause denies it, asks it or
makes it a condition. In doubt it counts.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from stepwell.checks import claim_patterns, figures
from stepwell.checks.linear_text import normalized
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip
from stepwell.schemas.calls import Observation

Phrase = str | re.Pattern[str]

_SENTENCE = re.compile(r"(?:[^.!?;。\n]|\.(?=\w)|(?<=\b[Nn]o)\.(?= [A-Z]?\d)){1,1000}\??")
_MARKUP = re.compile(r"[*`~\u200b-\u200d\u00ad]|</?\w{1,10}>|\]\([^()\s]{0,500}\)|[\[\]\"“”]")
_PARENTHESES = re.compile(r"\([^()]*\)")
_CLAUSE_END = re.compile(
    r"(?<!\d)[,:]|[,:](?!\d)|[—–|]| -+ |\b(?:and|but|so|because|since|though|although)\b"
    r"|但是?|所以|因此|不过|并且|请问"
)
_PAST = re.compile(r"(?:ed|sent|paid|made|written)(?:\||$)")
_DONE_MARK = re.compile(r"已经?|了$")
_CONTEXT_CHARACTERS = 160


@dataclass(frozen=True)
class WriteClaim:
    """A sentence of an answer that says that a write was made."""

    sentence: str
    vague: bool = False
    """It does not say what was done, as in "I have submitted it"."""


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

    @classmethod
    def of(cls, tool: str, entries: Sequence[ev.Entry]) -> Self:
        record = cls()
        undone = {entry.undone for entry in entries if isinstance(entry, ev.Told)}
        for entry in entries:
            if isinstance(entry, ev.Said):
                record.latest = []
            elif isinstance(entry, ev.Observed):
                record.cited.add(entry.observation.id)
                if (seen := entry.observation).tool == tool:
                    stands = (seen.same_as or seen.id) not in undone
                    record._add(seen if stands else seen.model_copy(update={"status": "error"}))
        if any(isinstance(entry, ev.Recap) and entry.conclusions for entry in entries):
            record.shapes.clear()  # Some successful calls may have left the context.
        return record

    def _add(self, seen: Observation) -> None:
        given = figures.identifiers("\n".join(figures.leaves(seen.arguments)))
        self.latest.append(seen.status == "ok")
        if seen.status == "ok":
            self.good |= given | figures.identifiers(seen.text)
            self.shapes |= set(map(_shape, given))
        else:
            self.bad |= given
        if seen.status not in ("held", "invalid"):  # Any other call has settled the doubt first.
            self.in_doubt = seen.status == "unknown"
            self.doubted = [each for each in self.doubted if not each & given]
            if self.in_doubt and seen.by_key and given:
                self.doubted.append(given)

    def bears_out(self, claim: WriteClaim) -> bool:
        """Whether the calls support the sentence.

        One call that succeeded does not vouch for another that failed, or was never made.
        """
        named = figures.identifiers(claim.sentence)
        if (named & self.bad) - self.good:
            return False
        all_failed = bool(self.latest) and not any(self.latest)
        another = any(_shape(each) in self.shapes for each in named - self.cited)
        return bool(named & self.good) or not (all_failed or another)

    def leaves_open(self, claim: WriteClaim) -> bool:
        """Whether the sentence may be about a write of which nobody knows."""
        named = figures.identifiers(claim.sentence)
        if named & self.good and not named & self.bad:
            return False
        return self.in_doubt or any(named & each for each in self.doubted)


def _shape(identifier: str) -> str:
    return re.sub(r"\d", "0", identifier)


def found(answer: str, phrases: Sequence[Phrase]) -> Iterator[WriteClaim]:
    """Each sentence that says that the write was made. A pattern matches wherever it is found."""
    sentences = _sentences(answer) if phrases else []
    for phrase in phrases:
        if isinstance(phrase, re.Pattern):
            yield from (WriteClaim(clip(match.group(), 200)) for match in phrase.finditer(answer))
            continue
        verb, topics = _parsed(phrase)
        for sentence in sentences:
            text = _in_the_past(" ".join(sentence.casefold().split()), verb)
            uses = _uses(text, verb, topics)
            if verb.search(text) and (named := next(uses, None)) is not None:
                yield WriteClaim(sentence.strip(), vague=not (named or any(uses)))


def asserted_either_way(answer: str, phrases: Sequence[Phrase]) -> Iterator[WriteClaim]:
    """Each sentence that speaks of the write and does not leave it open."""
    parsed = [_parsed(phrase) for phrase in phrases if isinstance(phrase, str)]
    for sentence in _sentences(answer) if parsed else ():
        text = " ".join(sentence.casefold().split())
        if claim_patterns.UNSURE.search(text):
            continue
        if any(all(word.search(text) for word in [verb, *topics]) for verb, topics in parsed):
            yield WriteClaim(sentence.strip())


def _sentences(answer: str) -> list[str]:
    plain = normalized(answer).replace("’", "'").replace("_", " ")
    return list(dict.fromkeys(_SENTENCE.findall(_MARKUP.sub("", plain))))


def _in_the_past(text: str, verb: re.Pattern[str]) -> str:
    def rewritten(match: re.Match[str]) -> str:
        who, stem = match.groups()
        if stem == "get":
            return f"{who} got"
        forms = [f"{stem}ed", f"{stem}d", f"{stem}{stem[-1]}ed"]
        return next((f"{who} {form}" for form in forms if verb.fullmatch(form)), match.group())

    return claim_patterns.ACHIEVED.sub(rewritten, text)


def _parsed(phrase: str) -> tuple[re.Pattern[str], list[re.Pattern[str]]]:
    """A phrase's verb and topics. The verb is the word in the past tense, or else the last."""
    words = _DONE_MARK.sub(" ", phrase.casefold()).split() or [phrase]
    words = [word for word in words if word not in claim_patterns.AUXILIARIES] or words
    verb = next((word for word in reversed(words) if _PAST.search(word)), words[-1])
    return _word(verb), [_word(word) for word in words if word != verb]


def _word(word: str) -> re.Pattern[str]:
    """A pattern for a whole word. Chinese has no spaces, so only Latin letters count as neighbours."""
    choices = [
        rf"(?<![a-z]){re.escape(each)}s?(?![a-z])" if each.isascii() else re.escape(each)
        for each in word.split("|")
        if each
    ]
    return re.compile("|".join(choices) or re.escape(word))


def _uses(sentence: str, verb: re.Pattern[str], topics: list[re.Pattern[str]]) -> Iterator[bool]:
    """For each use of the verb that says that it was done: whether it names its topic."""
    for text in [
        _PARENTHESES.sub("", sentence),
        *(aside[1:-1] for aside in _PARENTHESES.findall(sentence)),
    ]:
        text = " ".join(claim_patterns.IDIOM.sub(",", text).split())
        breaks = list(_CLAUSE_END.finditer(text))
        starts = [0, *(each.end() for each in breaks)]
        stops = [*(each.start() for each in breaks), len(text)]
        for match in verb.finditer(text):
            start = starts[bisect_right(starts, match.start()) - 1]
            stop = stops[bisect_left(stops, match.end())]
            before, after = (
                text[start : match.start()][-_CONTEXT_CHARACTERS:],
                text[match.end() : stop],
            )
            lead = text[: match.start()][-_CONTEXT_CHARACTERS:]
            if carried := claim_patterns.SHARED_AUXILIARY.search(lead):
                before = lead[: carried.start()].rstrip() + " "
            last = stop == len(text) and len(after.split(maxsplit=1)) <= 1
            asked = text.endswith("?") and (last or claim_patterns.QUESTION.match(before))
            if asked or claim_patterns.ANSWERED_NO.match(text, match.end()):
                continue
            if not claim_patterns.says_done(before, match.group(), after):
                continue
            bare = claim_patterns.names_nothing(before, after)
            if all(topic.search(sentence if bare else text[:stop]) for topic in topics):
                yield True
            elif bare:
                yield False
