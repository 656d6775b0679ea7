"""Checks a tool's own wording for the statement."""

from collections.abc import Mapping, Sequence
from string import Formatter
from typing import get_args

from stepwell.schemas.statement import Language, Wording

MOST_CHARACTERS = 200


def wording_of(
    given: str | Mapping[str, str] | None, arguments: Sequence[str], tool: str
) -> Wording | None:
    if given is None:
        return None
    languages: tuple[Language, ...] = get_args(Language)
    texts = dict.fromkeys(languages, given) if isinstance(given, str) else given
    if not (isinstance(texts, Mapping) and texts and set(texts) <= set(languages)):
        raise ValueError(f'Tool {tool}: statement is text, or a dict with "en", "zh" or both.')
    for text in texts.values():
        if problem := _problem(text, arguments):
            raise ValueError(f"Tool {tool}: its statement {problem}.")
    return {language: texts[language] for language in languages if language in texts}


def _problem(text: object, arguments: Sequence[str]) -> str | None:
    if not (isinstance(text, str) and text.strip() and text.isprintable()):
        return "must be one line of text"
    if len(text) > MOST_CHARACTERS:
        return f"is over {MOST_CHARACTERS} characters long"
    try:
        fields = [parts for _, *parts in Formatter().parse(text) if parts[0] is not None]
    except ValueError:
        return "has a brace that is not closed. Write {{ for a brace"
    if any(name not in arguments or form or conversion for name, form, conversion in fields):
        return f"can have only these in braces, with no format: {', '.join(arguments)}"
    return None
