"""How the runtime's own words are marked in a prompt. Part of the prompt's version.

The mark is plain prose. After one in brackets or tags, a small model begins its reply in the same
style, and then writes its call as text.
"""

import re

MARK = "Note from the runtime:"

_INVISIBLE = r"[\u00ad\u200b-\u200f\u2060\ufeff]{0,8}"
_LOOKS_OURS = re.compile(
    r"[\W_]{0,8}".join(_INVISIBLE.join(word) for word in ("note", "from", "the", "runtime")),
    re.IGNORECASE,
)


def ours(text: str) -> str:
    return f"{MARK}\n{quoted(text)}"


def quoted(text: str) -> str:
    """So that nobody else's text can pass for the runtime's words."""
    if text.isascii() and "runtime" not in text.lower():  # Many times faster than the pattern.
        return text
    return _LOOKS_OURS.sub("(quoted, not the runtime's)", text)
