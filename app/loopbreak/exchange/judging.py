"""The judge's part in a request: the questions that it gets, and the answers that count."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from loopbreak.dialects.base import Piece
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.context import Context
from loopbreak.exchange.review import Review
from loopbreak.journal.records import Ruling
from loopbreak.policy.decision import JUDGE, Decision
from loopbreak.policy.judge import JudgeHistory, JudgeQuestion, doubts_about
from loopbreak_detectors import Message
from loopbreak_detectors.stream.doubt import Circling

T = TypeVar("T")


class Judging:
    """Asks the judge about doubtful cases. With no judge, or after a fault here, the rules decide alone."""

    def __init__(self, context: Context, review: Review) -> None:
        self._context, self._review = context, review
        self.is_on = bool(context.profile.behaviour.judge.model) and context.request.choices == 1
        self.waiting: JudgeQuestion | None = None
        """This question must be answered before the reply is stopped."""
        self._asked_about_a_rule = False
        self._texts: dict[str, Circling] = {}
        self._channel = ""
        self._open: dict[JudgeQuestion, asyncio.Future[Ruling]] = {}
        """These are about the current attempt's text, which goes on meanwhile."""

    # About the history

    def note(self) -> Decision | None:
        note = self._with_history(JudgeHistory.note, None)
        return None if note and self._context.allows(note.detection) else note

    def ask_about_turns(self) -> None:
        """Asks whether the agent is stuck, if that is in doubt. A later request finds the answer."""
        context, question = self._context, self._with_history(JudgeHistory.of_turns, None)
        if question and not context.allows(question.detection):
            context.work.on_loop(lambda: context.helper.begin(question))

    def holds_text(self) -> bool:
        """Tells whether the reply of an agent that acts in text may be blocked, and so must be held."""
        return self._with_history(lambda judged: judged.is_warned, False) and self._review.acts_by() == "text"

    # About a text that is being written

    def begin_attempt(self) -> None:
        self._texts, self._open, self.waiting = {}, {}, None

    def wrote(self, pieces: Sequence[Piece], attempt: Attempt) -> None:
        if not self.is_on:
            return
        self.take_answers(attempt)
        for _, channel, text, _ in pieces:
            self._channel = channel if text.strip() else self._channel
            if channel == "tool_arguments":
                continue
            if channel not in self._texts:
                self._texts[channel] = doubts_about(channel, self._on_earlier_reasoning())
            doubt = self._texts[channel]
            if doubt.feed(text) and (judged := self._with_history(lambda own: own, None)):
                self._ask_meanwhile(judged.of_text(attempt.reader.reply().message, channel, doubt.length))

    def take_answers(self, attempt: Attempt) -> None:
        """Makes a detection of an answer `stuck`, unless the model has gone on to its answer or a call."""
        for question, answer in list(self._open.items()):
            if answer.done():
                del self._open[question]
                found = None if answer.cancelled() else question.upheld(answer.result())
                if found and found.span and found.span.channel == self._channel:
                    attempt.watch.found.setdefault(0, []).append(found)

    # About a complete reply

    def lifts(self, stop: Decision, reply: Message) -> bool:
        return self._with_history(lambda judged: judged.lifts(stop, reply), False)

    def ask_before_stop(self, stop: Decision | None, reply: Message) -> JudgeQuestion | None:
        """Sets `waiting`. A rule's stop is put to the judge once for each request."""
        asks = self._context.enforcing and not (stop and self._asked_about_a_rule)
        question = self._with_history(lambda judged: judged.of_call(stop, reply), None) if asks else None
        self.waiting = None if question and self._context.allows(question.detection, reply) else question
        return self.waiting

    async def wait(self) -> tuple[JudgeQuestion, Ruling]:
        """Returns the question that was `waiting`, with its answer."""
        question, self.waiting, history = self.waiting, None, self._context.history
        assert question
        ruling = history.rulings[history.last, "call"] = await self._context.helper.wait_for(question)
        self._asked_about_a_rule = self._asked_about_a_rule or question.detection.rule != JUDGE
        return question, ruling

    def _ask_meanwhile(self, question: JudgeQuestion) -> None:
        context, answers = self._context, self._open
        if not context.allows(question.detection):
            context.work.on_loop(lambda: answers.setdefault(question, context.helper.begin(question)))

    def _on_earlier_reasoning(self) -> list[Ruling]:
        history = self._context.history
        places = sorted(at for at, kind in history.rulings if kind == "reasoning" and at < history.last)
        return [history.rulings[at, "reasoning"] for at in places]

    def _with_history(self, work: Callable[[JudgeHistory], T], otherwise: T) -> T:
        context = self._context
        if not (self.is_on and context.can_edit):
            return otherwise

        def run() -> T:
            transcript, turns = self._review.transcript(), context.profile.behaviour.judge.turns
            return work(JudgeHistory(transcript, context.history.rulings, turns, context.info.secrets))

        return context.guarded("judge", run, otherwise)
