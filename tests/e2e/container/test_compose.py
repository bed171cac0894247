"""docker-compose.yml as it ships, with both images and a scripted model."""

import json
import re

import psutil
import pytest

from rig.upstream import Upstream
from tests.e2e.container.podman import IS_POSSIBLE, PROGRAMS
from tests.proxy.helpers import HELLO, http
from tests.support.formats.chat import Agent
from tests.support.upstream import LOOP, Raw, Say, eventually

pytestmark = [
    pytest.mark.container,
    pytest.mark.needs(IS_POSSIBLE, f"needs root on Linux, and {', '.join(PROGRAMS)}"),
    pytest.mark.timeout(1200),
]
SIDECAR, NGINX = "http://127.0.0.1:8787", "http://127.0.0.1:8788"
STUCK = Say(calls=[("read", {"path": "missing.txt"})])


def get(url, **headers):
    with http() as client:
        return client.get(url, headers=headers)


def outcomes():
    return {name: count for name, count in get(SIDECAR + "/stats").json()["outcomes"].items() if count}


def test_a_loop_is_mended_and_a_stuck_agent_is_halted(compose, upstream):
    def model(asked):
        """Reads a file that is there, and then answers."""
        if "def run(" in asked.json["messages"][-1]["content"]:
            return Say("It is an agent.")
        return Say(calls=[("read", {"path": "agent.py"})])

    upstream.play(Say(reasoning=LOOP, truncated=True), model)
    compose.up()
    assert compose.exit_code("agent") == 0
    assert compose.logs("agent").splitlines() == ['read {"path": "agent.py"}', "It is an agent."]
    eventually(lambda: outcomes() == {"recovered": 1})

    upstream.play(STUCK)
    compose.up("agent")
    assert compose.exit_code("agent") == 1 and "loop_detected" in compose.logs("agent")
    eventually(lambda: outcomes().get("halted") == 1)
    assert not upstream.problems

    assert "INFO request method=POST path=/v1/chat/completions status=400" in compose.logs("loopbreak")
    assert get(SIDECAR + "/health", host="rebound.example").status_code == 403
    assert compose.exec("loopbreak", "id", "-u") == "10001"
    compose("stop")
    assert compose.exit_code("loopbreak") == 0


def test_the_agent_outlives_a_restart_of_its_sidecar(compose, upstream):
    upstream.play(Raw([], wait=600), Say("Done."))
    compose.up()
    eventually(lambda: upstream.asked, 120)
    agent = psutil.Process(compose.podman.inspect("loopbreak-agent-1")["State"]["Pid"])
    agent.suspend()  # On a busy machine its retries could run out before the proxy is back.
    compose("restart", "--no-deps", "--timeout=0", "loopbreak")
    eventually(lambda: compose.logs("loopbreak").count("listening on") == 2, 120)
    agent.resume()
    assert (compose.exit_code("agent"), compose.logs("agent")) == (0, "Done.")


def test_a_mounted_settings_file_beats_the_defaults_of_compose_and_the_image(compose, upstream, tmp_path):
    lines = 'mode = "watch"\nrequest_log = "json"\nallowed_hosts = ["llm.example"]'
    (tmp_path / "mine.toml").write_text(f'upstream = "{upstream.url}"\n{lines}')
    mine = {
        "volumes": [f"{tmp_path}/mine.toml:/mine.toml:ro"],
        "environment": {"LOOPBREAK_CONFIG": "/mine.toml"},
    }
    (tmp_path / "override.yml").write_text(json.dumps({"services": {"loopbreak": mine}}))
    compose.files.append(tmp_path / "override.yml")
    compose.variables.clear()
    upstream.play(Say(LOOP))
    compose.up("--wait", "loopbreak")
    assert Agent(SIDECAR + "/v1").turn().text == LOOP
    assert get(SIDECAR + "/health", host="llm.example").status_code == 200
    eventually(lambda: '"message":"request"' in compose.logs("loopbreak"))


def test_exported_tokens_arrive_and_spans_leave(compose, upstream):
    with Upstream(Raw([]), host=upstream.host) as collector:
        compose.variables |= {
            "LOOPBREAK_ADMIN_TOKEN": "the-admin-token",
            "LOOPBREAK_CLIENT_TOKENS": "another-token,the-client-token",
            "LOOPBREAK_UPSTREAM_API_KEY": "the-providers-key",
            "OPENAI_API_KEY": "the-client-token",
            "LOOPBREAK_OTEL": "true",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url.removesuffix("/v1"),
        }
        compose.up()
        assert compose.exit_code("agent") == 0
        assert [asked.headers["authorization"] for asked in upstream.asked] == ["Bearer the-providers-key"]
        with http() as client:
            assert client.post(SIDECAR + "/v1/chat/completions", json=HELLO).status_code == 401
        assert get(SIDECAR + "/loopbreak/api/status", authorization="Bearer the-admin-token").is_success
        assert eventually(lambda: collector.asked, 60)[0].path == "/v1/traces"


def test_replicas_behind_nginx_share_a_token_although_one_started_before_redis(compose, upstream):
    compose.up("--no-deps", "replica-1")
    eventually(lambda: "listening on" in compose.logs("replica-1"), 120)
    assert "starting without the store" in compose.logs("replica-1")
    compose.up("redis")
    eventually(lambda: "made an admin token" in compose.logs("replica-1"), 60)
    token = compose.exec("replica-1", "loopbreak", "control", "token")
    assert re.fullmatch(r"lbadmin_\S+", token)

    compose.up("nginx")
    eventually(lambda: "nginx.pid" in compose.exec("nginx", "ls", "/run"))
    for _ in range(3):
        assert get(NGINX + "/loopbreak/api/status", authorization=f"Bearer {token}").is_success
    upstream.play(Say(LOOP), Say("Done."))
    assert Agent(NGINX + "/v1").turn().info["action"] == "resume"
    handshake = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-key": "A" * 22 + "=="}
    assert get(NGINX + "/v1/responses", **handshake).status_code == 426
