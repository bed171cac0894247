"""The store in Redis, which replicas share. `redis_scripts.py` says how the data lies there."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from loopbreak.store import redis_scripts as scripts
from loopbreak.store.base import FORMAT, STALE, TEXT_SPACES, StoreError, StoreFormatError, check_format
from loopbreak.store.breaker import Breaker, Outage

FORMAT_KEY = "loopbreak:format"
CONNECTIONS = 64
_DEMOTED = re.compile("READONLY|MASTERDOWN|read only replica|Link with MASTER is down")


def _name(kind: str, space: str) -> str:
    return f"loopbreak:{kind}:{quote(space, safe='', errors='surrogatepass')}"


def _values(space: str, keys: Iterable[str]) -> list[str]:
    prefix = _name("value", space) + ":"
    return [prefix + key for key in keys]


def _ms(seconds: float) -> int:
    return max(1, round(seconds * 1000))


class RedisStore:
    """This store is a Redis that replicas share. A URL that cannot be used raises ValueError."""

    def __init__(
        self,
        url: str,
        timeout: float,
        *,
        bound: int,
        password: Callable[[], str | None],
        ca_file: Path | None,
    ) -> None:
        """`password` is asked at each reconnection, which follows any refusal of the last one."""
        self._password = password
        parts = urlsplit(url)
        self._where = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}"
        options: dict[str, Any] = {"protocol": 2}
        if parts.scheme == "rediss":
            options |= {"ssl_check_hostname": True, "ssl_ca_certs": str(ca_file) if ca_file else None}
        # The breaker has the one time limit, and no command is sent twice.
        self._new_pool = functools.partial(
            BlockingConnectionPool.from_url,
            parts.scheme + url[len(parts.scheme) :],
            max_connections=CONNECTIONS + 1,
            timeout=None,
            socket_timeout=None,
            retry=Retry(NoBackoff(), 0),
            **options,
        )
        self._redis: Any = Redis(connection_pool=self._new_pool(password=password()))
        try:
            self._redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, exceptions.RedisError):
            raise ValueError("it has an unknown option") from None
        self._checked, self._bound = False, bound
        self._timeout, self._reconnected = timeout, 0.0
        self._background: set[asyncio.Task[None]] = set()
        self._breaker = Breaker("the store", timeout, self._probe, CONNECTIONS)
        self._background.add(asyncio.create_task(self._expire_indexes()))

    async def get(self, space: str, keys: Sequence[str], *, touch: float | None = None) -> dict[str, bytes]:
        if not keys:
            return {}
        values = await self._call("MGET", *_values(space, keys))
        found = {key: value for key, value in zip(keys, values, strict=True) if value is not None}
        if touch and found:
            try:
                await self._on_values(scripts.TOUCH, space, found, touch, _ms(touch * STALE), *found)
            except StoreError:
                return found  # A full or read-only Redis still serves what it has.
        return found

    async def put(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> None:
        await self.put_all(space, {key: value}, ttl=ttl)

    async def put_all(self, space: str, values: Mapping[str, bytes], *, ttl: float | None = None) -> None:
        await self._on_values(scripts.PUT, space, values, ttl, *(x for pair in values.items() for x in pair))

    async def claim(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> bytes:
        return bytes(await self._on_values(scripts.CLAIM, space, [key], ttl, key, value))

    async def delete(self, space: str, keys: Sequence[str]) -> None:
        if keys:
            await self._on_values(scripts.DELETE, space, keys, None)

    async def scan(self, space: str) -> dict[str, bytes]:
        # The index has a minute's slack for replicas' clocks; each value's own expiry decides.
        keys = await self._call("ZRANGEBYSCORE", _name("index", space), _ms(time.time() - 60), "+inf")
        return await self.get(space, [key.decode() for key in keys])

    async def add(self, space: str, counts: Mapping[str, float]) -> None:
        if counts:
            await self._script(
                scripts.ADD, [_name("counts", space)], *(x for pair in counts.items() for x in pair)
            )

    async def accumulate(
        self, space: str, key: str, amounts: Mapping[str, float], *, ttl: float
    ) -> dict[str, float]:
        totals = await self._on_values(scripts.ACCUMULATE, space, [key], ttl, key, json.dumps(amounts))
        return dict(json.loads(totals))

    async def counts(self, space: str) -> dict[str, float]:
        table = await self._call("HGETALL", _name("counts", space))
        return {key.decode(): float(value) for key, value in table.items()}

    async def append(self, log: str, value: bytes, *, limit: int, ttl: float) -> int:
        now = _ms(time.time())
        names = [_name("log", log), _name("head", log)]
        return int(await self._script(scripts.APPEND, names, now, now + _ms(ttl), _ms(ttl), limit, value))

    async def read(
        self, log: str, *, after: int = 0, limit: int, newest: bool = False
    ) -> list[tuple[int, bytes]]:
        now = _ms(time.time())
        order = (
            ("ZREVRANGEBYSCORE", "+inf", f"({after}") if newest else ("ZRANGEBYSCORE", f"({after}", "+inf")
        )
        rows = [
            row.split(b":", 2)
            for row in await self._script(scripts.READ, [_name("log", log)], now, *order, limit)
        ]
        return sorted((int(position), value) for position, expiry, value in rows if int(expiry) > now)

    async def ping(self) -> None:
        await self._breaker.call(self._check)

    async def close(self) -> None:
        await self._breaker.close()
        self._reconnect()
        await asyncio.sleep(0)
        for task in (tasks := list(self._background)):
            task.cancel()
        await asyncio.wait(tasks)

    async def _on_values(
        self, script: str, space: str, keys: Iterable[str], ttl: float | None, *arguments: object
    ) -> Any:
        names = [_name("index", space), *_values(space, keys)]
        life, bound = 0 if ttl is None else _ms(ttl), self._bound if space.startswith(TEXT_SPACES) else 0
        return await self._script(script, names, _ms(time.time()), life, bound, *arguments)

    async def _expire_indexes(self) -> None:
        """A store may have indexes with no expiry, of tenants that will never write again."""
        await asyncio.sleep(1)
        cursor = None
        with contextlib.suppress(StoreError):  # The next start tries again.
            while cursor != 0:
                cursor, names = await self._call(
                    "SCAN", cursor or 0, "MATCH", _name("index", "") + "*", "COUNT", 1000
                )
                if names:
                    await self._script(scripts.EXPIRE_INDEXES, names, _ms(time.time()), 0, 0)

    async def _script(self, source: str, names: Sequence[str], *arguments: object) -> Any:
        return await self._call("EVAL", source, len(names), *names, *arguments)

    async def _call(self, *command: object) -> Any:
        async def work() -> Any:
            if not self._checked:
                await self._check()
            return await self._send(*command)

        return await self._breaker.call(work)

    async def _probe(self) -> None:
        """The other connections may lead to a primary that is gone, and each would cost a timeout."""
        self._reconnect()
        await self._check()

    def _reconnect(self) -> None:
        """New connections look the address up again, and so find a new primary."""
        old, self._redis = self._redis, Redis(connection_pool=self._new_pool(password=self._password()))
        self._reconnected = time.monotonic()
        self._background.add(task := asyncio.create_task(self._retire(old)))
        task.add_done_callback(self._background.discard)

    async def _retire(self, old: Any) -> None:
        try:
            await asyncio.sleep(2 * self._timeout)  # Calls may still be under way.
        finally:
            with contextlib.suppress(exceptions.RedisError, OSError):  # The sockets are closed either way.
                await old.connection_pool.disconnect()

    async def _check(self) -> None:
        """Stamp an empty database with our format, or else check its stamp."""
        self._checked = False
        stamp = await self._send("GET", FORMAT_KEY)
        if stamp is None:
            await self._send("SET", FORMAT_KEY, FORMAT, "NX")
            stamp = await self._send("GET", FORMAT_KEY) or b""
        if not stamp.isdigit():
            raise StoreFormatError(f"the key {FORMAT_KEY} in {self._where} is not a format version")
        check_format(int(stamp), self._where)
        self._checked = True

    async def _send(self, *command: object) -> Any:
        redis = self._redis
        try:
            return await redis.execute_command(*command)
        except UnicodeError:
            raise StoreError("the store cannot hold this key (UnicodeError)") from None
        except exceptions.ResponseError as error:
            # After a failover the old primary stays up as a replica. It has not run the command.
            if _DEMOTED.search(str(error)[:300]):
                if redis is self._redis and time.monotonic() - self._reconnected > 1:
                    self._reconnect()
                if redis is not self._redis:
                    return await self._send(*command)
            # Redis quotes a command's arguments in some errors.
            cause = str(error).partition("with args")[0][:200]
            raise StoreError(f"{self._where}: {cause}") from None
        except (exceptions.RedisError, OSError) as error:
            raise Outage(f"{self._where}: {str(error)[:200]}") from None
