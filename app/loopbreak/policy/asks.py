"""What a retry adds to the request, for each way of asking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from loopbreak.dialects.base import Json
from loopbreak.policy import notes, recovery
from loopbreak.policy.decision import Decision
from loopbreak.policy.fit import Method
from loopbreak.policy.situation import ReplySoFar, Situation
from loopbreak_detectors import Message


@dataclass(frozen=True, slots=True)
class Ask:
    """Holds what one retry adds to the client's request."""

    method: Method = "afresh"
    note: str = ""
    """These are our own words to the model, without any reasoning that they carry."""
    turn: Sequence[Json] = ()
    """This hidden turn has the note."""
    prior_note: str = ""
    """This is the note, if it is appended to the request's last message."""
    prefill: str | None = None
    reasoning: str = ""
    """This reasoning comes with the prefill."""
    message_fields: Json = field(default_factory=dict)
    fields: Json = field(default_factory=dict)
    for_report: bool = False
    """It asks only for what the model has found out."""


@dataclass(frozen=True, slots=True)
class Asking:
    """Words the retry for one loop, in any of the ways of asking."""

    loop: Decision
    reply: ReplySoFar
    at: Situation
    cuts: int
    """There were this many stream cuts in a row."""
    advice: Sequence[str]
    last_role: str
    """A note can be appended to a message of this role. It is empty if there is none."""

    def ask(self, method: Method, *, plain: bool = False) -> Ask:
        """`plain` leaves out the fields that not every server takes."""
        ways = {"afresh": Ask, "prefill": self._prefill, "continue": self._continue, "tell": self._tell}
        ask, at = replace(ways[method](), for_report=self.loop.asks_for_report), self.at
        if self.loop.asks_for_report and not plain:
            return replace(ask, fields=at.request.no_calls())
        if not self.loop.concludes:
            return ask
        no_thinking = None if plain else at.server.no_thinking.get(at.dialect, {})
        return replace(ask, fields=ask.fields | at.request.shorter_retry(recovery.allowance(at), no_thinking))

    def _prefill(self) -> Ask:
        reply, request, reasoning = self.reply, self.at.request, self.reply.good.reasoning
        thought = {} if request.only_prefill else request.reasoning_fields(reply.source, reasoning)
        text = reply.text.removeprefix(recovery.opening(request)) if reply.unfinished else ""
        note = "" if text or request.only_prefill else self._note()
        return Ask(
            "prefill",
            note,
            prior_note=note,
            prefill=text,
            reasoning=reasoning if thought else "",
            message_fields=thought | dict(self.at.profile.behaviour.retry.prefill_message_fields),
            fields=recovery.prefill_fields(reply, self.at) or {},
        )

    def _continue(self) -> Ask:
        # In JSON mode the server makes the model begin a new value.
        how = "" if self.at.request.json_mode else self.at.profile.templates.fill("MSG_CONTINUE")
        note, said = self._note(how), replace(self.reply.good, text=self.reply.text)
        return Ask("continue", note, self._turn(said, note))

    def _tell(self) -> Ask:
        said, note = self.reply.turn, self._note()
        if not self.loop.in_stream:
            return Ask("tell", note, self._turn(said, note))
        carrying = self._note(*notes.carried(self.at.profile, said.reasoning))
        # A new user message would make many templates drop the reasoning of the task's earlier steps.
        if self.last_role == "tool" or (self.last_role and self.loop.concludes):
            return Ask("tell", note, prior_note=carrying)
        return Ask("tell", note, self._turn(replace(said, reasoning=""), carrying))

    def _note(self, *more: str) -> str:
        blocked = bool(self.reply.turn.calls)
        dropped = notes.not_run(self.at.profile, self.reply.written.calls if self.loop.in_stream else ())
        return notes.note(
            self.at.profile,
            self.loop.detection,
            self.cuts,
            [*self.advice, *dropped, *more],
            blocked=blocked,
            report=self.loop.asks_for_report,
        )

    def _turn(self, said: Message, note: str) -> list[Json]:
        profile = self.at.profile
        results = dict.fromkeys(
            self.loop.innocent, notes.held_back(profile, report=self.loop.asks_for_report)
        )
        return self.at.request.hidden_turn(self.reply.source, notes.visible(profile, said), note, results)
