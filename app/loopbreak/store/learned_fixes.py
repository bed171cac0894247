"""Edits that cleared an error, kept for when that error returns. Each tenant has its own."""

from __future__ import annotations

import builtins
import hashlib
import json
import time
from typing import Any

from loopbreak.store.base import Store
from loopbreak.store.redact import brief

LIMIT = 200
"""One tenant has at most this many fixes. The oldest make way."""
LIFETIME = 30 * 86_400
"""A fix is kept for this many seconds after its last use."""
_TENANTS = "fix-tenants"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _space(tenant: str) -> str:
    return f"fixes/{_digest(tenant)}"


class Fixes:
    """This keeps the edits that cleared errors, by tenant. Its methods raise StoreError."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def learn(self, tenant: str, fingerprint: str, fix: str, error: str) -> None:
        record = {"error": brief(error, 500), "fix": brief(fix, 4000), "time": time.time()}
        space = _space(tenant)
        await self._store.put(_TENANTS, _digest(tenant), json.dumps(tenant).encode(), ttl=LIFETIME * 2)
        await self._store.put(space, _digest(fingerprint), json.dumps(record).encode(), ttl=LIFETIME)
        kept = await self._store.scan(space)
        if len(kept) > LIMIT:
            oldest = sorted(kept, key=lambda key: json.loads(kept[key])["time"])
            await self._store.delete(space, oldest[:-LIMIT])

    async def recall(self, tenant: str, fingerprint: str) -> str:
        """Returns the fix for an error, or an empty string."""
        found = await self._store.get(_space(tenant), [_digest(fingerprint)], touch=LIFETIME)
        for record in found.values():
            await self._store.get(_TENANTS, [_digest(tenant)], touch=LIFETIME * 2)
            return str(json.loads(record)["fix"])
        return ""

    async def list(self, tenant: str = "") -> builtins.list[dict[str, Any]]:
        """Returns one tenant's fixes, or everyone's, oldest first."""
        fixes = [
            {"id": key, "tenant": each} | json.loads(record)
            for each in await self._tenants(tenant)
            for key, record in (await self._store.scan(_space(each))).items()
        ]
        return sorted(fixes, key=lambda fix: fix["time"])

    async def clear(self, tenant: str = "", id: str = "") -> int:
        """Forget fixes, of one tenant or with one id if those are given. Returns how many."""
        count = 0
        for each in await self._tenants(tenant):
            keys = [key for key in await self._store.scan(_space(each)) if id in ("", key)]
            await self._store.delete(_space(each), keys)
            count += len(keys)
        return count

    async def _tenants(self, tenant: str) -> builtins.list[str]:
        return [tenant] if tenant else [json.loads(x) for x in (await self._store.scan(_TENANTS)).values()]
