"""No edit is released that was not written."""

import contextlib
import sqlite3

import pytest
from redis import Redis

from tests.proxy.helpers import HELLO, STUCK, post, until
from tests.support.apis import both_forms, each_api
from tests.support.link import Link
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import LOOP, Say, eventually


@pytest.fixture
def lock(tmp_path):
    """Gives a function that takes the store's write lock, from any thread."""
    with contextlib.ExitStack() as stack:

        def take():
            db = sqlite3.connect(tmp_path / "store.db", isolation_level=None, check_same_thread=False)
            stack.enter_context(contextlib.closing(db)).execute("BEGIN IMMEDIATE")

        yield take


@pytest.mark.sampled
@each_api
@both_forms
def test_a_store_that_can_only_be_read_means_a_halt_and_no_retry(start, upstream, lock, api, stream):
    proxy = start()
    upstream.play(Say("Hello."), Say(reasoning=LOOP, truncated=True), Say("Done."))
    api.Agent(proxy.url).turn()
    lock()
    assert api.Agent(proxy.url, stream=stream).turn().info["action"] == "halt"
    assert (len(upstream.asked), proxy.stats()["retries"], proxy.events(1)[0]["outcome"]) == (2, 0, "halted")


@pytest.mark.sampled
@each_api
@both_forms
def test_if_it_fails_during_the_retry_the_call_is_not_released(start, upstream, lock, api, stream):
    def retried(asked):
        if b"Not executed" not in asked.body:
            return STUCK
        lock()
        return Say(calls=[("read_log", {})])

    upstream.play(retried)
    with pytest.raises(Exception, match="the store failed"):
        until(api.Agent(start().url, stream=stream), "block")


@needs_redis
@pytest.mark.parametrize("old_one", ["is a replica", "is gone"])
def test_after_a_failover_edits_go_to_the_new_primary(start, upstream, tmp_path, old_one):
    (tmp_path / "new").mkdir()
    with RedisServer(tmp_path) as old, RedisServer(tmp_path / "new") as new, Link(old.port) as link:
        proxy = start(store=f"redis://127.0.0.1:{link.port}/0", timeouts={"store": 1})
        assert post(proxy).status_code == 200
        link.target = new.port
        with Redis.from_url(old.url) as database:
            link.lose(old.port) if old_one == "is gone" else database.replicaof("127.0.0.1", new.port)

        def resumes():
            upstream.play(Say(reasoning=LOOP), Say("Done."))
            return b'"action":"resume"' in post(proxy, HELLO).content

        eventually(resumes, 10)
        with Redis.from_url(new.url) as database:
            assert database.keys("loopbreak:value:journal*:h:*")
