import asyncio
import base64
import contextlib
import hashlib
import hmac
import json
import logging
import os
import shlex
import ssl
import sys

import psutil
import pytest
import trustme
from standardwebhooks import Webhook

from loopbreak.events import hub
from loopbreak_detectors import ConfigError
from tests.events.helpers import Receiver, call, incident, running
from tests.store.helpers import until


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def python(script, *arguments):
    return shlex.join([sys.executable, "-c", script, *map(str, arguments)])


def failures(running_hub, sink):
    return running_hub.stats.own["sink_errors", sink]


async def test_the_log_is_private_and_can_be_rotated(tmp_path):
    log = tmp_path / "new folder" / "events.jsonl"
    async with running(tmp_path, hook_log=log) as running_hub:
        running_hub.resolved(incident(id="first"))
        await until(lambda: log.exists() and log.read_text())
        old = log.rename(tmp_path / "old.jsonl")
        running_hub.resolved(incident(id="second"))
    assert [json.loads(each.read_text())["id"] for each in (old, log)] == ["first", "second"]
    assert log.stat().st_mode & 0o777 == 0o600


async def test_a_log_that_cannot_be_written_warns_once(tmp_path, caplog):
    os.mkfifo(tmp_path / "unread")
    async with running(tmp_path, hook_log=tmp_path / "unread") as running_hub:
        for _ in range(3):
            running_hub.resolved(incident())
        await until(lambda: failures(running_hub, "log") == 3)
    assert caplog.text.count("the log sink failed") == 1


async def test_the_command_gets_the_event_last_with_no_shell_and_no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPBREAK_ADMIN_TOKEN", "for the operator")
    out, model = tmp_path / "out put", f"$(touch {tmp_path}/ran); '"
    script = "import sys, os, json; json.dump([sys.argv[2:], list(os.environ)], open(sys.argv[1], 'w'))"
    async with running(tmp_path, hook_cmd=python(script, out) + " $HOME") as running_hub:
        running_hub.resolved(incident(of=call(model=model)))
    (word, event), names = json.loads(out.read_text())
    assert (word, json.loads(event)["model"]["id"]) == ("$HOME", model)
    assert "PATH" in names and "LOOPBREAK_ADMIN_TOKEN" not in names
    assert not (tmp_path / "ran").exists()


def alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("timeout", [700, 600_000], ids=["at its timeout", "at shutdown"])
async def test_a_command_that_hangs_is_killed_with_its_children(tmp_path, monkeypatch, timeout):
    monkeypatch.setattr(hub, "CLOSE_SECONDS", 0.1)
    out = tmp_path / "pids"
    command = shlex.join(["sh", "-c", 'sleep 600 & echo $$ $! > "$0"; wait', str(out)])
    async with running(tmp_path, hook_cmd=command, hook_timeout_ms=timeout) as running_hub:
        running_hub.resolved(incident())
        pids = await until(lambda: out.exists() and [int(each) for each in out.read_text().split()])
        if timeout < 1000:
            await until(lambda: failures(running_hub, "command"))
    await until(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize(("command", "cause"), [("./no-such-hook", "No such file"), ("false", "status 1")])
async def test_a_failing_command_is_named(tmp_path, caplog, command, cause):
    async with running(tmp_path, hook_cmd=command) as running_hub:
        running_hub.resolved(incident())
    assert cause in caplog.text


async def test_the_webhook_is_signed(tmp_path, receiver):
    secret = "whsec_" + base64.b64encode(b"plain words").decode()
    async with running(tmp_path, webhook_url=receiver.url + "/hook", webhook_secret=secret) as running_hub:
        running_hub.resolved(incident(id="e1"))
    [asked] = receiver.asked
    signed = b"e1." + asked.headers["webhook-timestamp"].encode() + b"." + asked.body
    expected = base64.b64encode(hmac.new(b"plain words", signed, hashlib.sha256).digest()).decode()
    assert asked.headers["webhook-signature"] == f"v1,{expected}"
    assert (asked.method, asked.headers["webhook-id"], asked.json["event"]) == ("POST", "e1", "tool_loop")


@pytest.mark.parametrize("prefix", ["whsec_", ""])
async def test_the_reference_library_accepts_the_signature(tmp_path, receiver, caplog, prefix):
    secret = base64.b64encode(b"twenty-four random bytes").decode()
    async with running(tmp_path, webhook_url=receiver.url, webhook_secret=prefix + secret) as running_hub:
        running_hub.resolved(incident())
    [asked] = receiver.asked
    assert Webhook(secret).verify(asked.body, dict(asked.headers))
    assert " " not in asked.headers["webhook-signature"] and secret not in caplog.text


@pytest.mark.parametrize(("status", "cause"), [(500, "500"), (307, "307"), (None, "no answer")])
async def test_a_failing_webhook_is_tried_once_and_its_url_not_logged(
    tmp_path, receiver, caplog, status, cause
):
    caplog.set_level(logging.DEBUG)
    receiver.status = status
    async with running(tmp_path, webhook_url=receiver.url + "/T0KEN", hook_timeout_ms=1000) as running_hub:
        running_hub.resolved(incident())
    assert [asked.path for asked in receiver.asked] == ["/v1/T0KEN"]
    assert cause in caplog.text and "T0KEN" not in caplog.text


@pytest.mark.parametrize("exempt", ["", "127.0.0.1"])
async def test_the_webhook_obeys_the_proxy_variables(tmp_path, receiver, monkeypatch, exempt):
    with Receiver() as gateway:
        monkeypatch.setenv("http_proxy", gateway.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", exempt)
        async with running(tmp_path, webhook_url=receiver.url) as running_hub:
            running_hub.resolved(incident())
    paths = [[asked.path for asked in server.asked] for server in (gateway, receiver)]
    assert paths == ([[], ["/v1"]] if exempt else [[receiver.url], []])


@pytest.mark.parametrize("trusted", [True, False])
async def test_the_webhook_checks_its_receivers_certificate(tmp_path, caplog, trusted):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    with Receiver(tls=tls) as receiver:
        async with running(tmp_path, webhook_url=receiver.url, ca_file=tmp_path / "ca.pem") as running_hub:
            running_hub.resolved(incident())
    assert (len(receiver.asked), "cannot reach" in caplog.text) == (trusted, not trusted)


async def test_a_stuck_sink_holds_up_neither_the_others_nor_shutdown(tmp_path, receiver, monkeypatch, caplog):
    monkeypatch.setattr(hub, "CLOSE_SECONDS", 0.2)
    receiver.status = None
    log = tmp_path / "log.jsonl"
    settings = {"webhook_url": receiver.url, "hook_timeout_ms": 600_000, "hook_log": log}
    async with asyncio.timeout(30), running(tmp_path, **settings) as running_hub:
        for _ in range(20):
            running_hub.resolved(incident())
        await until(lambda: log.exists() and log.read_text().count("\n") == 20)
    assert "the webhook sink still had events" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"hook_cmd": "notify 'unclosed"},
        {"webhook_url": "ftp://127.0.0.1/"},
        {"webhook_secret": "whsec_a", "webhook_url": "http://127.0.0.1:1/"},
        {"webhook_secret": "plain words", "webhook_url": "http://127.0.0.1:1/"},
    ],
)
def test_a_wrong_sink_setting_is_named(settings):
    with pytest.raises(ConfigError, match=f"^{next(iter(settings))}: "):
        hub.Hub(hub.Settings(**settings), None)
