"""Reading and patching one entry of `messages`, which may hold several tool results and a prompt."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak.dialects import wire
from loopbreak.dialects.base import Edit, Json
from loopbreak.dialects.messages import blocks as content
from loopbreak.dialects.think import join_think
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

_OPEN, _CLOSE = "<system-reminder>", "</system-reminder>"
_UNMIXABLE = ("tool_reference", "search_result")  # A result that holds these may hold no text.


@dataclass(frozen=True, slots=True)
class WireMessage:
    """What one entry of `messages` says, and what an edit needs to know of it."""

    messages: tuple[Message, ...] = ()
    """A model turn, or each tool result and then the prompt. None for a `system` entry."""
    aside: bool = False
    """The entry holds only a harness's reminders."""
    signed: bool = False
    cut: bool = False
    """The entry holds what a cut left over."""
    only_text: bool = False
    unread: str = ""
    """A digest of the words that the model reads and `messages` leaves out: a system text, or reminders."""


def parse_system(raw: bytes) -> Message:
    blocks = content.blocks_of(wire.loads(raw))
    return Message("system", "\n".join(string(block.get("text")) for block in blocks))


def parse(raw: bytes) -> WireMessage:
    entry = wire.load_object(raw)
    blocks = content.blocks_of(entry.get("content"))
    if entry.get("role") == "assistant":
        return WireMessage(
            (content.read_turn(blocks),),
            signed=any(map(content.is_signed, blocks)),
            cut=any(map(content.is_cut, blocks)),
            only_text=all(block.get("type") == "text" for block in blocks),
        )
    rest = [block for block in blocks if block.get("type") != "tool_result"]
    words = "\n".join(string(block.get("text")) for block in rest)
    if entry.get("role") != "user":
        return WireMessage(unread=wire.digest(words))
    unread = wire.digest(words) if _CLOSE in words else ""
    results = tuple(_result(block) for block in blocks if block.get("type") == "tool_result")
    text, media = _read(rest)
    if text.strip() or media:
        return WireMessage(
            (*results, wire.with_picture(Message("user", text, media=media), rest)), unread=unread
        )
    if results:
        return WireMessage(results, unread=unread)
    return WireMessage((Message("user", words),), aside=bool(words.strip()), unread=unread)


def _result(block: Json) -> Message:
    text, media = _read(content.blocks_of(block.get("content")))
    call_id, failed = string(block.get("tool_use_id")), block.get("is_error") is True
    result = Message("tool", text, call_id=call_id, is_error=failed, media=media)
    return wire.with_picture(result, block.get("content"))


def _read(blocks: list[Json]) -> tuple[str, tuple[str, ...]]:
    """Returns the text without reminders, and a digest of each other block."""
    texts = (_without_reminders(string(block.get("text"))) for block in blocks if block.get("type") == "text")
    others = (block for block in blocks if block.get("type") != "text")
    media = tuple(wire.digest({k: v for k, v in block.items() if k != "cache_control"}) for block in others)
    return "\n".join(filter(None, texts)), media


def _without_reminders(text: str) -> str:
    """Strips the reminders that Claude Code puts around results and prompts, which are no progress."""
    if _CLOSE not in text:
        return text
    start, end = 0, len(text)
    while (at := text.find(_OPEN, start)) >= 0 and not text[start:at].strip():
        if (closed := text.find(_CLOSE, at)) < 0:
            break
        start = closed + len(_CLOSE)
    while (at := text.rfind(_CLOSE, start, end)) >= 0 and not text[at + len(_CLOSE) : end].strip():
        if (opened := text.rfind(_OPEN, start, at)) < 0:
            break
        end = opened
    inner = text[start:end].lstrip() if start else text[:end]
    return inner.rstrip() if end < len(text) else inner


def add_note(entry: Json, part: int, note: str) -> None:
    """Appends to the entry's tool result at this position, or past the last of those, to its prompt."""
    results = [
        block for block in content.blocks_of(entry.get("content")) if block.get("type") == "tool_result"
    ]
    target = results[part] if part < len(results) else entry
    if any(block.get("type") in _UNMIXABLE for block in content.blocks_of(target.get("content"))):
        target = entry
    append_text(target, note, "\n\n")


def append_text(holder: Json, text: str, gap: str = "") -> None:
    """Appends text alike to a string and to a text block, between which clients switch."""
    own = holder.get("content")
    blocks = content.blocks_of(own)
    if not blocks or blocks[-1].get("type") != "text":
        blocks.append(content.text_block(""))
    before = string(blocks[-1].get("text"))
    blocks[-1]["text"] = before + gap + text if before else text
    holder["content"] = blocks if isinstance(own, list) else blocks[-1]["text"]


def edit_turn(entry: Json, edit: Edit) -> None:
    blocks = content.blocks_of(entry.get("content"))
    markers = [block["cache_control"] for block in blocks if block.get("cache_control")]
    if edit.rewrite is not None:
        blocks = _rewritten(blocks, edit.rewrite["content"])
    if edit.reasoning is not None and not any(map(content.is_signed, blocks)):
        blocks = _with_reasoning([block for block in blocks if not content.is_cut(block)], edit.reasoning)
    entry["content"] = blocks = content.sendable(blocks)
    markable = [at for at, block in enumerate(blocks) if block.get("type") not in content.THINKING]
    if markers and markable and not any(block.get("cache_control") for block in blocks):
        blocks[markable[-1]] = blocks[markable[-1]] | {"cache_control": markers[-1]}


def stored(blocks: list[Json], *, has_thinking: bool) -> list[Json | str]:
    """Returns blocks for the journal. A name is enough for calls, and signed thinking that the client has."""
    return [
        block if content.is_signed(block) and not has_thinking else _name(block) or block for block in blocks
    ]


def _name(block: Json) -> str:
    if content.is_signed(block):
        return wire.digest(block.get("signature") or block.get("data"))
    return "call " + string(block.get("id")) if block.get("type") == "tool_use" else ""


def _rewritten(own: list[Json], rewrite: list[Json | str]) -> list[Json]:
    """Applies a rewrite. Thinking that the client dropped stays out, and a call that it renamed stays in."""
    named = {_name(block): block for block in own}
    found = (named.get(block) if isinstance(block, str) else block for block in rewrite)
    blocks = [block for block in found if block]
    return blocks + [block for block in own if block.get("type") == "tool_use" and block not in blocks]


def _with_reasoning(blocks: list[Json], reasoning: str) -> list[Json]:
    """Puts this reasoning in the first block that has any, and takes it out of the others."""
    changed = []
    for block in blocks:
        own, text, opener = content.words(block)
        if not own:
            changed.append(block)
            continue
        if opener:
            changed.append(block | {"text": join_think(reasoning, text, opener)})
        elif reasoning:
            changed.append(block | {"thinking": reasoning})
        reasoning = ""
    return changed
