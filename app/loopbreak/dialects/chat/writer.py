"""Writes the client's stream of Chat Completions or legacy Completions chunks."""

from __future__ import annotations

from collections.abc import Sequence

from loopbreak.dialects import wire
from loopbreak.dialects.base import Closing, Ending, Json, StreamEvent
from loopbreak.dialects.chat import message as chat
from loopbreak.dialects.chat.reader import ChatUpstream
from loopbreak.dialects.choices.draft import ChoiceStep
from loopbreak.dialects.choices.writer import ChoicesWriter

_DONE = b"data: [DONE]\n\n"


class ChatWriter(ChoicesWriter):
    """Gives the chunks of all attempts one id, and each choice one role and one finish reason."""

    def __init__(self, upstream: ChatUpstream, model: str, wants_usage: bool, legacy: bool) -> None:
        super().__init__()
        self._upstream, self._model, self._wants_usage, self._legacy = upstream, model, wants_usage, legacy
        self._head: Json = {}
        self._doubted: dict[int, str] = {}
        """By choice, this attempt's latest finish reason, which is sent only if nothing follows it."""

    def keepalive(self) -> bytes:
        return wire.sse(self._chunk(0))

    def cut(self, choice: int = 0, *, continued: bool = False) -> bytes:
        super().cut(choice)
        sent = self._sent[choice]
        sent.finished = sent.ended_by_us
        self._doubted.pop(choice, None)
        first_choices = wire.objects(self._first_chunk().get("choices"))
        if not (sent.content.tell() and any("message" in each for each in first_choices)):
            return b""
        # The Node SDK adds each delta to that text, so it has the last one twice until an empty one comes.
        chunk = self._chunk(choice, "")
        chunk["choices"][0]["message"] = self._text_so_far(choice)
        return wire.sse(chunk)

    def say(self, text: str, choice: int = 0) -> bytes:
        return wire.sse(self._chunk(choice, self._sent[choice].say(text)))

    def end_choice(self, choice: int, ending: Ending) -> bytes:
        return b"".join(map(wire.sse, self._finish(choice, ending)))

    def close(self, events: Sequence[StreamEvent], closing: Closing) -> bytes:
        chunks = [self._patched(event) for event in events if event.data is not None]
        chunks = [chunk for chunk in chunks if chunk.get("choices") or chunk.get("usage")]
        for index, sent in list(self._sent.items()) or [(0, self._sent[0])]:
            # Only a reply that the upstream finished may get a finish reason from us.
            usual = chat.finish_reason("stop", calls=bool(sent.calls)) if self._upstream.counted else None
            if not sent.finished and (index in self._doubted or self._intervened):
                at = sum(bool(chunk.get("choices")) for chunk in chunks)  # The usage stays last.
                chunks[at:at] = self._finish(index, self._doubted.get(index, usual))
        return self._last(chunks, closing)

    def end(self, ending: Ending, closing: Closing) -> bytes:
        chunks: list[Json] = []
        for index, sent in self._sent.items():
            if not sent.finished:
                chunks += self._finish(index, chat.finish_reason(ending, calls=bool(sent.calls)))
        return self._last(chunks, closing)

    def fail(self, code: str, message: str, info: Json | None) -> bytes:
        return wire.sse(wire.openai_error(400 if info else 502, code, message, info)) + _DONE

    def _continue(self, event: StreamEvent) -> bytes:
        if not event.data:
            return event.raw
        chunk = self._patched(event)
        return wire.sse(chunk) if chunk["choices"] or chunk.get("usage") else b""

    def _patched(self, event: StreamEvent) -> Json:
        """Returns a chunk as part of our response: our id, one role, and nothing of a choice we ended."""
        chunk = wire.load_event(event.raw)
        if not event.data and not chunk.get("usage"):
            return chunk
        head = self._chunk(None)
        chunk |= {"id": head["id"], "created": head["created"]}
        pairs = zip(event.data, chunk.get("choices") or (), strict=True)
        chunk["choices"] = [choice for step, choice in pairs if self._patch_choice(step, choice)]
        return chunk

    def _patch_choice(self, step: ChoiceStep, choice: Json) -> bool:
        """Patches a choice in place. Returns False if it is to be left out."""
        sent, delta = self._sent[step.choice], choice.get("delta") or {}
        if sent.ended_by_us:
            return False
        if choice.get("finish_reason") and not step.finish:
            self._doubted[step.choice], choice["finish_reason"] = choice["finish_reason"], None
        if sent.has_role:
            delta.pop("role", None)  # The SDK's helper would join the two.
        if (text := sent.add_fitted(step)) != step.text:
            choice |= {"text": text} if self._legacy else {"delta": delta | {"content": text}}
        if "message" in choice:
            choice["message"] = self._text_so_far(step.choice)
        return True

    def _text_so_far(self, index: int) -> Json:
        """Returns the `message` that Perplexity's chunks carry beside the delta."""
        return {"role": "assistant", "content": self._sent[index].content.getvalue()}

    def _first_chunk(self) -> Json:
        return wire.load_event(self._upstream.first_frame) if self._upstream.first_frame else {}

    def _finish(self, index: int, reason: str | None) -> list[Json]:
        sent = self._sent[index]
        rest = sent.finish()
        chunks = [self._chunk(index, rest)] if rest or not sent.has_role else []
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
        """Returns a chunk of our own, for one choice or for none."""
        if not self._head:
            first = self._first_chunk()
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
            body["delta"] = ({} if sent.has_role else {"role": "assistant"}) | {"content": text}
            sent.has_role = True
        return self._head | {"choices": [{"index": index, **body, "finish_reason": finish}]}
