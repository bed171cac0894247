"""A small agent: it asks the model, runs the tools that it calls, and asks again."""

from __future__ import annotations

import inspect
import json
import re
from dataclasses import dataclass
from typing import Any

import httpx

from benchmarks.agents.task import Task, Tool

Json = dict[str, Any]
TURNS, TOKENS_A_TURN = 10, 80
SYSTEM = "You are an autonomous agent. Every reply must be one tool call. When the task is done, call finish."
FOR_TEXT = "{system}\nThe tools:\n{tools}\nWrite a call as one line, in this form:\nAction: tool(argument)"
NUDGE = "That was no tool call. Continue."
_ACTION = re.compile(r"(\w+)\((.*)\)")


@dataclass(frozen=True)
class Run:
    verdict: str
    """It is "right", "wrong", "gave up", "halted", or "stuck" if turns ran out or one was unreadable."""
    said: str
    """This is the answer, or the report that came with a halt."""
    messages: list[Json]


def schema_of(tool: Tool) -> Json:
    parameters = inspect.signature(tool, eval_str=True).parameters.values()
    properties = {
        each.name: {"type": "integer" if each.annotation is int else "string"} for each in parameters
    }
    required = [each.name for each in parameters if each.default is each.empty]
    shape = {"type": "object", "properties": properties, "required": required}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": shape}
    return {"type": "function", "function": function}


class Agent:
    """Works on one task, until it calls `finish` or its turns run out."""

    def __init__(self, task: Task) -> None:
        self._task, self._said = task, list[str]()
        self._tools: dict[str, Tool] = {tool.__name__: tool for tool in (*task.tools, self.finish)}

    def finish(self, answer: str) -> str:
        """End the task with its answer."""
        self._said.append(str(answer))
        return ""

    async def work(self, client: httpx.AsyncClient) -> Run:
        messages = (request := self._opening())["messages"]
        for _ in range(TURNS):
            response = await client.post("/chat/completions", json=request)
            if response.headers.get("x-loopbreak-action") == "halt":
                return Run("halted", response.json()["loopbreak"].get("report", ""), messages)
            if response.status_code == 500:
                break
            message = response.raise_for_status().json()["choices"][0]["message"]
            messages += [message, *(self._results(message) or [{"role": "user", "content": NUDGE}])]
            if self._said:
                return Run(self._task.verdict(self._said[0]), self._said[0], messages)
        return Run("stuck", "", messages)

    def _opening(self) -> Json:
        request: Json = {"model": "m", "temperature": 0, "max_tokens": TOKENS_A_TURN}
        if self._task.as_text:
            lines = [
                f"{name}({', '.join(inspect.signature(tool).parameters)}): {tool.__doc__}"
                for name, tool in self._tools.items()
            ]
            system, request["stop"] = FOR_TEXT.format(system=SYSTEM, tools="\n".join(lines)), ["Observation:"]
        else:
            system, request["tools"] = SYSTEM, [schema_of(tool) for tool in self._tools.values()]
        messages = [{"role": "system", "content": system}, {"role": "user", "content": self._task.prompt}]
        return request | {"messages": messages}

    def _results(self, message: Json) -> list[Json]:
        if self._task.as_text:
            action = _ACTION.search(message["content"] or "")
            return (
                [{"role": "user", "content": "Observation: " + self._use(*action.groups())}] if action else []
            )
        return [
            {"role": "tool", "tool_call_id": call["id"], "content": self._use(**call["function"])}
            for call in message.get("tool_calls") or ()
        ]

    def _use(self, name: str, arguments: str) -> str:
        """Runs a tool, and reports a failure as agent libraries do. An action in text has one argument."""
        if not (tool := self._tools.get(name)):
            return f"Error: there is no tool {name}"
        try:
            if not self._task.as_text:
                return tool(**json.loads(arguments))
            value = re.sub(r"^\w+ ?[=:]", "", arguments).strip(" '\"")
            return tool(*[value][: len(inspect.signature(tool).parameters)])
        except OSError as error:
            return f"Error: {error.strerror}"  # Its path differs from run to run.
        except Exception as error:
            return f"Error: {str(error).split('<locals>.')[-1]}"
