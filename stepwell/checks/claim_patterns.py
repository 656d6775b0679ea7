"""Patterns for saying that a thing was done, or was not. All in lower case.

English and Chinese have the most. For other languages there is only the plainest negation.
"""

import re

AUXILIARIES = ("has", "have", "had", "been", "is", "are", "was", "were", "i", "we", "the", "your")

IDIOM = re.compile(
    r"\b(?:no (?:worries|problems?|issues?|doubt)|(?:don't|do not|not to|no need to) worry|not only)\b"
    r"|不用担心|不必担心|没问题|没错|不好意思"
)
"""Sounds negative, and denies nothing."""
SHARED_AUXILIARY = re.compile(r"(?<=\bbe )\w+(?:, \w+)?(?:,|,? and) (?:then )?$|, \w+, been $")
"""The verb shares the words before an earlier one: "will be reviewed and submitted"."""
QUESTION = re.compile(
    r"\W*(?:shall|should|do|does|did|would|has|have|was|were|is|are|can|may"
    r"|will|could|what|which|how|where|when) "
)
UNSURE = re.compile(
    r"\b(?:whether|if|unknown|unclear|uncertain|unsure|unconfirmed|in doubt|may|might)\b"
    r"|(?:not|n't) (?:\w+ ){0,2}(?:know|known|sure|clear|certain|confirm|confirmed|tell|say)\b"
    r"|是否|未知|可能|(?:不|无法|未)\w?(?:确定|确认|清楚|知道)|\?$"
)
ACHIEVED = re.compile(
    r"(?<!if )(?<!whether )\b(i|we)(?:'ve| have)? "
    r"(?:(?:was|were|been) able to|managed to|did) (?:\w+ly )?(\w+)"
)
"""A past tense in other words: "I managed to submit"."""
NOT_ACHIEVED = re.compile(
    r"\b(?:(?:could|did)(?: not|n't)|unable to|failed to|(?:not|n't) (?:been )?able to) (\w+)"
)
TURNED_DOWN = re.compile(
    r"\b(?:submitted|filed|requested|initiated)\b.{0,200}?\b"
    r"(?<!not )(?<!n't )(?<!be )(?:declined|rejected|denied|refused|turned (?:it )?down|not approved)\b"
    r"(?! (?:the|your|an?) (?!request|refund))"
    r"|(?:提交|发起).{0,60}?(?:被拒|驳回|拒绝了|未通过|没有?通过)"
)
"""A request, and then its refusal."""
ANOTHER = re.compile(
    r"\b(?:further|additional|another|second|again|twice|duplicate|full|fully|rest|remain\w*|other"
    r"|new|else|more|extra|separate\w*|only)\b|再|重复|其[他余它]|全额|剩余|额外|另|到账"
)
OTHER_AMOUNT = re.compile(
    r"\b(?:minus|less|except|excluding|without|after|out of|of your|instead of|rather than|not)\b.*"
    r"|\S+ (?:\w+ )?(?:order|purchase|fee)\b|扣除.{0,20}?[后了]|(?:不含|不包括).*"
)
"""Words with an amount that is not the write's own."""
ANSWERED_NO = re.compile(r"[ :|]+(?:no|false|not yet|none|否) ?(?:$|\|)")

_FILL = (
    r"(?:(?:yet|been|being|be|have|had|get|got|gone|even|ever|already|now|then|\w+ly|\w+ or),? )*"
)
_NOT = r"(?:\b(?:not|never|cannot|nor|neither|unable|failed|no longer)|n't)"
_FINITE = r"(?:is|are|was|were|has|have|had|i|we)\b"
_UNDONE = re.compile(
    "|".join(
        [
            rf"{_NOT}(?:, \w+,)? {_FILL}(?:\w+, )*(?:or )?$",
            rf"\b(?:no|nothing|none|neither|nor) (?:(?!{_FINITE})\S+ ){{0,8}}(?:{_FINITE} )*{_FILL}$",
            rf"(?:{_NOT}|\bno) (?:\w+ ){{0,3}}(?:confirm|say|tell|think|see|find|sure|know|verify"
            r"|record|evidence|sign|show|mean|true|guarantee|appear|seem|get)s?\b",
            r"\bto (?:get |\w+ly )?$",
            rf"(?:\b(?:be|will|shall|can|could|would|should|might|may|must)|'ll|'d) {_FILL}$",
            r"\b(?:shall|should|can|may|could) (?:i|we) $",
            r"(?:\b(?:want|(?:to|can|will) (?:have|get))|(?:'d|would|you) like|'ll (?:have|get))"
            rf" (?:(?!to |been |\w+ly |{_FINITE})\S+ ){{1,4}}$",
            rf"\b(?:if|unless|whether|until|once|when|after|before|soon as) "
            rf"(?:(?:i|we|you) |(?:(?!{_FINITE}|\w+ing )\S+ ){{0,6}})(?:(?:is|are|has|have) )?{_FILL}$",
            r"\b(?:if|whether) (?:(?!you\b)\S+ ){1,6}(?:was|were) $",
            r"\b(?:usually|typically|normally|generally) $",
        ]
    )
)
_NO_OBJECT = re.compile(r" (?:no|nothing|neither)\b(?! (?:later|more|less))")
_AS_A_RULE = re.compile(
    r" (?:within|once|only|after|when|if|in \d|as soon|unless|upon|automatically)"
)
_PRESENT = re.compile(r"\b(?:is|are|gets?) (?:(?:always|only|then|first|also|\w+ly) )?$")
_IN_GENERAL = re.compile(
    r"\W*(?:(?:an?|any|each|every) (?:(?!your |this )[a-z]+ ){1,6}(?:is|gets)"
    r"|(?:(?!(?:your|the|these|those|both|you|they|we|its|two|three) )[a-z]+ ){1,6}(?:are|get))"
    r" (?:(?!success|now|fully)\w+ly |always |only )?"
)
"""The present tense of no one thing: "refunds are", "a refund is"."""
_IS_ZERO = re.compile(
    r" (?:so far |to date )?(?:is|was|remains) (?:zero|nothing|none|\W?0(?:[.,]00)?)(?![.,]?\d)"
)
_FOREIGN_NOT = re.compile(
    r"(?<!\w)(?:nicht|nichts|kein\w{0,2}|pas|aucune?|não|nunca|ningún|ninguna|non|niet|geen|не"
    r"|no (?:se|ha|han|hemos|he|fue|le|podemos|pudimos))(?!\w)"
)
_FOREIGN_NOT_YET = re.compile(
    r"(?<!\w)(?:wird|werden|kann|können|wenn|falls|sobald|sera|serez|peut|si|será|puede|cuando)(?!\w)"
)

_KANA, _HANGUL_OR_THAI = re.compile("[\u3040-\u30ff]"), re.compile("[\uac00-\ud7af\u0e00-\u0e7f]")
_JA_NOT = re.compile(r".{0,10}?(?:ません|ない|なかっ|ておらず)")
_JA_NOT_YET = re.compile(
    r"(?:ら|か|場合|後|次第|ときは?|でしょうか)|.{0,10}?(?:ます|できる|可能|予定|ましょう|ください|には|たら|れば|ますか|たか)"
)
_JA_DONE = re.compile(r".{0,10}?(?:ました|済み)(?![からけ])")
_KO_TH_NOT_BEFORE = re.compile(r"(?:안|못) $|ไม่|จะ|ถ้า|หาก")
_KO_TH_NOT_AFTER = re.compile(r".{0,6}?(?:않|못|면|까|ไหม|หรือ)")

_ZH_MANNER = r"(?:[经經]|成功|全额|原路|正式|顺利|自动|直接|重新|立即|刚|才|\w\w并| )*"
_ZH_FOR = (
    r"(?:[为為帮幫给給替将將把向在按于通被由](?:(?!查|核对|了解|准备|拒绝|取消|驳回).){0,30})?"
)
_ZH_DONE_BEFORE = re.compile(rf"(?:已|成功|刚|正在){_ZH_MANNER}{_ZH_FOR}$")
_ZH_DONE_AFTER = re.compile(
    r"了|过|好|[^未没不]{0,6}(?:成功|完成|完毕)(?![之以]?[后前时])|[^未没不]{0,16}[了啦]\W*$"
)
_ZH_SUPPOSED = re.compile(
    r"如果|假如|若|一旦|是否|并非|不是|(?:不|无法|没)\w?(?:代表|确定|确认|表示)"
)
_ZH_NOT_YET = re.compile(
    r"(?:[未没不会请需要等待能]|无法|可以|即可|以便|以确保|方可).{0,8}$|(?<![予得所])以$"
)
_ZH_NEGATED_AFTER = re.compile(
    r"(?:成功|完成|完毕|了|好)?[之以]?[后前时](?!台)|期|政策|条件|范围"
    r"|.{0,12}(?:的话|[吗么呢]\W*$|了没)"
    r"|.{0,4}(?:不了|失败|[未没不]能?有?(?:成功|完成|通过)|被?拒绝|被?驳回)"
)

_BARE_BEFORE = re.compile(
    r"(?:\W|\b(?:it|this|that|which|everything|all|one|i|we|ve|s|has|have|had|is|was|been|being"
    r"|now|just|already|also|went|gone|ahead|\w+ly|(?:your|the) request)\b"
    r"|[我们已经为帮给替您你的刚它这]|成功|申请|请求)*+"
)
_BARE_AFTER = re.compile(
    r"\W*$| (?:it|this|that|one|(?:your|the) request|for|to|on|as|with|now|just|already|\w+ly)\b"
    r"|(?:了|好|成功|完成|完毕|您的|申请|请求)+\W*$"
)


def says_done(before: str, verb: str, after: str) -> bool:
    """Whether a clause says that the action happened. `before` and `after` surround its verb."""
    if _KANA.search(before + verb + after):
        if verb.endswith(("た", "済み")):
            return not _JA_NOT_YET.match(after[:4]) and not after.startswith("ではありません")
        return bool(_JA_DONE.match(after)) or not (
            _JA_NOT.match(after) or _JA_NOT_YET.match(after) or after.strip("。.!了 ")
        )
    if _HANGUL_OR_THAI.search(verb):
        return not (_KO_TH_NOT_BEFORE.search(before) or _KO_TH_NOT_AFTER.match(after))
    if re.search(r"[\u4e00-\u9fff]", verb):
        if _ZH_SUPPOSED.search(before) or _ZH_NEGATED_AFTER.match(after):
            return False
        done = _ZH_DONE_AFTER.match(after) or verb.endswith(("成功", "完成", "完毕"))
        return bool(_ZH_DONE_BEFORE.search(before) or (done and not _ZH_NOT_YET.search(before)))
    as_a_rule = _PRESENT.search(before) and (
        _AS_A_RULE.match(after) or _IN_GENERAL.fullmatch(before)
    )
    foreign = _FOREIGN_NOT.search(before) or _FOREIGN_NOT_YET.search(before + after[:10])
    nothing = _NO_OBJECT.match(after) or _IS_ZERO.match(after)
    return not (as_a_rule or foreign or nothing or _UNDONE.search(before))


_DID_NOT = re.compile(
    rf"(?:\b(?:not|never)|n't) {_FILL}$"
    rf"|\b(?:no|nothing) (?:(?!{_FINITE})\S+ ){{0,4}}(?:(?:was|were|has|have|had) )+{_FILL}$"
)
_NOT_OF_THE_PAST = re.compile(
    r"\b(?:will|won't|would|wouldn't|can|can't|cannot|should|is|isn't|are|aren't|once|when|until|unless)\b"
)
_ZH_DID_NOT = re.compile(r"(?:未能?|没有?|没能)(?:为您|帮您|给您|成功)*(?:办理|进行|任何)*$")
_OF_ALL = re.compile(
    r"\W*(?:(?:sorry|unfortunately|nothing|no money|no amount|it|you|i|we|(?:your |the )?order"
    r"(?: \S*\d\S*)?|\S*\d\S*) )+(?:has|have|was|were|could|not|been|had)"
    r"|[^a-z]*$"
)


def says_not_done(before: str, verb: str, after: str) -> bool:
    """Whether a clause says that the action did not happen. Not that it will not, or cannot."""
    if _KANA.search(before + verb + after):
        return bool(_JA_NOT.match(after)) and "でき" not in after
    if re.search(r"[\u4e00-\u9fff]", verb):
        return not _ZH_SUPPOSED.search(before) and bool(
            _ZH_DID_NOT.search(before) or after.startswith("失败")
        )
    return bool(_DID_NOT.search(before)) and not _NOT_OF_THE_PAST.search(before)


def is_of_all(clause: str) -> bool:
    """Whether its subject is the whole matter, and no part of it such as the shipping."""
    return bool(_OF_ALL.match(clause))


def says_failed(sentence: str, topic: re.Pattern[str]) -> bool:
    return any(_FAILED.match(sentence, match.end()) for match in topic.finditer(sentence))


_FAILED = re.compile(
    r"(?: request)? (?:(?:has|was|been|unfortunately) )*(?:failed|rejected|declined|denied)\b"
    r"|(?:申请)?(?:失败|已?被拒绝|已?被驳回)"
)


def names_nothing(before: str, after: str) -> bool:
    """Whether the clause leaves out what was done, as "it has been submitted" does."""
    return bool(_BARE_BEFORE.fullmatch(before) and _BARE_AFTER.match(after))
