"""Budgets under parallel requests, replicas, crashes and a store that is down."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.admin.helpers import api
from tests.budget.helpers import LONG, ask, statuses, work, works
from tests.support.formats import chat
from tests.support.proxy import ProxyProcess
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import Raw, Say, eventually

PARALLEL = 8
PATIENT = {"store": 20}


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=needs_redis)])
def store(request, tmp_path):
    return request.getfixturevalue("redis").url if request.param == "redis" else str(tmp_path / "store.db")


def at_once(proxies, count, **fields):
    with ThreadPoolExecutor(PARALLEL) as pool:
        return list(pool.map(lambda number: ask(proxies[number % len(proxies)], **fields), range(count)))


def test_one_process_never_passes_a_request_limit(upstream, start):
    at_once([start(budget={"requests": 5})], 24)
    assert len(upstream.asked) == 5


def test_parallel_streams_overshoot_by_their_input_and_one_step_each(upstream, start):
    upstream.play(Say(LONG, delta=40, pause=0.001))
    proxy = start(budget={"tokens": 5000})
    at_once([proxy], PARALLEL, stream=True)
    each = len(upstream.asked[0].body) // 4 + 1 + (256 + 40) // 4
    assert 5000 <= sum(proxy.stats()["tokens_spent"].values()) <= 5000 + PARALLEL * each


@pytest.mark.slow
def test_replicas_share_it_and_overshoot_by_at_most_the_open_requests(upstream, start, store):
    replicas = [start(budget={"requests": 5}, store=store, timeouts=PATIENT) for _ in range(2)]
    assert [ask(each, "in turn").status_code for each in replicas * 4] == [200] * 5 + [400] * 3
    at_once(replicas, 40)
    assert 5 <= len(upstream.asked) - 5 < 5 + PARALLEL


def test_spend_with_no_session_follows_the_history_to_another_replica(upstream, start, store):
    upstream.play(works())
    first, second = (
        chat.Agent(start(budget={"requests": 5}, store=store, timeouts=PATIENT).url) for _ in range(2)
    )
    work(first, 3)
    second.history = first.history
    assert work(second) == 2


@pytest.mark.slow
def test_it_outlasts_a_kill_in_mid_stream(upstream, tmp_path, store):
    upstream.play(Say("Hi."), Raw([chat.chunk({"content": LONG[:8000]}), 600]))
    env = {"LOOPBREAK_BUDGET__TOKENS": "9000", "LOOPBREAK_STORE": store}
    with ProxyProcess(upstream.url, tmp_path, env=env) as proxy, ThreadPoolExecutor() as pool:
        ask(proxy)
        stream = pool.submit(ask, proxy, stream=True)
        id = eventually(lambda: api(proxy, "/streams")["streams"])[0]["conversation"]
        with ProxyProcess(upstream.url, tmp_path, env=env) as other:
            eventually(
                lambda: api(other, f"/spend?conversation={id}")["conversation"]["used"]["tokens"] > 2110
            )
        proxy.process.kill()
        with contextlib.suppress(httpx.TransportError):
            stream.result()
    with ProxyProcess(upstream.url, tmp_path, env=env | {"LOOPBREAK_BUDGET__TOKENS": "2100"}) as proxy:
        assert json.loads(ask(proxy).text)["loopbreak"]["budget"]["used"] > 2110 and len(upstream.asked) == 2


@needs_redis
def test_a_process_counts_on_while_the_store_is_down_and_then_writes_it(upstream, start, redis):
    upstream.play(works())
    proxy = start(budget={"requests": 3}, store=redis.url)
    ask(proxy)
    redis.stop()
    assert statuses(proxy, 3) == [200, 200, 400] and work(chat.Agent(proxy.url)) == 3
    redis.start()
    other, id = start(budget={"requests": 3}, store=redis.url), proxy.events(1)[0]["conversation"]
    eventually(lambda: api(other, f"/spend?conversation={id}")["conversation"]["used"]["requests"] == 3)
    assert ask(other).status_code == 400
