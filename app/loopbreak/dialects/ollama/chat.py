"""A view of a request to `/api/chat`, and its patched forms."""

from __future__ import annotations

import msgspec

from loopbreak.dialects import wire
from loopbreak.dialects.base import NO_RESULTS, Changes, Edit, Json, Reply, Results
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.ollama.chunks import call_of, read_turn
from loopbreak.dialects.ollama.request import OllamaRequest, with_images
from loopbreak.dialects.ollama.whole import OllamaNative
from loopbreak.dialects.think import join_think, split_think
from loopbreak.dialects.turns import edited_turns
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message
from loopbreak_detectors.message import Role

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "tool": "tool"}


class OllamaChatRequest(OllamaRequest):
    """A request to `/api/chat`, whose history has one entry for each message."""

    can_prefill = True

    def __init__(self, body: bytes, cache: MessageCache) -> None:
        super().__init__(body, chat=True)
        given = self._fields.get("messages", msgspec.Raw(b"null"))
        self._raws = [] if wire.first_byte(given) == b"n" else wire.raw_items(given)
        self.messages = cache.parse(self._raws, _parse)
        self.context = {0: cache.digest([self._fields["tools"]] if "tools" in self._fields else [])}

    def render(self, changes: Changes) -> bytes:
        if not (changes.edits or changes.tail or changes.prefill is not None):
            return self._with(changes, {})
        return self._with(changes, {"messages": edited_turns(self._raws, self.messages, changes, _edited)})

    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        native: OllamaNative = reply.native
        turn: Json = {"role": "assistant", "content": join_think(said.reasoning, said.text, native.opener)}
        if not native.opener:
            turn |= self.reasoning_fields(reply, said.reasoning)
        if not said.calls:
            return [turn, {"role": "user", "content": note}]
        answers = [
            {"role": "tool", "content": results.get(at, note), "tool_name": call_of(call).name}
            | ({"tool_call_id": call["id"]} if call.get("id") else {})
            for at, call in enumerate(native.calls)
        ]
        return [turn | {"tool_calls": native.calls}, *answers]

    def reasoning_fields(self, reply: Reply, reasoning: str) -> Json:
        return {"thinking": reasoning} if reasoning and not reply.native.opener else {}

    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        return {"text": said.text, "reasoning": said.reasoning}


def _parse(raw: bytes) -> Message:
    message = wire.load_object(raw)
    role = _ROLES.get(string(message.get("role")).lower(), "system")
    if role == "assistant":
        return read_turn(message)
    text, tool = string(message.get("content")), string(message.get("tool_name"))
    return with_images(role, text, message.get("images"), tool)


def _edited(raw: msgspec.Raw, edit: Edit) -> Json:
    message = wire.load_object(raw)
    if edit.rewrite is not None:
        _set_words(message, edit.rewrite["text"], edit.rewrite["reasoning"])
    if edit.reasoning is not None:
        _set_words(message, read_turn(message).text, edit.reasoning)
    if edit.note:
        message["content"] = wire.with_note(string(message.get("content")), edit.note)
    return message


def _set_words(message: Json, text: str, reasoning: str) -> None:
    """Replaces an assistant message's words. Reasoning that the client has dropped stays out."""
    message["content"] = join_think(reasoning, text, split_think(string(message.get("content")))[2])
    if message.get("thinking"):
        message["thinking"] = reasoning
