"""The one answer that a request's attempts add up to."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects.base import Reply, Request
from loopbreak.policy import fit as fitting
from loopbreak.policy import good_records, recovery
from loopbreak.policy.asks import Ask
from loopbreak.policy.decision import Decision
from loopbreak.policy.fit import Draft, Fit, Flaw
from loopbreak.policy.good_records import GoodCall
from loopbreak.policy.situation import ReplySoFar, without_loop
from loopbreak.policy.text_actions import repeats_an_action
from loopbreak.settings.model import Behaviour
from loopbreak_detectors import Message
from loopbreak_detectors.repetition import looped_text

_AS_IT_IS = Fit()


class Answer:
    """Keeps the good text of the attempts so far, the draft, and fits each retry's text to it."""

    def __init__(self, request: Request, behaviour: Behaviour) -> None:
        self._request = request
        self._shows_loops = behaviour.hold == "none"
        """The user has chosen to get the copies of a line up to the cut."""
        self.draft = Draft()
        self.fit: Fit | None = _AS_IT_IS
        """This says how the current attempt's text goes with the draft, once that is known."""
        self._ask: Ask | None = None
        self._before: ReplySoFar | None = None
        """There was this much at the last loop."""
        self._spare = ""
        """A finished attempt failed its check with this text, which is still better than a part."""
        self._call: GoodCall | None = None
        """A call that was data has been cut."""

    @property
    def continues(self) -> bool:
        """The current attempt was asked for the rest of the answer, so it must not be delivered alone."""
        return bool(self._ask and self._ask.method in ("continue", "prefill") and self.draft.text.strip())

    @property
    def unfinished(self) -> bool:
        """The draft was cut, so its text is to go on."""
        return bool(self._before and self._before.unfinished)

    @property
    def replaceable(self) -> bool:
        """The client has none of the draft, so the current attempt can wait until it is checked."""
        return bool(self.draft.text.strip()) and not self.draft.sent

    def begin(self, ask: Ask) -> None:
        """Starts on a retry's reply."""
        self._ask, self.fit = ask, None

    def try_fit(self, message: Message) -> Flaw | None:
        """Sets `fit` if this much of an attempt's text is enough to tell."""
        result = self._fitted(message, final=False)
        if isinstance(result, str):
            return result
        self.fit = result
        return None

    def settle(self, reply: Reply, *, complete: bool) -> Flaw | None:
        """Sets `fit` for an attempt that has ended, and says what is wrong with the answer, if anything."""
        if self._ask is None:
            return None
        message, draft = reply.message, self.draft
        if complete and self._call and not self._call.is_kept_by(message.calls):
            self.fit = self.fit or Fit(len(message.text), joins=True)
            return "broken"
        result = self.fit or (None if complete else self._fitted(message, final=False))
        result = result or self._fitted(message, final=True)
        if isinstance(result, Fit):
            self.fit = result
            checked = complete and not message.calls and self.unfinished
            if not checked or fitting.is_whole(draft, text := result.applied(draft.text, message.text)):
                return None
            self._spare = "" if draft.records else text  # Other data that parses is worse than none.
            return "broken"
        self.fit = Fit(len(message.text), joins=draft.sent or self.continues)
        if not message.calls:
            return result
        if result != "no answer":  # An agent acts through its calls, and the text is only for reading.
            self.fit = Fit(0, (draft.block.closer if draft.block else "") + fitting.GAP, joins=True)
        return None

    def joined(self, reply: Reply) -> Message:
        """Returns the attempt's message, with all of the answer's text."""
        if self.fit is _AS_IT_IS or self.fit is None:
            return reply.message
        return replace(reply.message, text=self.fit.applied(self.draft.text, reply.message.text))

    def own_text(self, reply: Reply) -> str:
        """Returns the attempt's text, less what only repeats our note or the draft."""
        return reply.message.text[self.fit.skip if self.fit else 0 :]

    def own_turn(self, message: Message) -> Message:
        """Returns the attempt as the model's turn, with any prefill and one copy of its loop."""
        ask, before = self._ask, self._before
        if not (ask and before and ask.method == "prefill"):
            return message
        text = self.fit.applied(before.good.text, message.text) if self.fit else message.text
        return replace(
            message, text=text, reasoning=ask.reasoning + message.reasoning.removeprefix(ask.reasoning)
        )

    def is_whole(self, reply: Reply) -> bool:
        """Tells whether the client can use what it gets from this attempt."""
        message = self.joined(reply)
        usable = message.calls or (message.text.strip() and fitting.is_closed(self.draft, message.text))
        return bool(usable) and not (reply.truncated or reply.interrupted or reply.server_stop)

    def cut(self, loop: Decision, reply: Reply, sent: str) -> ReplySoFar:
        """Returns what there is at a loop, and makes it the draft. The client has the text `sent`."""
        message, before, span = reply.message, self._before, loop.detection.span
        if self.fit is None:
            self.try_fit(message)
        fit = self.fit = self.fit or Fit(len(message.text), joins=True)
        kept, in_text = without_loop(message, loop), loop.channel == "content"
        if in_text and fit.joins and self.draft.text.endswith(kept.text[fit.skip :]):
            kept = replace(kept, text="")  # It went straight back to the same loop.
        written = self.joined(reply)
        text = once = fit.applied(self.draft.text, kept.text)
        if sent.strip() and not text.startswith(sent):
            text = (
                written.text[: fitting.cut_point(written.text, len(sent))]
                if written.text.startswith(sent)
                else sent
            )
        turn, source = self.own_turn(kept), reply
        good = replace(turn, text=fit.applied(before.good.text if before else "", kept.text))
        if before and loop.in_stream and self.continues:
            # The next retry takes this one's place, so this one's reasoning has no turn to stand in.
            source, reasoning = (before.source, before.good.reasoning) if fit.joins else (reply, "")
            good = turn = replace(good, reasoning=reasoning)
        unfinished = in_text or (self.unfinished and fit.joins and not message.calls)
        loop_at = (
            len(fit.applied(self.draft.text, message.text[: span.start])) if span and in_text else len(text)
        )
        opening = recovery.opening(request := self._request)
        opening = "" if text.startswith(opening) else opening
        records = None
        if unfinished and (loop.in_records or request.json_mode or self.draft.records):
            records = good_records.of_answer(opening + text, request.schema(), json_mode=request.json_mode)
        self._call = self._call or _good_call(loop, message, request)
        self.draft = Draft(
            text,
            bool(sent.strip()),
            min(loop_at, self.draft.loop_at) if fit.joins and self.continues else loop_at,
            opening,
            request.stop_sequences,
            not request.only_prefill,
            records,
            self.draft.unit or _repeated_records(loop, message),
        )
        unit = message.text[span.start : span.keep] if span and in_text else ""
        broken = not records and repeats_an_action(once, text[len(once) :], unit, lines=not self._shows_loops)
        is_data = bool(records or self._call)
        self._before = ReplySoFar(
            written, good, text, source, turn, self.draft.sent, unfinished, broken, is_data
        )
        return self._before

    def abandoned(self, sent: str, flaw: Flaw | None = None) -> ReplySoFar:
        """Returns what there is without the current attempt, of which the client may have a part."""
        assert self._before
        if not sent.strip():
            return self._before
        broken = flaw == "broken" and not self.draft.records  # A retry of data is held whole.
        self.draft = replace(self.draft, text=sent, sent=True)
        self._before = replace(self._before, text=sent, sent=True, broken=broken)
        return self._before

    def best(self, reply: ReplySoFar) -> ReplySoFar:
        """Returns the reply for a halt, with the most complete text that any attempt had."""
        if reply.sent or not self._spare:
            return reply
        return replace(reply, text=self._spare, good=replace(reply.good, text=self._spare))

    def _fitted(self, message: Message, *, final: bool) -> Fit | Flaw | None:
        ask = self._ask
        assert ask
        # A model that is in the middle of its answer does not begin to think.
        if ask.prefill and self.draft.has_turns and message.reasoning.strip() not in ask.reasoning:
            return "new turn"
        return fitting.fit(self.draft, ask.method, ask.note, message.text, final=final)


def _good_call(loop: Decision, message: Message, request: Request) -> GoodCall | None:
    span = loop.detection.span
    if not (span and span.channel == "tool_arguments" and (loop.in_records or request.forced_tool)):
        return None
    arguments = looped_text(loop.detection, message)
    name = next((call.name for call in message.calls if call.arguments == arguments), "")
    if not (loop.in_records or arguments.lstrip().startswith("{")):
        return None  # A custom tool takes plain text, in which only records must be kept.
    return GoodCall(name, arguments[: span.keep], request.schema(name), loop.in_records, request.forced_tool)


def _repeated_records(loop: Decision, message: Message) -> str:
    span = loop.detection.span
    if not (span and span.channel == "content" and loop.in_records):
        return ""
    return message.text[span.keep : span.keep + loop.detection.details["period"]]
