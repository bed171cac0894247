"""Anthropic Messages: an agent on the official SDK."""

import json

import anthropic
import httpx2

from rig.formats.messages import *  # noqa: F403
from tests.support.halts import recording_client, survives_halts


class Agent:
    """Keeps a history as agents do. `text`, `reasoning`, `calls` and `info` describe the last reply."""

    def __init__(self, url, task="Fix the build.", *, key="key-1", stream=True, **fields):
        http, self.tap = recording_client(httpx2)
        self.client = anthropic.Anthropic(
            base_url=url.removesuffix("/v1"),
            api_key=key,
            max_retries=0,
            http_client=http,
        )
        self.history = [{"role": "user", "content": task}]
        self.stream = stream
        options = {name: fields.pop(name) for name in list(fields) if name.startswith("extra_")}
        own = {"model": fields.pop("model", "m"), "max_tokens": fields.pop("max_tokens", 4096)}
        self.fields = own | options | {"extra_body": fields | options.get("extra_body", {})}

    @survives_halts
    def turn(self):
        if self.stream:
            with self.client.messages.stream(messages=self.history, **self.fields) as stream:
                self.chunks = list(stream)
                self.final = stream.get_final_message()
            last = [chunk for chunk in self.chunks if chunk.type == "message_delta"][-1]
        else:
            last = self.final = self.client.messages.create(messages=self.history, **self.fields)
        self.info, self.truncated = getattr(last, "loopbreak", None), self.final.stop_reason == "max_tokens"
        content = [block.model_dump(exclude_none=True) for block in self.final.content]
        self.text = "".join(block["text"] for block in content if block["type"] == "text")
        self.reasoning = "".join(block["thinking"] for block in content if block["type"] == "thinking")
        self.calls = [
            (block["id"], block["name"], json.dumps(block["input"]))
            for block in content
            if block["type"] == "tool_use"
        ]
        self.history.append({"role": "assistant", "content": content})
        return self

    def answer(self, result):
        """Give each call of the last turn this result."""
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": result}
            | {name: block[name] for name in ("toolset_name",) if name in block}
            for block in self.history[-1]["content"]
            if block["type"] == "tool_use"
        ]
        self.history += [{"role": "user", "content": results}] if results else []

    def tell(self, text):
        self.history.append({"role": "user", "content": text})
