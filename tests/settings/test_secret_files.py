"""Secret files are read again when they change."""

import base64
import os
import threading

import pytest
from redis import Redis
from standardwebhooks import Webhook

from loopbreak.settings import secret_files
from loopbreak.settings.load import load_settings
from loopbreak.settings.secret_files import SecretWatcher
from tests.admin.helpers import api, client, stored_events
from tests.events.helpers import Receiver
from tests.proxy.helpers import post
from tests.support.formats.chat import Agent
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import LOOP, Say, eventually


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(secret_files, "POLL_SECONDS", 0.02)


@pytest.fixture
def publish(tmp_path):
    """Writes secrets as Kubernetes does: into a new folder, to which one link is then turned."""

    def publish(**secrets):
        (version := tmp_path / os.urandom(8).hex()).mkdir()
        for name, text in secrets.items():
            (version / name).write_text(text)
            if not (tmp_path / name).is_symlink():
                (tmp_path / name).symlink_to(f"..data/{name}")
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").replace(tmp_path / "..data")
        return {f"{name}_file": str(tmp_path / name) for name in secrets}

    return publish


def settled(watcher):
    watcher.poll()
    watcher.poll()
    return watcher.settings


def texts(secrets):
    return [each.get_secret_value() for each in secrets]


def status(proxy, token):
    return post(proxy, headers={"authorization": f"Bearer {token}"}).status_code


def test_a_running_proxy_takes_new_tokens_and_keys_and_drops_the_old(start, upstream, publish, caplog):
    caplog.set_level("INFO", "loopbreak")
    proxy = start(
        admin_token=None, **publish(client_tokens="token-1", upstream_api_key="key-1", admin_token="admin-1")
    )
    assert (status(proxy, "token-1"), status(proxy, "token-2")) == (200, 401)
    publish(client_tokens="token-2", upstream_api_key="key-2", admin_token="admin-2")
    eventually(lambda: status(proxy, "token-1") == 401)
    eventually(lambda: status(proxy, "token-2") == 200 and "2" in upstream.asked[-1].headers["authorization"])
    assert [upstream.asked[at].headers["authorization"] for at in (0, -1)] == ["Bearer key-1", "Bearer key-2"]
    with client(proxy, "admin-1") as old, client(proxy, "admin-2") as new:
        eventually(lambda: new.get("/status").is_success)
        assert old.get("/status").status_code == 401
    assert "read a new value of" in caplog.text and "key-2" not in caplog.text


def test_events_are_signed_with_the_new_key_and_hide_old_and_new_secrets(start, upstream, publish, caplog):
    caplog.set_level("INFO", "loopbreak")
    old, new = (base64.b64encode(words).decode() for words in (b"the first key", b"the second key"))
    with Receiver() as first, Receiver() as second:
        proxy = start(**publish(webhook_url=first.url, webhook_secret=old, store_password="marmalade"))
        publish(webhook_url=second.url, webhook_secret=new, store_password="gooseberry")
        eventually(lambda: "gooseberry" in proxy.server.hub._secrets and new in proxy.server.hub._secrets)
        upstream.play(Say(LOOP), Say("Done."))
        Agent(proxy.url, "Buy marmalade and gooseberry jam.").turn()
        [asked] = eventually(lambda: second.asked)
    assert Webhook(new).verify(asked.body, dict(asked.headers)) and not first.asked
    kept = str(api(proxy, f"/events/{stored_events(proxy, 1)[0]['id']}"))
    assert "Buy ********* and [redacted] jam." in kept


@needs_redis
def test_a_new_connection_to_redis_has_the_new_password(start, upstream, publish, tmp_path):
    with RedisServer(tmp_path, password="first") as server:
        proxy = start(store=server.url, **publish(store_password="first"))
        publish(store_password="second")
        with Redis(port=server.port, password="first", host="127.0.0.1", protocol=2) as redis:
            redis.config_set("requirepass", "second")
            redis.client_kill_filter(skipme=True)
        upstream.play(lambda asked: Say("Done." if b"[loopbreak]" in asked.body else LOOP))
        eventually(lambda: Agent(proxy.url).turn().info["action"] == "resume")


@pytest.mark.parametrize("bad", [None, b"", b" \n", b"# nobody\n", b"\0\1\2", "hunter2 ✓".encode()])
def test_a_file_of_no_use_changes_nothing_and_holds_up_no_other(tmp_path, caplog, bad):
    (tokens := tmp_path / "tokens").write_text("one")
    (key := tmp_path / "key").write_text("key-1")
    flags = {"client_tokens_file": str(tokens), "upstream_api_key_file": str(key)}
    watcher = SecretWatcher(load_settings(flags, environ={}))
    tokens.unlink() if bad is None else tokens.write_bytes(bad)
    key.write_text("key-two")
    for _ in range(3):
        settings = settled(watcher)
        assert texts([*settings.client_tokens, settings.upstream_api_key]) == ["one", "key-two"]
    assert caplog.text.count("the last good value stays") == 1 and "hunter2" not in caplog.text
    tokens.write_text("two\nthree")
    assert texts(settled(watcher).client_tokens) == ["two", "three"]


def test_a_file_that_is_still_being_written_is_not_taken(tmp_path):
    (file := tmp_path / "token").write_text("the-old-token")
    watcher = SecretWatcher(load_settings({"admin_token_file": str(file)}, environ={}))
    for text in ("t", "the-n", "the-new-long-token"):
        file.write_text(text)
        assert not watcher.poll()
    assert watcher.poll() and texts([watcher.settings.admin_token]) == ["the-new-long-token"]


def test_keys_can_change_tenants_and_nothing_else_changes(tmp_path, publish):
    publish(a="one", b="two")
    toml = '[tenants.team-a]\nmode = "watch"\ntools.ls.class = "read"\n[tenants.b]\nkeys_file = "b"'
    (config := tmp_path / "settings.toml").write_text(f'preset = "pi"\n{toml}')
    environ = {"LOOPBREAK_TENANTS__TEAM_A__KEYS_FILE": str(tmp_path / "a")}
    watcher = SecretWatcher(load_settings(config=config, environ=environ))
    publish(a="two", b="one")
    assert texts(settled(watcher).tenants["team-a"]["keys"]) == ["two"]
    assert watcher.settings == load_settings(config=config, environ=environ)


def test_a_file_that_another_source_beats_stays_beaten(tmp_path):
    (file := tmp_path / "token").write_text("one")
    environ = {"LOOPBREAK_ADMIN_TOKEN_FILE": str(file)}
    watcher = SecretWatcher(load_settings({"admin_token": "mine"}, environ=environ))
    file.write_text("other")
    assert texts([settled(watcher).admin_token]) == ["mine"]


def test_a_pipe_is_read_only_at_start_up(tmp_path, caplog):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["one"], daemon=True).start()
    watcher = SecretWatcher(load_settings({"admin_token_file": str(pipe)}, environ={}))
    assert texts([settled(watcher).admin_token]) == ["one"] and not caplog.text
