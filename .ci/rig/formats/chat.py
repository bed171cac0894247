"""Chat Completions: a strict server's side."""

import hashlib
import json
import uuid

PATH = "/chat/completions"
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def chunk(delta, finish=None, *, index=0, id="chatcmpl-1", **more):
    choices = [] if delta is None else [{"index": index, "delta": delta, "finish_reason": finish}]
    body = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}
    return b"data: " + json.dumps(body | more).encode() + b"\n\n"


def finish_reason(say):
    if say.stop:
        return "repetition" if say.stop == "repetition" else None
    return "length" if say.truncated else "tool_calls" if say.calls else "stop"


def signature(thinking, before):
    """With memory["thinking_blocks"], reasoning is signed for its history, as Claude's is behind LiteLLM."""
    turns = [[each["role"], each.get("content") or "", each.get("tool_call_id")] for each in before]
    return hashlib.sha256(json.dumps([thinking, turns]).encode()).hexdigest()[:24]


def _block(thinking, **more):
    return {"thinking_blocks": [{"type": "thinking", "thinking": thinking, **more}]}


def events(say, asked, memory):
    deltas = [{"role": "assistant", "content": ""}]
    signs = bool(say.reasoning and memory.get("thinking_blocks"))
    deltas += [
        {"reasoning_content": text} | (_block(text) if signs else {}) for text in say.split(say.reasoning)
    ]
    if signs:
        deltas.append(_block("", signature=signature(say.reasoning, asked.json["messages"])))
    deltas += [{"content": text} for text in say.split(say.text)]
    for index, (id, name, arguments) in enumerate(say.tool_calls()):
        opening = {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}
        parts = [{"index": index, "function": {"arguments": text}} for text in say.split(arguments)]
        deltas += [{"tool_calls": [part]} for part in (opening, *parts)]
    id = f"chatcmpl-{uuid.uuid4().hex}"
    frames = [chunk(delta, id=id) for delta in deltas]
    if not finish_reason(say):
        return frames
    frames.append(chunk({}, finish_reason(say), id=id))
    if asked.json.get("stream_options", {}).get("include_usage"):
        frames.append(chunk(None, id=id, usage=USAGE | say.usage))
    return [*frames, b"data: [DONE]\n\n"]


def whole(say, asked, memory):
    message = {"role": "assistant", "content": say.text or None}
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
    if say.reasoning and memory.get("thinking_blocks"):
        message |= _block(say.reasoning, signature=signature(say.reasoning, asked.json["messages"]))
    if say.calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in say.tool_calls()
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish_reason(say)}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion", "created": 1, "model": "m"}
    return head | {"choices": [choice], "usage": USAGE | say.usage}


def problem(asked, memory):
    """What real servers refuse in a history. Set memory["needs_reasoning"] to be as strict as DeepSeek."""
    waiting, before = [], None
    for position, message in enumerate(asked.json["messages"]):
        role = message["role"]
        if role == "system" and before not in (None, "system"):
            return f"message {position}: a system message must come first"
        if role == "tool":
            if message["tool_call_id"] not in waiting:
                return f"message {position}: a result without a call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return f"message {position}: call {waiting[0]} has no result"
        if role == "assistant":
            if found := _assistant_problem(message, before, memory):
                return f"message {position}: {found}"
            for block in message.get("thinking_blocks") or ():
                if block.get("signature") != signature(block["thinking"], asked.json["messages"][:position]):
                    return f"message {position}: Invalid `signature` in `thinking` block"
            waiting = [call["id"] for call in message.get("tool_calls") or []]
        before = role
    return f"call {waiting[0]} has no result" if waiting else None


def _assistant_problem(message, before, memory):
    if before == "assistant":
        return "roles must alternate"
    if not message.get("content") and not message.get("tool_calls"):
        return "an empty assistant message"
    if memory.get("needs_reasoning") and not message.get("reasoning_content"):
        return "reasoning_content must be sent back"
    if memory.get("thinking_blocks") and message.get("tool_calls") and not message.get("thinking_blocks"):
        return "Expected `thinking` or `redacted_thinking`, but found `tool_use`"
    for call in message.get("tool_calls") or []:
        try:
            json.loads(call["function"]["arguments"])
        except ValueError:
            return "arguments that are not JSON"
    return None


def history(asked):
    """The messages of a request, for checking that each starts with those of the one before."""
    return asked.json["messages"]
