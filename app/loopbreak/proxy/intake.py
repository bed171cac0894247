"""From a model request's bytes to its course: read it, replay earlier edits, judge the history."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from loopbreak.dialects.base import Dialect
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.commands import Journal
from loopbreak.exchange.course import Course
from loopbreak.exchange.entries import Entry
from loopbreak.exchange.history import History
from loopbreak.policy.history import Verdict
from loopbreak.policy.retry import HALT_LIMIT, HALT_SECONDS
from loopbreak.proxy import caller
from loopbreak.proxy.client import Client, Refusal
from loopbreak.proxy.effects import Effects
from loopbreak.proxy.journal import TenantJournal
from loopbreak.proxy.offload import compute
from loopbreak.proxy.services import Services
from loopbreak.proxy.upstream import Target
from loopbreak.settings.profile import Profile
from loopbreak.store.base import StoreError
from loopbreak_detectors import ConfigError

T = TypeVar("T")
log = logging.getLogger("loopbreak")


class Intake:
    """Owns the request's dealings with the store. Once that fails, the request goes on without it."""

    course: Course
    effects: Effects

    def __init__(self, services: Services, client: Client, dialect: Dialect, target: Target) -> None:
        self._services, self._client, self._dialect, self._target = services, client, dialect, target
        self._store_works = True
        self._halted = False
        self._halts = self._stuck_at = 0

    async def read(self, body: bytes) -> None:
        """Raises Unreadable, or Refusal for a wrong override."""
        services = self._services
        request = await compute(len(body), lambda: self._dialect.request(body, services.cache))
        await self._stored(services.callers.share_secret)
        tenant = services.callers.tenant(self._client)
        secrets = caller.secrets_in(self._client.headers, self._target.headers)
        lifetime = services.settings.journal_days * 86_400
        self._journal = journal = TenantJournal(services.store, tenant, lifetime, secrets)
        earlier = await self._stored(lambda: journal.chain(request.previous)) if request.previous else None
        history = await compute(len(body), lambda: History(request, self._dialect.name, earlier))
        await self._stored(lambda: journal.load(history))
        session = caller.session(self._client) or request.session
        conversation = (
            earlier.conversation if earlier else caller.conversation_id(tenant, session or history.root)
        )
        if (reset_id := services.controls.reset_id(conversation)) and history.last >= 0:
            anchor = await self._stored(lambda: journal.reset_anchor(reset_id, history))
            history.reset_at = history.anchors.keys.index(anchor) if anchor in history.anchors.keys else -1
        profile = self._profile(request.model, conversation)
        call = RequestInfo(
            id=os.urandom(8).hex(),
            started=time.time(),
            dialect=self._dialect.name,
            upstream=self._target.upstream.name,
            model=request.model,
            mode=profile.behaviour.mode,
            tenant=tenant,
            conversation=conversation,
            session=session,
            turn=sum([message.role == "assistant" for message in history.messages]),
            token_limit=request.token_limit,
            messages=history.messages,
            secrets=secrets,
        )
        self.course = Course(history, profile, call, services.hub, time.time, can_edit=self._store_works)
        self.effects = Effects(services, self.course, self._dialect, self._target)

    async def judge(self) -> None:
        """Raises Refusal for a harness that resends for ever."""
        course = self.course
        size = len(course.request.body)
        verdicts: list[Verdict] = await compute(
            size, lambda: course.guarded("history_rules", course.review, [])
        )
        if course.enforcing and course.history.last >= 0:
            await self._refuse_if_stuck()
        if verdicts:
            await self._act_on(verdicts)
        course.guarded("history_rules", lambda: course.begin(verdicts), None)

    async def write(self, journal: Journal) -> None:
        """Make a reply's edits durable, before their effect is released."""

        async def write_all() -> None:
            for keys, entry in journal.entries:
                await self._journal.write(keys, entry)
            if journal.chain:
                await self._journal.keep_chain(*journal.chain)
            if journal.halted:
                await self._set_halts(self._halts + 1)
            await self.effects.learn(journal.lessons)

        self._halted = journal.halted
        # The client may leave the moment that it has read enough, and come back with this reply.
        await asyncio.shield(self._stored(write_all))

    async def retract(self, index: int, entry: Entry) -> None:
        self._services.hub.count("retractions")
        log.warning(
            "the upstream refused an edited request and took it without the edit, which is now retracted"
        )
        await self._stored(
            lambda: self._journal.retract(self.course.history.anchors.for_message(index), entry)
        )

    async def settle(self) -> None:
        """A reply got through, so earlier halts are no longer in a row."""
        if self._halts and not self._halted:
            await self._stored(lambda: self._set_halts(0))

    def _profile(self, model: str, conversation: str) -> Profile:
        services = self._services
        operator = services.controls.overrides(conversation)
        try:
            return services.profiles.get(model, [*services.callers.overrides(self._client), *operator])
        except ConfigError as error:
            if not self._client.header(b"x-loopbreak-set"):
                raise
            raise Refusal(400, "invalid_override", f"loopbreak: x-loopbreak-set: {error}") from None

    async def _refuse_if_stuck(self) -> None:
        course = self.course
        at = self._stuck_at = course.guarded("history_rules", course.stuck_at, 0)
        if at > course.history.reset_at:
            self._halts = (
                await self._stored(lambda: self._journal.halts(course.history, at, time.time())) or 0
            )
        if self._halts >= HALT_LIMIT:
            message = (
                f"loopbreak halted this task {HALT_LIMIT} times in a row because the model kept looping, and "
                f"nothing has changed since. Give a new instruction, use another model, "
                f"or wait {HALT_SECONDS} seconds."
            )
            raise Refusal(400, "loop_detected", message, headers=[(b"x-should-retry", b"false")])

    async def _act_on(self, verdicts: list[Verdict]) -> None:
        course = self.course
        advice = next((each for each in verdicts if each.action == "advise" and course.enforcing), None)
        entry = course.entry_for(verdicts, await self.effects.paragraphs(advice.detection) if advice else ())
        keys = course.history.anchors.for_message(course.history.last)
        winner = await self._stored(lambda: self._journal.write(keys, entry))
        if winner is None:
            course.can_edit = False
            return
        course.adopt(winner, verdicts, ours=winner is entry)
        await self._stored(lambda: self.effects.learn(each.detection for each in verdicts))

    def _set_halts(self, count: int) -> Awaitable[None]:
        return self._journal.set_halts(self.course.history, self._stuck_at, count, time.time())

    async def _stored(self, work: Callable[[], Awaitable[T]]) -> T | None:
        if self._store_works:
            try:
                return await work()
            except (StoreError, ValueError):  # A ValueError is a damaged record.
                self._services.hub.count("store_errors")
                self._store_works = False
        return None
