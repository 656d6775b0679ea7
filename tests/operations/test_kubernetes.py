"""The manifests, held against Kubernetes' schemas and against Stepwell. No cluster is run."""

import asyncio
import copy
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path

import httpx2
import kubernetes_validate
import pytest
import yaml

from stepwell.console import server
from stepwell.console.settings import Settings, variable
from stepwell.worker import health
from stepwell.worker.local_server import free_port
from tests.helpers import eventually
from tests.operations.shutdown import longest_worker_shutdown, parsed

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/kubernetes"
VERSIONS = ("1.30", "1.37")
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")

KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
OBJECTS = {
    (each["kind"], each["metadata"]["name"].removeprefix("stepwell-")): each
    for name in KUSTOMIZATION["resources"]
    for each in yaml.safe_load_all((FOLDER / name).read_text())
}
PODS = {name: o["spec"]["template"] for (_, name), o in OBJECTS.items() if "template" in o["spec"]}
CONTAINERS = {name: pod["spec"]["containers"][0] for name, pod in PODS.items()}
CONFIG_MAPS = {
    each["name"]: dict(line.split("=", 1) for line in each["literals"])
    for each in KUSTOMIZATION["configMapGenerator"]
}


def secrets_in_the_manual():
    manual = (ROOT / "docs/reference/deployment.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^kubectl create secret generic (\S+)(.*)", manual, re.MULTILINE)
    return {name: re.findall(r"--from-literal=(\w+)=", rest) for name, rest in commands}


def environment(container, values):
    """As the kubelet makes it. `values` fills the manual's secrets, and overrides the maps."""
    secrets = {n: {key: values[key] for key in keys} for n, keys in secrets_in_the_manual().items()}
    found = {}
    for source in container["envFrom"]:
        [(kind, reference)] = source.items()
        found |= {"configMapRef": CONFIG_MAPS, "secretRef": secrets}[kind][reference["name"]]
    for each in container["env"]:
        secret = each.get("valueFrom", {}).get("secretKeyRef")
        found[each["name"]] = secrets[secret["name"]][secret["key"]] if secret else each["value"]
    return {name: values.get(name, value) for name, value in found.items()}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_object_fits_the_strict_schemas(version):
    files = {path.name for path in FOLDER.iterdir()}
    assert files == {"kustomization.yaml", *KUSTOMIZATION["resources"]}
    for each in OBJECTS.values():
        assert kubernetes_validate.validate(each, version, strict=True) == version


@pytest.mark.parametrize("mistake", [{"readynessProbe": {}}, {"ports": [{"containerPort": "x"}]}])
def test_the_schemas_refuse_a_mistake(mistake):
    broken = copy.deepcopy(OBJECTS["Deployment", "worker"])
    broken["spec"]["template"]["spec"]["containers"][0] |= mistake
    with pytest.raises(kubernetes_validate.ValidationError) as refused:
        kubernetes_validate.validate(broken, VERSIONS[-1], strict=True)
    assert "containers" in refused.value.path


def selected(labels):
    return [name for name, p in PODS.items() if labels.items() <= p["metadata"]["labels"].items()]


@pytest.mark.parametrize(("name", "prefix"), [("worker", "health_"), ("console", "")])
def test_a_deployment_is_probed_where_it_listens_and_keeps_a_pod_up(name, prefix):
    container, deployment = CONTAINERS[name], OBJECTS["Deployment", name]["spec"]
    options, [port] = parsed(container["args"]), container["ports"]
    assert options[f"{prefix}host"] == "0.0.0.0"
    assert options[f"{prefix}port"] == port["containerPort"]
    assert {container[probe]["httpGet"]["port"] for probe in PROBES} == {port["name"]}
    assert container["readinessProbe"]["timeoutSeconds"] > health.TIMEOUT_SECONDS
    budget = OBJECTS["PodDisruptionBudget", name]["spec"]
    assert 0 < budget["maxUnavailable"] < deployment["replicas"]
    for each in (deployment, budget):
        assert selected(each["selector"]["matchLabels"]) == [name]


def test_the_service_leads_to_the_console_and_does_not_change_its_settings():
    service = OBJECTS["Service", "console"]["spec"]
    assert selected(service["selector"]) == ["console"]
    assert service["ports"][0]["targetPort"] == CONTAINERS["console"]["ports"][0]["name"]
    assert [pod["spec"]["enableServiceLinks"] for pod in PODS.values()] == [False] * 3


def test_a_pod_is_given_time_to_drain():
    grace = {name: pod["spec"].get("terminationGracePeriodSeconds") for name, pod in PODS.items()}
    assert grace["worker"] > longest_worker_shutdown(CONTAINERS["worker"]["args"])
    pause = CONTAINERS["console"]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert grace["console"] > pause + server.DRAIN_SECONDS


@pytest.mark.parametrize("arguments", [["db", "upgrades"], ["worker", "a:b", "--healthport=1"]])
def test_a_command_or_flag_that_does_not_exist_is_refused(arguments):
    with pytest.raises(Exception, match=r"upgrades|healthport"):
        parsed(arguments)


def test_every_variable_is_one_that_stepwell_reads():
    source = "".join(path.read_text() for path in ROOT.glob("stepwell/**/*.py"))
    known = set(re.findall(r'"([A-Z]+_[A-Z_]+)"', source))
    known |= {variable(each.name) for each in fields(Settings)}
    known |= {"TEMPORAL_ADDRESS", "TEMPORAL_NAMESPACE"}  # Temporal's SDK reads these.
    values = {key: "" for keys in secrets_in_the_manual().values() for key in keys}
    for container in CONTAINERS.values():
        assert environment(container, values).keys() - known == set()
        assert container["image"] == KUSTOMIZATION["images"][0]["name"]


class Pod:
    """A container's command as a process, on loopback and a free port."""

    def __init__(self, name, values, folder, stack):
        self._container, self._port, self._log = CONTAINERS[name], free_port(), folder / name
        arguments = " ".join(self._container["args"]).replace("0.0.0.0", "127.0.0.1")
        for port in self._container.get("ports", ()):
            arguments = arguments.replace(str(port["containerPort"]), str(self._port))
        log = stack.enter_context(self._log.open("w"))
        self.process = subprocess.Popen(
            [sys.executable, "-m", "stepwell", *arguments.split()],
            env=environment(self._container, values) | {"PYTHONPATH": str(ROOT)},
            cwd=folder,
            stdout=log,
            stderr=log,
        )
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)

    async def passes_its_probes(self):
        assert self.process.poll() is None, self._log.read_text()
        await asyncio.sleep(0.3)
        paths = [self._container[probe]["httpGet"]["path"] for probe in PROBES]
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
            try:
                answers = [await http.get(f"http://127.0.0.1:{self._port}{path}") for path in paths]
            except httpx2.ConnectError:
                return False
        codes = {answer.status_code for answer in answers}
        assert codes <= {200, 503}, "A probe's path does not exist, or needs a sign-in."
        return codes == {200}

    async def succeeds(self):
        assert await asyncio.to_thread(self.process.wait) == 0, self._log.read_text()


@pytest.mark.timeout(300)
async def test_the_commands_start_pass_their_probes_and_stop(temporal_server, postgres, tmp_path):
    values = {
        "TEMPORAL_ADDRESS": temporal_server.address,
        "STEPWELL_TASK_QUEUE": f"kubernetes-{free_port()}",
        "STEPWELL_DATABASE_URL": postgres.new_database(),
        "STEPWELL_HOME": str(tmp_path / "home"),
        "STEPWELL_ENCRYPTION_KEYS": "A" * 43 + "=",
        "STEPWELL_CONSOLE_SECRET": "s" * 32,
        "STEPWELL_CONSOLE_JWKS_URL": f"http://127.0.0.1:{free_port()}/jwks.json",
        "OPENAI_API_KEY": "never-used",
    }
    with ExitStack() as stack:
        await Pod("migrate", values, tmp_path, stack).succeeds()
        pods = [Pod(name, values, tmp_path, stack) for name in ("worker", "console")]
        for pod in pods:
            await eventually(pod.passes_its_probes, 150)
        for pod in pods:
            pod.process.terminate()
        for pod in pods:
            await pod.succeeds()
