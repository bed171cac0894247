"""The part of writing a stream of choices that is the same in every API."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict

from loopbreak.dialects.base import StreamEvent, Writer
from loopbreak.dialects.choices.draft import ChoiceDraft, ChoiceStep
from loopbreak.dialects.joint import Joint
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak.dialects.think import split_think
from loopbreak_detectors import Message


class SentChoice:
    """What the client has of one choice, whose text may come from several attempts."""

    __slots__ = ("calls", "content", "ended_by_us", "finished", "has_role", "joint", "reasoning")

    def __init__(self) -> None:
        self.content, self.reasoning = text_buffer(), text_buffer()
        self.calls: dict[int, ChoiceDraft] = {}
        """A call is passed on whole, so this has only its position and the reader's draft that holds it."""
        self.finished = self.ended_by_us = self.has_role = False
        self.joint: Joint | None = None
        """This is None until the choice is cut."""

    def add(self, step: ChoiceStep, text: str) -> None:
        """Records a step that the client gets with this answer text."""
        if text:
            self.content.write(text)
        if step.reasoning:
            self.reasoning.write(step.reasoning)
        if step.draft is not None:
            for position, _ in step.calls:
                self.calls[position] = step.draft
        if step.finish:
            self.finished = True
        if step.has_role:
            self.has_role = True

    def add_fitted(self, step: ChoiceStep) -> str:
        """Records a step after an intervention, and returns the answer text to send for it."""
        text = self.joint.feed(step.text, last=bool(step.finish or step.calls)) if self.joint else step.text
        self.add(step, text)
        return text

    def say(self, text: str) -> str:
        """Records words of our own, and returns the text to send for them."""
        text = self.joint.say(text) if self.joint else text
        self.content.write(text)
        return text

    def finish(self) -> str:
        """Records that we end the choice, and returns the text that was kept back until then."""
        rest = self.joint.feed("", last=True) if self.joint else ""
        self.content.write(rest)
        self.finished = self.ended_by_us = True
        return rest


class ChoicesWriter(Writer):
    """Keeps what the client has of each choice."""

    def __init__(self) -> None:
        self._sent: defaultdict[int, SentChoice] = defaultdict(SentChoice)
        self._begun = self._intervened = False

    def relay(self, event: StreamEvent) -> bytes:
        if event.data is None:
            return event.raw
        if self._intervened:
            return self._continue(event)
        self._begun = True
        for step in event.data:
            self._sent[step.choice].add(step, step.text)
        return event.raw

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        self._intervened, sent = True, self._sent[choice]
        sent.joint = Joint()
        sent.joint.begin(sent.content.getvalue())
        return b""

    def fit(self, skip: int, lead: str) -> None:
        if joint := self._sent[0].joint:
            joint.skip, joint.lead = skip, lead

    def delivered(self, choice: int = 0) -> Message:
        sent = self._sent[choice]
        inline, text, _ = split_think(sent.content.getvalue())
        calls = tuple(draft.call(position) for position, draft in sent.calls.items())
        return Message("assistant", text, sent.reasoning.getvalue() + inline, calls)

    @abstractmethod
    def _continue(self, event: StreamEvent) -> bytes:
        """Returns a chunk that comes after an intervention, as part of the response that the client has."""
