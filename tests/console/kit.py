"""A console on a real socket, and the people who call it."""

import json
import time
from contextlib import asynccontextmanager

import httpx2
import jwt
from temporalio import client as temporal_client

from stepwell.client import Client
from stepwell.console import sessions
from stepwell.console.server import serving
from stepwell.console.settings import Settings
from stepwell.testing import call
from tests.helpers import eventually

KEY = "a key for these tests, and for nothing else".ljust(64, ".")
TRUST = {"jwt_key": KEY, "jwt_issuer": "https://issuer.test", "jwt_audience": "stepwell"}
REFUND = call("refund", order_id="A1", amount=30)


def token(user="u1", *roles, key=KEY, algorithm="HS256", kid=None, **changes):
    claims = {"sub": user, "roles": roles, "exp": int(time.time()) + 86_400}
    claims |= {"iss": TRUST["jwt_issuer"], "aud": TRUST["jwt_audience"]} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, key, algorithm, headers={"kid": kid} if kid else None)


def bearer(*who, **options):
    return {"Authorization": f"Bearer {token(*who, **options)}"}


def acting(user, *roles):
    wanted = json.dumps({"id": user, "roles": roles})
    return bearer("gateway", "service") | {"Stepwell-Act-For": wanted}


OWNER, OTHER, AUDITOR = ("u1",), ("u2",), ("a1", "auditor")
SUPPORT, FINANCE, SERVICE = ("r1", "support"), ("f1", "finance"), ("gateway", "service")


class Http(httpx2.AsyncClient):
    settings: Settings

    async def read(self, who, path, **params):
        response = await self.get(f"/api/{path}", params=params, headers=bearer(*who))
        assert response.status_code == 200, response.text
        return response.json()

    async def write(self, who, path, body, **params):
        headers = who if isinstance(who, dict) else bearer(*who)
        return await self.post(f"/api/{path}", params=params, json=body, headers=headers)

    async def start(self, who=OWNER, **fields):
        response = await self.write(who, "runs", {"agent": "a", "input": "Go."} | fields)
        assert response.status_code == 202, response.text
        return response.json()["run_id"]

    async def inbox(self, who, count=1):
        async def filled():
            items = (await self.read(who, "reviews"))["items"]
            return len(items) >= count and [item["review"] for item in items]

        return await eventually(filled)

    async def session(self, user):
        """The header of a browser that has followed a link."""
        response = await self.get(sessions.sign_in_link(self.settings, user))
        self.cookies.clear()
        return {"Cookie": response.headers["set-cookie"].partition(";")[0]}


@asynccontextmanager
async def console(client, **options):
    async with (
        serving(client, Settings(port=0, **TRUST | options)) as settings,
        Http(base_url=f"http://127.0.0.1:{settings.port}", trust_env=False, timeout=90) as http,
    ):
        http.settings = settings
        yield http


@asynccontextmanager
async def idle(server, converter=None, **options):
    """A console with no worker behind it."""
    given = {"data_converter": converter} if converter else {}
    temporal = await temporal_client.Client.connect(server.address, **given)
    async with Client(temporal, task_queue="idle") as client, console(client, **options) as http:
        yield http


def refusal(response):
    error = response.json()["error"]
    assert set(error) == {"code", "message"} and error["message"]
    return response.status_code, error["code"]
