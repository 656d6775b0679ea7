"""Finds API keys, tokens, private keys and passwords.

Every pattern begins with a literal, which the regex engine finds many times faster than a
boundary. The boundary is checked afterwards, by looking behind.
"""

import re
from collections.abc import Iterator

from stepwell.masking.findings import SensitiveSpan
from stepwell.masking.labels import label_before, meaning_of, secret_named

_FORMATS = [  # (fixed-width prefix, the rest)
    ("sk-", r"[\w-]{20,}+"),  # OpenAI, Anthropic, DeepSeek, Moonshot, DashScope
    ("sk_", r"(?:live|test)_\w{16,}+"),  # Stripe
    ("rk_", r"(?:live|test)_\w{16,}+"),
    ("whsec_", r"[\w+/=]{24,}+"),
    ("A[KS]IA", r"[A-Z0-9]{16}(?![\w+])"),  # AWS
    ("AIza", r"[\w-]{35}(?![\w+-])"),  # Google
    (r"ya29\.", r"[\w.-]{30,}(?<!\.)"),
    ("GOCSPX-", r"[\w-]{24,}+"),
    ("gh[pousr]_", r"[A-Za-z0-9]{36,}+"),  # GitHub
    ("github_pat_", r"\w{40,}+"),
    ("glpat-", r"[\w-]{20,}+"),  # GitLab
    ("xox[abeprs]-", r"[0-9][\w-]{16,}+"),  # Slack
    ("xapp-", r"[0-9][\w-]{16,}+"),
    (r"hooks\.slack\.com/services/", r"[\w/]{30,}+"),
    ("LTAI", r"[A-Za-z0-9]{12,20}(?![\w+/=-])"),  # Alibaba Cloud
    ("AKID", r"[A-Za-z0-9]{32}(?![\w+/=-])"),  # Tencent Cloud
    ("hf_", r"[A-Za-z0-9]{34,}+"),  # Hugging Face
    ("gsk_", r"[A-Za-z0-9]{48,}+"),  # Groq
    ("xai-", r"[A-Za-z0-9]{60,}+"),
    ("npm_", r"[A-Za-z0-9]{36,}+"),
    ("pypi-", r"AgE[\w-]{50,}+"),
    (r"SG\.", r"[\w-]{22}\.[\w-]{43}"),  # SendGrid
    ("shp(?:at|ss|ca)_", r"[0-9a-f]{32}"),  # Shopify
]
# A dash or an underscore before the prefix would make it the middle of a slug or of base64.
_KEY = re.compile(
    "|".join(rf"{prefix}(?<![\w-]{prefix}){rest}" for prefix, rest in _FORMATS), re.ASCII
)
_SLUG = re.compile(r"sk(?:-[a-z0-9]{1,15})++")
_JWT = re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]*+\.[\w-]*+(?:\.[\w-]++){0,2}", re.ASCII)

_PEM_NAME = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PEM = re.compile(
    rf"-----BEGIN {_PEM_NAME}"
    r"(?:\s*+(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.()-]{1,100}+){0,4}"
    rf"(?:[\w+/=\s\\]*+-----END {_PEM_NAME}|(?:\s*+[A-Za-z0-9+/=]{{16,}}+)++)",
    re.ASCII,
)
_URL_PASSWORD = re.compile(r"""://[^\s:/?#"'\\\[]{0,128}+:([^\s/?#"\\\[]{1,256})@(?=[\w\[])""")
_AUTHORIZATION = [
    re.compile(r"bearer(?<!\wbearer) ++(?=[\w.~+/-]{16})([\w~+/-]++(?:\.[\w~+/-]++)*+=*+)", re.A),
    re.compile(r"""authorization[\\"' :=]{1,12}+(?:basic|token) ++([\w+/-]{8,}+=*+)""", re.A),
]

_ASSIGNMENT = re.compile(
    r"""s?(?:(?P<closed>\\?["'])\]?|\*\*)?[ \t]{0,8}+"""
    r"""(?P<sign>=>|[:=：](?!=)|(?<= )is\b:?|[是为][:：]?)"""
    r"""(?:\*\*(?= ))?[ \t]{0,8}+"""
    r"""(?(closed)|(?!\\?"\s{0,80}[,:}\]]))(?:"""  # In "Enter password:", the quote ends a string.
    r'''"(?P<double>(?:[^"\\]|\\.){0,8192}+)"'''
    r'''|\\"(?P<escaped>[^"\\]{0,8192}+)\\"'''
    r"""|'(?P<single>[^'"\n]{0,8192}+)'|`(?P<ticked>[^`"\n]{0,8192}+)`"""
    r"""|(?P<bare>[^\x00-\x20"'`\\,;&<>{}\[\]\x7f-\U0010ffff]++))"""
)
_LABEL_ENDS = [
    re.compile(rf"{ending}(?=s?[\\\"'\]* \t]{{0,10}}+(?:[:=：是为]|is\b))")
    for ending in ("key", "token", "secret", "p(?:assw(?:or)?d|assphrase|wd)", "密[码钥]", "秘钥",
                   "口令", "令牌")
]  # fmt: skip
_PLACEHOLDER = re.compile(
    r"\[[a-z ]+(?: \d{4})?\]|<[^<>]*>|\$\{[^}]*\}|\$[A-Z_]+|\{\{[^}]*\}\}|[*x•.]+"
    r"|(?i:null|none|true|false|undefined|redacted|required|string)"
)
_CALL = re.compile(r"[A-Za-z_.]+\([\w.]*\)?")
_LINK = re.compile(r"(?i)https?://[^@/]{1,300}+(?!@)")
_AN_ACTION = re.compile(
    r"(?i)(?:reset|change|forgot|update|recover|verify|confirm|require|has|needs?|check|expire)"
    r"[ds]?[ _-]?(?:your |my |the )?pass\w{0,8}$|(?:重置|修改|找回|忘记)密码$"
)
_STATUS = re.compile(
    r"(?i)(?:(?:not|e?mail|link|code)[ _-])?(?:sent|done|pending|requested|complete[d]?|success(?:ful)?"
    r"|succeeded|failed|expired|enabled|disabled|allowed|denied|needed|optional|available|queued)"
    r"|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]{5,24})?|已?(?:发送|完成|提交)?(?:成功|失败)?"
)
_WORDS_ONLY = re.compile(r"[A-Z]?[a-z_./*:-]*[!?]?|[A-Z_]+")


def placeholder_for(label: str, value: str) -> str | None:
    """What replaces a value that its label calls a credential, if it could be one."""
    named = secret_named(label)
    if named is None or len(value) < (4 if named == "password" else 8):
        return None
    if _PLACEHOLDER.fullmatch(value) or (named == "password" and _is_about_one(label, value)):
        return None
    return "[password]" if named == "password" else "[api key]"


def _is_about_one(label: str, value: str) -> bool:
    """A link to a page, or the status of something that is done with a password."""
    return bool(_LINK.match(value) or (_AN_ACTION.search(label) and _STATUS.fullmatch(value)))


def find_credentials(text: str) -> Iterator[SensitiveSpan]:
    lowered = text.replace("İ", "I").lower()  # The one letter that grows when lowered.
    for match in _PEM.finditer(text):
        yield SensitiveSpan(*match.span(), "api_key", "[private key]")
    for match in _KEY.finditer(text):
        if not _SLUG.fullmatch(match[0]) and not _is_ordinary(text, match):
            yield SensitiveSpan(*match.span(), "api_key", "[api key]")
    for match in _JWT.finditer(text):
        if not _is_ordinary(text, match):
            yield SensitiveSpan(*match.span(), "api_key", "[token]")
    for match in _URL_PASSWORD.finditer(text):
        if not _PLACEHOLDER.fullmatch(match[1]):
            yield SensitiveSpan(*match.span(1), "api_key", "[password]")
    for pattern in _AUTHORIZATION:
        for match in pattern.finditer(lowered):
            if not _WORDS_ONLY.fullmatch(text, *match.span(1)):
                yield SensitiveSpan(*match.span(1), "api_key", "[token]")
    for pattern in _LABEL_ENDS:
        yield from _labelled(text, lowered, pattern)


def _is_ordinary(text: str, match: re.Match[str]) -> bool:
    """Some services hand out page tokens that look like credentials."""
    label = label_before(text, match.start())
    return meaning_of(label) == "ordinary" and label.lower().endswith(("token", "cursor", "key"))


def _labelled(text: str, lowered: str, label_end: re.Pattern[str]) -> Iterator[SensitiveSpan]:
    position = 0
    while anchor := label_end.search(lowered, position):
        position = anchor.end()
        label = label_before(text, position)
        if not secret_named(label) or not (match := _ASSIGNMENT.match(text, position)):
            continue
        group = match.lastgroup or "bare"
        value, start, position = match[group], match.start(group), match.end(group)
        if group == "bare":
            if text.startswith(("[", "{"), position) or _CALL.fullmatch(value):
                continue  # Code, as in "password = env[name]" or "password = ask()".
            value = value.rstrip(".)")
            if match["sign"] != "=" and _WORDS_ONLY.fullmatch(value):
                continue  # Prose, as in "the password is incorrect".
        if placeholder := placeholder_for(label, value):
            yield SensitiveSpan(start, start + len(value), "api_key", placeholder)
