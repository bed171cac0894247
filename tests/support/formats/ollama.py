"""Ollama's own API: an agent on the official SDK."""

import json

import ollama

from rig.formats.ollama import *  # noqa: F403
from tests.support.halts import survives_halts
from tests.support.tap import Tap


class Agent:
    """Keeps a history as agents do. `text`, `reasoning`, `calls` and `info` describe the last reply."""

    def __init__(self, url, task="Fix the build.", *, key="key-1", stream=True, **fields):
        self.tap = Tap()
        headers = {"authorization": f"Bearer {key}"}
        self.client = ollama.Client(url.removesuffix("/v1"), headers=headers, transport=self.tap)
        self.history = [{"role": "user", "content": task}]
        self.stream, self.fields = stream, {"model": "m"} | fields

    @survives_halts
    def turn(self):
        found = self.client.chat(messages=self.history, stream=self.stream, **self.fields)
        self.chunks = list(found) if self.stream else [found]
        self.final, self.info = self.chunks[-1], self.tap.info
        assert [chunk.done for chunk in self.chunks] == [False] * (len(self.chunks) - 1) + [True]
        said = [chunk.message for chunk in self.chunks]
        self.text = "".join(each.content or "" for each in said)
        self.reasoning = "".join(each.thinking or "" for each in said)
        self.truncated = self.final.done_reason == "length"
        calls = [call for each in said for call in each.tool_calls or ()]
        self.calls = [("", call.function.name, json.dumps(call.function.arguments)) for call in calls]
        kept = {"role": "assistant", "content": self.text, "thinking": self.reasoning, "tool_calls": calls}
        self.history.append(kept)
        return self

    def answer(self, result):
        """Give each call of the last turn this result."""
        self.history += [{"role": "tool", "tool_name": name, "content": result} for _, name, _ in self.calls]

    def tell(self, text):
        self.history.append({"role": "user", "content": text})
