"""Finds card numbers and national ids.

One random number in ten passes a checksum, so form and label must agree with it.
"""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate

from stdnum import luhn
from stdnum.br import cpf
from stdnum.ca import sin
from stdnum.cn import ric
from stdnum.es import dni
from stdnum.in_ import aadhaar
from stdnum.nl import bsn
from stdnum.pl import pesel
from stdnum.us import ssn

from stepwell.masking.findings import SensitiveSpan
from stepwell.masking.labels import REACH, Labels, Meaning

_NUMBER = re.compile(
    r"\d(?<![A-Za-z0-9]\d)(?=[\d .-]{7})(?<!\d\.\d)(?:"
    r"\d{8,18}+[Xx]?+"
    r"|\d{7}-?[A-Z]"  # DNI
    r"|\d\d\.\d{3}\.\d{3}-\d\d"  # CPF
    r"|\d{5}[ -]\d{8}[ -]\d{3}[\dXx]"  # Chinese resident id
    r"|\d{5} \d{13}"  # UnionPay, as printed on debit cards
    r"|\d\d[ -]\d{2,3}[ -]\d{3,4}"  # SSN, SIN
    r"|\d{3}(?:[ -]\d{4,6}+){2,}(?:[ -]\d{1,3}+)?"
    r")(?![A-Za-z0-9]|\.\d)",
    re.ASCII,
)
_JOINED_BEFORE = re.compile(r"(?<=[A-Za-z0-9]-)|(?<=[$€£¥￥+])|(?<=[\s:\[,]-)(?=\d{9})")
_JOINED_AFTER = re.compile(r"-(?!\d\d/\d\d)[A-Za-z0-9]")
_IBAN_BEFORE = re.compile(r"\b[A-Z]{2}\d\d(?: [A-Z0-9]{4})? \Z")
_ID_FIELD = re.compile(r"""(?:id|Id)s?\\?["']? ?[:=] ?\[?\\?["']?\Z""")
_OF_A_PERSON = re.compile(
    r"(?i)(?:tax\w*|person\w*|gov\w*|federal|state|legal|social|my)[ _-]?ids?\W{1,8}\Z"
)
_GROUP = re.compile(r"\d+")

_ISSUERS = re.compile(
    r"4\d{15}"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    r"|3[47]\d{13}"  # American Express
    r"|62\d{14,17}"  # UnionPay
    r"|(?:6011|64[4-9]\d|65\d\d|352[89]|35[3-8]\d|220[0-4])\d{12}"  # Discover, JCB, Mir
)
_RARE_ISSUERS = re.compile(r"3(?:0[0-5]|[689]\d)\d{11}|4\d{18}")  # Diners Club, long Visa

# Province and date of birth. The registry of counties is left out: it changes every year.
_RESIDENT = re.compile(
    r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])\d{4}"
    r"(?:19\d\d|20[0-4]\d)(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\d{3}[\dX]"
)
_MISTYPED_OR_OLD_RESIDENT = re.compile(r"\d{17}[\dX]|\d{15}")
_DISTINCTIVE_FORMS: list[tuple[re.Pattern[str], Callable[[str], bool]]] = [
    (re.compile(r"\d{3}-\d\d-\d{4}"), ssn.is_valid),
    (re.compile(r"\d{3}\.\d{3}\.\d{3}-\d\d"), cpf.is_valid),
]
_LABELLED: dict[Meaning, Callable[[str], bool]] = {
    "ssn": lambda digits: len(digits) == 9,  # It has no checksum; the label is the evidence.
    "sin": sin.is_valid,
    "cpf": cpf.is_valid,
    "aadhaar": aadhaar.is_valid,
    "dni": dni.is_valid,
    "bsn": bsn.is_valid,
    "pesel": pesel.is_valid,
}


def find_numbers(text: str) -> Iterator[SensitiveSpan]:
    labels = Labels(text)
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        meaning = labels.of(start, end)
        if meaning == "ordinary":
            continue
        if meaning in ("unknown", "id") and (
            _JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, end)
        ):
            continue  # An amount, or part of something longer such as a UUID.
        if _is_national_id(match[0], meaning, meaning == "id" and _is_a_records_id(text, start)):
            yield SensitiveSpan(start, end, "national_id", "[national id]")
        elif end - start >= 13 and not _IBAN_BEFORE.search(text, max(0, start - 10), start):
            yield from _cards(match, meaning)


def _is_a_records_id(text: str, start: int) -> bool:
    """Whether it is the value of a field such as `id`. In "my ID is", the id is a person's."""
    before = text[max(start - REACH, 0) : start]
    return bool(_ID_FIELD.search(before)) and not _OF_A_PERSON.search(before)


def _is_national_id(written: str, meaning: Meaning, of_a_record: bool) -> bool:
    digits = written.replace(" ", "").replace("-", "").replace(".", "").upper()
    if _RESIDENT.fullmatch(digits) and ric.calc_check_digit(digits) == digits[-1]:
        return True
    if meaning == "national_id":
        return bool(_MISTYPED_OR_OLD_RESIDENT.fullmatch(digits)) or any(
            is_valid(digits) for is_valid in _LABELLED.values()
        )
    if meaning in _LABELLED and _LABELLED[meaning](digits):
        return True
    return not of_a_record and any(
        form.fullmatch(written) and is_valid(written) for form, is_valid in _DISTINCTIVE_FORMS
    )


def _cards(match: re.Match[str], meaning: Meaning) -> Iterator[SensitiveSpan]:
    """The cards that a run of digit groups begins with. An expiry date or a CVV may follow."""
    if not match[0][-1].isdigit():
        return
    groups = list(_GROUP.finditer(match.string, *match.span()))
    grouped = len(groups) > 1
    if meaning == "id" and not grouped:
        return
    first = 1 if len(groups) > 4 and groups[0][0].startswith(("19", "20")) else 0  # a year
    while first < len(groups):
        beginnings = list(accumulate(group[0] for group in groups[first : first + 5]))
        cards = [digits for digits in beginnings if _is_card(digits, meaning, grouped)]
        if not cards:
            return
        # Three digits after sixteen are a CVV, except at UnionPay, where nineteen are common.
        card = cards[-1] if cards[0].startswith("62") else min(cards, key=lambda c: len(c) != 16)
        last = first + beginnings.index(card)
        yield SensitiveSpan(groups[first].start(), groups[last].end(), "card", _placeholder(card))
        first = last + 1


def _placeholder(card: str) -> str:
    return f"[card ending {card[-4:]}]"


def _is_card(digits: str, meaning: Meaning, grouped: bool) -> bool:
    if not 13 <= len(digits) <= 19:
        return False
    plausible = (
        meaning == "card"
        or _ISSUERS.fullmatch(digits)
        or (grouped and _RARE_ISSUERS.fullmatch(digits))
    )
    return bool(plausible and luhn.is_valid(digits))
