"""A Chat Completions or legacy Completions reply that was not streamed."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, Reply, Unreadable, Whole
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.think import join_think, split_think
from loopbreak.dialects.usage import of_chat
from loopbreak_detectors import Message


class ChatWhole(Whole):
    """A whole reply, with one message or one text for each choice."""

    def __init__(self, body: bytes) -> None:
        self.body = wire.load_object(body)
        self._choices = wire.objects(self.body.get("choices"))
        if not self._choices:
            raise Unreadable("no choices")
        self.usage = of_chat(self.body)
        self.replies = [reply_of(choice) for choice in self._choices]
        self.opaque = any(
            wire.has_content(choice.get("logprobs")) or chat.is_opaque(wire.as_object(choice.get("message")))
            for choice in self._choices
        )

    def replace(self, choice: int, said: Message, ending: Ending | None) -> None:
        target = self._choices[choice]
        message = target.get("message")
        if not isinstance(message, dict):
            target["text"] = join_think(said.reasoning, said.text, self.replies[choice].native.opener)
        else:
            chat.set_text(message, said.text, said.reasoning)
            if said.reasoning != self.replies[choice].message.reasoning:
                message.pop("reasoning_details", None)
                message.pop("thinking_blocks", None)
            if ending and not said.calls:
                message.pop("tool_calls", None)
                message.pop("function_call", None)
            elif ending and message.get("tool_calls"):
                message["tool_calls"] = chat.calls_of(message)[: len(said.calls)]
        for name in ("logprobs", "token_ids"):  # They are of the text as it was.
            if target.get(name) and said.text != self.replies[choice].message.text:
                target[name] = None
        if ending:
            target["finish_reason"] = chat.finish_reason(ending, calls=bool(said.calls))

    def render(self, closing: Closing) -> bytes:
        usage = chat.with_usage(self.body.get("usage"), closing.usage)
        return wire.dumps(self.body | {"usage": usage, "loopbreak": closing.info})


def reply_of(choice: Json) -> Reply:
    """Reads one choice of a whole reply, or of a draft in that shape."""
    message = choice.get("message")
    if not isinstance(message, dict):
        message = {"content": choice.get("text")}
    native = chat.ChatNative(
        reasoning_field=next((name for name in chat.REASONING_FIELDS if message.get(name)), ""),
        opener=split_think(chat.content_of(message.get("content"))[0])[2],
        calls=chat.calls_of(message),
        signed={name: message[name] for name in chat.SIGNED_FIELDS if message.get(name)},
    )
    said, finish = chat.read(message | {"role": "assistant"}), choice.get("finish_reason")
    return Reply(said, native, finish == "length", chat.server_stop(finish), chat.is_interruption(finish))
