"""Anthropic Messages: a strict server's side."""

import hashlib
import json
import uuid
from urllib.parse import unquote

PATH = ("/messages", "/messages/count_tokens", ":rawPredict", ":streamRawPredict")
USAGE = {"input_tokens": 100, "output_tokens": 10}
BINDING_BETA = "thinking-binding-controls-2026-08-01"
UNBOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode()


def model_of(asked):
    on_vertex = unquote(asked.path).partition("/publishers/anthropic/models/")[2]
    return on_vertex.partition(":")[0] or asked.json.get("model")


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _canonical(value):
    """As the prefix check sees it: no `cache_control`, and a string is one text block."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if key == "input" else _canonical(blocks(item) if key in ("content", "system") else item)
        for key, item in value.items()
        if key != "cache_control"
    }


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def signature(thinking, body, position, earlier=()):
    """Binds a thinking block to its text, and to the system prompt, tools, messages and blocks before it."""
    prefix = {
        "system": body.get("system"),
        "tools": body.get("tools"),
        "messages": body["messages"][:position],
    }
    return f"{_digest(thinking)}.{_digest(_canonical([prefix, list(earlier)]))}"


def _content(say, asked):
    """Each block of the reply, with its text as the model wrote it."""
    found, body = [], asked.json
    if say.reasoning:
        signed = signature(say.reasoning, body, len(body["messages"]))
        found.append(({"type": "thinking", "thinking": say.reasoning, "signature": signed}, say.reasoning))
    if say.text:
        found.append(({"type": "text", "text": say.text}, say.text))
    for id, name, arguments in say.tool_calls():
        try:
            parsed = json.loads(arguments)
        except ValueError:
            parsed = {}
        found.append(
            ({"type": "tool_use", "id": id, "name": name, "input": parsed} | say.call_fields, arguments)
        )
    return found


def _message(say, asked, **fields):
    reason = "max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn"
    head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
    head["model"] = model_of(asked)  # Claude Code drops the thinking of a model with another name.
    return (
        head
        | {"content": [], "stop_reason": reason, "stop_sequence": None, "usage": USAGE | say.usage}
        | fields
    )


def events(say, asked, memory):
    frames = [
        event(
            "message_start",
            message=_message(say, asked, stop_reason=None, usage=USAGE | say.usage | {"output_tokens": 1}),
        )
    ]
    for index, (block, text) in enumerate(_content(say, asked)):
        empty, kind, key = {
            "thinking": ({"thinking": "", "signature": ""}, "thinking_delta", "thinking"),
            "text": ({"text": ""}, "text_delta", "text"),
            "tool_use": ({"input": {}}, "input_json_delta", "partial_json"),
        }[block["type"]]
        deltas = [{"type": kind, key: part} for part in say.split(text)]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        frames.append(event("content_block_start", index=index, content_block=block | empty))
        frames += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        frames.append(event("content_block_stop", index=index))
    delta = {"stop_reason": _message(say, asked)["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": (USAGE | say.usage)["output_tokens"]}
    return [*frames, event("message_delta", delta=delta, usage=usage), event("message_stop")]


def whole(say, asked, memory):
    if "/count_tokens" in asked.path or "/count-tokens:" in asked.path:
        return {"input_tokens": len(asked.body) // 4}
    return _message(say, asked, content=[block for block, _ in _content(say, asked)])


def problem(asked, memory):
    """What Anthropic refuses. Set memory["needs_reasoning"] to demand thinking before the latest calls."""
    body = asked.json
    thinking = body.get("thinking") or {}
    drops = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block"
    if drops and BINDING_BETA not in ",".join(asked.headers.get("anthropic-beta", "").split()).split(","):
        return "thinking.block_binding: needs its beta header"
    thinks = thinking.get("type", "disabled") != "disabled"
    if found := _vertex_problem(asked) or _field_problem(
        body, thinks and "temperature" not in memory.get("takes", ())
    ):
        return found
    waiting, roles = [], [message["role"] for message in body["messages"]]
    for position, message in enumerate(body["messages"]):
        role, content = message["role"], blocks(message.get("content"))
        if role == "system":
            if roles[:position][-1:] != ["user"] or roles[position + 1 :][:1] not in ([], ["assistant"]):
                return (
                    f"messages.{position}: a system message must stand between a user and an assistant turn"
                )
            continue
        if not content:
            return f"messages.{position}: an empty {role} message"
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        if sorted(results) != sorted(waiting):
            return f"messages.{position}: calls {waiting} need their results, and got {results}"
        if any(block["type"] != "tool_result" for block in content[: len(results)]):
            return f"messages.{position}: results must come first"
        if found := _result_problem(
            content[: len(results)], blocks(body["messages"][position - 1]["content"])
        ):
            return f"messages.{position}: {found}"
        for place in range(len(content)):
            if found := _block_problem(body, position, content, place, drops):
                return f"messages.{position}.content.{place}: {found}"
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
    if waiting:
        return f"call {waiting[0]} has no result"
    turns = [blocks(message["content"]) for message in body["messages"] if message["role"] == "assistant"]
    kinds = [block["type"] for turn in turns[-1:] for block in turn]
    if memory.get("needs_reasoning") and "tool_use" in kinds and "thinking" not in kinds[0]:
        return "the latest assistant turn must start with its thinking"
    return None


def _vertex_problem(asked):
    """Vertex AI has the version in the body, and the model and the choice to stream in the path."""
    body = asked.json
    if "awPredict" not in asked.path:
        return "anthropic_version: extra inputs are not permitted" if "anthropic_version" in body else None
    if "anthropic_version" not in body:
        return "anthropic_version: field required"
    if "model" in body and "/count-tokens:" not in asked.path:
        return "model: extra inputs are not permitted"
    return None if bool(body.get("stream")) == (":stream" in asked.path) else "the method must match `stream`"


def _result_problem(results, turn):
    calls = {block.get("id"): block for block in turn}
    for result in results:
        call = calls[result["tool_use_id"]]
        if result.get("toolset_name") != call.get("toolset_name"):
            return "a result must have the toolset_name of its call"
        if call.get("caller", {}).get("tool_id") and "[loopbreak]" in json.dumps(result):
            return "the program cannot parse this result"
    return None


def _field_problem(body, thinks):
    last = body["messages"][-1]
    if unknown := {"presence_penalty", "frequency_penalty", "seed", "stream_options"} & set(body):
        return f"{unknown.pop()}: extra inputs are not permitted"
    if body.get("temperature", 1) > 1 or (thinks and (body.get("temperature", 1) != 1 or "top_k" in body)):
        return "temperature: out of range, or changed while thinking is on"
    if (body.get("thinking") or {}).get("budget_tokens", 0) >= body.get("max_tokens", 1 << 30):
        return "`max_tokens` must be greater than `thinking.budget_tokens`"
    if "temperature" in body and "top_p" in body:
        return "temperature and top_p cannot both be given"
    if json.dumps(body).count('"cache_control": {') > 4:
        return "at most 4 blocks may have cache_control"
    if last["role"] == "assistant" and (text := blocks(last["content"])[-1].get("text")):
        if thinks:
            return "a prefill is not allowed while thinking is on"
        if text != text.rstrip():
            return "a prefill cannot end with white space"
    return None


def _block_problem(body, position, content, place, drops):
    block = content[place]
    if block["type"] == "text" and not block["text"].strip():
        return "text blocks must hold more than white space"
    if block["type"] == "tool_use" and not isinstance(block["input"], dict):
        return "input must be an object"
    if block["type"] == "server_tool_use" and block["id"] not in [
        each.get("tool_use_id") for each in content
    ]:
        return "a server tool call without its result"
    if block["type"] != "thinking":
        return None
    if "cache_control" in block:
        return "cache_control: extra inputs are not permitted"
    given, expected = (
        block.get("signature") or "",
        signature(block["thinking"], body, position, content[:place]),
    )
    if given.partition(".")[0] != expected.partition(".")[0]:
        return "Invalid `signature` in `thinking` block"
    return None if drops or given == expected else UNBOUND


def history(asked):
    """The messages of a request, for checking that each starts with those of the one before."""
    return _canonical(asked.json["messages"])
