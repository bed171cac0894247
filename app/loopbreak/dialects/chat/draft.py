"""Assembles one choice of a Chat Completions reply from its deltas."""

from __future__ import annotations

from typing import Any

from loopbreak.dialects.base import Json, Reply
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.chat.fragments import JoinedObject, JoinedParts, is_open
from loopbreak.dialects.chat.streamed_calls import StreamedCalls
from loopbreak.dialects.chat.whole import reply_of
from loopbreak.dialects.choices.draft import ChoiceDraft, ChoiceStep
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak.dialects.think import split_think
from loopbreak_detectors import Call

_ASSEMBLED = frozenset(["content", "tool_calls", "function_call", *chat.SIGNED_FIELDS])
"""The fields of a delta that every draft assembles, beside the one that has its reasoning."""
_LABELS = frozenset(["role", "channel", "name", "id", "type", "phase"])
"""The strings of a delta that come whole, and may come again. All others come in pieces."""
_NOT_OF_THE_CHOICE = frozenset(["delta", "text", "message", "usage"])
"""Perplexity's `message` is the text so far, and a choice's `usage` is that of the whole reply."""


class ChatDraft(ChoiceDraft):
    """One choice so far: its words, calls and signatures, and for a whole body its other fields too."""

    def __init__(self) -> None:
        super().__init__()
        self.content, self._reasoning = text_buffer(), text_buffer()
        self.parts: JoinedParts | None = None
        """The content, once some of it has come as a list of parts."""
        self.finish_reason: Any = None
        self.doubted: Any = None
        """A finish reason that holds only if nothing follows it."""
        self._reasoning_field = ""
        self._signed: Json = {}
        self._calls, self._call_field = StreamedCalls(), "function_call"
        self._other_in_choice = JoinedObject()
        self._other_in_message = JoinedObject(lambda name: name not in _LABELS)

    def add(self, choice: int, content: Any, delta: Json) -> ChoiceStep:
        """Takes a delta, and returns what is new in it."""
        text, thinking = (content, "") if type(content) is str else chat.content_of(content)
        if self.parts or type(content) is list:
            self._add_parts(content, text)
        self.content.write(text)
        step = ChoiceStep(choice, text, self._add_reasoning(delta) or thinking)
        step.has_role = bool(delta.get("role"))
        self._reasoning.write(step.reasoning)
        if delta.get("tool_calls"):
            self._call_field = "tool_calls"
        elif delta.get("function_call") is None:
            return step
        step.calls = list(map(self._calls.add, chat.calls_of(delta)))
        return step

    def add_other_fields(self, choice: Json) -> None:
        """Takes what `add` has left of a choice, such as logprobs and a server's own fields."""
        self._other_in_choice.add({name: choice[name] for name in choice if name not in _NOT_OF_THE_CHOICE})
        self._other_in_message.add(
            {
                name: value
                for name, value in (choice.get("delta") or {}).items()
                if not (value and (name in _ASSEMBLED or name == self._reasoning_field))
            }
        )

    def may_be_done(self) -> bool:
        """Tells whether there is a reply at all, with no call that is only begun."""
        if calls := self._calls.all:
            return calls[-1].is_whole()
        return bool(self._reasoning.tell()) or any(split_think(self.content.getvalue())[:2])

    def reply(self) -> Reply:
        return reply_of({"message": self._message(self.finish_reason), "finish_reason": self.finish_reason})

    def call(self, position: int) -> Call:
        return chat.call_of(self._calls.all[position].json())

    def json(self, index: int, *, legacy: bool) -> Json:
        """Returns the choice so far, as a whole reply would have it."""
        choice = self._other_in_choice.json() | {"index": index}
        usual = self.finish_reason and chat.finish_reason("stop", calls=bool(self._calls.all))
        choice["finish_reason"] = choice.get("finish_reason") or usual
        if legacy:
            return choice | {"text": self.content.getvalue()}
        return choice | {"message": self._message(choice["finish_reason"])}

    def _message(self, finish_reason: Any) -> Json:
        message: Json = {"role": None, "content": None} | self._other_in_message.json()
        message["role"] = "assistant"
        if content := self.parts.json() if self.parts else self.content.getvalue():
            message["content"] = content
        if self._reasoning_field:
            message[self._reasoning_field] = self._reasoning.getvalue()
        for name, value in self._signed.items():
            message[name] = value.json() if isinstance(value, JoinedParts) else value
        if "thinking_blocks" in self._signed and not finish_reason:
            # A block that was cut before its signature would be refused in the next request.
            message["thinking_blocks"] = [each for each in message["thinking_blocks"] if not is_open(each)]
        calls = [call.json() for call in self._calls.all]
        if self._call_field == "function_call" and len(calls) == 1:
            message["function_call"] = calls[0]["function"]
        elif calls:
            message["tool_calls"] = calls
        return message

    def _add_parts(self, content: Any, text: str) -> None:
        if self.parts is None:
            self.parts = JoinedParts()
            self._add_parts(None, self.content.getvalue())
        if type(content) is list:
            self.parts.add(content)
        elif text:
            self.parts.add([{"type": "text", "text": text}])

    def _add_reasoning(self, delta: Json) -> str:
        """Returns the new reasoning. One chunk may carry the same text in two fields, so only one counts."""
        reasoning = ""
        for name in chat.REASONING_FIELDS:
            if (carried := delta.get(name)) and type(carried) is str:
                reasoning, self._reasoning_field = carried, self._reasoning_field or name
                break
        if details := delta.get("reasoning_details"):
            self._signed.setdefault("reasoning_details", JoinedParts(_continues_detail)).add(details)
            reasoning = reasoning or chat.details_text(details)
        if blocks := delta.get("thinking_blocks"):
            self._signed.setdefault("thinking_blocks", JoinedParts()).add(blocks)
        if opaque := delta.get("reasoning_opaque"):
            self._signed["reasoning_opaque"] = opaque
        return reasoning


def _continues_detail(last: Json, entry: Json) -> bool:
    same_place = last.get("type") == entry.get("type") and last.get("index") == entry.get("index")
    return same_place and "data" not in entry
