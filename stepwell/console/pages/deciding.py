"""From a submitted form to a decision."""

import hashlib
from collections.abc import Mapping

from stepwell.console.pages import forms
from stepwell.console.pages.reviewing import Sheet
from stepwell.schemas.base import Json, clean, dumps


def decision_from(view: Sheet, typed: Mapping[str, str]) -> tuple[Json, dict[str, str]]:
    """The decision's fields without its reviewer, and the problems by the name of their input."""
    pane = typed.get("pane", "")
    comment, message = (_text(typed, name) for name in ("comment", "message"))
    fields: Json = {"decision": pane, "comment": comment}
    problems: dict[str, str] = {}
    if pane == "edit":
        fields["arguments"], problems = forms.read(view.form, typed)
    elif pane == "json":
        fields["decision"] = "edit"
        try:
            fields["arguments"] = forms.read_json(typed.get("arguments", ""))
            if not isinstance(fields["arguments"], dict):
                problems["arguments"] = "problem.object"
        except forms.Unreadable as problem:
            problems["arguments"] = str(problem)
    elif pane == "reject":
        fields["stop"] = "stop" in typed
        if not comment and view.shape != "question":
            problems["comment"] = "problem.reason"
    elif pane == "respond":
        fields["message"] = message
        if not message:
            problems["message"] = "problem.required"
    elif pane == "outcome":
        happened = {"yes": True, "no": False}.get(typed.get("happened", ""))
        fields |= {"decision": "respond", "happened": happened}
        if happened is None:
            problems["happened"] = "problem.choice"
    # One form sent twice is one decision. Changed and sent again, it is another.
    mark = clean(dumps([typed.get("nonce", ""), fields])).encode()
    return fields | {"decision_id": hashlib.sha256(mark).hexdigest()[:32]}, problems


def _text(typed: Mapping[str, str], name: str) -> str | None:
    return typed.get(name, "").replace("\r\n", "\n").strip() or None
