"""Where the request path reports. Nothing here raises, blocks or waits on that path."""

from __future__ import annotations

import asyncio
import functools
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from loopbreak.budget.accounts import Budgets
from loopbreak.budget.calls import UpstreamCall
from loopbreak.dialects.base import Json
from loopbreak.events.archive import Archive
from loopbreak.events.conversations import Conversations
from loopbreak.events.excerpt import excerpt_of, weight
from loopbreak.events.finished import FinishedRequest, shown_name
from loopbreak.events.live import LiveRequests
from loopbreak.events.outbox import Delivery, Outbox, Sink
from loopbreak.events.payload import event_of, printable
from loopbreak.events.periods import Periods
from loopbreak.events.record import AttemptInfo, Finding, Incident, RequestInfo
from loopbreak.events.request_log import log_request
from loopbreak.events.spend import SpendRecorder
from loopbreak.events.stats import COUNTERS, Stats
from loopbreak.settings.model import Settings
from loopbreak.store.base import Store, StoreError
from loopbreak.store.breaker import Outage
from loopbreak.store.redact import brief
from loopbreak_detectors import ConfigError

if TYPE_CHECKING:
    from loopbreak.events.tracing import RawHeaders, Tracing

SYNC_SECONDS = 1.0
CLOSE_SECONDS = 5.0
_OLD_SECRETS = 64
_HALTED_BY = {"loop": "halted", "operator_stop": "stopped", "budget_spent": "budget_spent"}
"""A halt of each kind leaves its conversation in this state."""
logger = logging.getLogger("loopbreak")


def _secrets(settings: Settings) -> tuple[str, ...]:
    """Returns the operator's own secrets, which are masked whatever they look like."""
    given = [
        settings.upstream_api_key,
        settings.admin_token,
        settings.store_password,
        settings.webhook_secret,
    ]
    given += [*settings.client_tokens, *(upstream.api_key for upstream in settings.upstreams.values())]
    given += [key for tenant in settings.tenants.values() for key in tenant.get("keys", ())]
    return tuple(text for each in given if each and len(text := each.get_secret_value()) >= 8)


def _sinks(settings: Settings) -> Iterator[Sink]:
    if settings.hook_log:
        from loopbreak.events.jsonl import JsonlSink

        yield JsonlSink(settings.hook_log)
    if settings.hook_cmd.strip():
        from loopbreak.events.command import CommandSink

        yield CommandSink(settings.hook_cmd, settings.hook_timeout_ms / 1000)
    if settings.webhook_url:
        from loopbreak.events.webhook import WebhookSink

        yield WebhookSink(settings)


def _tracing() -> Tracing:
    try:
        from loopbreak.events.tracing import Tracing
    except ImportError:
        raise ConfigError("otel: needs the `otel` extra; install it with pip install '.[otel]'") from None
    return Tracing()


class _Guard(NamedTuple):
    """This context reports an exception and swallows it. A generator would cost each request more."""

    place: str
    report: Callable[[str, Exception], None]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.report(self.place, error)
        return isinstance(error, Exception)


class _LastHalt(NamedTuple):
    state: str
    tools: bool
    open_then: frozenset[str]
    """These requests were open at the halt, so their success does not show that the agent went on."""


class Hub:
    """The hub turns what the request path reports into counters, summaries and events for the sinks.

    Making it raises ConfigError if a sink's settings are wrong.
    """

    def __init__(self, settings: Settings, store: Store, group: str = "") -> None:
        """`group` names the workers that share a port."""
        self._store = store
        self.store_up = True
        """This says whether the store worked at the last sync."""
        self._excerpts = settings.excerpts
        self._secrets = list(_secrets(settings))
        self._guard = functools.cache(lambda place: _Guard(place, self._report_fault))
        self.stats = Stats(store, settings.tenants, group)
        self.live = LiveRequests(store, self._secrets, group, shares_text=settings.titles)
        self.periods = Periods(store, settings.event_days * 86_400)
        self.conversations = Conversations(settings, store, self._secrets)
        self._spend = SpendRecorder(self.stats, self.periods, self.conversations, settings.tenants)
        self._model_name = functools.lru_cache(256)(lambda name: brief(name, 200, self._secrets) or "unknown")
        self._webhook_actions = settings.webhook_actions
        self.archive = Archive(settings, store, self.stats, self._secrets)
        self._stored = Outbox(self.archive, self.stats)
        self._sinks = list(_sinks(settings))
        self._outboxes = [Outbox(sink, self.stats) for sink in self._sinks]
        self._tracing = _tracing() if settings.otel else None
        self._request_log = settings.request_log
        self.last_halt: _LastHalt | None = None
        """The last halt is forgotten once an agent has gone on from it."""
        self._closing = asyncio.Event()
        self._syncer: asyncio.Task[None] | None = None

    def use_secrets(self, settings: Settings) -> None:
        """Masks the new secrets, and the latest old ones, which may still be valid. Raises ConfigError."""
        current = dict.fromkeys(_secrets(settings))
        old = [each for each in self._secrets if each not in current]
        self._secrets[:] = [*current, *old[:_OLD_SECRETS]]  # The hub's parts share this list.
        for sink in self._sinks:
            if use := getattr(sink, "use_secrets", None):
                use(settings)

    async def start(self) -> None:
        await self.stats.report()
        await self._sync()
        for outbox in (self._stored, *self._outboxes):
            outbox.start()
        self._syncer = asyncio.create_task(self._keep_syncing())

    async def close(self) -> None:
        """Deliver what is queued, within a limit."""
        self.archive.closing = True
        closings = [outbox.close(CLOSE_SECONDS) for outbox in (self._stored, *self._outboxes)]
        await asyncio.gather(*closings, *([self._tracing.close(CLOSE_SECONDS)] if self._tracing else []))
        self._closing.set()
        if self._syncer:
            await self._syncer
        await self._sync()

    def count(self, name: str, label: str = "") -> None:
        if name in COUNTERS and len(COUNTERS[name][0]) == 1:
            self.stats.add(name, printable(label, 60, self._secrets) or "other")
        else:
            self.stats.add(name)

    def opened(self, request: RequestInfo) -> None:
        if request.mode == "off":
            self.stats.add("uninspected", "off")
        else:
            self.stats.add("requests")
        self.stats.add_for_tenant(request.tenant, "requests")
        self.live.requests[request.id] = request
        with self._guard("totals"):
            self.conversations.opened(request, self._model_name(request.model[:1000]))

    def answered(self, request: RequestInfo, calls: Sequence[UpstreamCall]) -> None:
        """Records the upstream calls of all of a request's attempts."""
        self.spent(request.tenant, request.conversation, calls)
        used = iter(calls)
        for attempt in request.attempts:
            attempt.call = None if attempt.is_free else next(used, None)
        if calls and not request.state:
            looping = request.mode == "watch" and any(call.looped or call.use == "loops" for call in calls)
            request.state = "looping" if looping else "ok"

    def spent(self, tenant: str, conversation: str, calls: Sequence[UpstreamCall]) -> None:
        with self._guard("totals"):
            for call in (part for each in calls for part in each.billed()):
                self._spend.add(call, self._model_name(call.model[:1000]), tenant, conversation)

    def overran(self, event_id: str, input: int, output: int) -> None:
        self.stats.add("tokens_after_cut", "input", amount=input)
        self.stats.add("tokens_after_cut", "output", amount=output)
        self.archive.amend(event_id, input=input, output=output)

    def closed(self, request: RequestInfo, budgets: Budgets | None = None) -> None:
        if self.live.requests.pop(request.id, None):
            with self._guard("totals"):
                self.conversations.closed(request, budgets)
                self._follow_halts(request)

    def finished(
        self, request: FinishedRequest, headers: RawHeaders, secrets: Callable[[], Sequence[str]]
    ) -> None:
        """Takes the record of any request but those to our own routes, with its headers and credentials."""
        if request.makes_reply:
            with self._guard("histograms"):
                self.stats.times.observe(request)
        if self._request_log == "off" and not self._tracing:
            return
        request = request.masked((*self._secrets, *secrets()))
        if self._request_log != "off":
            with self._guard("request_log"):
                log_request(request, as_json=self._request_log == "json")
        if self._tracing:
            with self._guard("tracing"):
                self._tracing.finished(request, headers)

    def detected(self, incident: Incident) -> None:
        request, detection = incident.request, incident.detection
        with self._guard("events"):
            if request.attempts:
                request.attempts[-1].rule = detection.rule
            logger.warning(
                "%s: %s (action=%s%s model=%s conversation=%s event=%s)",
                detection.rule,
                printable(detection.summary, 300, self._secrets),
                incident.action,
                f" would={incident.would}" if incident.would else "",
                printable(request.model, 100, self._secrets),
                printable(request.conversation, 100),
                incident.id,
            )

    def resolved(self, incident: Incident) -> None:
        with self._guard("events"):
            event = event_of(incident, (*self._secrets, *incident.request.secrets), excerpts=self._excerpts)
            self._count_event(incident, event["kind"])
            body = json.dumps(event, separators=(",", ":")).encode()
            for outbox in self._outboxes:
                if outbox.name != "webhook" or self._is_for_webhook(event):
                    outbox.offer(Delivery(incident.id, body, len(body)))
            excerpt = None
            with self._guard("excerpt"):
                # When the store falls behind, events matter more than their text.
                excerpt = None if self._stored.crowded else excerpt_of(incident)
            size = len(body) + weight(excerpt)
            self._stored.offer(Delivery(incident.id, body, size, excerpt, incident.request.secrets))

    def recovered(self, event_id: str) -> None:
        """Records that a step was new after the stall whose last event this is."""
        self.stats.add("outcomes", "recovered")
        self.stats.add("stalls_recovered")
        self.archive.amend(event_id, recovered=1)

    def escalated(self, request: RequestInfo, event_id: str, would: str, note: str) -> None:
        self.archive.escalate(event_id, would, brief(note, 8000, (*self._secrets, *request.secrets)))

    async def false_alarm(self, event: Json, *, marked: bool = True) -> None:
        """Takes back what was claimed for an event, or claims it again, once. Raises StoreError."""
        if await self.archive.mark_false_alarm(event["id"], marked=marked):
            if not marked:  # While it was marked, it was read with no saving.
                event = await self.archive.find(event["id"]) or event
            saving = "tokens_saved_withdrawn" if marked else "tokens_saved_restored"
            self.stats.add("false_alarms" if marked else "false_alarms_undone")
            self.stats.add(saving, amount=event["tokensSaved"])
            summary = self.conversations.local_summary(event["conversation"], event["tenant"])
            summary.loops += -1 if marked else 1

    def attempt(self, request: RequestInfo, attempt: AttemptInfo, headers: RawHeaders) -> str:
        """Records the start of an attempt. With spans on, it returns the `traceparent` for the upstream."""
        request.attempts.append(attempt)
        if self._tracing:
            with self._guard("tracing"):
                model = shown_name(attempt.model, (*self._secrets, *request.secrets))
                return self._tracing.attempt(request, attempt, model, headers)
        return ""

    def _count_event(self, incident: Incident, kind: str) -> None:
        request, add = incident.request, self.stats.add
        decided = incident.action, incident.would, incident.outcome
        request.findings.append(Finding(incident.id, incident.time, incident.detection.rule, *decided))
        if incident.outcome == "halted":
            request.state = _HALTED_BY.get(kind, "halted")
        if kind != "loop":
            add("notices", kind)
            return
        model = printable(request.model, 100, self._secrets) or "unknown"
        add("detections", incident.detection.rule, model, incident.action)
        add("tokens_saved", amount=incident.saved)
        self.stats.add_for_tenant(request.tenant, "detections")
        self.conversations.local_summary(request.conversation, request.tenant).loops += 1
        if incident.action != "observe":
            add("outcomes", incident.outcome)
            add("stalls", amount=incident.is_first)
            add("stalls_recovered", amount=incident.outcome == "recovered")
        elif incident.would:
            request.state = "looping"

    def _follow_halts(self, request: RequestInfo) -> None:
        """A request on the side, such as for a title, offers no tools and does not carry the task on."""
        halt = self.last_halt
        if request.state in _HALTED_BY.values():
            self.last_halt = _LastHalt(request.state, request.offers_tools(), frozenset(self.live.requests))
        elif (
            halt
            and request.state
            and request.id not in halt.open_then
            and request.offers_tools() >= halt.tools
        ):
            self.last_halt = None

    def _is_for_webhook(self, event: Json) -> bool:
        names = (event["action"], "budget" if event["kind"] == "budget_spent" else "")
        return not self._webhook_actions or any(name in self._webhook_actions for name in names)

    def _report_fault(self, place: str, error: Exception) -> None:
        self.stats.add("internal_errors", place)
        logger.error("internal error in %s: %s", place, printable(repr(error), 200, self._secrets))

    async def _sync(self) -> None:
        with self._guard("events"):
            try:
                await self._store.ping()
                await self.stats.flush()
                await self.archive.flush()
                await self.live.sync()
                await self.periods.flush()
                await self.conversations.flush()
                self.store_up = True
            except StoreError as error:
                self.stats.add("store_errors")
                if self.store_up and not isinstance(error, Outage):
                    logger.warning("the store refuses writes, and traffic flows without it: %s", error)
                self.store_up = False

    async def _keep_syncing(self) -> None:
        while not self._closing.is_set():
            try:
                await asyncio.wait_for(self._closing.wait(), SYNC_SECONDS)
            except TimeoutError:
                await self._sync()
