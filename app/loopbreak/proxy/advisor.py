"""What a rule can ask to have added to its note: a learned fix, and an advisor's opinion."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import replace

from loopbreak.dialects.base import Dialect, Unreadable
from loopbreak.dialects.registry import DIALECTS
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.refusal import Refusal
from loopbreak.proxy import headers as header_rules
from loopbreak.proxy.endpoints import Target, helper_target
from loopbreak.proxy.services import Services
from loopbreak.settings.profile import Profile
from loopbreak.store.base import StoreError
from loopbreak.store.redact import without_keys
from loopbreak_detectors import Detection

log = logging.getLogger("loopbreak")
_MOST_ADVICE = 4_000
_MOST_BYTES = 4 << 20


class Consultant:
    def __init__(
        self, services: Services, profile: Profile, info: RequestInfo, dialect: Dialect, addressed: Target
    ) -> None:
        self._services, self._profile, self._dialect, self._addressed = services, profile, dialect, addressed
        self._tenant, self._secrets = info.tenant, info.secrets

    async def paragraphs(self, detection: Detection) -> list[str]:
        """What to add to the detection's note."""
        effects, profile = detection.effects, self._profile
        found = []
        if effects.recall and profile.behaviour.learn and (fix := await self._recall(effects.recall)):
            found.append(profile.templates.fill("MSG_LEARNED_FIX", {"fix": fix}))
        if effects.consult:
            advice = await self._consult(effects.model or profile.behaviour.advisor.model, effects.consult)
            found.append(
                profile.templates.fill("MSG_ADVICE" if advice else "MSG_NO_ADVICE", {"advice": advice})
            )
        return found

    async def _recall(self, fingerprint: str) -> str:
        try:
            return await self._services.fixes.recall(self._tenant, fingerprint)
        except StoreError:
            self._services.hub.count("store_errors")
            return ""

    async def _consult(self, model: str, question: str) -> str:
        if not model:
            return ""
        try:
            async with asyncio.timeout(self._profile.behaviour.advisor.timeout):
                return await self._ask(model, question)
        except (Refusal, Unreadable, TimeoutError) as error:
            self._services.hub.count("upstream_errors", "advisor")
            log.warning("the advisor gave no advice: %s", str(error) or "it took longer than advisor.timeout")
            return ""

    async def _ask(self, model: str, question: str) -> str:
        services, addressed = self._services, self._addressed
        advisor = self._profile.behaviour.advisor
        here = advisor.upstream in ("", addressed.endpoint.name)
        dialect = DIALECTS[advisor.dialect or (self._dialect.name if here else "chat")]
        target = helper_target(addressed, services.upstreams.named.get(advisor.upstream), dialect)
        if dialect is not self._dialect:
            target = target.endpoint.target(dialect.prefix + dialect.path, target.headers)
        target = target.at(dialect.address(target.address, model))
        headers = header_rules.without(target.headers, b"accept", b"content-type", b"idempotency-key")
        headers.append((b"content-type", b"application/json"))
        if dialect.name == "messages" and not any(name == b"anthropic-version" for name, _ in headers):
            headers.append((b"anthropic-version", b"2023-06-01"))
        body = dialect.question(model, without_keys(question, self._secrets))
        response = await services.upstreams.open("POST", replace(target, headers=headers), body, decode=True)
        try:
            answer = await response.read_up_to(_MOST_BYTES)
        finally:
            await response.close()
        if response.status != 200:
            raise Unreadable(f"it answered with status {response.status}")
        return (
            dialect.request(body, services.cache).whole(answer).replies[0].message.text.strip()[:_MOST_ADVICE]
        )
