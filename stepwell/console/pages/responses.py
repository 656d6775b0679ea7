"""Renders templates as responses. Every value is escaped, and its hidden characters are marked."""

from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stepwell.console.pages import forms, hidden_characters, language
from stepwell.console.pages.review_page import shape_of
from stepwell.console.pages.timeline import callback_line, wait_line
from stepwell.console.prefix import link, prefix_of
from stepwell.console.problems import Problem
from stepwell.loop.rules.reviews import approvals_lacking
from stepwell.schemas.base import clip

YEAR_SECONDS = 365 * 86_400


def render(request: Request, page: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    """Render a page. With `live=True`, the page polls for updates."""
    chosen = language.language_of(request)
    here = partial(_here, request)
    html = (
        _templates()
        .get_template(f"{page}.html")
        .render(
            values,
            page=page,
            t=language.translator_of(request),
            person=getattr(request.state, "person", None),
            here=here,
            query=request.query_params,
            link=partial(link, request),
            poll=here(lang=chosen, poll=1) if values.get("live") else None,
        )
    )
    response = HTMLResponse(html.encode(errors="replace"), status)
    if request.query_params.get("lang") == chosen and "poll" not in request.query_params:
        path = prefix_of(request) or "/"
        response.set_cookie(
            language.COOKIE, chosen, YEAR_SECONDS, path=path, httponly=True, samesite="lax"
        )
    return response


def error_page(request: Request, problem: Problem) -> HTMLResponse:
    kind = problem.status if problem.status in (401, 403, 404) else problem.status // 100 * 100
    message = None if problem.code in ("unauthenticated", "not_found") else problem.message
    return render(request, "error", problem.status, kind=kind, message=message)


def _here(request: Request, **changes: object) -> str:
    """This page with another query. A sign-in code is never repeated."""
    changes = dict.fromkeys(("lang", "poll", "code")) | changes
    kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
    return "?" + urlencode([*kept, *(pair for pair in changes.items() if pair[1] is not None)])


def _shown(value: Any) -> Any:
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return hidden_characters.prose(value) if plain else value


def _with_tenant(user_id: str | None, tenant: str | None) -> str | None:
    return f"{user_id} ({tenant})" if user_id and tenant else user_id


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("stepwell.console.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        exact=hidden_characters.exact,
        as_json=hidden_characters.as_json,
        clip=clip,
        number=lambda amount: f"{amount.normalize():,f}",
        with_tenant=_with_tenant,
    )
    templates.globals.update(shape_of=shape_of, absent=forms.ABSENT)
    templates.globals.update(
        approvals_lacking=approvals_lacking, wait_line=wait_line, callback_line=callback_line
    )
    return templates
