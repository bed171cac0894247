"""The files in deploy/ and docker-compose.yml, checked against the proxy that they configure."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import httpx
import pytest
import trustme
import yaml

from loopbreak import __version__
from loopbreak.settings.load import load_settings
from tests.support.proxy import ProxyProcess, free_port
from tests.support.require import require
from tests.support.shared import ROOT
from tests.support.upstream import Say

MANIFESTS = ("kubernetes.yaml", "kubernetes-deployment.yaml")


def script(name, *arguments, cwd=None, **env):
    command = [sys.executable, ROOT / "deploy" / name, *arguments]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)


def run_agent(proxy, folder):
    env = {"OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": "key", "MODEL": "m"}
    return script("agent/agent.py", "Read the notes.", cwd=folder, **env)


def test_the_example_agent_does_a_task(upstream, proxy, tmp_path):
    (tmp_path / "notes.txt").write_text("Buy milk.")
    upstream.play(Say(calls=[("read", {"path": "notes.txt"}), ("read", {"path": ".."})]), Say("It is milk."))
    done = run_agent(proxy, tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "It is milk."), done.stderr
    results = [message["content"] for message in upstream.asked[-1].json["messages"][2:]]
    assert results == ["Buy milk.", "Error: that is outside the working folder"]


def test_the_example_agent_fails_when_it_is_halted(upstream, proxy, tmp_path):
    upstream.play(Say(calls=[("read", {"path": "missing.txt"})]))
    done = run_agent(proxy, tmp_path)
    assert done.returncode == 1 and "loop_detected" in done.stderr


def test_the_health_check_passes_only_while_the_proxy_listens(proxy):
    assert script("healthcheck.py", LOOPBREAK_PORT=str(proxy.port)).returncode == 0
    down = script("healthcheck.py", LOOPBREAK_PORT=str(free_port()))
    assert (down.returncode, "no answer on port" in down.stderr) == (1, True)


def test_the_health_check_finds_a_tls_listener(start, tmp_path):
    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("loopbreak.example").private_key_and_cert_chain_pem.write_to_path(pem)
    proxy = start(tls_cert=str(pem), tls_key=str(pem))
    assert script("healthcheck.py", LOOPBREAK_PORT=str(proxy.port)).returncode == 0


def manifest(name):
    return yaml.safe_load((ROOT / "deploy" / name).read_text())


def test_the_images_labels_and_tags_say_what_pyproject_says():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    labels = dict(re.findall(r'org\.opencontainers\.image\.(\w+)="(.*)"', (ROOT / "Dockerfile").read_text()))
    keys = {"title": "name", "version": "version", "description": "description", "licenses": "license"}
    assert labels == {label: project[key] for label, key in keys.items()}
    texts = [path.read_text() for path in (*ROOT.glob("deploy/*.yaml"), ROOT / "docs/deploy.md")]
    tags = re.findall(r"loopbreak(?:-agent)?:(\d+\.[\w.]+)", "".join(texts))
    assert {*tags} == {project["version"]} == {__version__}


def test_the_deployment_has_the_jobs_sidecar_and_selects_its_own_pods():
    job, deployment = (manifest(name)["spec"] for name in MANIFESTS)
    assert deployment["selector"]["matchLabels"] == deployment["template"]["metadata"]["labels"]
    pod = deployment["template"]["spec"]
    assert job["template"]["spec"] | {"containers": pod["containers"]} == pod | {"restartPolicy": "Never"}
    assert "restartPolicy" not in pod


@pytest.mark.slow
@pytest.mark.parametrize("name", MANIFESTS)
def test_the_kubernetes_sidecar_starts_and_adds_the_key_from_its_secret(upstream, tmp_path, name):
    pod = manifest(name)["spec"]["template"]["spec"]
    (sidecar,), (agent,) = pod["initContainers"], pod["containers"]
    (mount,) = (each["mountPath"] for each in sidecar["volumeMounts"] if each["name"] == "secrets")
    for key in ("upstream-api-key", "client-token", "admin-token"):
        (tmp_path / key).write_text(f"the-{key}-0123456789")
    env = {each["name"]: each["value"].replace(mount, str(tmp_path)) for each in sidecar["env"]}
    (given,) = (each["valueFrom"]["secretKeyRef"]["key"] for each in agent["env"] if "valueFrom" in each)

    with ProxyProcess(upstream.url, tmp_path, env=env | {"LOOPBREAK_ADMIN_TOKEN": ""}) as proxy:

        def status(method, path, key=None, **request):
            headers = {"authorization": f"Bearer {(tmp_path / key).read_text()}"} if key else {}
            url = proxy.origin + path
            return httpx.request(method, url, headers=headers, trust_env=False, **request).status_code

        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert status("GET", sidecar[probe]["httpGet"]["path"]) == 200
        chat = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
        assert status("POST", "/v1/chat/completions", json=chat) == 401
        assert status("POST", "/v1/chat/completions", given, json=chat) == 200
        assert status("GET", "/loopbreak/api/status", given) == 401
        assert status("GET", "/loopbreak/api/status", "admin-token") == 200
    (asked,) = upstream.asked
    assert asked.headers["authorization"] == "Bearer the-upstream-api-key-0123456789"
    assert pod["terminationGracePeriodSeconds"] > load_settings(environ={}).timeouts.shutdown


def compose_command():
    if shutil.which("docker-compose"):
        return ["docker-compose"]
    plugin = ["docker", "compose"]
    found = (
        shutil.which("docker") and not subprocess.run([*plugin, "version"], capture_output=True).returncode
    )
    require(found, "needs Docker Compose")
    return plugin


def compose_services(*flags):
    done = subprocess.run(
        [*compose_command(), *flags, "config", "--format", "json"],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.slow
def test_compose_runs_the_proxy_beside_the_agent():
    services = compose_services()
    assert set(services) == {"loopbreak", "agent"}
    port = load_settings(environ=services["loopbreak"]["environment"]).port
    assert services["agent"]["environment"]["OPENAI_BASE_URL"] == f"http://loopbreak:{port}/v1"


@pytest.mark.slow
def test_the_replicas_profile_has_the_servers_that_nginx_names():
    services = compose_services("--profile", "replicas")
    config = (ROOT / "deploy/nginx.conf").read_text()
    servers = re.findall(r"server ([\w-]+):(\d+);", config)
    assert len(servers) == 3
    for name, port in servers:
        settings = load_settings(environ=services[name]["environment"])
        assert (settings.port, settings.store) == (int(port), "redis://redis:6379/0")
    assert f"listen {services['nginx']['ports'][0]['target']};" in config
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
