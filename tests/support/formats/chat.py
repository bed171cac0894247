"""Chat Completions: an agent on the official SDK."""

import openai

from rig.formats.chat import *  # noqa: F403
from tests.support.halts import recording_client, survives_halts


class Agent:
    """Keeps a history as agents do. `text`, `reasoning`, `calls` and `info` describe the last reply."""

    def __init__(self, url, task="Fix the build.", *, key="key-1", stream=True, **fields):
        http, self.tap = recording_client()
        self.client = openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http)
        self.history = [{"role": "user", "content": task}]
        self.stream, self.fields = stream, {"model": "m"} | fields

    @survives_halts
    def turn(self):
        if self.stream:
            self.pieces = []
            options = {"stream_options": {"include_usage": True}} | self.fields
            with self.client.chat.completions.stream(messages=self.history, **options) as stream:
                # The SDK's helper cannot join these pieces.
                stream._raw_stream._iterator = map(self._take_blocks, stream._raw_stream._iterator)
                self.chunks = [event.chunk for event in stream if event.type == "chunk"]
                try:
                    self.final = stream.get_final_completion()
                except openai.LengthFinishReasonError as error:
                    self.final = error.completion
            last = self.chunks[-1]
        else:
            last = self.final = self.client.chat.completions.create(messages=self.history, **self.fields)
        message = self.final.choices[0].message
        self.info = getattr(last, "loopbreak", None)
        self.text, self.reasoning = message.content or "", getattr(message, "reasoning_content", None) or ""
        self.truncated = self.final.choices[0].finish_reason == "length"
        self.calls = [
            (call.id, call.function.name, call.function.arguments) for call in message.tool_calls or []
        ]
        kept = {"role": "assistant", "content": message.content or None}
        if self.reasoning:
            kept["reasoning_content"] = self.reasoning
        if blocks := self._thinking_blocks(message):
            kept["thinking_blocks"] = blocks
        if self.calls:
            kept["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id, name, arguments in self.calls
            ]
        self.history.append(kept)
        return self

    def _take_blocks(self, chunk):
        for choice in chunk.choices:
            self.pieces += choice.delta.model_extra.pop("thinking_blocks", ())
        return chunk

    def _thinking_blocks(self, message):
        """As LiteLLM joins them: all text up to each signature."""
        if not self.stream:
            return getattr(message, "thinking_blocks", None)
        blocks, text = [], ""
        for piece in self.pieces:
            text += piece["thinking"]
            if piece.get("signature"):
                blocks, text = [*blocks, piece | {"thinking": text}], ""
        return blocks

    def answer(self, result):
        """Give each call of the last turn this result."""
        self.history += [{"role": "tool", "tool_call_id": id, "content": result} for id, _, _ in self.calls]

    def tell(self, text):
        self.history.append({"role": "user", "content": text})
