"""What a rule can ask to have added to its note: a learned fix, and an advisor's opinion."""

from __future__ import annotations

import asyncio
import logging

from loopbreak.dialects.base import Unreadable
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.helper_models import HelperModels
from loopbreak.settings.profile import Profile
from loopbreak.store.base import StoreError
from loopbreak.store.redact import redact
from loopbreak_detectors import Detection

log = logging.getLogger("loopbreak")
_MOST_ADVICE = 4_000


class AdvisorClient:
    def __init__(self, helpers: HelperModels, profile: Profile, info: RequestInfo) -> None:
        self._helpers, self._services, self._profile = helpers, helpers.services, profile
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
        if not (model and self._helpers.can_pay):
            return ""
        advisor = self._profile.behaviour.advisor.model_copy(update={"model": model})
        try:
            async with asyncio.timeout(advisor.timeout):
                return (await self._helpers.ask(advisor, redact(question, self._secrets)))[:_MOST_ADVICE]
        except (ProxyError, Unreadable, TimeoutError) as error:
            self._services.hub.count("upstream_errors", "advisor")
            log.warning("the advisor gave no advice: %s", str(error) or "it took longer than advisor.timeout")
            return ""
