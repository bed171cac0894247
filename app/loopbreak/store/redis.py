"""The store in Redis, which replicas share.

A value is a string key. Each space also has a sorted set of its keys by expiry, so that listing a space
does not walk the whole database. A log is a sorted set of `position:expiry:value` by position.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from loopbreak.store.base import FORMAT, STALE, StoreError, StoreFormatError, check_format
from loopbreak.store.breaker import Breaker, Outage

FORMAT_KEY = "loopbreak:format"
CONNECTIONS = 64
_DEMOTED = re.compile("READONLY|MASTERDOWN|read only replica|Link with MASTER is down")

# KEYS: value, index. ARGV: key, value, lifetime in ms or 0, now in ms, whether to keep what is there.
WRITE = """
if ARGV[5] == '1' then
    local held = redis.call('GET', KEYS[1])
    if held then return held end
end
if ARGV[3] == '0' then
    redis.call('SET', KEYS[1], ARGV[2])
    redis.call('ZADD', KEYS[2], '+inf', ARGV[1])
else
    redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
    redis.call('ZADD', KEYS[2], ARGV[4] + ARGV[3], ARGV[1])
end
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', ARGV[4] - 60000)
return false
"""
# KEYS: index, values. ARGV: lifetime in ms or 0, now in ms, then each key and its value.
WRITE_ALL = f"""
local names, given = KEYS, ARGV
local function write(KEYS, ARGV) {WRITE} end
for i = 2, #names do write({{names[i], names[1]}}, {{given[2 * i - 1], given[2 * i], given[1], given[2]}}) end
"""
# As WRITE, with the amounts in place of the value.
ACCUMULATE = f"""
local totals = cjson.decode(redis.call('GET', KEYS[1]) or '{{}}')
for name, amount in pairs(cjson.decode(ARGV[2])) do totals[name] = (totals[name] or 0) + amount end
ARGV[2] = cjson.encode(totals)
{WRITE.replace("return false", "return ARGV[2]")}"""
# KEYS: index, values. ARGV: lifetime, stale below, now, keys.
TOUCH = """
for i = 2, #KEYS do
    local left = redis.call('PTTL', KEYS[i])
    if left >= 0 and left < tonumber(ARGV[2]) then
        redis.call('PEXPIRE', KEYS[i], ARGV[1])
        redis.call('ZADD', KEYS[1], ARGV[3] + ARGV[1], ARGV[i + 2])
    end
end
"""
# KEYS: index, values. ARGV: keys.
DELETE = """
for i = 2, #KEYS do
    redis.call('DEL', KEYS[i])
    redis.call('ZREM', KEYS[1], ARGV[i - 1])
end
"""
# KEYS: counters. ARGV: name, amount, name, amount, ...
ADD = "for i = 1, #ARGV, 2 do redis.call('HINCRBYFLOAT', KEYS[1], ARGV[i], ARGV[i + 1]) end"
# KEYS: log. ARGV: now.
_DROP_OLD = """
while true do
    local first = redis.call('ZRANGE', KEYS[1], 0, 0)[1]
    if not first or tonumber(string.match(first, '^%d+:(%d+):')) > tonumber(ARGV[1]) then break end
    redis.call('ZREMRANGEBYRANK', KEYS[1], 0, 0)
end
"""
# KEYS: log, head. ARGV: now, expiry, lifetime, limit, value.
APPEND = f"""
local position = redis.call('INCR', KEYS[2])
redis.call('ZADD', KEYS[1], position, position .. ':' .. ARGV[2] .. ':' .. ARGV[5])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', position - ARGV[4])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
{_DROP_OLD}
return position
"""
# KEYS: log. ARGV: now, command, from, to, limit.
READ = _DROP_OLD + "return redis.call(ARGV[2], KEYS[1], ARGV[3], ARGV[4], 'LIMIT', 0, ARGV[5])"


def _name(kind: str, space: str) -> str:
    return f"loopbreak:{kind}:{quote(space, safe='', errors='surrogatepass')}"


def _values(space: str, keys: Sequence[str]) -> list[str]:
    prefix = _name("value", space) + ":"
    return [prefix + key for key in keys]


def _ms(seconds: float) -> int:
    return max(1, round(seconds * 1000))


class RedisStore:
    """Raises ValueError for a URL that cannot be used."""

    def __init__(self, url: str, timeout: float, *, password: str = "", ca_file: Path | None = None) -> None:
        parts = urlsplit(url)
        self._where = f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}"
        options: dict[str, Any] = {"password": password or None, "protocol": 2}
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
        self._redis: Any = Redis(connection_pool=self._new_pool())
        try:
            self._redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, exceptions.RedisError):
            raise ValueError("it has an unknown option") from None
        self._checked = False
        self._timeout, self._reconnected = timeout, 0.0
        self._retiring: set[asyncio.Task[None]] = set()
        self._breaker = Breaker("the store", timeout, self._probe, CONNECTIONS)

    async def get(self, space: str, keys: Sequence[str], *, touch: float | None = None) -> dict[str, bytes]:
        if not keys:
            return {}
        values = await self._call("MGET", *_values(space, keys))
        found = {key: value for key, value in zip(keys, values, strict=True) if value is not None}
        if touch and found:
            names = [_name("index", space), *_values(space, list(found))]
            try:
                await self._script(TOUCH, names, _ms(touch), _ms(touch * STALE), _ms(time.time()), *found)
            except StoreError:
                return found  # A full or read-only Redis still serves what it has.
        return found

    async def put(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> None:
        await self._write(space, key, value, ttl)

    async def put_all(self, space: str, values: Mapping[str, bytes], *, ttl: float | None = None) -> None:
        names, life = [_name("index", space), *_values(space, list(values))], 0 if ttl is None else _ms(ttl)
        pairs = (each for pair in values.items() for each in pair)
        await self._script(WRITE_ALL, names, life, _ms(time.time()), *pairs)

    async def claim(self, space: str, key: str, value: bytes, *, ttl: float | None = None) -> bytes:
        held = await self._write(space, key, value, ttl, keep=True)
        return value if held is None else held

    async def delete(self, space: str, keys: Sequence[str]) -> None:
        if keys:
            await self._script(DELETE, [_name("index", space), *_values(space, keys)], *keys)

    async def scan(self, space: str) -> dict[str, bytes]:
        # The index has a minute's slack for replicas' clocks; each value's own expiry decides.
        keys = await self._call("ZRANGEBYSCORE", _name("index", space), _ms(time.time() - 60), "+inf")
        return await self.get(space, [key.decode() for key in keys])

    async def add(self, space: str, counts: Mapping[str, float]) -> None:
        if counts:
            await self._script(ADD, [_name("counts", space)], *(x for pair in counts.items() for x in pair))

    async def accumulate(
        self, space: str, key: str, amounts: Mapping[str, float], *, ttl: float
    ) -> dict[str, float]:
        totals = await self._write(space, key, json.dumps(amounts).encode(), ttl, script=ACCUMULATE)
        return dict(json.loads(totals or b"{}"))

    async def counts(self, space: str) -> dict[str, float]:
        table = await self._call("HGETALL", _name("counts", space))
        return {key.decode(): float(value) for key, value in table.items()}

    async def append(self, log: str, value: bytes, *, limit: int, ttl: float) -> int:
        now = _ms(time.time())
        names = [_name("log", log), _name("head", log)]
        return int(await self._script(APPEND, names, now, now + _ms(ttl), _ms(ttl), limit, value))

    async def read(
        self, log: str, *, after: int = 0, limit: int, newest: bool = False
    ) -> list[tuple[int, bytes]]:
        now = _ms(time.time())
        order = (
            ("ZREVRANGEBYSCORE", "+inf", f"({after}") if newest else ("ZRANGEBYSCORE", f"({after}", "+inf")
        )
        rows = [
            row.split(b":", 2) for row in await self._script(READ, [_name("log", log)], now, *order, limit)
        ]
        return sorted((int(position), value) for position, expiry, value in rows if int(expiry) > now)

    async def ping(self) -> None:
        await self._breaker.call(self._check)

    async def close(self) -> None:
        await self._breaker.close()
        self._reconnect()
        await asyncio.sleep(0)
        for task in (retiring := list(self._retiring)):
            task.cancel()
        await asyncio.wait(retiring)

    async def _write(
        self,
        space: str,
        key: str,
        value: bytes,
        ttl: float | None,
        *,
        keep: bool = False,
        script: str = WRITE,
    ) -> bytes | None:
        names = [*_values(space, [key]), _name("index", space)]
        life = 0 if ttl is None else _ms(ttl)
        held: bytes | None = await self._script(script, names, key, value, life, _ms(time.time()), int(keep))
        return held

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
        old, self._redis = self._redis, Redis(connection_pool=self._new_pool())
        self._reconnected = time.monotonic()
        self._retiring.add(task := asyncio.create_task(self._retire(old)))
        task.add_done_callback(self._retiring.discard)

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
