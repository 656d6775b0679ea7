"""The console in somebody else's FastAPI app, under a prefix."""

import asyncio
import html
import re
import socket
from contextlib import asynccontextmanager
from typing import Annotated

import httpx2
import pytest
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.security import APIKeyCookie

from stepwell import User
from stepwell.client import Client
from stepwell.console import sessions
from stepwell.console.app import create_app, mount
from stepwell.console.server import _Server
from stepwell.console.settings import Settings
from tests.console.kit import OWNER, REFUND, TRUST, bearer, refusal
from tests.helpers import CUSTOMER, SUPPORT, Shop, eventually, review_of


class NotLoggedIn(Exception):
    pass


def current_user(
    request: Request,
    name: Annotated[str | None, Depends(APIKeyCookie(name="who", auto_error=False))],
):
    if name is None:
        raise NotLoggedIn
    if name == "banned":
        raise HTTPException(403, "Banned.")
    return request.app.state.people.get(name)


def host_app(client, **options):
    @asynccontextmanager
    async def lifespan(app):
        yield {"stepwell": client}

    app = FastAPI(lifespan=lifespan, **options)
    app.state.people = {"u1": CUSTOMER, "r1": SUPPORT, "odd": "not a User"}
    mount(app, "/agents", client=lambda request: request.state.stepwell, user=current_user)
    app.exception_handler(NotLoggedIn)(lambda *_: RedirectResponse("/login", 303))

    @app.get("/login")
    def login(response: Response, name: str = ""):
        if name:
            response.set_cookie("who", name)

    return app


@asynccontextmanager
async def listening(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = _Server(uvicorn.Config(app, log_config=None, ws="none"))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield address
        finally:
            server.should_exit = True
            await task


@asynccontextmanager
async def calling(app):
    async with (
        listening(app) as url,
        httpx2.AsyncClient(base_url=url, trust_env=False, timeout=90) as http,
    ):
        yield http


@pytest.fixture
async def idle():
    """A client that has a store, and no Temporal."""
    async with Client(None) as client:
        yield client


def who(name, **headers):
    return {"Cookie": f"who={name}", **headers}


def paths_in(page):
    return {
        html.unescape(each) for each in re.findall(r'(?:href|src|action)="(/[^"]*)"', page.text)
    }


@pytest.mark.server
async def test_a_run_is_started_reviewed_and_followed_under_the_prefix(serve):
    async with (
        serve(Shop().agent(), model=[REFUND, "Done."]) as client,
        calling(host_app(client)) as http,
    ):
        body = {"agent": "a", "input": "Go."}
        started = await http.post("/agents/api/runs", json=body, headers=who("u1"))
        run = client.run(started.json()["run_id"])
        address = f"/agents/review?run={run.id}&id={(await review_of(run)).id}"
        seen, todo = {}, {"/agents/", "/agents/nowhere", address}
        while todo:
            path = todo.pop()
            seen[path] = await http.get(path, headers=who("r1"))
            todo |= paths_in(seen[path]) - seen.keys()
        assert seen.pop("/agents/reviews").status_code == 422  # A form, with nothing ticked.
        assert [path for path in seen if seen[path].status_code != 200] == ["/agents/nowhere"]
        assert {"/agents/static/live.js", "/agents/runs", f"/agents/run?id={run.id}"} <= set(seen)

        form = seen[address].text.partition('<form method="post"')[2].partition("</form>")[0]
        fields = dict(re.findall(r'name="(\w+)" value="([^"]*)"', form))
        forged = await http.post(address, data=fields | {"csrf": ""}, headers=who("r1"))
        sent = await http.post(address, data=fields, headers=who("r1"))
        assert (forged.status_code, sent.status_code) == (403, 303)
        assert sent.headers["location"].startswith(f"{address}&decision=")
        events = await http.get(f"/agents/api/events?run={run.id}", headers=who("u1"))
        assert events.text.endswith("event: end\ndata: {}\n\n")
        assert (await run.result()).actions[0].approved_by == ["r1"]


async def test_only_the_host_says_who_is_calling(idle):
    app = host_app(idle)
    async with calling(app) as http:
        assert (await http.get("/agents/")).headers["location"] == "/login"
        assert (await http.get("/agents/api/runs", headers=bearer(*OWNER))).status_code == 303
        banned = await http.post("/agents/api/runs", headers=who("banned"))
        assert (banned.status_code, banned.json()) == (403, {"detail": "Banned."})
        for name, answer in {"nobody": (401, "unauthenticated"), "odd": (500, "internal")}.items():
            assert refusal(await http.get("/agents/api/runs", headers=who(name))) == answer
        link = sessions.sign_in_link(Settings(url=f"{http.base_url}/agents"), SUPPORT)
        assert (await http.get(link)).status_code == 404
        foreign = who("u1", Origin="https://elsewhere.test")
        assert refusal(await http.post("/agents/api/cancel?run=r", headers=foreign)) == (
            403,
            "csrf",
        )
        named = await http.get("/agents/api/runs", headers=who("u1", Host="shop.test"))
        assert named.json()["items"] == []
        app.dependency_overrides[current_user] = lambda: User(id="tester")
        assert "tester" in (await http.get("/agents/")).text


async def test_the_hosts_dependencies_for_all_routes_apply(idle):
    def closed():
        raise HTTPException(503, "Closed.")

    async with calling(host_app(idle, dependencies=[Depends(closed)])) as http:
        assert (await http.get("/agents/", headers=who("r1"))).json() == {"detail": "Closed."}


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
@pytest.mark.parametrize("root", ["", "/shop"])
async def test_links_and_openapi_have_the_whole_prefix(idle, root):
    async with calling(host_app(idle, root_path=root)) as http:
        page = await http.get("/agents/", headers=who("r1"))
        assert page.status_code == 200 and f"{root}/agents/static/console.css" in paths_in(page)
        assert (await http.get("/agents/static/console.css")).status_code == 200
        document = (await http.get("/agents/api/openapi.json", headers=who("r1"))).json()
    assert document["servers"] == [{"url": f"{root}/agents"}]
    assert list(document["components"]["securitySchemes"]) == ["APIKeyCookie"]
    assert document["paths"]["/api/runs"]["post"]["security"] == [{"APIKeyCookie": []}]


async def test_without_the_hosts_login_tokens_and_links_work_under_the_prefix(idle):
    app, settings = FastAPI(), Settings(**TRUST)
    mount(app, "/agents", client=idle, settings=settings)
    async with calling(app) as http:
        assert refusal(await http.get("/agents/api/runs")) == (401, "unauthenticated")
        assert (await http.get("/agents/api/runs", headers=bearer(*OWNER))).status_code == 200
        assert (await http.get("/agents/health")).status_code == 200
        link = sessions.sign_in_link(Settings(url=f"{http.base_url}/agents/"), SUPPORT)
        page = await http.get(link, follow_redirects=True)
        assert page.url.path == "/agents/" and "/agents/sign-out" in paths_in(page)


async def test_behind_a_proxy_that_strips_a_prefix_links_follow_the_url(idle):
    app = create_app(idle, Settings(url="https://shop.test/console", **TRUST))
    async with calling(app) as http:
        assert "/console/runs" in paths_in(await http.get("/", headers=bearer(*OWNER)))
