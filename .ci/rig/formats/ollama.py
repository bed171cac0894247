"""Ollama's own API: the server's side."""

import json
import uuid

PATH = ("/api/chat", "/api/generate")
USAGE = {"prompt_eval_count": 100, "eval_count": 10, "total_duration": 5}
REPEAT_ERROR = {"error": "prediction aborted, token repeat limit reached"}
MISPLACED = ("temperature", "presence_penalty", "frequency_penalty", "seed", "max_tokens", "tool_choice")


def streams(asked):
    return asked.json.get("stream") is not False


def stream_type(asked):
    return "application/x-ndjson"


def line(value):
    return json.dumps(value).encode() + b"\n"


def chunk(asked, text="", **more):
    head = {"model": asked.json["model"], "created_at": "2026-01-01T00:00:00Z"}
    more = {name: value for name, value in more.items() if value}
    if "messages" in asked.json:
        return head | {"message": {"role": "assistant", "content": text, **more}, "done": False}
    return head | {"response": text, "thinking": more.get("thinking", ""), "done": False}


def _calls(say):
    return [
        {
            "id": f"call_{uuid.uuid4().hex[:8]}",
            "function": {"index": at, "name": name, "arguments": arguments},
        }
        for at, (_, name, arguments) in enumerate(say.whole_calls())
    ]


def _ending(say, asked):
    if say.stop:
        return {}
    context = {} if "messages" in asked.json else {"context": [*asked.json.get("context", ()), 7]}
    return {
        "done": True,
        "done_reason": "length" if say.truncated else "stop",
        **context,
        **USAGE,
        **say.usage,
    }


def events(say, asked, memory):
    chunks = [chunk(asked, thinking=text) for text in say.split(say.reasoning)]
    chunks += [chunk(asked, text) for text in say.split(say.text)]
    chunks += [chunk(asked, tool_calls=[call]) for call in _calls(say)]
    last = {"": [chunk(asked) | _ending(say, asked)], "silent": [], "error": [REPEAT_ERROR]}[say.stop]
    return [*map(line, chunks + last)]


def whole(say, asked, memory):
    if say.stop == "error":
        return REPEAT_ERROR
    return chunk(asked, say.text, thinking=say.reasoning, tool_calls=_calls(say)) | _ending(say, asked)


def problem(asked, memory):
    """What Ollama refuses, and also what it would silently ignore or hand to a template that fails."""
    body, waiting = asked.json, 0
    if misplaced := [name for name in MISPLACED if name in body]:
        return f"{misplaced[0]} has no effect here"
    if body.get("raw") and any(body.get(name) for name in ("system", "template", "context")):
        return "raw mode does not support template, system, or context"
    for position, message in enumerate(body.get("messages") or ()):
        calls = message.get("tool_calls") or ()
        if not isinstance(message.get("content", ""), str):
            return f"message {position}: content must be a string"
        if not all(isinstance(call["function"]["arguments"], dict) for call in calls):
            return f"message {position}: arguments must be an object"
        if (message["role"] == "tool") != bool(waiting):
            return f"message {position}: calls and results do not pair up"
        waiting = waiting - 1 if waiting else len(calls)
    return "a call has no result" if waiting else None


def history(asked):
    """The messages of a request, for checking that each starts with those of the one before."""
    return asked.json["messages"]
