"""The content blocks of a model's turn: what they say, and which of them may go back upstream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.base import Ending, Json, Usage
from loopbreak.dialects.think import join_think, split_think
from loopbreak.dialects.wire import arguments_text, by_program, objects, string
from loopbreak_detectors import Call, Message

CUT_MARK = "\n\n[loopbreak cut this thinking short]"
"""Ends a thinking block that we cut. It identifies the block in later requests, even if the client has
turned it into text or the journal is lost, so it must never change."""
BLANK_MARK = "[loopbreak cut a blank text]"
"""This fills a text block cut before its first word, which the API would refuse. It must never change."""
FILLER = "..."
"""This text stands where the API refuses an empty message."""
THINKING = ("thinking", "redacted_thinking")
PLAIN = ("text", "tool_use", *THINKING)
"""The types of block that a retry can do without."""
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def blocks_of(content: Any) -> list[Json]:
    """Returns `content` as blocks. A string is short for one text block."""
    return [text_block(content)] if isinstance(content, str) else objects(content)


def is_signed(block: Json) -> bool:
    kind = block.get("type")
    return kind == "redacted_thinking" or (kind == "thinking" and bool(block.get("signature")))


def is_cut(block: Json) -> bool:
    """Tells whether this is what a cut left over, in any form in which clients send it back."""
    kind = block.get("type")
    text = string(block.get(kind)) if kind in ("thinking", "text") else ""
    return text.endswith(CUT_MARK) or text.strip() == BLANK_MARK


def is_blank(block: Json) -> bool:
    return block.get("type") == "text" and not string(block.get("text")).strip()


def words(block: Json) -> tuple[str, str, str]:
    """Returns a block's reasoning, its answer text, and the inline think tag that it opens with."""
    if block.get("type") == "thinking":
        return string(block.get("thinking")), "", ""
    if block.get("type") != "text":
        return "", "", ""
    text = string(block.get("text"))
    if is_cut(block):
        return text if text.endswith(CUT_MARK) else "", "", ""
    return split_think(text)


def call_of(block: Json, arguments: str) -> Call:
    return Call(string(block.get("name")), arguments, string(block.get("id")), by_program(block))


def refusing(call: Json, note: str) -> Json:
    """Returns the result of a call that was not run. That of a toolset's member must name the toolset."""
    result = {"type": "tool_result", "tool_use_id": call.get("id"), "content": note, "is_error": True}
    return result | ({"toolset_name": call["toolset_name"]} if call.get("toolset_name") else {})


def read_turn(blocks: Sequence[Json]) -> Message:
    said = [words(block) for block in blocks]
    uses = (block for block in blocks if block.get("type") == "tool_use")
    calls = tuple(call_of(block, arguments_text(block.get("input"))) for block in uses)
    own = tuple(
        wire.digest([b.get("name"), b.get("input")]) for b in blocks if b.get("type") in _SERVER_CALLS
    )
    text, reasoning = "".join(each[1] for each in said), "".join(each[0] for each in said)
    return Message("assistant", text, reasoning, calls, provider_calls=own)


def stop_reason(ending: Ending, *, calls: bool) -> str:
    return "max_tokens" if ending == "length" else "tool_use" if calls else "end_turn"


def with_usage(usage: Any, totals: Usage) -> Json:
    counts = {"input_tokens": totals.input, "output_tokens": totals.output}
    return (usage if isinstance(usage, dict) else {}) | counts


def sendable(blocks: Sequence[Json]) -> list[Json]:
    """Returns the blocks less what the API refuses in any history: cut thinking, blank text, or nothing."""
    return [block for block in blocks if not (is_cut(block) or is_blank(block))] or [text_block(FILLER)]


def saying(blocks: Sequence[Json], said: Message) -> list[Json]:
    """Returns a reply's blocks, changed as little as possible so that they say `said`.

    A signature covers its block and all before it. So signed thinking is kept whole or left out, and is
    left out after any change. Before tool calls it is kept even if it looped, since the API demands it.
    """
    reasoning, text = said.reasoning, said.text
    kept: list[Json] = []
    changed, calls = False, len(said.calls)
    for block in blocks:
        own_reasoning, own_text, opener = words(block)
        fits = reasoning.startswith(own_reasoning) and text.startswith(own_text)
        if block.get("type") == "tool_use":
            kept += [block] if calls > 0 else []
            changed, calls = changed or calls <= 0, calls - 1
        elif is_cut(block) or (is_signed(block) and (changed or not (fits or said.calls))):
            reasoning, changed = "", True
        elif fits or is_signed(block):
            kept.append(block)
            reasoning, text = reasoning.removeprefix(own_reasoning), text.removeprefix(own_text)
        elif block.get("type") == "thinking":  # Complete yet unsigned: this upstream takes such blocks.
            kept += [block | {"thinking": reasoning}] if reasoning else []
            reasoning, changed = "", True
        else:
            kept.append(text_block(join_think(reasoning, text, opener)))
            reasoning, text, changed = "", "", True
    if changed or text:
        kept = _without_unanswered(kept)
    calls_start = next((at for at, block in enumerate(kept) if block.get("type") == "tool_use"), len(kept))
    kept.insert(calls_start, text_block(text))
    return sendable(kept)


def _without_unanswered(blocks: list[Json]) -> list[Json]:
    """Drops a server's own call that has no result, unless it waits for the client's calls to run."""
    if any(block.get("type") == "tool_use" for block in blocks):
        return blocks
    answered = {string(block.get("tool_use_id")) for block in blocks}
    return [b for b in blocks if b.get("type") not in _SERVER_CALLS or string(b.get("id")) in answered]
