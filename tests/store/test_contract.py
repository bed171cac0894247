"""One suite for every store."""

import asyncio

import pytest
import redis

from loopbreak.store.base import StoreError
from tests.store.helpers import opened, until
from tests.support.redis import RedisServer, needs_redis

KINDS = ["sqlite", pytest.param("redis", marks=needs_redis), pytest.param("rediss", marks=needs_redis)]


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    if request.param == "sqlite":
        yield None
        return
    secure = {"password": "p@ss/word", "tls": True} if request.param == "rediss" else {}
    with RedisServer(tmp_path_factory.mktemp("redis"), **secure) as running:
        yield running


@pytest.fixture
def connect(server, tmp_path):
    if server is None:
        return lambda: opened(tmp_path / "store.db")
    tls = {"ssl_ca_certs": str(server.ca_file), "password": server.password} if server.ca_file else {}
    with redis.Redis.from_url(server.url, **tls) as client:
        client.flushall()
    return lambda: opened(server.url, store_password=server.password or None, store_ca_file=server.ca_file)


@pytest.fixture
async def store(connect):
    async with connect() as store:
        yield store


async def test_values_are_bytes_and_come_back_exactly(store):
    values = {"empty": b"", "binary": bytes(range(256)), "ключ\0*:": b"x" * 1_000_000}
    for key, value in values.items():
        await store.put("s", key, b"earlier")
        await store.put("s", key, value)
    assert await store.get("s", [*values, "absent"]) == values
    assert await store.scan("s") == values
    assert await store.get("s", []) == {}
    await store.delete("s", ["binary", "absent"])
    await store.delete("s", [])
    assert set(await store.scan("s")) == set(values) - {"binary"}


async def test_spaces_never_mix(store):
    await store.put("a", "b:c", b"1")
    await store.put("a:b", "c", b"2")
    await store.put("a*", "c", b"3")
    assert await store.scan("a") == {"b:c": b"1"}
    assert await store.scan("a:b") == {"c": b"2"}
    assert await store.scan("a*") == {"c": b"3"}


@pytest.mark.parametrize("others", [0, 60])
async def test_many_keys_at_once(store, others):
    for index in range(others):
        await store.put("s", f"-{index}", b"x")
    for index in (0, 511, 512, 1999):
        await store.put("s", str(index), b"x")
    assert set(await store.get("s", [str(index) for index in range(2000)])) == {"0", "511", "512", "1999"}


async def test_a_key_that_is_not_text_fails_alone(store):
    with pytest.raises(StoreError):
        await store.put("s", "\ud800", b"x")
    await store.ping()


async def test_racing_claims_have_one_winner(store, connect):
    async with connect() as other:
        claims = [each.claim("s", "k", b"%d" % n) for n, each in enumerate([store, other] * 10)]
        [winner] = set(await asyncio.gather(*claims))
        assert await other.get("s", ["k"]) == {"k": winner}
    await store.put("s", "empty", b"")
    assert await store.claim("s", "empty", b"late") == b""


async def test_values_expire_unless_touched(store):
    for key in ("left", "touched"):
        await store.put("s", key, key.encode(), ttl=1)
    await store.put("s", "lasting", b"x", ttl=1)
    await store.put("s", "lasting", b"x")
    await store.put("s", "long", b"x", ttl=100)
    await store.get("s", ["touched"], touch=100)
    await store.get("s", ["lasting", "long"], touch=0.01)
    await asyncio.sleep(1.05)
    assert set(await store.scan("s")) == {"touched", "lasting", "long"}
    assert await store.get("s", ["left"], touch=100) == {}
    assert await store.claim("s", "left", b"new") == b"new"


async def test_counters_add_up_across_connections(store, connect):
    async with connect() as other:
        await asyncio.gather(*(each.add("n", {"a": 1, "b": 0.5}) for each in [store, other] * 10))
    await store.add("n", {})
    assert await store.counts("n") == {"a": 20, "b": 10}
    assert await store.counts("none") == {}


async def test_a_log_keeps_its_order_and_its_limit(store):
    positions = [await store.append("log", b"%d:\0" % n, limit=10, ttl=100) for n in range(1, 13)]
    assert positions == list(range(1, 13))
    assert await store.read("log", limit=99) == [(n, b"%d:\0" % n) for n in range(3, 13)]
    assert [n for n, _ in await store.read("log", after=8, limit=3)] == [9, 10, 11]
    assert [n for n, _ in await store.read("log", limit=4, newest=True)] == [9, 10, 11, 12]
    assert [n for n, _ in await store.read("log", after=11, limit=4, newest=True)] == [12]
    assert await store.read("other", limit=9) == []


async def test_old_records_go_and_positions_still_rise(store):
    async def empty():
        return not await store.read("log", limit=9)

    await store.append("log", b"old", limit=9, ttl=0.05)
    await until(empty)
    await store.append("log", b"brief", limit=9, ttl=0.05)
    await store.append("log", b"new", limit=9, ttl=100)
    await asyncio.sleep(0.1)
    assert await store.read("log", limit=1) == [(3, b"new")]


async def test_data_outlasts_the_connection_and_a_closed_store_says_so(connect):
    async with connect() as store:
        await store.put("s", "k", b"v")
    with pytest.raises(StoreError, match="closed"):
        await store.get("s", ["k"])
    async with connect() as store:
        assert await store.get("s", ["k"]) == {"k": b"v"}


async def test_amounts_add_up_atomically_and_expire(connect):
    async with connect() as one, connect() as other:
        amounts = {"n": 1, "cost": 0.25, "big": 10**11}
        seen = await asyncio.gather(
            *(each.accumulate("s", "k", amounts, ttl=60) for each in [one, other] * 10)
        )
        assert sorted(each["n"] for each in seen) == list(range(1, 21))
        assert await one.accumulate("s", "k", {"n": -5}, ttl=0.05) == {"n": 15, "cost": 5, "big": 2 * 10**12}
        await asyncio.sleep(0.1)
        assert await one.accumulate("s", "k", {"n": 1}, ttl=60) == {"n": 1}
