"""Finds where an answer says that a write was made, by the phrases in its tool's `claims` option.

This matches words, and does not understand them. A phrase is a verb and what it is about: "refund
submitted", or "退款 提交". Each use of the verb counts unless its own clause denies it, asks it or
makes it a condition. In doubt it counts.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

from stepwell.checks import amounts, claim_patterns
from stepwell.checks.linear_text import normalized
from stepwell.checks.write_record import Amount, WriteClaim
from stepwell.schemas.base import clip

Phrase = str | re.Pattern[str]

_SENTENCE = re.compile(r"(?:[^.!?;。\n]|\.(?=\w)|(?<=\b[Nn]o)\.(?= [A-Z]?\d)){1,1000}\??")
_MARKUP = re.compile(r"[*`~\u200b-\u200d\u00ad]|</?\w{1,10}>|\]\([^()\s]{0,500}\)|[\[\]\"“”]")
_PARENTHESES = re.compile(r"\([^()]*\)")
_CLAUSE_END = re.compile(
    r"(?<!\d)[,:]|[,:](?!\d)|[—–|]| -+ |\b(?:and|but|so(?! far)|because|since|though|although)\b"
    r"|但是?|所以|因此|不过|并且|请问"
)
_PAST = re.compile(r"(?:ed|sent|paid|made|written)(?:\||$)")
_DONE_MARK = re.compile(r"已经?|了$")
_CONTEXT_CHARACTERS = 160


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
            if verb.search(text) and (
                uses := list(_uses(text, verb, topics, claim_patterns.says_done))
            ):
                yield WriteClaim(
                    sentence.strip(),
                    target=" ".join(clause for _, clause in uses),
                    vague=not any(named for named, _ in uses),
                    amounts=_amounts(clause for _, clause in uses),
                    turned_down=bool(claim_patterns.TURNED_DOWN.search(text)),
                )


def denied(answer: str, phrases: Sequence[Phrase]) -> Iterator[WriteClaim]:
    """Each sentence that says that the write was not made, and speaks of no other or further one."""
    parsed = [_parsed(phrase) for phrase in phrases if isinstance(phrase, str)]
    for sentence in _sentences(answer) if parsed else ():
        plain = " ".join(sentence.casefold().split())
        if claim_patterns.UNSURE.search(plain) or claim_patterns.ANOTHER.search(plain):
            continue
        for verb, topics in parsed:
            text = _not_in_the_past(plain, verb)
            uses = (
                list(_uses(text, verb, topics, claim_patterns.says_not_done))
                if verb.search(text)
                else []
            )
            clauses = [c for named, c in uses if named and (topics or claim_patterns.is_of_all(c))]
            if clauses or any(claim_patterns.says_failed(text, topic) for topic in topics):
                said = " ".join(clause for _, clause in uses)
                yield WriteClaim(
                    sentence.strip(), "not_made", target=said, amounts=_amounts(clauses)
                )
                break


def _amounts(clauses: Iterable[str]) -> tuple[Amount, ...]:
    own = (claim_patterns.OTHER_AMOUNT.sub(" ", clause) for clause in dict.fromkeys(clauses))
    return tuple(amount for clause in own for amount in amounts.money_in(clause))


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
        forms = _past_forms(stem)
        return next((f"{who} {form}" for form in forms if verb.fullmatch(form)), match.group())

    return claim_patterns.ACHIEVED.sub(rewritten, text)


def _not_in_the_past(text: str, verb: re.Pattern[str]) -> str:
    def rewritten(match: re.Match[str]) -> str:
        return next(
            (f"not {form}" for form in _past_forms(match[1]) if verb.fullmatch(form)), match[0]
        )

    return claim_patterns.NOT_ACHIEVED.sub(rewritten, text)


def _past_forms(stem: str) -> list[str]:
    return [f"{stem}ed", f"{stem}d", f"{stem}{stem[-1]}ed"]


def _parsed(phrase: str) -> tuple[re.Pattern[str], list[re.Pattern[str]]]:
    """A phrase's verb and topics. The verb is the word in the past tense, or else the last."""
    phrase = normalized(phrase)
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


def _uses(
    sentence: str,
    verb: re.Pattern[str],
    topics: list[re.Pattern[str]],
    says: Callable[[str, str, str], bool],
) -> Iterator[tuple[bool, str]]:
    """For each use of the verb that `says` holds of: whether it names its topic, and its clause."""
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
            if not says(before, match.group(), after):
                continue
            bare = claim_patterns.names_nothing(before, after)
            named = all(topic.search(sentence if bare else text[:stop]) for topic in topics)
            if named or bare:
                yield named, before + match.group() + after[:_CONTEXT_CHARACTERS]
