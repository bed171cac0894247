"""Replies whose parts come in any order, in each API: reasoning, text, calls, a provider's tools and media.

A part is a kind and its text. That of a call, a tool or an image is a name, by which a test finds it.
"""

import json

from tests.support.upstream import Raw

SSE, JSON = [("content-type", "text/event-stream")], [("content-type", "application/json")]


def _pieces(text):
    return [text[at : at + 40] for at in range(0, len(text), 40)]


def _sse(event):
    name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
    return b"%sdata: %s\n\n" % (name, json.dumps(event).encode())


def _split(parts):
    return [(kind, piece) for kind, text in parts for piece in _pieces(text)]


def _has_call(parts):
    return any(kind == "call" for kind, _ in parts)


def _merged(messages):
    whole = {"role": "assistant", "content": ""}
    for name, value in (field for message in messages for field in message.items()):
        whole[name] = whole[name] + value if name in whole else value
    return whole


def _chat(parts, stream):
    deltas, calls = [], 0
    for kind, text in _split(parts):
        call = {"index": calls, "id": text, "type": "function", "function": {"name": text, "arguments": "{}"}}
        calls += kind == "call"
        forms = {"text": {"content": text}, "reasoning": {"reasoning_content": text}}
        forms |= {"call": {"tool_calls": [call]}, "tool": {"executed_tools": [{"output": text}]}}
        deltas.append(forms.get(kind) or {"images": [{"image_url": {"url": text}}]})
    finish = "tool_calls" if calls else "stop"
    if not stream:
        return {"id": "c", "choices": [{"index": 0, "message": _merged(deltas), "finish_reason": finish}]}
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    return [*(_sse({"id": "c", "choices": [{"index": 0} | each]}) for each in choices), b"data: [DONE]\n\n"]


def _messages(parts, stream):
    blocks = []
    for kind, text in parts:
        ran = {"type": "mcp_tool_use", "id": text, "name": text, "server_name": "s", "input": {}}
        blocks += {
            "text": [{"type": "text", "text": text}],
            "reasoning": [{"type": "thinking", "thinking": text, "signature": "s"}],
            "call": [{"type": "tool_use", "id": text, "name": text, "input": {}}],
            "tool": [ran, {"type": "mcp_tool_result", "tool_use_id": text, "content": "ok"}],
            "media": [{"type": "container_upload", "file_id": text}],
        }[kind]
    message = {"id": "m", "type": "message", "role": "assistant", "usage": {"input_tokens": 1}}
    ending = {"stop_reason": "tool_use" if _has_call(parts) else "end_turn"}
    if not stream:
        return message | ending | {"content": blocks}
    events = [{"type": "message_start", "message": message | {"content": []}}]
    for index, block in enumerate(blocks):
        kind, at = block["type"], {"index": index}
        events.append(
            {"type": "content_block_start", "content_block": block | dict.fromkeys({kind} & {*block}, "")}
            | at
        )
        deltas = ({"type": f"{kind}_delta", kind: piece} for piece in _pieces(block.get(kind, "")))
        events += [{"type": "content_block_delta", "delta": delta} | at for delta in deltas]
        events.append({"type": "content_block_stop"} | at)
    return list(map(_sse, [*events, {"type": "message_delta", "delta": ending}, {"type": "message_stop"}]))


def _responses(parts, stream):
    items, events = [], []
    for index, (kind, text) in enumerate(parts):
        item = {"id": f"i{index}"} | {
            "text": {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": text}],
            },
            "reasoning": {"type": "reasoning", "content": [{"type": "reasoning_text", "text": text}]},
            "call": {"type": "function_call", "call_id": text, "name": text, "arguments": "{}"},
            "tool": {"type": "mcp_call", "name": text, "arguments": "{}", "output": "ok"},
            "media": {"type": "image_generation_call", "result": text},
        }[kind]
        items.append(item)
        at, empty = (
            {"output_index": index, "item_id": item["id"]},
            {"content": []} if "content" in item else {},
        )
        events.append({"type": "response.output_item.added", "item": item | empty} | at)
        for part in item.get("content", ()):
            events += [
                {"type": f"response.{part['type']}.delta", "delta": each} | at for each in _pieces(text)
            ]
        events.append({"type": "response.output_item.done", "item": item} | at)
    whole = {"id": "r", "object": "response", "status": "completed", "output": items}
    created = {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}
    return (
        list(map(_sse, [created, *events, {"type": "response.completed", "response": whole}]))
        if stream
        else whole
    )


def _gemini(parts, stream):
    def chunk(some, **more):
        return {"candidates": [{"content": {"role": "model", "parts": some}} | more]}

    each = [
        {
            "text": {"text": text},
            "reasoning": {"text": text, "thought": True},
            "call": {"functionCall": {"name": text, "args": {}}},
            "tool": {"codeExecutionResult": {"output": text}},
            "media": {"inlineData": {"mimeType": "image/png", "data": text}},
        }[kind]
        for kind, text in _split(parts)
    ]
    if not stream:
        return chunk(each, finishReason="STOP")
    return [*(_sse(chunk([part])) for part in each), _sse(chunk([{"text": ""}], finishReason="STOP"))]


def _ollama(parts, stream):
    said = [
        {
            "text": {"content": text},
            "reasoning": {"thinking": text},
            "call": {"tool_calls": [{"function": {"name": text, "arguments": {}}}]},
        }.get(kind, {"images": [text]})
        for kind, text in _split(parts)
    ]
    last = {"model": "m", "done": True, "done_reason": "stop"}
    if not stream:
        return last | {"message": _merged(said)}
    lines = [*({"model": "m", "done": False, "message": each} for each in said), last | {"message": {}}]
    return [json.dumps(line).encode() + b"\n" for line in lines]


_WRITERS = {
    "chat": _chat,
    "messages": _messages,
    "responses": _responses,
    "gemini": _gemini,
    "ollama": _ollama,
}


def mixed_reply(api, parts, stream):
    written = _WRITERS[api](parts, stream)
    if not stream:
        return Raw([json.dumps(written).encode()], headers=JSON)
    return Raw(written, headers=[("content-type", "application/x-ndjson")] if api == "ollama" else SSE)


def request_for(api, stream):
    """Returns the path and the body."""
    said = [{"role": "user", "content": "Do it."}]
    if api == "gemini":
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/m:{method}", {"contents": [{"role": "user", "parts": [{"text": "Do it."}]}]}
    path = {"chat": "/v1/chat/completions", "ollama": "/api/chat"}.get(api, f"/v1/{api}")
    return path, {"model": "m", "stream": stream, "input" if api == "responses" else "messages": said}


def is_streamed(asked):
    return "streamGenerate" in asked.path or bool(asked.json.get("stream"))
