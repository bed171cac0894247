"""Plays inputs to an exchange and checks its commands, with no socket, no store and no real clock."""

import json
from typing import ClassVar

from loopbreak.budget.accounts import Account, Budgets
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.registry import DIALECTS
from loopbreak.events.record import RequestInfo
from loopbreak.exchange.commands import Count, Faulted, Finish, Report, Resolved, Write
from loopbreak.exchange.context import Context
from loopbreak.exchange.machine import Exchange
from loopbreak.journal.history import History
from loopbreak.settings.model import Budget, Limits, Settings
from loopbreak.settings.profile import Profiles

PROFILES = Profiles(Settings.model_validate({}))
HELLO = [{"role": "user", "content": "Hello."}]


def address_of(dialect, *, stream=True):
    """The path and query of a request for the model `m`."""
    api = DIALECTS[dialect]
    return api.address(api.prefix + api.path, "m", streams=stream)


class Script:
    moves: ClassVar = set()
    """Every (state, kind of input, next state) that any script has made."""

    def __init__(
        self,
        messages=HELLO,
        *,
        settings=None,
        limits=None,
        session="",
        dialect="chat",
        body=None,
        address="",
        budget=None,
        **fields,
    ):
        body = body or json.dumps({"model": "m", "stream": True, "messages": messages} | fields).encode()
        request = DIALECTS[dialect].request(body, MessageCache(0), address or address_of(dialect))
        profile = PROFILES.get("m", [settings or {}])
        self.history = History(request, dialect, session)
        info = RequestInfo("id", 0, dialect, "default", "m", profile.behaviour.mode, "tenant", "conversation")
        self.now = 1000.0
        self.setup = Context(self.history, profile, info, Limits(**limits or {}), 15, lambda: self.now)
        if budget:
            self.account = Account("")
            self.setup.budgets = Budgets(
                self.account, [("budget", Budget(**budget), self.account)], lambda *_: 0
            )
        self.exchange = Exchange(self.setup)
        self.commands, self.reports, self.sent = [], [], b""

    def play(self, happened):
        """The commands that follow, less the reports, which are kept apart."""
        before, commands = self.exchange.state, self.exchange.handle(happened)
        self.moves.add((before, type(happened), self.exchange.state))
        self.reports += [each for each in commands if isinstance(each, Report)]
        self.commands = [each for each in commands if not isinstance(each, Report)]
        self.sent += b"".join(each.data for each in commands if isinstance(each, Write | Finish))
        return self.commands

    def then(self, happened, state, *expected):
        """The input must lead to this state and cause these commands. A class stands for any of its kind."""
        commands = self.play(happened)
        assert len(commands) == len(expected), commands
        assert [type(c) if isinstance(e, type) else c for c, e in zip(commands, expected, strict=True)] == [
            *expected
        ]
        assert self.exchange.state == state
        return self

    def after(self, seconds):
        self.now += seconds
        return self

    @property
    def last(self):
        return self.commands[-1]

    @property
    def faults(self):
        return [each.place for each in self.reports if isinstance(each, Faulted)]

    @property
    def counts(self):
        return [(each.name, each.label) for each in self.reports if isinstance(each, Count)]

    @property
    def outcomes(self):
        return [
            (each.incident.action, each.incident.outcome)
            for each in self.reports
            if isinstance(each, Resolved)
        ]
