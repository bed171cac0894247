"""Small inputs in every format that `analyze` reads."""

import json

INTRO = "The export is empty because the buffer is never flushed.\nLet me look at the writer.\n"
UNIT = "Wait, I should check the café config again, and only then decide. "
LOOP = INTRO + UNIT * 60
HEALTHY = INTRO + "Closing the gzip wrapper before the file fixes it."
TASK = "Make the build pass."
COMMAND = {"command": "cat missing.cfg"}
RESULT = "cat: missing.cfg: No such file or directory"
TURNS = 10


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def essence(report, *keys):
    return [
        [loop[key] for key in keys or ("rule", "unit", "start", "wasted_chars")] for loop in report["loops"]
    ]


def pieces(text):
    return [text[at : at + 97] for at in range(0, len(text), 97)]


def sse(events):
    named = ((f"event: {each['type']}\n" if "type" in each else "", each) for each in events)
    return "".join(f"{name}data: {json.dumps(each, ensure_ascii=False)}\n\n" for name, each in named)


def chat_events(text, field="content", choice=0):
    return [{"model": "m", "choices": [{"index": choice, "delta": {field: each}}]} for each in pieces(text)]


def chat_sse(text):
    return sse(chat_events(text)) + "data: [DONE]\n\n"


def completions_sse(text):
    return sse({"object": "text_completion", "choices": [{"index": 0, "text": x}]} for x in pieces(text))


def messages_sse(text):
    deltas = ({"type": "text_delta", "text": each} for each in pieces(text))
    return sse(
        [
            {"type": "message_start", "message": {"id": "msg_1", "model": "m", "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "ping"},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        ]
    )


def responses_sse(text):
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    return sse(
        [
            {"type": "response.created", "response": {"id": "resp_1", "model": "m", "output": []}},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.content_part.added", **place, "part": {"type": "output_text", "text": ""}},
            *({"type": "response.output_text.delta", **place, "delta": each} for each in pieces(text)),
        ]
    )


def chat_reply(text):
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}, indent=1)


def messages_reply(text):
    content = [{"type": "text", "text": text}]
    return json.dumps({"type": "message", "role": "assistant", "content": content, "stop_reason": None})


def responses_reply(text):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return json.dumps({"object": "response", "status": "completed", "output": [item]})


def ollama_lines(text, field):
    def words(each):
        return {field: {"role": "assistant", "content": each} if field == "message" else each}

    head = {"model": "m", "created_at": "2026-01-01T00:00:00Z"}
    return jsonl(head | words(each) | {"done": not each} for each in [*pieces(text), ""])


def gemini_chunks(text):
    return [{"candidates": [{"content": {"role": "model", "parts": [{"text": x}]}}]} for x in pieces(text)]


TEXTS = {
    "ollama.ndjson": lambda text: ollama_lines(HEALTHY, "message") + ollama_lines(text, "message"),
    "generate.ndjson": lambda text: ollama_lines(text, "response"),
    "gemini.sse": lambda text: sse(gemini_chunks(text)),
    "gemini.json": lambda text: json.dumps(gemini_chunks(text), indent=1),
    "reply.txt": lambda text: text,
    "cases.jsonl": lambda text: jsonl([{"text": HEALTHY}, {"prompt": "Why?", "text": text}]),
    "chat.sse": chat_sse,
    "completions.sse": completions_sse,
    "messages.sse": messages_sse,
    "responses.sse": responses_sse,
    "chunks.jsonl": lambda text: jsonl(chat_events(text)),
    "chat.json": chat_reply,
    "messages.json": messages_reply,
    "responses.json": responses_reply,
    "batch.jsonl": lambda text: jsonl(
        [{"custom_id": "a", "response": {"body": json.loads(chat_reply(text))}}]
    ),
}
"""Each makes a file that holds this one answer."""


def chat_messages(turns):
    messages = [{"role": "user", "content": TASK}]
    for n in range(turns):
        call = {"id": f"c{n}", "function": {"name": "bash", "arguments": json.dumps(COMMAND)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": RESULT})
    return messages


def anthropic_messages(turns):
    messages = [{"role": "user", "content": TASK}]
    for n in range(turns):
        call = {"type": "tool_use", "id": f"c{n}", "name": "bash", "input": COMMAND}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": RESULT}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return messages


def items(turns):
    found = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": TASK}]}]
    for n in range(turns):
        found += [
            {"type": "reasoning", "summary": [], "encrypted_content": f"e{n}"},
            {"type": "function_call", "call_id": f"c{n}", "name": "bash", "arguments": json.dumps(COMMAND)},
            {"type": "function_call_output", "call_id": f"c{n}", "output": RESULT},
        ]
    return found


def claude_entries(turns, **extra):
    entries = [{"type": "queue-operation", "operation": "enqueue", "content": TASK}]
    for n, message in enumerate(anthropic_messages(turns)):
        entry = {"type": message["role"], "uuid": f"u{n}{extra}", "sessionId": "s", **extra}
        if message["role"] == "assistant":
            message |= {"id": f"msg_{n}", "model": "claude"}
            thinking = [{"type": "thinking", "thinking": "", "signature": "x"}]
            entries.append(entry | {"uuid": f"t{n}{extra}", "message": message | {"content": thinking}})
        entries += [entry | {"message": message}, {"type": "system", "subtype": "hook", "content": "ran"}]
    return entries


def codex_entries(turns):
    entries = [{"type": "session_meta", "payload": {"id": "s"}}]
    entries.append({"type": "turn_context", "payload": {"model": "gpt"}})
    for item in items(turns):
        entries.append({"type": "response_item", "payload": item})
        entries.append({"type": "event_msg", "payload": {"type": "token_count"}})
    return entries


def pi_entries(turns):
    messages = [{"role": "user", "content": [{"type": "text", "text": TASK}]}]
    for n in range(turns):
        call = {"type": "toolCall", "id": f"c{n}", "name": "bash", "arguments": COMMAND}
        content = [{"type": "text", "text": RESULT}]
        messages.append({"role": "assistant", "content": [], "stopReason": "error"})
        messages.append({"role": "assistant", "content": [call], "model": "m", "stopReason": "toolUse"})
        messages.append({"role": "toolResult", "toolCallId": f"c{n}", "content": content, "isError": False})
    head = [{"type": "session", "version": 3, "id": "s"}, {"type": "model_change", "modelId": "m"}]
    return head + [{"type": "message", "id": f"e{n}", "message": each} for n, each in enumerate(messages)]


def ollama_messages(turns):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "bash", "arguments": COMMAND}}]}
    result = {"role": "tool", "tool_name": "bash", "content": RESULT}
    return [{"role": "user", "content": TASK}, *[call, result] * turns]


def gemini_contents(turns):
    call = {"role": "model", "parts": [{"functionCall": {"name": "bash", "args": COMMAND}}]}
    result = {"functionResponse": {"name": "bash", "response": {"output": RESULT}}}
    return [{"parts": [{"text": TASK}]}, *[call, {"role": "user", "parts": [result]}] * turns]


HISTORIES = {
    "ollama.json": lambda turns: json.dumps({"model": "m", "messages": ollama_messages(turns)}),
    "gemini.json": lambda turns: json.dumps({"contents": gemini_contents(turns)}),
    "chat.json": lambda turns: json.dumps({"model": "m", "messages": chat_messages(turns)}, indent=2),
    "messages.json": lambda turns: json.dumps({"model": "m", "messages": anthropic_messages(turns)}),
    "responses.json": lambda turns: json.dumps({"model": "m", "input": items(turns)}),
    "list.json": lambda turns: json.dumps(chat_messages(turns), indent=2),
    "lines.jsonl": lambda turns: jsonl(chat_messages(turns)),
    "claude.jsonl": lambda turns: jsonl(claude_entries(turns)),
    "codex.jsonl": lambda turns: jsonl(codex_entries(turns)),
    "codex-bare.jsonl": lambda turns: jsonl([{"id": "s"}, {"record_type": "state"}, *items(turns)]),
    "pi.jsonl": lambda turns: jsonl(pi_entries(turns)),
}
"""Each makes a file in which an agent runs one command this many times."""
