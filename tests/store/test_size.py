"""The store keeps to its bound, and gives space back."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest
import redis

from loopbreak.store import sqlite
from tests.store.helpers import opened, until
from tests.support.redis import RedisServer, needs_redis

BOUND = 1 << 20


@pytest.fixture(autouse=True)
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(sqlite, "SWEEP_SECONDS", 0.05)


async def fill(store, ttl=1000):
    """Writes five times the bound, and returns the keys from the oldest."""
    keys = [f"k{n}" for n in range(250)]
    for n, key in enumerate(keys):
        await store.put(f"journal/tenant{n % 2}", key, os.urandom(20_000), ttl=ttl + n / 1000)
    return keys


async def check_what_is_left(store, keys):
    left = {*await store.scan("journal/tenant0"), *await store.scan("journal/tenant1")}
    assert 20 < len(left) < 53 and left == set(keys[-len(left) :])
    assert await store.get("budgets", ["spend"])


async def test_past_its_bound_a_file_loses_the_oldest_text(tmp_path):
    async with opened(path := tmp_path / "store.db", limits={"store": BOUND}) as store:
        await store.accumulate("budgets", "spend", {"cost": 1}, ttl=100)
        keys = await fill(store)

        async def is_swept():
            return len(await store.scan("journal/tenant0")) + len(await store.scan("journal/tenant1")) < 53

        await until(is_swept)
        await until(lambda: path.stat().st_size < BOUND * 1.3)
        await check_what_is_left(store, keys)


@needs_redis
async def test_past_its_bound_redis_loses_the_oldest_text(tmp_path):
    with RedisServer(tmp_path) as server:
        async with opened(server.url, limits={"store": BOUND}) as store:
            await store.accumulate("budgets", "spend", {"cost": 1}, ttl=100)
            await check_what_is_left(store, await fill(store))


@pytest.mark.parametrize("made_by", ["", "format-1-ad01f26.sql"])
async def test_a_file_shrinks_when_its_rows_expire(tmp_path, made_by):
    path = tmp_path / "store.db"
    if made_by:
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.executescript(Path(__file__).with_name(made_by).read_text())
    async with opened(path) as store:
        await fill(store)
    assert path.stat().st_size > 4 * BOUND
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("UPDATE entries SET expires = 1 WHERE space LIKE 'journal/tenant_'")
    async with opened(path):
        await until(lambda: path.stat().st_size < BOUND / 2)


@needs_redis
async def test_redis_keeps_nothing_of_a_tenant_that_has_left(tmp_path):
    with RedisServer(tmp_path) as server, redis.Redis.from_url(server.url) as client:
        client.zadd("loopbreak:index:journal%2Fearlier", {"key": 1})
        async with opened(server.url) as store:
            await store.put("journal/gone", "k", b"v", ttl=0.2)
            await store.accumulate("budgets/gone", "k", {"cost": 1}, ttl=0.2)
            await until(lambda: client.keys() == [b"loopbreak:format"])
