"""Gemini: an agent on the official SDK."""

import json

import httpx
from google import genai
from google.genai import types

from rig.formats.gemini import *  # noqa: F403
from tests.support.halts import survives_halts
from tests.support.tap import Tap


def client_for(url, key="key-1", transport=None):
    http = httpx.Client(transport=transport, trust_env=False)
    options = types.HttpOptions(base_url=url.removesuffix("/v1"), httpx_client=http)
    return genai.Client(api_key=key, vertexai=False, http_options=options)


class Agent:
    """The SDK's chat keeps the history. `text`, `reasoning`, `calls` and `info` describe the last reply."""

    def __init__(self, url, task="Fix the build.", *, key="key-1", stream=True, model="m", **config):
        self.tap, self.stream, self._next = Tap(), stream, [task]
        self.client = client_for(url, key, self.tap)
        self.chat = self.client.chats.create(model=model, config=config or None)

    @survives_halts
    def turn(self):
        message, known = self._next, len(self.chat.get_history(curated=True))
        send = self.chat.send_message_stream if self.stream else lambda each: [self.chat.send_message(each)]
        self.chunks, self._next = list(send(message)), []
        assert len(self.chat.get_history(curated=True)) > known, "the SDK dropped the turn"
        self.final, self.info = self.chunks[-1], self.tap.info
        parts = [part for chunk in self.chunks for part in chunk.candidates[0].content.parts]
        self.text = "".join(part.text or "" for part in parts if not part.thought)
        self.reasoning = "".join(part.text or "" for part in parts if part.thought)
        self.truncated = self.final.candidates[0].finish_reason == "MAX_TOKENS"
        calls = [part.function_call for part in parts if part.function_call]
        self.calls = [("", call.name, json.dumps(call.args)) for call in calls]
        return self

    def answer(self, result):
        """Give each call of the last turn this result."""
        response = {"output": result}
        self._next += [
            types.Part.from_function_response(name=name, response=response) for _, name, _ in self.calls
        ]

    def tell(self, text):
        self._next.append(text)
