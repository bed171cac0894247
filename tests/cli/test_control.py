"""`loopbreak control` against the real proxy."""

import asyncio
import json
import logging
import tomllib

import pytest
import trustme
from click.testing import CliRunner

from loopbreak.cli import main
from loopbreak.settings.load import load_settings
from loopbreak.store.learned_fixes import Fixes
from tests.admin.helpers import SLOW, api, ask, ask_meanwhile, client, stored_events
from tests.events.helpers import Receiver
from tests.store.helpers import opened
from tests.support.proxy import ADMIN_TOKEN, Proxy, free_port
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import LOOP, Say, eventually


def run(*words, status=0, **variables):
    env = {"LOOPBREAK_ADMIN_TOKEN": ADMIN_TOKEN} | {f"LOOPBREAK_{k.upper()}": v for k, v in variables.items()}
    result = CliRunner().invoke(main, ["control", *map(str, words)], env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def control(proxy):
    return lambda *words, **keywords: run(*words, **{"url": proxy.origin} | keywords)


def test_a_made_token_is_shared_lasts_and_is_never_logged(start, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "loopbreak")
    where = {"store": str(tmp_path / "store.db"), "admin_token": None}
    assert "holds no admin token" in run("token", status=1, **where)
    assert not (tmp_path / "store.db").exists()
    first = start(admin_token=None)
    token = run("token", **where).strip()
    for proxy in (first, start(admin_token=None)):
        with client(proxy, token) as operator:
            assert operator.get("/status").status_code == 200
    assert len(token) > 40 and token not in caplog.text
    assert caplog.text.count("loopbreak control token") == 1


def test_saved_settings_outlast_a_restart_and_make_a_settings_file(upstream, tmp_path):
    with Proxy(upstream.url, tmp_path) as proxy:
        run("--url", proxy.url, "set", "mode=watch", "retry.sampling.top_p=0.5", "tools.a.b.class=read")
        run("disable", "tool-loop", "--url", f"127.0.0.1:{proxy.port}")
        run("set", "halt=error", "-c", "c1", url=proxy.origin)
        assert "rules.tool_loop.action" in run("save", url=proxy.origin)
    with Proxy(upstream.url, tmp_path) as proxy:
        status = run("status", url=proxy.origin)
        assert "mode watch" in status and status.count("saved") == 4
        (tmp_path / "saved.toml").write_text(run("toml", url=proxy.origin))
        run("unset", "mode", "tools", "retry", url=proxy.origin)
        run("enable", "tool_loop", url=proxy.origin)
        assert tomllib.loads(run("toml", url=proxy.origin)) == {}
    saved = load_settings(config=tmp_path / "saved.toml", environ={})
    assert (saved.mode, saved.halt, saved.retry.sampling) == ("watch", "auto", {"top_p": 0.5})
    assert (saved.tools, saved.rules["tool_loop"]) == ({"a.b": {"class": "read"}}, {"action": "off"})


def test_changes_are_made_and_listed(control, proxy):
    ask(proxy)
    [known] = api(proxy, "/conversations")["conversations"]
    assert "no conversation has the id 'c1'" in control("reset", "c1", status=1)
    control("pause")
    assert "Paused: all conversations" in control("status")
    control("resume")
    control("reset", known["id"])
    assert json.loads(control("status", "--json"))["paused"] == []
    assert [line.split()[2] for line in control("changes").splitlines()] == [
        "ACTION",
        "pause",
        "resume",
        "reset",
    ]


def test_streams_and_events_reach_the_terminal_as_text(control, proxy, upstream):
    upstream.play(Say(LOOP), Say("Done."), SLOW)
    ask(proxy)
    [event] = stored_events(proxy, 1)
    assert event["id"] in control("events", "-c", event["conversation"])
    assert control("events", "-c", "another") == "No detections.\n"
    assert json.loads(control("export", event["id"]))["text"].startswith(LOOP[:200])
    reply = ask_meanwhile(proxy, model="\x1b]0;title\x07")
    [stream] = eventually(lambda: [each for each in api(proxy, "/streams")["streams"] if each["length"]])
    assert r"\x1b]0;title\x07" in control("streams")
    control("stop", stream["id"])
    assert reply.result(20).finish == "stopped_by_operator"


def test_fixes_are_listed_and_cleared(control, tmp_path):
    async def learn():
        async with opened(tmp_path / "store.db") as store:
            for tenant in ("t1", "t2"):
                await Fixes(store).learn(tenant, "e", f"fix of {tenant}", "error")

    asyncio.run(learn())
    assert "fix of t2" not in control("fixes", "--tenant", "t1")
    assert control("clear-fixes", "--tenant", "t1") == "Fixes forgotten: 1.\n"
    assert "fix of t2" in control("fixes") and "fix of t1" not in control("fixes")


def test_each_failure_names_its_cause(control):
    assert "no admin token" in control("status", admin_token=None, status=1)
    assert "refused the admin token" in control("status", admin_token="wrong ✓", status=1)
    assert "cannot reach" in control("status", url=f"http://127.0.0.1:{free_port()}", status=1)
    for url in ("ftp://127.0.0.1", "127.0.0.1:port", "127.0.0.1:-1"):
        assert "must be a URL" in control("status", url=url, status=1)
    assert "did you mean 'mode'" in control("set", "mdoe=off", status=1)
    assert "must not be empty" in control("pause", "-c", "", status=2)


def test_the_token_passes_no_proxy_and_follows_no_redirect(control, proxy, monkeypatch):
    with Receiver(307) as other:
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert "Paused" in control("pause", url=proxy.origin.replace("//", "//ann:word@")) and not other.asked
        assert "answered 307" in control("pause", url=other.url, status=1)
    assert [asked.path for asked in other.asked] == ["/loopbreak/api/pause"]


def test_tls_with_a_private_ca_and_a_token_file(start, tmp_path):
    authority, pair, ca_file = trustme.CA(), tmp_path / "pair.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    authority.cert_pem.write_to_path(ca_file)
    (tmp_path / "token").write_text(ADMIN_TOKEN + "\r\n", encoding="utf-16")
    url = f"https://127.0.0.1:{start(tls_cert=str(pair), tls_key=str(pair)).port}"
    assert "certificate" in run("status", url=url, status=1)
    files = ("--ca-file", ca_file, "--token-file", tmp_path / "token")
    assert "mode enforce" in run("status", *files, url=url, admin_token="another")


@pytest.mark.parametrize("tls", [False, True])
def test_with_no_address_it_finds_the_proxy_and_token_of_the_settings_here(start, tmp_path, tls):
    pair = tmp_path / "pair.pem"
    trustme.CA().issue_cert("loopbreak.example").private_key_and_cert_chain_pem.write_to_path(pair)
    here = {"admin_token": None, "store": str(tmp_path / "store.db")}
    here |= {"tls_cert": str(pair), "tls_key": str(pair)} if tls else {}
    proxy = start(**here)
    assert "mode enforce" in run("status", port=str(proxy.port), **here)
    assert "no admin token" in run("status", url=proxy.origin, status=1, **here)
    if tls:
        trustme.CA().issue_cert("loopbreak.example").private_key_and_cert_chain_pem.write_to_path(pair)
        assert "CERTIFICATE_VERIFY_FAILED" in run("status", port=str(proxy.port), status=1, **here)


@needs_redis
def test_a_proxy_that_starts_before_redis_makes_its_token_unasked(start, tmp_path, caplog):
    caplog.set_level(logging.INFO, "loopbreak")
    redis = RedisServer(tmp_path)
    proxy = start(store=redis.url, admin_token=None)
    with redis:
        eventually(lambda: "made an admin token" in caplog.text)
        with client(proxy, run("token", store=redis.url, admin_token=None).strip()) as operator:
            assert operator.get("/status").status_code == 200


def test_flags_with_no_subcommand_go_to_serve():
    assert "unknown 'wach'" in CliRunner().invoke(main, ["--mode", "wach"]).output
    assert "Commands:" in CliRunner().invoke(main, ["--help"]).output
    assert CliRunner().invoke(main, ["--version"]).output.startswith("loopbreak, version")
