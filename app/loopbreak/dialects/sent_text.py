"""What the client has of one choice, in a stream that has no blocks: Chat Completions, Ollama or Gemini."""

from __future__ import annotations

from io import StringIO

from loopbreak.dialects.joint import Joint
from loopbreak.dialects.think import split_think
from loopbreak_detectors import Call, Message


class SentText:
    __slots__ = ("content", "finished", "joint", "reasoning")

    def __init__(self) -> None:
        self.content, self.reasoning = StringIO(newline=""), StringIO(newline="")
        self.finished = False
        self.joint: Joint | None = None
        """None until it is cut."""

    def cut(self) -> None:
        self.joint = Joint()
        self.joint.begin(self.content.getvalue())

    def fit(self, skip: int, lead: str) -> None:
        if self.joint:
            self.joint.skip, self.joint.lead = skip, lead

    def say(self, text: str) -> str:
        """What to send for these words of ours."""
        text = self.joint.say(text) if self.joint else text
        self.content.write(text)
        return text

    def finish(self) -> str:
        """What was kept back, and is still to be sent."""
        rest = self.joint.feed("", last=True) if self.joint else ""
        self.content.write(rest)
        self.finished = True
        return rest

    def delivered(self, calls: tuple[Call, ...]) -> Message:
        inline, text, _ = split_think(self.content.getvalue())
        return Message("assistant", text, self.reasoning.getvalue() + inline, calls)
