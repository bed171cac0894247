"""The demo's agent: an ordinary client that streams replies and answers tool calls, and runs nothing."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import httpx

from loopbreak.cli.demo_model import RESULTS

MAX_TOKENS = 1500
MAX_TURNS = 25
_TIMEOUT_SECONDS = 300
_PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
_BASH = {"type": "function", "function": {"name": "bash", "parameters": _PARAMETERS}}


@dataclass(slots=True)
class DemoTurn:
    text: str = ""
    call: dict[str, Any] | None = None
    finish: str = ""
    intervention: dict[str, Any] | None = None
    """This is the `loopbreak` object of the reply's last event."""

    @property
    def command(self) -> str:
        return str(json.loads(self.call["function"]["arguments"])["command"]) if self.call else ""


@dataclass(slots=True)
class DemoAgent:
    """The agent works on one task until the model stops calling tools, or its turns run out."""

    url: str
    task: str
    uses_tools: bool
    turns: list[DemoTurn] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        last = self.turns[-1]
        return last.finish == "stop" and (last.intervention or {}).get("action") != "halt"

    async def work(self) -> AsyncIterator[DemoTurn]:
        """Yields each turn when it is complete. `turns` also has the one under way."""
        messages: list[dict[str, Any]] = [{"role": "user", "content": self.task}]
        request = {"model": "scripted", "messages": messages, "stream": True, "max_tokens": MAX_TOKENS}
        if self.uses_tools:
            request["tools"] = [_BASH]
        async with httpx.AsyncClient(base_url=self.url, timeout=_TIMEOUT_SECONDS, trust_env=False) as client:
            while len(self.turns) < MAX_TURNS:
                turn = await self._ask(client, request)
                yield turn
                if turn.call is None:
                    return
                messages.append({"role": "assistant", "content": None, "tool_calls": [turn.call]})
                result = RESULTS[turn.command]
                messages.append({"role": "tool", "tool_call_id": turn.call["id"], "content": result})

    async def _ask(self, client: httpx.AsyncClient, request: dict[str, Any]) -> DemoTurn:
        self.turns.append(turn := DemoTurn())
        async with client.stream("POST", "/chat/completions", json=request) as response:
            async for line in response.raise_for_status().aiter_lines():
                if not line.startswith("data: {"):
                    continue
                chunk = json.loads(line.removeprefix("data: "))
                turn.intervention = chunk.get("loopbreak", turn.intervention)
                for choice in chunk["choices"]:
                    turn.text += choice["delta"].get("content") or ""
                    turn.finish = choice.get("finish_reason") or turn.finish
                    for call in choice["delta"].get("tool_calls", ()):
                        turn.call = {key: call[key] for key in ("id", "type", "function")}
        return turn
