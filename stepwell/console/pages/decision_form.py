"""Reads a reviewer's decision from a submitted form."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, replace

from stepwell.client.unsent_decision import UnsentDecision
from stepwell.console.access import Person
from stepwell.console.pages import forms
from stepwell.console.pages.review_page import ReviewPage
from stepwell.loop import ids
from stepwell.schemas.base import clean, dumps

Problems = dict[str, str]
"""Keys of the catalogue, by the name of their input."""


def decision_from(
    view: ReviewPage, typed: Mapping[str, str], person: Person
) -> tuple[UnsentDecision, Problems]:
    """The decision, and any problems with its inputs. Raises ValueError for an unknown form."""
    decision, problems = _read_pane(view, typed)
    decision = replace(decision, comment=_text(typed, "comment"))
    # One form sent twice is one decision. Changed and sent again, it is another.
    mark = clean(dumps([typed.get("nonce", ""), *astuple(decision)])).encode()
    return replace(decision, decision_id=_id(hashlib.sha256(mark).hexdigest(), person)), problems


def _id(digest: str, person: Person) -> str:
    return digest[:24] + ids.digest(digest[:24], person.id, person.tenant, length=8)


def is_sent_by(decision_id: str, person: Person) -> bool:
    """An id is in a URL, and people share those."""
    return decision_id == _id(decision_id, person)


def _read_pane(view: ReviewPage, typed: Mapping[str, str]) -> tuple[UnsentDecision, Problems]:
    match typed.get("pane"):
        case "approve":
            return UnsentDecision("approve"), {}
        case "edit":
            arguments, problems = forms.read(view.form, typed)
            return UnsentDecision("edit", arguments=arguments), problems
        case "json":
            return _json_edit(typed.get("arguments", ""))
        case "reject":
            excused = _text(typed, "comment") or view.shape == "question"
            problems = {} if excused else {"comment": "problem.reason"}
            return UnsentDecision("reject", stop="stop" in typed), problems
        case "respond":
            message = _text(typed, "message")
            problems = {} if message else {"message": "problem.required"}
            return UnsentDecision("respond", message=message), problems
        case "outcome":
            happened = {"yes": True, "no": False}.get(typed.get("happened", ""))
            problems = {"happened": "problem.choice"} if happened is None else {}
            return UnsentDecision("respond", happened=happened), problems
    raise ValueError("This form names no decision. Reload the page, and send it again.")


def _json_edit(text: str) -> tuple[UnsentDecision, Problems]:
    try:
        arguments = forms.read_json(text)
    except forms.InvalidInput as problem:
        return UnsentDecision("edit"), {"arguments": str(problem)}
    if not isinstance(arguments, dict):
        return UnsentDecision("edit"), {"arguments": "problem.object"}
    return UnsentDecision("edit", arguments=arguments), {}


def _text(typed: Mapping[str, str], name: str) -> str | None:
    return typed.get(name, "").replace("\r\n", "\n").strip() or None
