"""The Compose file's own commands and settings, run as plain processes. No image is run."""

import asyncio
import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import httpx2
import jwt
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import MessageToDict
from temporalio.api.common.v1 import Payload, Payloads

from stepwell.console.settings import Settings, variable
from stepwell.encryption import Codec, Keys
from stepwell.examples import SCENARIOS
from stepwell.worker.local_server import free_port
from tests.helpers import eventually
from tests.operations.shutdown import longest_worker_shutdown
from tests.postgres import from_conda_forge
from tests.telemetry.collector import Collector

pytestmark = pytest.mark.server

DEPLOY = Path(__file__).parents[2] / "deploy"
SECRETS = {"POSTGRES_PASSWORD": "pw", "STEPWELL_CONSOLE_SECRET": "s" * 32}


def config(**settings):
    """The file as Compose reads it, with these settings in the `.env` beside it."""
    compose = (
        shutil.which("docker-compose") or from_conda_forge("docker-compose") / "docker-compose"
    )
    with tempfile.TemporaryDirectory() as folder:
        file = shutil.copy(DEPLOY / "compose.yaml", folder)
        if settings:
            lines = [f"{name}='{value}'\n" for name, value in settings.items()]
            Path(folder, ".env").write_text((DEPLOY / "env.example").read_text() + "".join(lines))
        command = [compose, "-f", file, "config", "--format=json"]
        return subprocess.run(command, capture_output=True, text=True)


def test_the_file_needs_its_secrets_and_publishes_only_on_loopback():
    assert "see env.example" in config().stderr
    services = json.loads(config(**SECRETS).stdout)["services"]
    published = {
        name: port["host_ip"] for name, s in services.items() for port in s.get("ports", ())
    }
    assert published == dict.fromkeys(("console", "jaeger", "temporal-ui"), "127.0.0.1")
    mounts = [v for s in services.values() for v in s.get("volumes", ()) if v["type"] == "bind"]
    assert [(DEPLOY / Path(mount["source"]).name).is_file() for mount in mounts] == [True] * 3
    assert services["temporal-ui"]["environment"]["TEMPORAL_CODEC_ENDPOINT"] == ""


def test_the_workers_get_the_users_variables_and_the_console_only_its_own():
    own = {"ANTHROPIC_API_KEY": "a", "CRM_TOKEN": "p$ss #1", "STEPWELL_PROVIDER": "anthropic"}
    fixed = ("home", "host", "port")
    consoles = {variable(f.name): f.name for f in fields(Settings) if f.name not in fixed}
    shared = {"STEPWELL_TASK_QUEUE": "ours", "TEMPORAL_ADDRESS": "localhost:7233"}
    shared["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://collector:4318"
    services = json.loads(config(**SECRETS | own | consoles | shared).stdout)["services"]
    worker, console = (services[name]["environment"] for name in ("worker", "console"))
    # `config` prints a Compose file, in which a $ is doubled.
    assert {name: worker[name].replace("$$", "$") for name in own} == own
    assert worker["STEPWELL_CONSOLE_SECRET"] == worker["STEPWELL_CONSOLE_JWT_KEY"] == ""
    assert worker["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] == "http://collector:4318/v1/traces"
    assert consoles.items() <= console.items()
    assert not own.keys() & console.keys()
    for each in (worker, console):
        assert (each["TEMPORAL_ADDRESS"], each["STEPWELL_TASK_QUEUE"]) == ("temporal:7233", "ours")


def test_a_worker_is_given_time_to_drain():
    worker = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["worker"]
    grace = int(worker["stop_grace_period"].removesuffix("s"))
    assert grace > longest_worker_shutdown(worker["command"])


def test_the_image_has_every_extra_and_is_not_root():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    [extras] = re.findall(r"^ARG EXTRAS=(.+)", dockerfile, re.MULTILINE)
    assert set(extras.split(",")) == project["optional-dependencies"].keys() - {"dev", "docs"}
    assert '".[$EXTRAS]"' in dockerfile
    assert "USER 10001" in dockerfile


class Container:
    """A service of the file, with other services' addresses and its own ports swapped for ours."""

    def __init__(self, service, swaps, home):
        self._service, self._swaps, self._home = service, swaps, home
        home.mkdir()
        settings = {name: self.swapped(value) for name, value in service["environment"].items()}
        self._env = {"PATH": os.environ["PATH"], "HOME": str(home)} | settings

    def swapped(self, text):
        theirs = "|".join(rf"\b{re.escape(each)}\b" for each in self._swaps)
        return re.sub(theirs, lambda found: self._swaps[found[0]], text)

    def _python(self, *arguments, **options):
        command = [sys.executable, *map(self.swapped, arguments)]
        return subprocess.Popen(command, env=self._env, cwd=self._home, text=True, **options)

    def up(self, stack):
        log = stack.enter_context((self._home / "log").open("w"))
        self.process = self._python(
            "-m", "stepwell", *self._service["command"], stdout=log, stderr=log
        )
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        return self

    async def exec(self, *arguments):
        process = self._python(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = await asyncio.to_thread(process.communicate)
        return process.returncode, output

    async def healthy(self):
        assert self.process.poll() is None, (self._home / "log").read_text()
        await asyncio.sleep(0.3)
        return (await self.exec(*self._service["healthcheck"]["test"][2:]))[0] == 0


class Issuer:
    """Signs tokens, and serves its key as a JWKS."""

    def __init__(self, stack, folder):
        self._key = ec.generate_private_key(ec.SECP256R1())
        public = jwt.algorithms.ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        (folder / "jwks.json").write_text(json.dumps({"keys": [public | {"kid": "1"}]}))
        server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
        threading.Thread(target=stack.enter_context(server).serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        self.settings = {
            "STEPWELL_CONSOLE_JWKS_URL": f"http://127.0.0.1:{server.server_port}/jwks.json",
            "STEPWELL_CONSOLE_JWT_ISSUER": "tests",
            "STEPWELL_CONSOLE_JWT_AUDIENCE": "stepwell",
        }

    def headers(self, person):
        claims = {"sub": person.id, "roles": person.roles, "iss": "tests", "aud": "stepwell"}
        token = jwt.encode(claims | {"exp": time.time() + 600}, self._key, "ES256", {"kid": "1"})
        return {"authorization": f"Bearer {token}"}


async def refund_through_the_api(link, issuer, scenario):
    async with httpx2.AsyncClient(
        base_url=link.split("/sign-in")[0], trust_env=False, timeout=60
    ) as http:

        async def ask(person, path, body=None, **query):
            options = {"json": body, "params": query, "headers": issuer.headers(person)}
            return (await http.request("POST" if body else "GET", f"/api/{path}", **options)).json()

        async def ended_once_approved():
            for item in (await ask(scenario.reviewer, "reviews"))["items"]:
                review = {"run": item["review"]["run_id"], "id": item["review"]["id"]}
                await ask(scenario.reviewer, "decide", {"decision": "approve"}, **review)
            result = await ask(scenario.user, "result", run=run_id, wait=1)
            return result if "actions" in result else None

        run_id = None
        for words in scenario.turns("approved", "en"):
            start = {"agent": scenario.agent.name, "input": words, "after": run_id}
            run_id = (await ask(scenario.user, "runs", start))["run_id"]
            result = await eventually(ended_once_approved)
    return result


async def decoded_as_the_web_ui_asks(console, link, web_ui, codec):
    """What the browser gets for an encrypted payload, when an auditor has signed in."""
    [port] = web_ui["ports"]
    origin = {"origin": f"http://{port['host_ip']}:{port['published']}"}
    url = console.swapped(web_ui["environment"]["TEMPORAL_CODEC_ENDPOINT"]) + "/decode"
    assert web_ui["environment"]["TEMPORAL_CODEC_INCLUDE_CREDENTIALS"] == "true"
    body = MessageToDict(Payloads(payloads=await codec.encode([Payload(data=b"hidden")])))
    async with httpx2.AsyncClient(trust_env=False, timeout=60, headers=origin) as browser:
        assert (await browser.post(url, json=body)).status_code == 401
        assert (await browser.get(link.strip())).status_code == 303
        answers = [await browser.options(url), await browser.post(url, json=body)]
    for answer in answers:
        assert answer.headers["access-control-allow-origin"] == origin["origin"]
        assert answer.headers["access-control-allow-credentials"] == "true"
    return base64.b64decode(answers[1].json()["payloads"][0]["data"])


@pytest.mark.timeout(300)
async def test_its_commands_take_a_refund_from_the_api_to_one_action(
    temporal_server, postgres, tmp_path
):
    scenario = SCENARIOS["refund"]
    with ExitStack() as stack:
        model, collector = stack.enter_context(scenario.model()), stack.enter_context(Collector())
        settings = SECRETS | {"STEPWELL_MODEL": "scripted", "OPENAI_BASE_URL": model.url}
        settings["STEPWELL_ENCRYPTION_KEYS"] = base64.b64encode(os.urandom(32)).decode()
        issuer = Issuer(stack, tmp_path)
        services = json.loads(config(**settings, **issuer.settings).stdout)["services"]
        swaps = {
            "temporal:7233": temporal_server.address,
            "postgresql://stepwell:pw@postgres:5432/stepwell": postgres.new_database(),
            "http://jaeger:4318": collector.url,
            "0.0.0.0": "127.0.0.1",
        }

        def up(name, replica=0):
            port = str(free_port())
            own = {"8400": port, "8401": port} | swaps
            return Container(services[name], own, tmp_path / f"{name}{replica}").up(stack)

        assert await asyncio.to_thread(up("migrate").process.wait) == 0
        workers = [up("worker", n) for n in range(services["worker"]["deploy"]["replicas"])]
        console = up("console")
        for container in (*workers, console):
            await eventually(container.healthy, 150)
        sign_in = ["console", "link", "--user", "you", "--role", "auditor"]
        _, link = await console.exec("-m", "stepwell", *sign_in)
        result = await refund_through_the_api(link, issuer, scenario)
        web_ui, codec = services["temporal-ui"], Codec(Keys(settings["STEPWELL_ENCRYPTION_KEYS"]))
        assert await decoded_as_the_web_ui_asks(console, link, web_ui, codec) == b"hidden"
        await eventually(lambda: collector.named("execute_tool submit_refund"))
        for container in (*workers, console):
            container.process.terminate()
        codes = [await asyncio.to_thread(each.process.wait) for each in (*workers, console)]
    assert (len(workers), codes) == (2, [0, 0, 0])
    assert (result["status"], [a["tool"] for a in result["actions"]]) == (
        "completed",
        ["submit_refund"],
    )
