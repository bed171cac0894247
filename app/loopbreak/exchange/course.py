"""The course of one client request, streamed or not: what is judged, what follows, and what is kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from loopbreak.dialects.base import Reply
from loopbreak.events.hub import Hub
from loopbreak.events.record import Incident, Outcome, RequestInfo
from loopbreak.exchange import chain
from loopbreak.exchange.attempts import Attempts
from loopbreak.exchange.commands import Journal
from loopbreak.exchange.entries import Chain, Entry, Record, Route
from loopbreak.exchange.failures import report_failure
from loopbreak.exchange.history import History, as_mark
from loopbreak.exchange.ledger import Ledger
from loopbreak.exchange.words import Loop, Stop, Words
from loopbreak.policy import history as policy
from loopbreak.policy import retry
from loopbreak.policy.history import Verdict
from loopbreak.policy.retry import Step
from loopbreak.settings.profile import Profile
from loopbreak_detectors import Detection, Message, Transcript
from loopbreak_detectors.stream.watcher import StreamWatcher

T = TypeVar("T")
_KEPT_REASONING = 8_000
_STOPS = ("block", "halt")


class Course:
    def __init__(
        self,
        history: History,
        profile: Profile,
        call: RequestInfo,
        hub: Hub,
        clock: Callable[[], float],
        *,
        can_edit: bool,
    ) -> None:
        self.history, self.request, self.profile = history, history.request, profile
        self.call, self.hub, self.clock = call, hub, clock
        self.can_edit = can_edit
        """False while the store is down: an edit that cannot be replayed would do harm."""
        self.enforcing = profile.behaviour.mode == "enforce"
        self.attempts = Attempts(history, profile.behaviour.retry, call.secrets)
        self.ledger = Ledger(call, hub, clock)
        self.holds_text = False
        self._records: list[Record] = []
        self._lessons: list[Detection] = []
        self._stops: dict[int, Stop] = {}
        self._next_note = ""
        self._observed: set[str] = set()
        self._pending: tuple[Loop, Reply, Message, Record] | None = None
        self._transcript: Transcript | None = None
        self._words = Words(profile, self.request, call.secrets)

    @property
    def intervened(self) -> bool:
        return self.ledger.latest is not None

    def guarded(self, place: str, work: Callable[[], T], otherwise: T) -> T:
        """If our own code fails, the traffic still flows."""
        try:
            return work()
        except Exception as error:
            report_failure(self.hub, place, error)
            return otherwise

    def transcript(self) -> Transcript:
        if self._transcript is None:
            history, watching = self.history, not self.enforcing
            marks = history.marks(watching=watching)
            marks += [as_mark(len(history.messages), record, watching=watching) for record in self._records]
            messages = history.as_the_model_sees()
            self._transcript = Transcript(messages, self.profile.config, marks=marks, now=self.clock())
        return self._transcript

    def watcher(self) -> StreamWatcher:
        prompt = next((each.text for each in reversed(self.history.messages) if each.role == "user"), "")
        return StreamWatcher(self.profile.config, prompt=prompt, json_mode=self.request.json_mode)

    # Before the request is sent

    def review(self) -> list[Verdict]:
        """Verdicts on the history. None for a request that was judged before: it gets the same edits."""
        history = self.history
        last = history.last
        if (
            last < 1
            or last in history.entries
            or history.messages[last].role == "assistant"
            or not self.can_edit
        ):
            return []
        return policy.on_request(self.transcript())

    def entry_for(self, verdicts: Sequence[Verdict], extras: Sequence[str]) -> Entry:
        """The entry that acts on `review`'s verdicts. `extras` are further paragraphs for the note."""
        entry = Entry([self._record(verdict.detection, verdict.action) for verdict in verdicts])
        for verdict, record in zip(verdicts, entry.records, strict=True):
            if record.action == "advise":
                found = verdict.detection
                entry.note = self._words.note(found, extras)
                entry.trim = self.profile.templates.fill("MSG_TRIMMED") if found.effects.trim else None
                entry.route = self._route(found) if found.effects.switch else None
                record.action = "switch" if entry.route else "advise"
        return entry

    def adopt(self, entry: Entry, verdicts: Sequence[Verdict], *, ours: bool) -> None:
        """Take the entry that the journal now has. If it is another request's, that one reported it."""
        self.history.entries[self.history.last] = entry
        self._transcript = None
        for verdict, record in zip(verdicts, entry.records, strict=True) if ours else ():
            self.ledger.report(verdict.detection, record, entry.note if record.action != "observe" else "")

    def begin(self, verdicts: Sequence[Verdict]) -> None:
        self.attempts.route = self.history.route(self.clock()) if self.enforcing else None
        self.holds_text = self.request.choices == 1 and policy.holds_reply(self.transcript(), verdicts)

    def stuck_at(self) -> int:
        """The last message before any halts and the harness's answers to them."""
        history = self.history
        for index in range(history.last, 0, -1):
            role = history.messages[index].role
            nudge = role == "user" and not self.transcript().is_instruction(index)
            if not (nudge or role == "system" or history.halted(index)):
                return index
        return 0

    # While the model replies

    def found(self, detections: Sequence[Detection], reply: Callable[[], Reply]) -> Loop | None:
        """The stream detection to cut on, if any. One that may only be watched is recorded once."""
        config = self.profile.config
        ranked = sorted(detections, key=lambda found: config.action(found.rule, found.tool) != "block")
        found = ranked[0]
        action = config.action(found.rule, found.tool)
        if action == "block" and self.enforcing:
            return Loop(found, cut=True)
        if not self._observed or (action == "block" and "cut" not in self._observed):
            would = "cut" if action == "block" else action
            self._observed.add(would)
            self._pass(found, self._record(found, would), reply().message)
        return None

    def judge(self, reply: Reply, *, held: bool) -> Loop | None:
        """Judge a complete reply against the history."""
        if reply.truncated and reply.message.calls:
            return None
        loop = None
        held = held or bool(reply.message.calls)
        verdicts: list[Verdict] = self.guarded(
            "history_rules", lambda: policy.on_reply(self.transcript(), reply.message, held=held), []
        )
        for verdict in verdicts:
            if self.enforcing and verdict.action in _STOPS:
                loop = Loop(verdict.detection, cut=False, final=verdict.action == "halt")
            else:
                self._pass(verdict.detection, self._record(verdict.detection, verdict.action), reply.message)
        return loop

    def act(
        self, loop: Loop, reply: Reply, choice: int = 0, *, sent: bool = False, keeps_calls: bool = False
    ) -> Stop | None:
        """Decide what follows a loop: a Stop, or None for a retry.

        With `sent`, the client already has the answer text. With `keeps_calls`, it gets the calls, which
        are all that it asked for.
        """
        found, request = loop.detection, self.request
        said = loop.trim(reply.message, self.attempts.prefill)
        self._words.cuts = (self._words.cuts or self._earlier_cuts()) + 1 if loop.cut else 0
        value_end = retry.complete_value(reply.message.text) if request.json_mode and loop.cut else 0
        in_value = request.json_mode and sent and bool(reply.message.text.strip())
        complete = bool(value_end) or keeps_calls
        step = self._step(loop, ends=complete or in_value or request.choices > 1)
        record = self.ledger.record(found, step)
        if loop.cut:
            record.state |= {"reasoning": said.reasoning[-_KEPT_REASONING:], "consecutive": self._words.cuts}
        self._records.append(record)
        self._transcript = None
        self.ledger.resolve("looped_again")
        if step not in ("cut", "halt"):
            self._pending = loop, reply, said, record
            return None
        self._next_note = "" if complete else self._words.note(found)
        self._report(loop, record, self._next_note, reply)
        self.ledger.resolve("recovered" if complete else "halted")
        if keeps_calls:
            stop = Stop(replace(said, calls=reply.message.calls))
        elif value_end:
            stop = Stop(replace(said, text=reply.message.text[:value_end], calls=()))
        else:
            stop = self._words.stop(found, said, halt=step == "halt", in_value=in_value)
        self._stops[choice] = stop
        return stop

    def retry(self, extras: Sequence[str]) -> None:
        """Set up the retry that `act` decided on."""
        assert self._pending
        loop, reply, said, record = self._pending
        found, attempts = loop.detection, self.attempts
        note = self._words.note(found, extras, refused=bool(said.calls))
        if loop.cut and not self.profile.behaviour.retry.note:
            note = ""
        if record.action == "switch":
            attempts.route = self._route(found)
        continuable = bool(found.span and found.span.channel == "content") and not self.request.json_mode
        resample = retry.changes_sampling(cut=loop.cut, spent=attempts.retries)
        attempts.again(reply, self._words.visible(said), note, continuable=continuable, resample=resample)
        self._observed.clear()
        self.hub.count("retries")
        self._report(loop, record, "" if attempts.prefill else note, reply)

    def give_up(self) -> tuple[Stop, Reply]:
        """The upstream refuses the retry itself, so halt on the loop that called for it."""
        assert self._pending
        loop, reply, said, _ = self._pending
        self.attempts.withdraw()
        self.ledger.amend("halt")
        self.ledger.resolve("halted")
        self._next_note = self._words.note(loop.detection)
        self._stops[0] = self._words.stop(loop.detection, said, halt=True)
        return self._stops[0], reply

    # At the end

    @property
    def keeps(self) -> bool:
        """Whether `conclude` has anything to write."""
        return bool(self._records) or self.request.linkable

    def conclude(
        self, replies: Mapping[int, Reply], delivered: Callable[[int], Message], ids: tuple[str, str]
    ) -> Journal:
        """What to keep of the last attempt. `ids` are the client's and the upstream's for the response."""
        entries = {choice: self._entry(choice, reply) for choice, reply in replies.items()}
        keyed = [
            (self.history.anchors.for_reply(delivered(choice)), entry)
            for choice, entry in entries.items()
            if entry.records
        ]
        kept = None
        if self.request.linkable and ids[0]:
            link = None
            if self.attempts.retries or self._stops:
                link = self.request.link(
                    self.attempts.changes(), "" if self._stops else ids[1], entries[0].rewrite
                )
            messages = chain.keep([*self.history.messages, delivered(0)])
            kept = ids[0], Chain(self.call.conversation, messages, link)
        halted = any(record.action == "halt" for record in self._records)
        return Journal(keyed, kept, halted, self._lessons)

    def delivered(self, reply: Message) -> None:
        """A reply got through, which settles what came of the interventions before it."""

        def outcome(incident: Incident) -> Outcome:
            if incident.reply is None:
                judged = partial(policy.outcome, incident.detection, self.transcript(), reply)
                return self.guarded("history_rules", judged, "unknown")
            return "unknown" if incident.action == "advise" else "recovered"

        self.ledger.resolve(outcome)

    def _entry(self, choice: int, reply: Reply) -> Entry:
        attempts, stop = self.attempts, self._stops.get(choice)
        entry = Entry(
            self._records, next_note=self._next_note, route=attempts.route if attempts.retries else None
        )
        if self.request.choices > 1 and self._stops and not stop:
            return Entry()
        if stop or attempts.retries:
            said = stop.said if stop else replace(reply.message, text=attempts.prefill + reply.message.text)
            said = self._words.visible(said)
            entry.dialect, entry.before = self.history.dialect, attempts.hidden
            entry.rewrite, entry.said = self.request.rewrite(reply, said), (said.text, said.reasoning)
        return entry

    def _record(self, found: Detection, action: str) -> Record:
        """In watch mode an incident has one event, which is amended if the incident gets worse."""
        if self.enforcing or action in ("remember", "observe"):
            return self.ledger.record(found, action)
        record = self.ledger.record(found, "observe", would=action)
        earlier = [
            each for _, each in self.history.records() if found.incident and each.incident == found.incident
        ]
        first = next((each for each in earlier if each.event), None)
        if first:
            record.event = ""
            if action in _STOPS and all(each.would != action for each in earlier):
                self.ledger.escalate(first, action)
        return record

    def _pass(self, found: Detection, record: Record, reply: Message) -> None:
        """Record a detection that lets the reply through."""
        if found.effects.learn:
            self._lessons.append(found)
        note = ""
        if record.action == "advise":
            if not self.can_edit:
                return
            note = self._next_note = self._words.note(found)
        self._records.append(record)
        self.ledger.report(found, record, note, reply)

    def _step(self, loop: Loop, *, ends: bool) -> Step:
        if ends:
            return "cut" if loop.cut else "halt"
        may_switch = not self.attempts.route and self._route(loop.detection) is not None
        may_retry = self.can_edit and self.request.can_retry and not loop.final
        step = retry.next_step(
            self.profile.behaviour,
            cut=loop.cut,
            spent=self.attempts.retries,
            may_retry=may_retry,
            may_switch=may_switch,
        )
        return "switch" if step == "block" and may_switch and loop.detection.effects.switch else step

    def _route(self, found: Detection) -> Route | None:
        model, seconds = retry.switch_target(self.profile.behaviour, found)
        upstream = self.profile.behaviour.fallback.upstream
        elsewhere = upstream not in ("", self.call.upstream)
        if (
            not model
            or (elsewhere and self.request.previous)
            or (not elsewhere and model == self.request.model)
        ):
            return None
        return Route(model, self.clock() + seconds, upstream)

    def _earlier_cuts(self) -> int:
        """Cuts in a row that the reply before this one ended with."""
        entry = self.history.entries.get(self.history.reply_before(len(self.history.messages)))
        if self._records or not entry or not entry.records or entry.records[-1].action not in ("cut", "halt"):
            return 0
        return int(entry.records[-1].state.get("consecutive", 0))

    def _report(self, loop: Loop, record: Record, note: str, reply: Reply) -> None:
        self.ledger.report(
            loop.detection, record, note, reply.message, self._words.cuts, self._words.escalated
        )
