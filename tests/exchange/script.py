"""Plays one request step by step on the fakes, with no socket, no store and no sleep."""

import asyncio
import atexit
import json

from loopbreak.budget.accounts import Account, Budgets
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.registry import DIALECTS
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.context import Context
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.known_models import KnownModels
from loopbreak.exchange.request import Exchange
from loopbreak.journal.history import History
from loopbreak.proxy.downstream import Downstream
from loopbreak.settings.model import Budget, Limits, Settings, Timeouts
from loopbreak.settings.profile import Profiles
from tests.exchange.fakes import FakeClock, FakeHub, Finish, Inline, Outside, Refuse, Write

PROFILES = Profiles(Settings.model_validate({}))
HELLO = [{"role": "user", "content": "Hello."}]
ADVISING, NOTING, SENDING, READING = "advice", "claim", "head", "body"
PROBING, JUDGING, SAVING, DONE = "probe", "judge", "save", "done"
BEGIN, TICK, STOP_BY_OPERATOR, CLIENT_LEAVES, ENDED = object(), object(), object(), object(), None

# Closing it cancels the requests that a script has left halfway.
_RUNNER = asyncio.Runner(loop_factory=asyncio.new_event_loop)
_LEFT_OPEN = set()
atexit.register(_RUNNER.close)


def address_of(dialect, *, stream=True):
    """The path and query of a request for the model `m`."""
    api = DIALECTS[dialect]
    return api.address(api.prefix + api.path, "m", streams=stream)


class Script:
    def __init__(
        self,
        messages=HELLO,
        *,
        settings=None,
        limits=None,
        timeouts=None,
        session="",
        dialect="chat",
        body=None,
        address="",
        budget=None,
        **fields,
    ):
        body = body or json.dumps({"model": "m", "stream": True, "messages": messages} | fields).encode()
        request = DIALECTS[dialect].request(body, MessageCache(0), address or address_of(dialect))
        profile, timeouts = PROFILES.get("m", [settings or {}]), Timeouts(**timeouts or {})
        self.history, self.account = History(request, dialect, session), Account("")
        self.outside, self.clock, self.hub = outside, _, _ = Outside(), FakeClock(), FakeHub()
        limited = [("budget", Budget(**budget), self.account)] if budget else []
        scope = {"method": "POST", "headers": [], "query_string": b""}

        async def connect():
            return Downstream(scope, None, outside.asgi_send, timeouts)

        self._run = _RUNNER.get_loop().run_until_complete
        self.context = Context(
            history=self.history,
            profile=profile,
            info=RequestInfo("id", 0, dialect, "default", "m", profile.behaviour.mode, "tenant", "talk"),
            limits=Limits(**limits or {}),
            timeouts=timeouts,
            models=KnownModels(),
            budgets=Budgets(self.account, limited, lambda *_: 0) if budget else None,
            client=self._run(connect()),
            upstream=outside,
            store=outside,
            helper=outside,
            hub=self.hub,
            clock=self.clock,
            work=Inline(),
        )
        self.calls, self.sent = [], b""

    @property
    def state(self):
        """What the exchange waits for."""
        return DONE if self.task.done() else self.outside.waits_for

    def play(self, happened):
        """Returns the calls that follow. Anything but a signal of this module answers the open wait."""
        self._run(self._play(happened))
        self.calls, self.outside.calls = self.outside.calls, []
        self.sent += b"".join(each.data for each in self.calls if isinstance(each, Write | Finish))
        return self.calls

    def then(self, happened, state, *expected):
        """It must cause these calls, and then this wait. A class stands for any call of its kind."""
        calls = self.play(happened)
        assert len(calls) == len(expected), calls
        kinds = [type(c) if isinstance(e, type) else c for c, e in zip(calls, expected, strict=True)]
        assert kinds == [*expected]
        assert self.state == state
        return self

    def after(self, seconds):
        self.clock.elapsed += seconds
        return self

    @property
    def now(self):
        return self.clock.date()

    @property
    def last(self):
        return self.calls[-1]

    @property
    def reports(self):
        return [name for name, *_ in self.hub.reports]

    @property
    def counts(self):
        return [tuple(each[1:]) for each in self.hub.reports if each[0] == "count"]

    @property
    def faults(self):
        return [place for name, place in self.counts if name == "internal_errors"]

    @property
    def incidents(self):
        return [each[1] for each in self.hub.reports if each[0] == "detected"]

    @property
    def outcomes(self):
        return [(each[1].action, each[1].outcome) for each in self.hub.reports if each[0] == "resolved"]

    async def _play(self, happened):
        if happened is BEGIN:
            self.task = asyncio.create_task(self._serve())
            _LEFT_OPEN.add(self.task)
            self.task.add_done_callback(_LEFT_OPEN.discard)
        elif happened is TICK:
            (self.clock.timer or tuple)()
        elif happened is STOP_BY_OPERATOR:
            self.exchange.stop()
        elif happened is CLIENT_LEAVES:
            self.task.cancel()
        elif isinstance(happened, ProxyError):
            self.outside.answer.set_exception(happened)
        elif callable(happened):
            happened()
        else:
            self.outside.answer.set_result(happened)
        for _ in range(3):  # A large read gives other tasks a turn, and a keep-alive has a task of its own.
            await asyncio.sleep(0)
        if self.task.done() and not self.task.cancelled():
            self.task.result()

    async def _serve(self):
        self.exchange = Exchange(self.context)
        try:
            await self.exchange.serve()
        except ProxyError as error:
            self.outside.calls.append(Refuse(error))
        if self.context.client.finished and not isinstance(self.outside.calls[-1], Finish):
            self.outside.calls.pop()  # Each request ends by giving back its connection.
