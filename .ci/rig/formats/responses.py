"""OpenAI Responses: a strict server's side.

Reasoning is a summary with encrypted content, as at OpenAI. With memory["needs_reasoning"] it is raw text
that must be sent back, as at DeepSeek.
"""

import json
import uuid

PATH = "/responses"
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 10,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 110,
}
UNKNOWN_FIELDS = ("presence_penalty", "frequency_penalty", "max_tokens", "messages")
CALLS = ("function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call")
CALLS += ("computer_call",)


def frame(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def frames(response, split=lambda text: [text]):
    """The events that stream a finished response."""
    opening = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    found = [{"type": f"response.{name}", "response": opening} for name in ("created", "in_progress")]
    for index, item in enumerate(response["output"]):
        found += [event | {"output_index": index} for event in _item_events(item, split)]
    found.append({"type": f"response.{response['status']}", "response": response})
    return [frame(event | {"sequence_number": number}) for number, event in enumerate(found)]


def _item_events(item, split):
    empty = {key: type(item[key])() for key in ("content", "summary", "arguments", "input") if key in item}
    if "encrypted_content" in item:
        empty["encrypted_content"] = "not final"
    inner = []
    for holder, opener in (("summary", "reasoning_summary_part"), ("content", "content_part")):
        for index, part in enumerate(item.get(holder, ())):
            name = {"summary_text": "reasoning_summary_text"}.get(part["type"], part["type"])
            more = {"logprobs": []} if name == "output_text" else {}
            steps = [{"type": f"response.{opener}.added", "part": part | {"text": ""}}]
            steps += [event | more for event in _text_events(name, "text", part["text"], split)]
            steps.append({"type": f"response.{opener}.done", "part": part})
            inner += [step | {f"{holder}_index": index} for step in steps]
    if field := {"function_call": "arguments", "custom_tool_call": "input"}.get(item["type"]):
        inner += _text_events(f"{item['type']}_{field}", field, item[field], split)
    return [
        {"type": "response.output_item.added", "item": item | empty | {"status": "in_progress"}},
        *(event | {"item_id": item["id"]} for event in inner),
        {"type": "response.output_item.done", "item": item},
    ]


def _text_events(name, field, text, split):
    deltas = [{"type": f"response.{name}.delta", "delta": piece} for piece in split(text)]
    return [*deltas, {"type": f"response.{name}.done", field: text}]


def events(say, asked, memory):
    return frames(whole(say, asked, memory), say.split)


def whole(say, asked, memory):
    body, output = asked.json, []
    if say.reasoning and memory.get("needs_reasoning"):
        output.append(_item("rs", "reasoning", summary=[], content=[_part("reasoning_text", say.reasoning)]))
    elif say.reasoning:
        summary = [_part("summary_text", say.reasoning)]
        output.append(_item("rs", "reasoning", summary=summary, encrypted_content=_id("sealed")))
    if say.text:
        content = [_part("output_text", say.text) | {"annotations": []}]
        output.append(_item("msg", "message", role="assistant", status="completed", content=content))
        output[-1] |= {"phase": say.phase} if say.phase else {}
        memory["phases"] = bool(say.phase)
    custom = [tool.get("name") for tool in tools_of(asked) if tool["type"] == "custom"]
    for call_id, name, arguments in say.tool_calls():
        call = {"call_id": call_id, "name": name, "status": "completed"} | say.call_fields
        if name in custom:
            output.append(_item("ctc", "custom_tool_call", **call, input=arguments))
        else:
            output.append(_item("fc", "function_call", **call, arguments=arguments))
    response = response_of(output, body.get("previous_response_id"), say.truncated)
    response["usage"] = USAGE | say.usage
    _remember(response, asked, memory)
    return response


def response_of(output, previous=None, truncated=False):
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "incomplete" if truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if truncated else None,
        "previous_response_id": previous,
        "output": output,
        "usage": USAGE,
    }


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _item(prefix, kind, **fields):
    return {"id": _id(prefix), "type": kind, **fields}


def _part(kind, text):
    return {"type": kind, "text": text}


def _remember(response, asked, memory):
    output, stores = response["output"], asked.json.get("store") is not False
    for item, following in zip(output, [*output[1:], {}], strict=False):
        known = {"item": item, "next": following.get("id"), "stored": stores}
        memory.setdefault("items", {})[item["id"]] = known
        memory.setdefault("sealed", set()).add(item.get("encrypted_content"))
    if stores:
        memory.setdefault("responses", {})[response["id"]] = (asked, history(asked) + output)
    if conversation := asked.json.get("conversation"):
        memory.setdefault(("turns", str(conversation)), []).append((asked, _input(asked) + output))


def _input(asked):
    value = asked.json.get("input") or []
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


def tools_of(asked):
    """Codex's own models get their tools in an item of the input, and in namespaces."""
    lists = [asked.json, *(item for item in _input(asked) if item.get("type") == "additional_tools")]
    tools = [tool for each in lists for tool in each.get("tools") or ()]
    return [inner for tool in tools for inner in tool.get("tools") or [tool]]


def history(asked):
    """The items that the model sees, with those of the stored responses that the request continues."""
    return getattr(asked, "stored", []) + _input(asked)


def problem(asked, memory):
    """What real servers refuse. A response that was not sent to its end was not stored."""
    body = asked.json
    if unknown := [name for name in UNKNOWN_FIELDS if name in body and name not in memory.get("takes", ())]:
        return f"Unknown parameter: '{unknown[0]}'."
    if previous := body.get("previous_response_id"):
        earlier, asked.stored = memory.get("responses", {}).get(previous, (None, []))
        if earlier is None or earlier.abandoned:
            return f"Previous response with id '{previous}' not found."
    if turns := memory.get(("turns", str(body.get("conversation")))):
        asked.stored = [item for earlier, items in turns if not earlier.abandoned for item in items]
    own = _input(asked)
    for item, following in zip(own, [*own[1:], {}], strict=False):
        if found := _item_problem(item, following, body.get("store") is not False, memory):
            return found
    ids = [item["id"] for item in history(asked) if item.get("id")]
    if len(ids) != len(set(ids)):
        return "Duplicate item found."
    return _order_problem(history(asked), memory)


def _item_problem(item, following, stores, memory):
    kind, name = item.get("type", "message"), item.get("id")
    known = memory.get("items", {}).get(name, {})
    sealed = item.get("encrypted_content")
    hosted = kind == "reasoning" and not item.get("content")
    if sealed and sealed not in memory.get("sealed", ()):
        return f"The encrypted content for item {name} could not be verified."
    stored = stores and known.get("stored") and item.get("status") != "incomplete"
    if (kind == "item_reference" or (hosted and not sealed)) and not stored:
        return f"Item with id '{name}' not found."
    if kind == "reasoning":
        orphan = following.get("role") != "assistant" and following.get("type") not in (
            *CALLS,
            "item_reference",
        )
        if orphan or (hosted and name and following.get("id") != known.get("next")):
            return f"Item '{name}' of type 'reasoning' was provided without its required following item."
    if item.get("role") == "assistant" and not text_of(item["content"]):
        return "an empty assistant message"
    if item.get("role") == "assistant" and memory.get("phases") and not item.get("phase"):
        return "an assistant message without its phase"
    if item.get("role") in ("user", "assistant") and isinstance(item["content"], list):
        wrong = "input_text" if item["role"] == "assistant" else "output_text"
        if any(part["type"] in (wrong, "text") for part in item["content"]):
            return f"a part of the wrong type for the role {item['role']}"
    if kind == "function_call":
        try:
            json.loads(item["arguments"])
        except ValueError:
            return "arguments that are not JSON"
    return None


def _order_problem(items, memory):
    waiting, begun, thought = [], False, False
    callers = {item["call_id"]: item.get("caller") for item in items if item.get("type") in CALLS}
    for item in items:
        kind, role = item.get("type", "message"), item.get("role")
        if role == "system" and begun:
            return "a system message must come first"
        if kind.endswith("_call_output"):
            if item["call_id"] not in waiting:
                return f"No tool call found for function call output with call_id {item['call_id']}."
            if item.get("caller") != callers[item["call_id"]]:
                return "an output must have the caller of its call"
            waiting.remove(item["call_id"])
        elif kind in CALLS:
            waiting.append(item["call_id"])
        elif waiting and role == "user":
            break
        by_model = kind in CALLS or role == "assistant"
        if by_model and memory.get("needs_reasoning") and not thought:
            return "reasoning_text must be sent back"
        thought = (thought and by_model) or (kind == "reasoning" and bool(text_of(item.get("content") or "")))
        begun = begun or role not in ("system", "developer")
    return f"No tool output found for function call {waiting[0]}." if waiting else None


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
