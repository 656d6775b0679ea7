"""Authenticates the console's requests, and checks them for cross-site request forgery."""

import hmac
import json
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request

from stepwell.console import sessions
from stepwell.console.host_app import HostApp
from stepwell.console.jwts import Verifier
from stepwell.console.prefix import route_of
from stepwell.console.problems import Problem, forbidden, signed_out
from stepwell.console.settings import Settings
from stepwell.loop.rules import reviews
from stepwell.schemas.base import explain, loads
from stepwell.schemas.request import User
from stepwell.schemas.reviews import Audience, PendingReview, Rule

ACT_FOR = "Stepwell-Act-For"
CSRF_HEADER = "X-CSRF-Token"
CSRF_FIELD = "csrf"


@dataclass(frozen=True)
class Person:
    """The authenticated caller of a request."""

    user: User
    reviewer_role: str
    is_auditor: bool = False
    is_service: bool = False
    """The token is a service's. `user` is whom it acts for, if it named someone."""
    by_bearer: bool = False
    has_session: bool = False
    """Signed in by a link, and so able to sign out."""
    csrf: str = field(default="", repr=False)
    """What a form must send back in its `csrf` field."""
    is_acted_for: bool = False
    """A service has named this person, and has only their rights."""
    is_operator: bool = False

    @property
    def id(self) -> str:
        return self.user.id

    @property
    def roles(self) -> list[str]:
        return self.user.roles

    @property
    def tenant(self) -> str | None:
        return self.user.tenant

    def is_user(self, user_id: str | None, tenant: str | None) -> bool:
        """Whether this person is that user. The same id in another tenant, or in none, is not."""
        return (self.tenant, self.id) == (tenant, user_id)

    def reaches(self, tenant: str | None) -> bool:
        """Whether this person's roles count in that tenant. With no tenant, they count in all."""
        return self.tenant in (None, tenant)

    def barred(
        self, review: PendingReview | Audience, user_id: str, tenant: str | None
    ) -> str | None:
        """Why this person may not decide a review of that user's run, if they may not."""
        if not self.reaches(tenant):
            return "this review is not in your tenant"
        if self.is_user(user_id, tenant):
            return reviews.why_barred(review, self.user, user_id)
        if self.id == user_id:  # The rules compare ids, and would take one for the other.
            return "you have the id of the run's own user, but not their tenant"
        rules = [self._with_default_role(rule) for rule in review.rules]
        return reviews.why_barred(review.model_copy(update={"rules": rules}), self.user, user_id)

    def _with_default_role(self, rule: Rule) -> Rule:
        """Customers sign in too, so a rule that names nobody is not open to all who can."""
        if rule.roles or rule.reviewers:
            return rule
        return rule.model_copy(update={"roles": [self.reviewer_role]})


async def current_person(request: Request) -> Person:
    person = getattr(request.state, "person", None)
    if not isinstance(person, Person):
        raise signed_out()
    return person


CurrentPerson = Annotated[Person, Depends(current_person)]


class Access:
    """Identifies a request's caller by a bearer token, a proxy's header or a session cookie.

    With a host app, only that app says who the caller is.
    """

    def __init__(self, settings: Settings, host: HostApp | None = None) -> None:
        self.host = host
        self._settings, self._verifier = settings, Verifier(settings)
        self._secret = sessions.secret(settings)
        self.links, self.sessions = sessions.links(settings), sessions.sessions(settings)
        self.secure = settings.address.startswith("https:")
        self.cookie = "__Host-stepwell" if self.secure else f"stepwell-{settings.port}"
        """Browsers share cookies between ports, so two local consoles need two names."""

    async def identify(self, request: Request) -> Person:
        """The first credential that is present decides. A bad one never falls back on the next."""
        settings, session = self._settings, ""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        by_bearer = scheme.lower() == "bearer"
        user: User | None
        if self.host:
            user = await self.host.user(request)
        elif by_bearer:
            user = await self._verifier.user(bearer.strip())
        elif settings.proxy_header and (token := request.headers.get(settings.proxy_header)):
            user = await self._verifier.user(token.removeprefix("Bearer "))
        else:
            session = request.cookies.get(self.cookie, "")
            user = self.sessions.holder(session) if session else None
        if user is None:
            raise signed_out()
        is_service = settings.service_role in user.roles
        is_auditor = settings.auditor_role in user.roles
        signed = [user.id, session, *([user.tenant] if user.tenant else [])]
        csrf = hmac.new(self._secret, json.dumps(signed).encode(), "sha256").hexdigest()
        if ACT_FOR in request.headers:
            if not is_service:
                raise forbidden(f"Acting for another user takes the role {settings.service_role}.")
            user, is_auditor = _acted_for(request.headers[ACT_FOR], user.tenant), False
        return Person(
            user,
            settings.reviewer_role,
            is_auditor,
            is_service,
            by_bearer,
            bool(session),
            csrf,
            is_acted_for=ACT_FOR in request.headers,
            is_operator=settings.operator_role in user.roles and ACT_FOR not in request.headers,
        )

    def check_csrf(self, request: Request, person: Person, body: bytes) -> None:
        """Refuse a request from another site, or one without its CSRF token.

        A proxy may add a bearer token to whatever a browser sends, so the origin always counts.
        """
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        own = [f"{scheme}://{request.headers.get('host')}" for scheme in ("http", "https")]
        if site not in ("same-origin", "none") and (
            site or origin not in (None, self._settings.address, *own)
        ):
            raise Problem(403, "csrf", "This request came from another site.")
        # A host app's callers may use any kind of credential, and have no page to take a token from.
        if person.by_bearer or (self.host and route_of(request).startswith("/api/")):
            return
        given = request.headers.get(CSRF_HEADER)
        if given is None:
            given = dict(parse_qsl(body.decode("latin-1"))).get(CSRF_FIELD, "")
        if not hmac.compare_digest(given.encode(), person.csrf.encode()):
            raise Problem(403, "csrf", "This form is out of date. Reload the page, and try again.")


def _acted_for(header: str, tenant: str | None) -> User:
    """Whom a service acts for. If the service has a tenant, so has this user."""
    try:
        user = User.model_validate(loads(header.encode("latin-1")))
    except ValueError as error:
        raise ValueError(f'{ACT_FOR} takes a user, as {{"id": "u1"}}: {explain(error)}') from None
    if tenant is None:
        return user
    if user.tenant not in (None, tenant):
        raise forbidden("A service with a tenant may act only for that tenant's users.")
    return user.model_copy(update={"tenant": tenant})
