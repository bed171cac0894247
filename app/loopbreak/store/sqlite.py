"""The store in one SQLite file."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from loopbreak.store.base import FORMAT, STALE, StoreError, StoreFormatError, check_format
from loopbreak.store.breaker import Breaker, Outage
from loopbreak.store.sqlite_space import shrink_file, sweep

T = TypeVar("T")
Db = sqlite3.Connection
APPLICATION_ID = 0x4C42524B
NEVER = float("inf")
SWEEP_SECONDS = 60.0
KEYS_A_QUERY = 512
FEW_KEYS = 48
CALLS_AT_ONCE = 16
SCHEMA = (
    "CREATE TABLE IF NOT EXISTS entries"
    " (space TEXT, key TEXT, expires REAL, value BLOB, PRIMARY KEY (space, key))",
    "CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires)",
    "CREATE TABLE IF NOT EXISTS counters"
    " (space TEXT, key TEXT, value REAL, PRIMARY KEY (space, key)) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS records"
    " (log TEXT, position INTEGER, expires REAL, value BLOB, PRIMARY KEY (log, position))",
    "CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires)",
    "CREATE TABLE IF NOT EXISTS heads (log TEXT PRIMARY KEY, position INTEGER) WITHOUT ROWID",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


def _connect(path: Path, lock_seconds: float) -> Db:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Only a new file is opened here: closing any handle would drop this process's locks on it.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    db = sqlite3.connect(path, timeout=lock_seconds, isolation_level=None)
    try:
        owner, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        check_format(version, str(path))
        if tables and owner != APPLICATION_ID:
            raise StoreFormatError(f"{path} is another program's database: set `store` to another path")
        if not tables:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        _use_wal(db, lock_seconds)
        db.execute("PRAGMA secure_delete = FAST")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA journal_size_limit = 4194304")
        if not tables:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for statement in SCHEMA:
                    db.execute(statement)
    except BaseException:
        db.close()
        raise
    return db


def _use_wal(db: Db, lock_seconds: float) -> None:
    """SQLite does not wait for this lock by itself, and processes that start together meet here."""
    deadline = time.monotonic() + lock_seconds
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class _ConnectionThread:
    """This runs one connection on one thread. Reads have their own, so no lock or full disk stops them."""

    def __init__(self, path: Path, timeout: float, *, writes: bool) -> None:
        self._path = path
        self._writes = writes
        # SQLite gives up before the caller does, so a write reported as failed does not land later.
        self._lock_seconds = timeout / 2
        self._db: Db | None = None
        self._thread = ThreadPoolExecutor(1, "loopbreak-store")
        name = f"{'writing' if writes else 'reading'} the store"
        self._breaker = Breaker(name, timeout, lambda: self._submit(_touch_nothing), CALLS_AT_ONCE)

    async def run(self, work: Callable[[Db], T]) -> T:
        return await self._breaker.call(lambda: self._submit(work))

    async def close(self) -> None:
        await self._breaker.close()
        with contextlib.suppress(TimeoutError, RuntimeError):
            await asyncio.wait_for(
                asyncio.wrap_future(self._thread.submit(self._drop)), self._lock_seconds * 2
            )
        self._thread.shutdown(wait=False)

    def _submit(self, work: Callable[[Db], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, self._execute, work)

    def _execute(self, work: Callable[[Db], T]) -> T:
        try:
            db = self._db = self._db or _connect(self._path, self._lock_seconds)
            if not self._writes:
                return work(db)
            with db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)
        except (UnicodeError, OverflowError, sqlite3.DataError) as error:
            raise StoreError(f"the store cannot hold this key or value ({type(error).__name__})") from None
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            # A full disk or a damaged page fails quickly, and other calls may still succeed.
            partial = self._db is not None and code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_CORRUPT)
            if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
                self._drop()
            raise (StoreError if partial else Outage)(f"{self._path}: {error}") from None

    def _drop(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()


def _touch_nothing(db: Db) -> None:
    db.execute("SELECT 1 FROM entries LIMIT 1").fetchall()


def _expiry(ttl: float | None) -> float:
    return NEVER if ttl is None else time.time() + ttl


def _select(db: Db, space: str, keys: Sequence[str]) -> list[tuple[str, bytes, float]]:
    if len(keys) > FEW_KEYS:
        # Most tenants have few edits, and listing those is cheaper than looking for each message's.
        held = db.execute("SELECT key FROM entries WHERE space = ? LIMIT ?", (space, FEW_KEYS + 1)).fetchall()
        if len(held) <= FEW_KEYS:
            keys = list({key for (key,) in held}.intersection(keys))
    rows = []
    for start in range(0, len(keys), KEYS_A_QUERY):
        some = list(keys[start : start + KEYS_A_QUERY])
        # Padding keeps the number of distinct statements small, so each is compiled once.
        some += some[-1:] * (-len(some) % 16)
        marks = ",".join("?" * len(some))
        query = (
            f"SELECT key, value, expires FROM entries WHERE space = ? AND expires > ? AND key IN ({marks})"
        )
        rows += db.execute(query, [space, time.time(), *some]).fetchall()
    return rows


class SqliteStore:
    """This store is one SQLite file, which the processes of one machine can share."""

    def __init__(self, path: Path, timeout: float, *, bound: int) -> None:
        self._path, self._bound = path, bound
        self._written = 0
        """This many bytes were written since the last sweep."""
        self._sweep_is_due = asyncio.Event()
        self._reader = _ConnectionThread(path, timeout, writes=False)
        self._writer = _ConnectionThread(path, timeout, writes=True)
        self._touches: set[asyncio.Task[None]] = set()
        self._sweeper = asyncio.create_task(self._keep_sweeping())

    async def get(self, space: str, keys: Sequence[str], *, touch: float | None = None) -> dict[str, bytes]:
        if not keys:
            return {}
        rows = await self._reader.run(lambda db: _select(db, space, keys))
        if touch and rows:
            fresh = time.time() + touch * STALE
            if stale := [key for key, _, expires in rows if expires < fresh]:
                task = asyncio.create_task(self._touch(space, stale, touch))
                self._touches.add(task)
                task.add_done_callback(self._touches.discard)
        return {key: value for key, value, _ in rows}

    async def put(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> None:
        await self.put_all(space, {key: value}, ttl=ttl)

    async def put_all(self, space: str, values: Mapping[str, bytes], *, ttl: float | None = None) -> None:
        rows = [(space, key, _expiry(ttl), value) for key, value in values.items()]
        await self._change("REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
        self._wrote(sum(map(len, values.values())))

    async def claim(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> bytes:
        def work(db: Db) -> bytes:
            for _, held, _ in _select(db, space, [key]):
                return held
            db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", (space, key, _expiry(ttl), value))
            return value

        # A value that is there needs no write, so it is still found while the file is locked.
        found = await self.get(space, [key])
        self._wrote(0 if found else len(value))
        return found[key] if found else await self._writer.run(work)

    async def delete(self, space: str, keys: Sequence[str]) -> None:
        await self._change("DELETE FROM entries WHERE space = ? AND key = ?", [(space, key) for key in keys])

    async def scan(self, space: str) -> dict[str, bytes]:
        query = "SELECT key, value FROM entries WHERE space = ? AND expires > ?"
        return await self._reader.run(lambda db: dict(db.execute(query, (space, time.time()))))

    async def add(self, space: str, counts: Mapping[str, float]) -> None:
        await self._change(
            "INSERT INTO counters VALUES (?, ?, ?)"
            " ON CONFLICT (space, key) DO UPDATE SET value = value + excluded.value",
            [(space, key, amount) for key, amount in counts.items()],
        )

    async def accumulate(
        self, space: str, key: str, amounts: Mapping[str, float], *, ttl: float
    ) -> dict[str, float]:
        def work(db: Db) -> dict[str, float]:
            totals: dict[str, float] = next((json.loads(row[1]) for row in _select(db, space, [key])), {})
            totals |= {name: totals.get(name, 0) + amount for name, amount in amounts.items()}
            row = (space, key, _expiry(ttl), json.dumps(totals).encode())
            db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", row)
            return totals

        return await self._writer.run(work)

    async def counts(self, space: str) -> dict[str, float]:
        query = "SELECT key, value FROM counters WHERE space = ?"
        return await self._reader.run(lambda db: dict(db.execute(query, (space,))))

    async def append(self, log: str, value: bytes, *, limit: int, ttl: float) -> int:
        def work(db: Db) -> int:
            head = db.execute("SELECT position FROM heads WHERE log = ?", (log,)).fetchone()
            position: int = head[0] + 1 if head else 1
            db.execute("REPLACE INTO heads VALUES (?, ?)", (log, position))
            db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (log, position, _expiry(ttl), value))
            db.execute("DELETE FROM records WHERE log = ? AND position <= ?", (log, position - limit))
            return position

        return await self._writer.run(work)

    async def read(
        self, log: str, *, after: int = 0, limit: int, newest: bool = False
    ) -> list[tuple[int, bytes]]:
        query = (
            "SELECT position, value FROM records WHERE log = ? AND position > ? AND expires > ?"
            f" ORDER BY position {'DESC' if newest else 'ASC'} LIMIT ?"
        )
        return await self._reader.run(lambda db: sorted(db.execute(query, (log, after, time.time(), limit))))

    async def ping(self) -> None:
        await self._writer.run(_touch_nothing)
        await self._reader.run(_touch_nothing)

    async def close(self) -> None:
        self._sweeper.cancel()
        await asyncio.wait([self._sweeper, *self._touches])
        await self._reader.close()
        await self._writer.close()

    async def _change(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            await self._writer.run(lambda db: db.executemany(statement, rows).rowcount)

    async def _touch(self, space: str, keys: Sequence[str], ttl: float) -> None:
        with contextlib.suppress(StoreError):  # The next use tries again.
            await self._change(
                "UPDATE entries SET expires = max(expires, ?) WHERE space = ? AND key = ?",
                [(_expiry(ttl), space, key) for key in keys],
            )

    def _wrote(self, size: int) -> None:
        self._written += size
        if self._written > self._bound // 20:
            self._sweep_is_due.set()

    async def _keep_sweeping(self) -> None:
        pause = min(1.0, SWEEP_SECONDS)
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._sweep_is_due.wait()
            self._sweep_is_due.clear()
            pause, self._written = SWEEP_SECONDS, 0
            with contextlib.suppress(StoreError):
                while await self._writer.run(lambda db: sweep(db, self._bound)):
                    pass
                await asyncio.to_thread(shrink_file, self._path)
