"""Every route, tried by everyone who should not get in, and by someone who should."""

from dataclasses import dataclass, field

from fastapi.routing import iter_route_contexts

from stepwell import User
from stepwell.client import Client
from stepwell.console.app import create_app
from stepwell.console.settings import Settings
from tests.console.kit import (
    AUDITOR,
    FINANCE,
    OTHER,
    OWNER,
    REFUND,
    SERVICE,
    SUPPORT,
    bearer,
    console,
)
from tests.helpers import Shop

WORDS = "the-owners-own-words"
PEOPLE = (OTHER, FINANCE, SERVICE, AUDITOR, SUPPORT, OWNER)
OUTSIDERS = PEOPLE[:3]


@dataclass
class Route:
    method: str
    path: str
    answers: tuple[int | None, ...]
    """For each of PEOPLE. None: it would end the run's wait, so the test does it last."""
    query: str = ""
    body: dict = field(default_factory=dict)
    is_open: bool = False


RUN, REVIEW = "run={run}", "run={run}&id={review}"
ALL, INSIDERS = (200,) * 6, (404, 404, 404, 200, 200, 200)
DECIDERS, AUDITORS = (404, 404, 404, 403, None, 403), (403, 403, 403, 409, 403, 403)
RESUMERS, UNDOERS = (404, 404, 404, 403, 403, 409), (404, 404, 409, 403, 403, 403)
SERVICES = (403, 403, 200, 403, 403, 403)
OF_ALL = (403, 403, 403, 200, 403, 403)
TOGETHER = {"data": {"pane": "approve", "pick": "{review} {run}"}}
ROUTES = [
    Route("GET", "/health", ALL, is_open=True),
    Route("GET", "/sign-in", (401,) * 6, "code=guess", is_open=True),
    Route("GET", "/static", (404,) * 6),
    Route("POST", "/sign-out", (303,) * 6),
    Route("GET", "/api/openapi.json", ALL),
    Route("GET", "/api/runs", ALL),
    Route("GET", "/api/runs", (403, 403, 403, 200, 403, 200), "user=u1"),
    Route(
        "POST",
        "/api/runs",
        (404, 404, 404, 404, 404, 202),
        body={"json": {"agent": "a", "input": "More.", "after": "{run}"}},
    ),
    Route("GET", "/api/conversation", (404, 404, 404, 200, 404, 200), "id={run}"),
    Route("POST", "/api/files", (422,) * 6),
    Route("GET", "/api/file", (404,) * 6, "run={run}&id=file-x"),
    Route("GET", "/api/status", INSIDERS, RUN),
    Route("GET", "/api/result", (404, 404, 404, 409, 409, 409), RUN),
    Route("GET", "/api/trace", INSIDERS, RUN),
    Route("GET", "/api/events", INSIDERS, RUN),
    Route("POST", "/api/message", (404, 404, 404, 403, 403, None), RUN, {"json": {"text": "Hi."}}),
    Route("POST", "/api/cancel", (404, 404, 404, 403, 403, None), RUN),
    Route("POST", "/api/resolve", SERVICES, body={"json": {"ref": "r", "result": 1}}),
    Route("POST", "/api/resume", RESUMERS, RUN),
    Route("POST", "/api/undo", UNDOERS, RUN),
    Route("GET", "/api/reviews", ALL),
    Route("GET", "/api/reviews", (403, 403, 403, 200, 403, 403), "everyone=true"),
    Route("GET", "/api/review", INSIDERS, REVIEW),
    Route("POST", "/api/decide", DECIDERS, REVIEW, {"json": {"decision": "approve"}}),
    Route("POST", "/codec/decode", AUDITORS, body={"json": {"payloads": []}}),
    Route("POST", "/codec/encode", AUDITORS, body={"json": {"payloads": []}}),
    Route("GET", "/", ALL),
    Route("GET", "/runs", ALL),
    Route("GET", "/search", ALL, "q=owners"),
    Route("GET", "/api/search", ALL, "q=owners"),
    Route("GET", "/decided", ALL),
    *(
        Route("GET", path, OF_ALL)
        for path in ("/api/writes", "/writes", "/writes.csv", "/overview")
    ),
    Route("GET", "/conversation", (404, 404, 404, 200, 404, 200), "id={run}"),
    Route("GET", "/reviews", INSIDERS, "pick={review}+{run}"),
    Route("POST", "/reviews", (404, 404, 404, 200, None, 200), body=TOGETHER),
    Route("POST", "/cancel", (404, 404, 404, 403, 403, None), RUN),
    Route("GET", "/run", INSIDERS, "id={run}"),
    Route("POST", "/resume", RESUMERS, RUN),
    Route("POST", "/undo", UNDOERS, RUN),
    Route("GET", "/review", INSIDERS, REVIEW),
    Route("POST", "/review", DECIDERS, REVIEW, {"data": {"pane": "approve"}}),
]


async def attempt(http, route, headers, **ids):
    """The status and the text, with the ids that the caller sent taken out of it."""
    body = {
        kind: {k: v.format(**ids) if isinstance(v, str) else v for k, v in fields.items()}
        for kind, fields in route.body.items()
    }
    url = f"{route.path}?{route.query.format(**ids)}"
    async with http.stream(route.method, url, headers=headers, **body) as response:
        endless = response.headers.get("content-type", "").startswith("text/event-stream")
        text = "" if endless else (await response.aread()).decode()
    http.cookies.clear()
    assert "default-src 'none'" in response.headers["content-security-policy"]
    for sent in ids.values() if route.query else ():
        text = text.replace(sent, "")
    return response.status_code, text


def test_the_table_has_every_route_of_the_app():
    app = create_app(Client(None), Settings())
    routes = iter_route_contexts(app.routes)
    found = {(method, each.path) for each in routes for method in each.methods or ["GET"]}
    assert found == {(route.method, route.path) for route in ROUTES}


async def test_every_route_answers_each_person_as_the_table_says(serve):
    shop, wrong = Shop(), []
    async with serve(shop.agent(), model=[REFUND, "Done."]) as client, console(client) as http:
        run = await http.start(input=WORDS)
        ids = {"run": run, "review": (await http.inbox(SUPPORT))[0]["id"]}
        strangers = [{}, bearer(*AUDITOR, key="x" * 32), bearer(*OWNER, exp=1)]
        strangers.append({"Cookie": f"stepwell-{http.settings.port}=guess"})
        browser = await http.session(User(id="r1", roles=["support", "auditor"]))
        for route in ROUTES:
            cases = [(h, route.answers[0] if route.is_open else 401, True) for h in strangers]
            cases += [
                (bearer(*who), status, who in OUTSIDERS)
                for who, status in zip(PEOPLE, route.answers, strict=True)
            ]
            if route.method == "POST":
                cases.append((browser, 403, False))  # It sends no CSRF token.
            for number, (headers, expected, outside) in enumerate(cases):
                if expected is None:
                    continue
                status, text = await attempt(http, route, headers, **ids)
                if status != expected or (outside and any(s in text for s in (WORDS, run))):
                    wrong.append((route.method, route.path, route.query, number, status))
                if outside and status == 404 and not route.path.startswith("/static"):
                    absent = await attempt(http, route, headers, run="run-0", review="rv-0")
                    assert absent == (status, text), route
        assert wrong == []
        kinds = {event.type for event in (await client.run(run).trace()).events}
        assert not kinds & {"decision_judged", "message_queued", "stopping"}
        assert shop.refunds == []
        (decide,) = (route for route in ROUTES if route.path == "/api/decide")
        assert (await attempt(http, decide, bearer(*SUPPORT), **ids))[0] == 200
        assert (await client.run(run).result()).actions[0].approved_by == ["r1"]
