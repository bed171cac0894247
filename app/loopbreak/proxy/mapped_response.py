"""Fetches or deletes a stored response whose id stands for several attempts, or for an ending of ours."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.registry import DIALECTS
from loopbreak.exchange.errors import Headers, final_error, without
from loopbreak.exchange.response import send_whole
from loopbreak.journal.records import StoredResponse
from loopbreak.journal.storage import find_response, forget_response
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.endpoints import Target, helper_target
from loopbreak.proxy.journal_writer import StoreGuard
from loopbreak.proxy.relay import relay
from loopbreak.proxy.services import Services

_ADDRESS = re.compile(r"(?P<base>[^?]*/responses)/(?P<id>[^/?]+)(?P<items>/input_items)?/?(?P<query>\?.*)?")
_NOT_KEPT = (
    "loopbreak changed this response, and cannot give it again (response_not_kept): "
    "it was large, held a secret, or was asked for as a stream."
)


@dataclass(frozen=True, slots=True)
class _Answer:
    status: int
    headers: Headers
    body: bytes


@dataclass(frozen=True, slots=True)
class MappedResponse:
    """The upstream is always asked, so it still decides who may read a response, and for how long."""

    services: Services
    client: Downstream
    target: Target
    address: re.Match[str]
    tenant: str
    stored: StoredResponse

    @staticmethod
    async def of(services: Services, client: Downstream, target: Target) -> MappedResponse | None:
        """Returns None unless the request names such a response of this caller's."""
        address = _ADDRESS.fullmatch(target.address)
        if not address or client.method not in (("GET",) if address["items"] else ("GET", "DELETE")):
            return None
        guard, lifetime = StoreGuard(services.hub), services.settings.journal_seconds
        await guard.run(services.callers.share_secret)
        tenant, name = services.callers.tenant(client), unquote(address["id"])
        stored = await guard.run(lambda: find_response(services.store, tenant, name, lifetime))
        return MappedResponse(services, client, target, address, tenant, stored) if stored else None

    @property
    def _id(self) -> str:
        return unquote(self.address["id"])

    async def serve(self) -> None:
        """Raises ProxyError."""
        if self.address["items"]:
            return await relay(self.services, self.client, self._target_of(*self.stored.attempts[-1]), b"")
        answer = await (self._delete() if self.client.method == "DELETE" else self._fetch())
        return await send_whole(self.client, answer.status, answer.headers, answer.body)

    async def _fetch(self) -> _Answer:
        answer, fields = await self._ask(*self.stored.attempts[-1]), self.stored.fields
        if answer.status != 200:
            return answer
        if fields is not None and (mapped := self._as_the_clients(answer, fields)):
            return mapped
        raise final_error("response_not_kept", _NOT_KEPT)

    async def _delete(self) -> _Answer:
        """An attempt that was cut may never have been stored, so a 404 counts only if all get it."""
        answers = [await self._ask(*attempt) for attempt in self.stored.attempts]
        known = [each for each in answers if each.status != 404] or answers
        worst = max(known, key=lambda each: each.status)
        if worst.status >= 300:
            return worst
        store = self.services.store
        await StoreGuard(self.services.hub).run(lambda: forget_response(store, self.tenant, self._id))
        return self._as_the_clients(worst, {}) or worst

    def _as_the_clients(self, answer: _Answer, fields: Json) -> _Answer | None:
        """Returns an answer with these fields and the client's id, or None if it is no JSON object."""
        try:
            return replace(answer, body=wire.dumps(wire.load_object(answer.body) | fields | {"id": self._id}))
        except Unreadable:
            return None

    async def _ask(self, upstream: str, name: str) -> _Answer:
        target = self._target_of(upstream, name)
        response = await self.services.upstreams.open(self.client.method, target, b"", decode=True)
        try:
            body = await response.read_up_to(self.services.settings.limits.held)
        finally:
            await response.close()
        return _Answer(response.status, response.headers, body)

    def _target_of(self, upstream: str, name: str) -> Target:
        headers = without(self.target.headers, b"content-length", b"accept-encoding")
        own = self.target.at(self.address["base"] + (self.address["query"] or ""))
        own = own.with_headers([*headers, (b"accept-encoding", b"identity")])
        target = helper_target(own, self.services.upstreams.named.get(upstream), DIALECTS["responses"])
        path, mark, query = target.address.partition("?")
        return target.at(f"{path}/{quote(name, safe='')}{self.address['items'] or ''}{mark}{query}")
