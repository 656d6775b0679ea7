"""The English and Chinese catalogues, and which of them and which time zone a request gets."""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fastapi import Request

from stepwell.prompts.v2.clock import zone_named

LANGUAGES = ("en", "zh")
COOKIE = "stepwell_language"
ZONE_COOKIE = "stepwell_zone"

_LANGUAGE_RANGE = re.compile(r"\s*([a-z]+)[a-z0-9-]*\s*(?:;\s*q=([01](?:\.[0-9]*)?))?\s*")
_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


@cache
def catalogue(language: str) -> dict[str, str]:
    text = (Path(__file__).parent / "locales" / f"{language}.toml").read_text(encoding="utf-8")
    groups = tomllib.loads(text).items()
    return {f"{group}.{key}": words for group, items in groups for key, words in items.items()}


def language_of(request: Request) -> str:
    for chosen in (request.query_params.get("lang"), request.cookies.get(COOKIE)):
        if chosen in LANGUAGES:
            return str(chosen)
    ranges = map(
        _LANGUAGE_RANGE.fullmatch, request.headers.get("accept-language", "").lower().split(",")
    )
    known = [(item[1], float(item[2] or 1)) for item in ranges if item and item[1] in LANGUAGES]
    return max([item for item in known if item[1]], key=lambda w: w[1], default=("en", 1))[0]


def zone_of(request: Request) -> tzinfo:
    """The browser's, which a script has put in a cookie, and else the person's own, or UTC."""
    person = getattr(request.state, "person", None)
    for name in filter(
        None, [unquote(request.cookies.get(ZONE_COOKIE, "")), person and person.user.timezone]
    ):
        with suppress(ValueError):
            return zone_named(name) or UTC
    return UTC


def translator_of(request: Request) -> "Translator":
    return Translator(language_of(request), zone_of(request))


@cache
def _refusals() -> list[tuple[re.Pattern[str], str]]:
    """The English catalogue has the runtime's own words, so they serve as patterns."""
    return [
        (re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>.+)", re.escape(words)), re.DOTALL), key)
        for key, words in catalogue("en").items()
        if key.startswith("refusal.")
    ]


@dataclass(frozen=True)
class Translator:
    """Looks messages up in one language. It gives plain text, which a template then escapes."""

    language: str
    zone: tzinfo = UTC

    def __call__(self, key: str, /, **values: Any) -> str:
        return catalogue(self.language)[key].format(**values)

    def word(self, group: str, value: str) -> str:
        """For a set of values that later versions add to. One that is not known stays as it is."""
        return catalogue(self.language).get(f"{group}.{value}", value)

    def refusal(self, text: str) -> str:
        """The runtime's words in this language. Any others, such as a policy's, stay as they are."""
        for pattern, key in _refusals() if self.language != "en" else ():
            if len(text) < 5000 and (found := pattern.fullmatch(text)):
                return self(key, **{k: self.refusal(v) for k, v in found.groupdict().items()})
        return text

    def time(self, moment: datetime, pattern: str = "%Y-%m-%d %H:%M %Z") -> str:
        return moment.astimezone(self.zone).strftime(pattern)

    def listed(self, items: list[str], joint: str = "and") -> str:
        return self(f"joint.{joint}").join(items)

    def span(self, seconds: float) -> str:
        for unit, length in _UNITS:
            if seconds >= (length if unit == "minutes" else 2 * length):
                return self(f"time.{unit}", n=int(seconds // length))
        return self("time.seconds", n=round(seconds, 1))

    def relative(self, moment: datetime) -> str:
        ahead = (moment - datetime.now(UTC)).total_seconds()
        if abs(ahead) < 60:
            return self("time.soon" if ahead > 0 else "time.now")
        return self("time.ahead" if ahead > 0 else "time.ago", span=self.span(abs(ahead)))
