"""A response's output, assembled from its events: what the upstream sent, or what the client has."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from loopbreak.dialects.base import Closing, Ending, Json
from loopbreak.dialects.responses import items
from loopbreak.dialects.text_buffer import text_buffer
from loopbreak.dialects.think import ThinkSplitter
from loopbreak.dialects.wire import as_object, by_program, objects, string

OWN_MESSAGE = "msg_loopbreak"
"""The id of a message of our own begins with this."""
OPENINGS = ("response.created", "response.queued", "response.in_progress")
ENDINGS = ("response.completed", "response.incomplete", "response.done")
ADDED, DONE = "response.output_item.added", "response.output_item.done"


class PartKind(NamedTuple):
    """A kind of text that streams."""

    event: str
    """The kind's events are named this with `.delta` and `.done`."""
    item: str
    field: str
    """The `.done` event and the part have the text in this field."""
    holder: str = ""
    """This field of the item has the text inside it, as a list of parts or an object."""
    part: str = ""


TEXT = PartKind("response.output_text", "message", "text", "content", "output_text")
SUMMARY = PartKind("response.reasoning_summary_text", "reasoning", "text", "summary", "summary_text")
THOUGHT = PartKind("response.reasoning_text", "reasoning", "text", "content", "reasoning_text")
REFUSAL = PartKind("response.refusal", "message", "refusal", "content", "refusal")
ARGUMENTS = PartKind("response.function_call_arguments", "function_call", "arguments")
_INPUT = PartKind("response.custom_tool_call_input", "custom_tool_call", "input")
_COMMAND = PartKind("response.shell_call_command", "shell_call", "command", "action")
_DIFF = PartKind("response.apply_patch_call_operation_diff", "apply_patch_call", "diff", "operation")
_KINDS = (TEXT, SUMMARY, THOUGHT, REFUSAL, ARGUMENTS, _INPUT, _COMMAND, _DIFF)
# The Open Responses specification has a shorter name for the events of raw reasoning.
_BY_EVENT = {kind.event: kind for kind in _KINDS} | {"response.reasoning": THOUGHT}
_DELTAS = {f"{event}.delta": kind for event, kind in _BY_EVENT.items()}
_DONES = {f"{event}.done": kind for event, kind in _BY_EVENT.items()}
_EMPTY: dict[str, Json] = {"message": {"content": []}, "reasoning": {"summary": []}}
"""What an item of a whole response needs, and may lack before its first part."""
_BY_PART = {kind.part: kind for kind in _KINDS if kind.part}


class ResponseSnapshot(msgspec.Struct, gc=False):
    """The response inside an event, less the tools and instructions that it echoes."""

    id: Any = None
    status: Any = None
    output: Any = None
    usage: Any = None
    service_tier: Any = None
    incomplete_details: Any = None


class ResponsesPayload(msgspec.Struct, gc=False):
    """The fields that we read of any Responses event."""

    type: str = ""
    sequence_number: Any = None
    output_index: int | None = None
    content_index: int | None = None
    summary_index: int | None = None
    command_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    text: Any = None
    refusal: Any = None
    arguments: Any = None
    input: Any = None
    command: Any = None
    diff: Any = None
    annotation: Any = None
    logprobs: Any = None
    part: dict[str, Any] | None = None
    item: dict[str, Any] | None = None
    response: ResponseSnapshot | None = None
    error: Any = None


@dataclass(frozen=True, slots=True)
class ResponsesNative:
    """What a reply needs, beyond its text, to go back upstream."""

    items: list[Json]
    finished: bool
    """The upstream completed every item, so ids and encrypted content are valid."""


class Part:
    """One streamed text of an item so far."""

    __slots__ = ("head", "index", "kind", "opened_by", "text", "text_done")

    def __init__(self, kind: PartKind, index: int) -> None:
        self.kind, self.index = kind, index
        self.text = text_buffer()
        self.head: Json = {"type": kind.part} | ({"annotations": []} if kind is TEXT else {})
        self.opened_by = ""
        """The type of the event that added it, until the part is done."""
        self.text_done = False

    def json(self) -> Json:
        return self.head | {self.kind.field: self.text.getvalue()}


class OutputItem:
    """One item of the output so far."""

    def __init__(self, first: Json, index: int) -> None:
        self.first, self.index = first, index
        self.type, self.id = string(first.get("type")), string(first.get("id"))
        self.call, self.opaque = items.is_call(first), items.is_opaque(first)
        self.by_program = by_program(first)
        self.final: Json | None = None
        self.parts: dict[tuple[str, int], Part] = {}
        self.source: PartKind | None = None
        """The kind of text that counts, since reasoning may come both raw and summarised."""
        self.splitter = ThinkSplitter()
        self._unstreamed = ""
        """The end of its text, if only the finished item had that."""

    def part(self, kind: PartKind, frame: ResponsesPayload) -> Part:
        key = (kind.event, frame.content_index or frame.summary_index or frame.command_index or 0)
        part = self.parts.get(key)
        if part is None:
            part = self.parts[key] = Part(kind, key[1])
        return part

    def write(self, part: Part, text: str) -> str:
        """Adds text, and returns it if it counts."""
        part.text.write(text)
        if part.kind is REFUSAL:
            self.opaque = True
        if self.source is None and text and part.kind is not REFUSAL:
            self.source = part.kind
        return text if part.kind is self.source else ""

    def text(self) -> str:
        return "".join(part.text.getvalue() for part in self.parts.values() if part.kind is self.source)

    def json(self) -> Json:
        """Returns the item as it stands. Encrypted content is valid only once its item is done."""
        if self.final is not None:
            return self.final
        item = {key: value for key, value in self.first.items() if key != "encrypted_content"}
        for kind in {part.kind.holder: part.kind for part in self.parts.values()}.values():
            parts = [part.json() for part in self.parts.values() if part.kind.holder == kind.holder]
            texts = [part.get(kind.field) for part in parts]
            own: Json = {"commands": texts} if kind is _COMMAND else {kind.field: texts[0]}
            if kind.holder:
                own = {kind.holder: parts if kind.part else as_object(item.get(kind.holder)) | own}
            item |= own
        return item

    def finish(self, final: Json) -> str:
        """Takes the finished item, and returns any text of it that no event has carried."""
        if self.final is not None:
            return ""
        self.final, self.opaque, sent = final, items.is_opaque(final), self.text()
        if self.call:
            whole = items.call_of(final).arguments
        elif self.type == "message":
            whole = items.text_of(final.get("content"))
        elif self.type == "reasoning":
            whole = items.text_of(final.get(self.source.holder)) if self.source else items.reasoning_of(final)
        else:
            return ""
        self._unstreamed = _rest(whole, sent)
        return self._unstreamed

    def as_written(self) -> Json:
        """Returns an item that says just what was streamed, with which a finished item may disagree."""
        if self.type not in ("message", "reasoning"):
            return self.json() if self.call else {}
        text = (self.text() + self._unstreamed).removesuffix(self.splitter.pending)
        return {"type": self.type, "content": text}

    def closed(self) -> Json:
        """Returns the item as we end it if it was cut. Later requests know such an item by its status."""
        status = "completed" if self.type == "message" else "incomplete"
        return self.json() | {"status": status} if self.final is None else self.final


class OutputItems:
    """The output so far. A reader has one for what the upstream sent, and a writer for what it passed on."""

    def __init__(self) -> None:
        self.items: list[OutputItem] = []
        self.next_index = 0
        self._by_index: dict[int | None, OutputItem] = {}
        self._by_id: dict[str | None, OutputItem] = {}

    def apply(self, frame: ResponsesPayload) -> tuple[OutputItem | None, str]:
        """Takes an event. Returns the item that it is about, and that item's new text."""
        if (kind := _DELTAS.get(frame.type)) and type(frame.delta) is str:
            item = self._by_index.get(frame.output_index)
            if item is None or item.id != frame.item_id or item.type != kind.item:
                item = self._item(frame, kind)
            return item, item.write(item.part(kind, frame), frame.delta)
        if kind := _DONES.get(frame.type):
            item = self._item(frame, kind)
            part = item.part(kind, frame)
            part.text_done = True
            rest = _rest(string(getattr(frame, kind.field)), part.text.getvalue())
            return item, "" if item.final else item.write(part, rest)
        if frame.item is not None and frame.type == ADDED:
            return self._add(frame.item, frame.output_index), ""
        if frame.item is not None and frame.type == DONE:
            name = string(frame.item.get("id") or frame.item.get("call_id"))
            found = self._find(frame, name, string(frame.item.get("type")))
            if found is None or (found.final is not None and found.id != name):
                found = self._add(frame.item, frame.output_index)
            return found, found.finish(frame.item)
        if frame.part is not None and (kind := _BY_PART.get(string(frame.part.get("type")))):
            item = self._item(frame, kind)
            part = item.part(kind, frame)
            part.head |= frame.part
            part.opened_by = frame.type if frame.type.endswith(".added") else ""
            part.text_done = part.text_done or not part.opened_by
            return item, ""
        return self._other(frame), ""

    def json(self) -> list[Json]:
        return [item.json() for item in self.items]

    def is_reachable(self, item: OutputItem) -> bool:
        """Tells whether events can name this item. Where one was announced twice, they reach the later."""
        return item is (self._by_id[item.id] if item.id else self._by_index[item.index])

    def whole(self) -> list[Json]:
        """Returns the output of a whole response, in which no item is open."""
        return [item.final or _EMPTY.get(item.type, {}) | item.closed() for item in self.items]

    def unsent(self, response: ResponseSnapshot) -> list[ResponsesPayload]:
        """Returns events for what only the final snapshot has: ends of open items, and whole items."""
        frames, left = [], list(self.items)
        index = max((item.index for item in self.items), default=-1)
        spoke = any(item.type == "message" for item in self.items)
        for final in objects(response.output):
            same = [item for item in left if item.type == final.get("type")]
            if same:
                item = next((each for each in same if each.id == final.get("id")), same[0])
                left.remove(item)
                if item.final is None:
                    named = final | {"id": item.id} if item.id else final
                    frames.append(ResponsesPayload(DONE, output_index=item.index, item=named))
            elif not self.items or items.is_call(final) or (final.get("type") == "message" and not spoke):
                index += 1
                frames += [ResponsesPayload(kind, output_index=index, item=final) for kind in (ADDED, DONE)]
        return frames

    def _other(self, frame: ResponsesPayload) -> OutputItem | None:
        if not frame.type.startswith("response."):  # An error may name an item too.
            return None
        item = self._by_id.get(frame.item_id) or self._by_index.get(frame.output_index)
        if item and frame.annotation and item.type == "message":
            head = item.part(TEXT, frame).head
            head["annotations"] = [*objects(head.get("annotations")), frame.annotation]
        return item

    def _find(self, frame: ResponsesPayload, name: str | None, kind: str) -> OutputItem | None:
        """Finds an item by index, as Copilot changes ids, or by id, as llama-server sends no index."""
        item = self._by_index.get(frame.output_index)
        if item is None or item.id != name:
            item = self._by_id.get(name) or item
        if item is not None and item.type == kind:
            return item
        if frame.output_index is not None and item is None:
            return None
        return next((each for each in reversed(self.items) if each.type == kind and not each.final), None)

    def _item(self, frame: ResponsesPayload, kind: PartKind) -> OutputItem:
        """Returns the item of an event about a part. It is added here if no event has announced it."""
        if item := self._find(frame, frame.item_id, kind.item):
            return item
        first = {"type": kind.item, "id": frame.item_id or ""}
        return self._add(
            first | ({"role": "assistant"} if kind.item == "message" else {}), frame.output_index
        )

    def _add(self, first: Json, index: int | None) -> OutputItem:
        item = OutputItem(first, self.next_index if index is None else index)
        self.items.append(item)
        self.next_index = max(self.next_index, item.index + 1)
        self._by_index[item.index] = item
        if name := item.id or string(first.get("call_id")):
            self._by_id[name] = item
        return item


def own_message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
    name = OWN_MESSAGE + uuid.uuid4().hex
    return {"id": name, "type": "message", "role": "assistant", "status": "completed", "content": content}


def ended(ending: Ending) -> Json:
    """Returns the fields of a response that has this ending."""
    if ending == "length":
        return {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {"status": "completed", "incomplete_details": None}


def closed(response: Json, output: list[Json], closing: Closing) -> Json:
    """Returns a response after an intervention. Codex demands counts, and the Agents SDK their details."""
    usage = response.get("usage")
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    used, wrote = closing.usage.input, closing.usage.output
    counts = {"input_tokens": used, "output_tokens": wrote, "total_tokens": used + wrote}
    usage = (
        details | {key: value for key, value in usage.items() if value} if type(usage) is dict else details
    )
    response = response | {"output": output, "usage": usage | counts, "loopbreak": closing.info}
    if "output_text" in response:
        messages = (item for item in output if item.get("type") == "message")
        response["output_text"] = "".join(items.text_of(item.get("content")) for item in messages)
    return response


def _rest(whole: str, sent: str) -> str:
    return whole[len(sent) :] if whole.startswith(sent) else ""
