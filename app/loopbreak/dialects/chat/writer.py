"""Writes the client's stream of Chat Completions or legacy Completions chunks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent, Writer
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.chat.reader import ChatReader, ChoiceStep, FirstChunk
from loopbreak.dialects.sent_text import SentText
from loopbreak_detectors import Message

_DONE = b"data: [DONE]\n\n"


class _SentChoice(SentText):
    __slots__ = ("calls", "doubted", "dropped", "role")

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[bytes] = []
        self.role = self.dropped = False
        self.doubted = ""
        """This attempt's latest finish reason, which is sent only if nothing follows it."""

    def message(self) -> Json:
        """Perplexity's chunks carry the text so far beside the delta."""
        return {"role": "assistant", "content": self.content.getvalue()}


class ChatWriter(Writer):
    def __init__(self, identity: FirstChunk, model: str, wants_usage: bool, legacy: bool) -> None:
        self._identity, self._model, self._wants_usage, self._legacy = identity, model, wants_usage, legacy
        self._sent: defaultdict[int, _SentChoice] = defaultdict(_SentChoice)
        self._intervened = False
        self._head: Json = {}

    def relay(self, event: StreamEvent) -> bytes:
        if self._intervened and event.data:
            chunk = self._patched(event)
            return wire.sse(chunk) if chunk["choices"] or chunk.get("usage") else b""
        for index, choice, content, reasoning in event.data or ():
            sent = self._sent[index]
            if content:
                sent.content.write(content)
            if reasoning:
                sent.reasoning.write(reasoning)
            if not sent.role and choice.delta and choice.delta.get("role"):
                sent.role = True
            if choice.finish_reason:
                sent.finished = True
            if event.call:
                sent.calls.append(event.raw)
        return event.raw

    def keepalive(self) -> bytes:
        return wire.sse(self._chunk(0))

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        self._intervened = True
        sent = self._sent[choice]
        sent.cut()
        sent.finished, sent.doubted = sent.dropped, ""
        content = sent.content.getvalue()
        first = wire.load_object(wire.payload(self._identity.frame) or b"{}")
        if not (content and any("message" in each for each in wire.objects(first.get("choices")))):
            return b""
        # The Node SDK adds each delta to that text, so it has the last one twice until an empty one comes.
        chunk = self._chunk(choice, "")
        chunk["choices"][0]["message"] = sent.message()
        return wire.sse(chunk)

    def fit(self, skip: int, lead: str) -> None:
        self._sent[0].fit(skip, lead)

    def say(self, text: str, choice: int = 0) -> bytes:
        return wire.sse(self._chunk(choice, self._sent[choice].say(text)))

    def end_choice(self, choice: int, ending: Ending) -> bytes:
        return b"".join(map(wire.sse, self._finish(choice, ending)))

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        chunks = [self._patched(event) for event in events if event.data is not None]
        chunks = [chunk for chunk in chunks if chunk.get("choices") or chunk.get("usage")]
        for index, sent in list(self._sent.items()) or [(0, self._sent[0])]:
            # Only a reply that the upstream finished may get a finish reason from us.
            usual = chat.finish_reason("stop", calls=bool(sent.calls)) if self._identity.counted else None
            if not sent.finished and (sent.doubted or self._intervened):
                at = sum(bool(chunk.get("choices")) for chunk in chunks)  # The usage stays last.
                chunks[at:at] = self._finish(index, sent.doubted or usual)
        return self._last(chunks, closing)

    def end(self, ending: Ending, closing: Closing) -> bytes:
        chunks: list[Json] = []
        for index, sent in self._sent.items():
            if not sent.finished:
                chunks += self._finish(index, chat.finish_reason(ending, calls=bool(sent.calls)))
        return self._last(chunks, closing)

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return wire.sse(wire.openai_error(400 if info else 502, code, message, info)) + _DONE

    def delivered(self, choice: int = 0) -> Message:
        sent, reader = self._sent[choice], ChatReader(len(self._sent), FirstChunk())
        for frame in sent.calls:
            reader.read(frame)
        return sent.delivered(reader.reply(choice).message.calls)

    def _patched(self, event: StreamEvent) -> Json:
        """A chunk as part of our response: our id, one role, and nothing of a choice that we ended."""
        chunk = wire.load_object(wire.payload(event.raw))
        if not event.data and not chunk.get("usage"):
            return chunk
        head = self._chunk(None)
        chunk |= {"id": head["id"], "created": head["created"]}
        steps: list[ChoiceStep] = event.data
        pairs = zip(steps, chunk.get("choices") or (), strict=True)
        chunk["choices"] = [choice for step, choice in pairs if self._patch_choice(step, choice, event)]
        return chunk

    def _patch_choice(self, step: ChoiceStep, choice: Json, event: StreamEvent) -> bool:
        index, typed, content, reasoning = step
        sent, delta = self._sent[index], choice.get("delta") or {}
        if sent.dropped:
            return False
        if choice.get("finish_reason") and not typed.finish_reason:
            sent.doubted, choice["finish_reason"] = choice["finish_reason"], None
        if sent.role:
            delta.pop("role", None)  # The SDK's helper would join the two.
        sent.role = sent.role or bool(delta.get("role"))
        if sent.joint:
            text = sent.joint.feed(content, last=bool(typed.finish_reason or event.call))
            if text != content:
                content = text
                choice |= {"text": text} if self._legacy else {"delta": delta | {"content": text}}
        sent.content.write(content)
        sent.reasoning.write(reasoning)
        sent.finished = sent.finished or bool(typed.finish_reason)
        if event.call:
            sent.calls.append(event.raw)
        if "message" in choice:
            choice["message"] = sent.message()
        return True

    def _finish(self, index: int, reason: str | None) -> list[Json]:
        sent = self._sent[index]
        rest, sent.dropped = sent.finish(), True
        chunks = [self._chunk(index, rest)] if rest or not sent.role else []
        return [*chunks, self._chunk(index, finish=reason)] if reason else chunks

    def _last(self, chunks: list[Json], closing: Closing) -> bytes:
        counted = [chunk for chunk in chunks if chunk.get("usage")]
        if self._intervened:
            if self._wants_usage and not counted:
                counted = [self._chunk(None)]
                chunks = chunks + counted
            for chunk in counted:
                chunk["usage"] = chat.with_usage(chunk.get("usage"), closing.usage)
        chunks = chunks or [self._chunk(0)]
        chunks[-1]["loopbreak"] = closing.info
        return b"".join(map(wire.sse, chunks)) + _DONE

    def _chunk(self, index: int | None, text: str | None = None, finish: str | None = None) -> Json:
        """A chunk of our own, for one choice or for none."""
        if not self._head:
            first = wire.load_object(wire.payload(self._identity.frame) or b"{}")
            self._head = {
                "id": first.get("id", "loopbreak"),
                "object": "text_completion" if self._legacy else "chat.completion.chunk",
                "created": first.get("created", 0),
                "model": first.get("model", self._model),
            }
        if index is None:
            return self._head | {"choices": []}
        body: Json = {"text": text or "", "logprobs": None} if self._legacy else {"delta": {}}
        if text is not None and not self._legacy:
            sent = self._sent[index]
            body["delta"] = ({} if sent.role else {"role": "assistant"}) | {"content": text}
            sent.role = True
        return self._head | {"choices": [{"index": index, **body, "finish_reason": finish}]}
