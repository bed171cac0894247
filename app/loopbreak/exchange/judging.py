"""The judge's part in a request: the questions that it gets, and the verdicts that count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from loopbreak.dialects.base import Piece
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import ReferMeanwhile
from loopbreak.exchange.context import Context
from loopbreak.exchange.review import Review
from loopbreak.journal.records import Ruling
from loopbreak.policy.history import Verdict
from loopbreak.policy.judge import JudgeHistory, JudgeQuestion, doubts_about
from loopbreak.policy.situation import JUDGE
from loopbreak_detectors import Message
from loopbreak_detectors.stream.doubt import Circling

T = TypeVar("T")


class Judging:
    """If there is no judge, or this code raises, nothing is referred and no stop is lifted."""

    def __init__(self, context: Context, review: Review) -> None:
        self._context, self._review, self._judge = context, review, context.profile.behaviour.judge
        self.is_on = bool(self._judge.model) and context.request.choices == 1
        self.waiting: JudgeQuestion | None = None
        """The question that must be answered before the reply is stopped."""
        self._asked_about_a_rule = False
        self._texts: dict[str, Circling] = {}
        self._channel = ""
        self._open: list[JudgeQuestion] = []
        """About the current attempt's text."""

    def note(self) -> Verdict | None:
        verdict = self._with_docket(JudgeHistory.note, None)
        return None if verdict and self._context.allows(verdict.detection) else verdict

    def refer_turns(self) -> None:
        referral = self._with_docket(JudgeHistory.of_turns, None)
        if referral and not self._context.allows(referral.detection):
            self._context.commands.append(ReferMeanwhile(referral))

    def judges_text(self) -> bool:
        """Whether the reply of an agent that acts in text may be blocked, and so must be held."""
        return self._with_docket(lambda docket: docket.on_notice, False) and self._review.acts_by() == "text"

    def lifts(self, stop: Verdict, reply: Message) -> bool:
        return self._with_docket(lambda docket: docket.lifts(stop, reply), False)

    def refer_call(self, stop: Verdict | None, reply: Message) -> JudgeQuestion | None:
        """Sets `waiting`. A rule's stop is put to the judge once for each request."""
        asks = self._context.enforcing and not (stop and self._asked_about_a_rule)
        referral = self._with_docket(lambda docket: docket.of_call(stop, reply), None) if asks else None
        self.waiting = None if referral and self._context.allows(referral.detection, reply) else referral
        return self.waiting

    def heard(self, ruling: Ruling) -> JudgeQuestion:
        referral, self.waiting, history = self.waiting, None, self._context.history
        assert referral
        self._asked_about_a_rule = self._asked_about_a_rule or referral.detection.rule != JUDGE
        history.rulings[history.last, "call"] = ruling
        return referral

    def begin(self) -> None:
        self._texts, self._open = {}, []

    def wrote(self, pieces: Sequence[Piece], attempt: Attempt) -> None:
        for _, channel, text, _ in pieces:
            self._channel = channel if text.strip() else self._channel
            if channel == "tool_arguments":
                continue
            if channel not in self._texts:
                self._texts[channel] = doubts_about(channel, self._on_earlier_reasoning())
            if self._texts[channel].feed(text) and (docket := self._with_docket(lambda own: own, None)):
                referral = docket.of_text(
                    attempt.reader.reply().message, channel, self._texts[channel].length
                )
                if not self._context.allows(referral.detection):
                    self._open.append(referral)
                    self._context.commands.append(ReferMeanwhile(referral))

    def heard_meanwhile(self, referral: JudgeQuestion, ruling: Ruling, attempt: Attempt) -> None:
        """A model that has gone on to its answer or a call is no longer stuck."""
        found = referral.upheld(ruling) if referral in self._open else None
        if found and found.span and found.span.channel == self._channel:
            attempt.watch.found.setdefault(0, []).append(found)

    def _on_earlier_reasoning(self) -> list[Ruling]:
        history = self._context.history
        places = sorted(at for at, kind in history.rulings if kind == "reasoning" and at < history.last)
        return [history.rulings[at, "reasoning"] for at in places]

    def _with_docket(self, work: Callable[[JudgeHistory], T], otherwise: T) -> T:
        context = self._context
        if not (self.is_on and context.can_edit):
            return otherwise

        def run() -> T:
            transcript, secrets = self._review.transcript(), context.info.secrets
            return work(JudgeHistory(transcript, context.history.rulings, self._judge.turns, secrets))

        return context.guarded("judge", run, otherwise)
