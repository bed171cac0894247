import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from loopbreak.settings.model import Settings
from loopbreak.store import sqlite
from loopbreak.store.base import StoreError
from loopbreak.store.open import StoreFormatError, open_store
from loopbreak_detectors import ConfigError
from tests.store.helpers import fails_without_waiting, opened, until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


async def test_the_default_store_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    async with opened("") as store:
        await store.put("s", "k", b"v")
        modes = {each.name: each.stat().st_mode & 0o777 for each in tmp_path.rglob("*")}
    assert modes == {"loopbreak": 0o700, "store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}


async def test_a_newer_format_is_refused_and_left_alone(path):
    async with opened(path):
        assert sql(path, "PRAGMA user_version") == [(1,)]
    sql(path, "PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(StoreFormatError, match=r"has format 2.*upgrade"):
        await open_store(Settings(store=str(path)))
    assert path.read_bytes() == before


async def test_another_programs_database_is_refused(path):
    sql(path, "CREATE TABLE customers (name)")
    with pytest.raises(StoreFormatError, match="another program"):
        await open_store(Settings(store=str(path)))
    assert sql(path, "PRAGMA journal_mode") == [("delete",)]


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        (".", "is a folder"),
        ("postgres://u:hunter2@127.0.0.1/x", "redis://"),
        ("redis://u:hunter2/x@h", "port"),
    ],
)
async def test_a_wrong_place_is_named_without_its_password(place, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        await open_store(Settings(store=place))
    assert "hunter2" not in str(caught.value)


async def test_stores_that_start_together_share_a_new_file(path):
    stores = await asyncio.gather(*(open_store(Settings(store=str(path))) for _ in range(4)))
    for store in stores:
        await store.add("n", {"a": 1})
    assert await stores[0].counts("n") == {"a": 4}
    await asyncio.gather(*(store.close() for store in stores))


async def test_a_locked_store_still_reads_and_fails_writes_at_once(path):
    async with opened(path, timeout=1) as store:
        await store.put("s", "k", b"v", ttl=10)
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            with pytest.raises(StoreError, match="locked"):
                await store.put("s", "lost", b"v")
            assert fails_without_waiting(store.put("s", "lost", b"v"))
            assert await store.get("s", ["k"], touch=100) == {"k": b"v"}
            assert await store.claim("s", "k", b"late") == b"v"
        assert await until(lambda: store.claim("s", "later", b"v"))
        assert set(await store.scan("s")) == {"k", "later"}


async def test_a_corrupt_store_is_kept_and_its_replacement_is_used(path):
    path.write_bytes(b"not a database" * 500)
    async with opened(path) as store:
        with pytest.raises(StoreError, match="not a database"):
            await store.get("s", ["k"])
        assert fails_without_waiting(store.get("s", ["k"]))
        assert path.read_bytes() == b"not a database" * 500
        path.rename(path.with_suffix(".bad"))
        await until(lambda: store.claim("s", "k", b"v"))
        assert await until(lambda: store.scan("s")) == {"k": b"v"}


async def test_damaged_pages_give_a_store_error(path):
    async with opened(path) as store:
        await store.put("s", "k", b"v")
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))
    async with opened(path) as store:
        with pytest.raises(StoreError, match="malformed"):
            await store.get("s", ["k"])


async def test_a_folder_that_cannot_be_made_does_not_stop_start_up(path):
    path.write_text("a file")
    async with opened(path / "inner" / "store.db") as store:
        with pytest.raises(StoreError, match="directory"):
            await store.put("s", "k", b"v")


def child(script, path):
    prologue = "import asyncio, sys\nfrom tests.store.helpers import *\n"
    command = [sys.executable, "-c", prologue + script + "\nasyncio.run(main())", str(path)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


FULL = """
import resource
async def main():
    async with opened(sys.argv[1]) as store:
        await store.put("s", "early", b"v")
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
        try:
            await store.put("s", "big", b"x" * 400_000)
        except StoreError:
            print("refused", list(await store.scan("s")))
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        await until(lambda: store.claim("s", "big", b"x" * 400_000))
        print("later", sorted(await store.scan("s")))
"""


def test_a_file_that_cannot_grow_loses_nothing_and_recovers(path):
    assert child(FULL, path).communicate()[0] == "refused ['early']\nlater ['big', 'early']\n"


async def test_a_full_database_refuses_only_what_does_not_fit(path):
    async with opened(path) as store:
        await store.put("s", "early", b"v")
        # This limit gives the error code of a full disk.
        await store._writer.run(lambda db: db.execute("PRAGMA max_page_count = 20").fetchall())
        with pytest.raises(StoreError, match="disk is full"):
            await store.put("s", "big", b"x" * 400_000)
        await store.put("s", "small", b"v")
        assert set(await store.scan("s")) == {"early", "small"}


WRITER = """
async def main():
    async with opened(sys.argv[1]) as store:
        for n in range(10**6):
            await store.claim("s", str(n), b"x" * 5000)
            print(n, flush=True)
"""


async def test_every_finished_write_survives_a_kill(path):
    with child(WRITER, path) as process:
        finished = [process.stdout.readline().strip() for _ in range(300)]
        process.kill()
        finished += process.stdout.read().split()
    async with opened(path) as store:
        assert await store.get("s", finished) == dict.fromkeys(finished, b"x" * 5000)
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_touch_writes_only_when_the_expiry_is_stale(path):
    async def expiry_after(touch):
        async with opened(path) as store:
            await store.get("s", ["k"], touch=touch)
        return sql(path, "SELECT expires FROM entries")

    async with opened(path) as store:
        await store.put("s", "k", b"v", ttl=10_000)
    first = sql(path, "SELECT expires FROM entries")
    assert await expiry_after(10_000) == first
    assert await expiry_after(20_000) > first


async def test_sweeping_levels_the_size_off(path, monkeypatch):
    monkeypatch.setattr(sqlite, "SWEEP_SECONDS", 0.05)
    written = 0
    async with opened(path) as store:
        for round in range(8):
            for n in range(20):
                await store.put("s", f"{round}-{n}", b"x" * 20_000, ttl=0.01)
                await store.append("log", b"x" * 20_000, limit=1000, ttl=0.01)
                written += 40_000
            await until(lambda: not sql(path, "SELECT 1 FROM entries UNION SELECT 1 FROM records"))
    assert path.stat().st_size < written / 5


@pytest.fixture
def own_folder():
    """Gives a folder of a user who is not root, since root may write anywhere."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder).resolve()
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(
    ("store", "closed", "mode"),
    [
        ("a/store.db", "a/store.db", 0o400),
        ("a/store.db", "a/store.db-wal", 0o400),
        ("a/store.db", "a", 0o500),
        ("a/new/store.db", "a", 0o500),
        ("a/store.db", "a", 0o000),
    ],
)
async def test_a_store_that_may_not_be_written_stops_start_up(own_folder, store, closed, mode):
    (own_folder / "a").mkdir()
    for name in ("store.db", "store.db-wal"):
        (own_folder / "a" / name).touch()
    (own_folder / closed).chmod(mode)
    with pytest.raises(ConfigError) as caught:
        await open_store(Settings(store=str(own_folder / store)))
    assert f"no permission to write to {own_folder / closed}. Make that writable" in str(caught.value)
