"""Finds digits that state no fact: the numbers of lists and steps, and idioms such as 24/7."""

import re
from collections.abc import Iterator

CIRCLED = re.compile(r"[①-⒛❶-➓]|\d\ufe0f?\u20e3")
"""These must go before the text is normalized, which makes plain digits of them."""

_MARKER = re.compile(r"^(?:[^\S\n]|[#*>_-])*+(\d{1,2})(?:[.)](?!\d)|、)", re.MULTILINE)
_COUNTED = re.compile(
    r"(?=\S)(?!\d{3})(?:(?:(?<![a-z])(?:step|option|part|point|item|tip|question|method|choice|schritt|punkt|teil"
    r"|möglichkeit|[ée]tape|paso|opci[oó]n|passo|stap)|ステップ|手順|步骤|方案|选项|方法)"
    r" ?#?(\d{1,2})(?!\d|[.,]\d)"
    r"|第 ?(\d{1,2}) ?[步点项条]|[(\[](\d{1,2})[)\]]|(?<![^\s:;,。])(\d{1,2})[)、]"
    r"|(?<=[:;.。] )(\d{1,2})\.(?= )|(?<=[:;。])(?<!\d:)(\d{1,2})\.(?!\d)"
    r"|^\| ?(\d{1,2}) ?\||^[#* ]{0,6}(\d{1,2})(?::| [-–])\*{0,2} "
    r"|(?<![\w.,])(\d)(?:st|nd|rd|th) (?=step|option|item|one))",
    re.IGNORECASE | re.MULTILINE,
)
_IDIOM = re.compile(
    r"(?<![A-Za-z\d/.])(?=[\dbpl下后後])(?:"
    r"24 ?h? ?[/x×-] ?7(?:[/x×]365)?(?!-? ?day)|7 ?[x×*] ?24|24 ?h? ?(?:/|sur) ?24h?"
    r"|7 ?j? ?(?:/|sur) ?7|24 heures sur 24|7 jours sur 7"
    r"|24 (?:hours a day|stunden am tag|horas (?:al|del) día)|las 24 horas(?! [sp])"
    r"|7 (?:days a week|tage (?:die|in der|pro) woche|días (?:a|de) la semana)"
    r"|365 (?:days a year|tage im jahr|días (?:al|del) año)"
    r"|24時間[ ・]?365日|365日[ ・]?24時間|24(?:時間|小时)(?=対応|営業|受付|体制|在线|服务|客服|为您)"
    r"|100(?= ?% ?(?:sure|certain|satisf|happy|safe|secure|sicher|zufrieden|sûr|segur|确定|放心|满意))"
    r"|1(?::|-on-|-to-|对|対)1|2fa|b2[bc]|p2p|[23]d|2-(?:step|factor)"
    r"|last [2-6](?= (?:digits|characters))|letzten [2-6](?= (?:ziffern|stellen))"
    r"|[2-6] (?:derniers chiffres|últimos dígitos)|[下后後][2-6][桁位]"
    r")(?![\dA-Za-z]|[/.,]\d)",
    re.IGNORECASE,
)


def idioms_in(text: str) -> Iterator[tuple[int, int]]:
    return (match.span() for match in _IDIOM.finditer(text))


def list_numbers_in(text: str) -> Iterator[tuple[int, int]]:
    """Within a line, a number counts as one only if the number before it came earlier."""
    highest = 0
    for match in sorted([*_MARKER.finditer(text), *_COUNTED.finditer(text)], key=re.Match.start):
        number = int(match[group := match.lastindex or 0])
        if match.re is _MARKER or number <= highest + 1 or (match[1] and number <= 9):
            highest = max(highest, number)
            yield match.span(group)
