"""Making and patching input items, in forms that strict upstreams accept.

OpenAI ties a reasoning item to the item after it by their ids, and looks an id up in its store unless the
item carries encrypted content. So items go back either exactly as they came, or with no ids at all.
"""

from __future__ import annotations

import re

from loopbreak.dialects import wire
from loopbreak.dialects.base import Json, Reply, Results
from loopbreak.dialects.responses import items
from loopbreak.dialects.responses.items import is_call, is_plain_reasoning, text_of, type_of
from loopbreak.dialects.responses.output import OWN_MESSAGE, ResponsesNative
from loopbreak.dialects.think import NO_REASONING, join_think, split_think
from loopbreak.dialects.wire import objects, string, with_note
from loopbreak_detectors import Message

_TEXT_RESULTS = ("function_call", "custom_tool_call", "local_shell_call", "apply_patch_call")
_REFUSED_ID = re.compile(
    r"Item (?:with id )?'([^']+)' (?:not found|of type 'reasoning' was provided without)"
)


def hidden_turn(reply: Reply, said: Message, note: str, notes: Results) -> list[Json]:
    """Returns the model's turn and the note, as `Request.hidden_turn` describes."""
    native: ResponsesNative = reply.native
    calls = [_sendable(item, position) for position, item in enumerate(native.items) if is_call(item)]
    if said.calls and all(type_of(call) in (*_TEXT_RESULTS, "shell_call") for call in calls):
        results = [_result(call, notes.get(at, note)) for at, call in enumerate(calls)]
        if _untouched(reply, said) and all(map(_self_contained, native.items)):
            return [_as_input(item, position) for position, item in enumerate(native.items)] + results
        return _words(native, said.reasoning, said.text) + [_without_id(call) for call in calls] + results
    # The result of a computer call can only be a screenshot, so such a batch is told in words.
    text = "\n".join(filter(None, [said.text, *(f"{call.name}({call.arguments})" for call in said.calls)]))
    others = [f"{said.calls[at].name}: {each}" for at, each in notes.items()]
    return [*_words(native, said.reasoning, text), _user("\n\n".join([note, *others]))]


def rewrite(reply: Reply, said: Message, *, joined: bool) -> Json:
    """Returns the `items` that stand for an attempt, and if it was delivered whole, `marks` to find it by."""
    native: ResponsesNative = reply.native
    words = _words(native, said.reasoning, said.text)
    if _untouched(reply, said) and not joined:
        return {"items": words, "marks": [_marks(item) for item in native.items]}
    calls = [_sendable(item, position) for position, item in enumerate(native.items) if is_call(item)]
    return {"items": words + [_without_id(call) for call in calls if said.calls]}


def prefill(text: str) -> Json:
    """Returns the start of an answer. vLLM continues a last message only if it has this status."""
    return with_text({"type": "message", "role": "assistant", "status": "incomplete"}, text)


def rewritten(turn: list[Json], change: Json) -> list[Json]:
    """Returns the client's items of a spliced turn, less those of the attempts that were cut."""
    if "marks" in change:
        return _last_attempt(turn, change)
    keeps_reasoning = any(type_of(item) == "reasoning" for item in turn)
    words = [
        item
        for item in change["items"]
        if not is_call(item) and (keeps_reasoning or item["type"] == "message")
    ]
    return [*filter(items.is_aside, turn), *words, *map(_without_id, filter(is_call, turn))]


def trimmed(turn: list[Json], reasoning: str) -> list[Json]:
    """Returns a turn with this in place of its readable reasoning."""
    changed, left = [], reasoning
    for item in turn:
        _, answer, opener = split_think(text_of(item.get("content")))
        if is_plain_reasoning(item):
            item, left = item | {"summary": [], "content": [_thought(left)]}, ""
        elif opener and type_of(item) == "message":
            item, left = with_text(item, join_think(left or NO_REASONING, answer, opener)), ""
        changed.append(item)
    return changed


def noted(item: Json, note: str) -> list[Json]:
    """Returns a prompt or a tool result with the note at its end, or after it if it can hold no text."""
    kind = type_of(item)
    name = "content" if kind == "message" else "output"
    value = item.get(name)
    if kind == "shell_call_output" and (commands := objects(value)):
        last = commands[-1] | {"stderr": with_note(string(commands[-1].get("stderr")), note)}
        return [item | {name: [*commands[:-1], last]}]
    if kind == "message" or kind.removesuffix("_output") in _TEXT_RESULTS:
        if isinstance(value, list):
            return [item | {name: [*value, {"type": "input_text", "text": note}]}]
        if value is None or isinstance(value, str):
            return [item | {name: with_note(value or "", note)}]
    return [item, _user(note)]


def with_text(message: Json, text: str) -> Json:
    """Returns a message with this text, in the shape that it had."""
    content = message.get("content")
    if isinstance(content, str):
        return message | {"content": text}
    kind = next((part.get("type") for part in objects(content) if "text" in part), "output_text")
    others = [part for part in objects(content) if "text" not in part]
    return message | {"content": [{"type": kind, "text": text, "annotations": []}, *others]}


def without_cut_items(history: list[Json], error: str) -> list[Json] | None:
    """Returns the input less what cuts left in it, if the error is about one of those items."""
    match = _REFUSED_ID.search(error)
    if match is None:
        return None
    refused, kept, found = match[1], [], False
    for item, following in zip(history, [*history[1:], {}], strict=False):
        if _left_by_cut(item, following, refused):
            found = found or item.get("id") == refused
        else:
            kept.append(_without_id(item) if _is_ours(item) else item)
    return kept if found else None


def _left_by_cut(item: Json, following: Json, refused: str) -> bool:
    if type_of(item) == "item_reference":
        goes_on = bool(following) and type_of(following) in ("item_reference", "reasoning")
        return _is_ours(item) or (item.get("id") == refused and goes_on)
    if type_of(item) != "reasoning":
        return False
    orphaned = type_of(following) == "reasoning" or _is_ours(following)
    return orphaned or item.get("status") == "incomplete"


def _last_attempt(turn: list[Json], change: Json) -> list[Json]:
    """Finds the last attempt's items, which are the end of the turn however the client reshaped it."""
    marks = [set(each) for each in change["marks"]]
    text = "".join(text_of(item["content"]) for item in change["items"] if item["type"] == "message")
    missing, kept = _squeezed(split_think(text)[1]), []
    for item in reversed(turn):
        if type_of(item) == "message":
            own = _squeezed(split_think(text_of(item.get("content")))[1])
            if own and missing.endswith(own):
                missing = missing.removesuffix(own)
                kept.append(item)
            elif own and missing:  # The client joined the attempts' texts.
                kept = [each for each in kept if type_of(each) != "message"] + [with_text(item, text)]
                missing = ""
            elif not own and _take(marks, item):
                kept.append(item)
        elif is_call(item) or items.is_aside(item) or _take(marks, item):
            kept.append(item)
    return kept[::-1]


def _take(marks: list[set[str]], item: Json) -> bool:
    own = _marks(item)
    found = next((each for each in reversed(marks) if not each.isdisjoint(own)), None)
    if found is not None:
        marks.remove(found)
    return found is not None


def _marks(item: Json) -> list[str]:
    """Returns what tells an item from others. Clients keep different parts of it: Codex drops the id."""
    signs = [item.get("id"), item.get("encrypted_content")]
    if type_of(item) == "reasoning":
        signs.append(_squeezed(items.reasoning_of(item)))
    elif type_of(item) not in ("message", "item_reference"):
        signs.append(type_of(item))
    return [wire.digest(sign) for sign in signs if sign]


def _untouched(reply: Reply, said: Message) -> bool:
    return bool(reply.native.finished) and said == reply.message


def _self_contained(item: Json) -> bool:
    return type_of(item) != "reasoning" or bool(item.get("encrypted_content")) or is_plain_reasoning(item)


def _words(native: ResponsesNative, reasoning: str, text: str) -> list[Json]:
    """Returns a turn's words without ids. Only readable reasoning can be trimmed, and some demand it."""
    words: list[Json] = []
    if any(map(is_plain_reasoning, native.items)):
        words.append({"type": "reasoning", "summary": [], "content": [_thought(reasoning)]})
    else:
        texts = (text_of(item.get("content")) for item in native.items if type_of(item) == "message")
        text = join_think(reasoning, text, split_think(next(texts, ""))[2])
    if text:
        # Without its phase, the model takes a remark on the way for its final answer.
        phases = [{"phase": item["phase"]} for item in native.items if item.get("phase")] or [{}]
        words.append(with_text({"type": "message", "role": "assistant", **phases[-1]}, text))
    return words


def _as_input(item: Json, position: int) -> Json:
    if type_of(item) == "reasoning":
        return {key: value for key, value in item.items() if key != "status"}
    return _sendable(item, position) if is_call(item) else item


def _sendable(call: Json, position: int) -> Json:
    """Returns a blocked call as history. Upstreams refuse one with no id, or whose arguments are not JSON."""
    call = call | {"call_id": items.call_of(call).id or f"call_{wire.digest([call, position])}"}
    if "status" in call:
        call["status"] = "completed"
    if type_of(call) == "function_call":
        arguments = items.call_of(call).arguments
        call["arguments"] = arguments if wire.is_object(arguments) else "{}"
    return call


def _result(call: Json, note: str) -> Json:
    result = {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": note}
    if call.get("caller"):
        result["caller"] = call["caller"]
    if call["type"] == "shell_call":
        result["output"] = [{"stdout": "", "stderr": note, "outcome": {"type": "exit", "exit_code": 1}}]
    elif call["type"] == "apply_patch_call":
        result["status"] = "failed"
    return result


def _is_ours(item: Json) -> bool:
    return string(item.get("id")).startswith(OWN_MESSAGE)


def _without_id(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != "id"}


def _user(text: str) -> Json:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def _thought(text: str) -> Json:
    return {"type": "reasoning_text", "text": text or NO_REASONING}


def _squeezed(text: str) -> str:
    return "".join(text.split())
