"""A view of a Gemini request, and its patched forms."""

from __future__ import annotations

import re
from itertools import accumulate
from typing import Any

from loopbreak.dialects import wire
from loopbreak.dialects.address import GoogleAddress
from loopbreak.dialects.base import (
    NO_RESULTS,
    Changes,
    Json,
    Reader,
    Reply,
    Request,
    Results,
    Unreadable,
    Whole,
    Writer,
)
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.framer import ArrayFramer, Framer
from loopbreak.dialects.gemini import chunks, contents, parts
from loopbreak.dialects.gemini.parts import get, spelled
from loopbreak.dialects.gemini.reader import GeminiReader, GeminiUpstream
from loopbreak.dialects.gemini.whole import GeminiWhole
from loopbreak.dialects.gemini.writer import GeminiWriter
from loopbreak.dialects.wire import as_object
from loopbreak_detectors import Message

_CONFIG = "generationConfig"
_SAMPLING = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}
_WHOLE_ONLY = ("responseLogprobs", "speechConfig", "imageConfig")
"""These settings ask for something that we cannot join from chunks."""
_SIGNATURE_ERROR = re.compile(rb"thought.?signature", re.IGNORECASE)


class GeminiRequest(Request):
    """A Gemini request, whose model and choice to stream are in its address."""

    schema_paths = "generationConfig.responseJsonSchema", "generationConfig.responseSchema"

    def __init__(self, body: bytes, cache: MessageCache, address: GoogleAddress) -> None:
        self.body, self.model, self.stream = body, address.model, address.streams
        self._fields = fields = wire.raw_fields(body)
        if "contents" not in fields:
            raise Unreadable("no contents")
        self._groups = contents.grouped(fields["contents"])
        system = fields.get(spelled(fields, "systemInstruction"))
        lead = [] if system is None else cache.parse([system], contents.parse_system)
        turns = (b"[%b]" % b",".join(raws) for by_model, raws in self._groups if by_model)
        prompts = (raws[0] for by_model, raws in self._groups if not by_model)
        parsed = (
            iter(cache.parse(prompts, contents.parse_prompt)),
            iter(cache.parse(turns, contents.parse_turn)),
        )
        said = [next(parsed[by_model]) for by_model, _ in self._groups]
        self.messages = lead + [message for each in said for message in each]
        self._starts = list(accumulate(map(len, said), initial=len(lead)))
        """For each group, the index of its first message, and at the end their number."""
        named = (spelled(fields, name) for name in ("tools", "cachedContent"))
        self.context = {0: cache.digest(fields[name] for name in named if name in fields)}
        self._config = config = self._object(_CONFIG)
        self.choices = max(1, _number(get(config, "candidateCount")) or 1)
        self.token_limit = _number(get(config, "maxOutputTokens"))
        self.json_mode = get(config, "responseMimeType") not in (None, "", "text/plain") or any(
            get(config, name) for name in ("responseSchema", "responseJsonSchema", "responseFormat")
        )
        calling = as_object(get(self._object("toolConfig"), "functionCallingConfig"))
        self.forced_tool = wire.string(calling.get("mode")).upper() == "ANY"
        # The rest of a reply that the upstream holds cannot be asked for twice.
        self.can_retry = not self.field(spelled(fields, "continuationToken"))
        self.can_prefill = not self.forced_tool
        self._upstream, self._wants_array = GeminiUpstream(), address.streams and not address.sse
        if self._wants_array:
            self.stream_type = b"application/json"

    @property
    def stop_sequences(self) -> list[str]:
        return wire.strings(get(self._config, "stopSequences"))

    def own_sampling(self, name: str) -> Any:
        return get(self._config, _SAMPLING.get(name, name))

    def no_calls(self) -> Json:
        config = self._object("toolConfig")
        forbidding = {spelled(config, "functionCallingConfig"): {"mode": "NONE"}}
        return {spelled(self._fields, "toolConfig"): config | forbidding}

    def short_reply(self, tokens: int, no_thinking: Json | None) -> Json:
        config: Json = {"maxOutputTokens": tokens}
        if no_thinking is not None:
            by_level = get(as_object(get(self._config, "thinkingConfig")), "thinkingLevel")
            config["thinkingConfig"] = {"thinkingLevel": "LOW"} if by_level else {"thinkingBudget": 0}
        return {_CONFIG: config}

    def stream_fields(self) -> Json | None:
        """Returns no fields, since it is the address that asks for a stream, or None for media."""
        media = any(each.upper() != "TEXT" for each in wire.strings(get(self._config, "responseModalities")))
        return None if media or any(get(self._config, name) for name in _WHOLE_ONLY) else {}

    def error_of(self, frame: bytes) -> tuple[int, Json]:
        error = chunks.load(frame)
        return wire.error_status(as_object(error.get("error")).get("code")) or 500, error

    def render(self, changes: Changes) -> bytes:
        changed = dict(changes.fields)
        if (model := changed.pop("model", None)) and "model" in self._fields:
            changed["model"] = "models/" + model.removeprefix("models/")
        sampling = {_SAMPLING[name]: value for name, value in self.sampling(changes).items()}
        if config := as_object(changed.pop(_CONFIG, None)) | sampling:
            own = {spelled(self._config, name): value for name, value in config.items()}
            changed[spelled(self._fields, _CONFIG)] = self._config | own
        if changes.edits or changes.tail or changes.prefill:
            changed["contents"] = self._continued(self._edited(changes), changes)
        return wire.dumps({**self._fields, **changed}) if changed else self.body

    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        turn = parts.saying(reply.native, said)
        calls = enumerate(filter(parts.is_call, turn))
        answers = [contents.refusing(call, results.get(at, note)) for at, call in calls]
        return [contents.model_turn(turn), {"role": "user", "parts": answers or [{"text": note}]}]

    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        return {"parts": [part for part in parts.saying(reply.native, said) if not parts.is_call(part)]}

    def rescue(self, body: bytes, error: bytes) -> tuple[bytes, dict[str, str]] | None:
        """Gives stand-in signatures to calls that have none, or have ones that this model cannot read."""
        if not _SIGNATURE_ERROR.search(error):
            return None
        fields, distrust = wire.raw_fields(body), b"missing" not in error.lower()
        entries = [
            contents.with_stand_ins(raws, distrust=distrust) if by_model else raws[0]
            for by_model, raws in contents.grouped(fields["contents"])
        ]
        return wire.dumps({**fields, "contents": entries}), {}

    def framer(self, content_type: bytes, *, asked: bool) -> Framer | None:
        self._upstream.sends_array = self._wants_array and b"event-stream" not in content_type
        return ArrayFramer() if self._upstream.sends_array else super().framer(content_type, asked=asked)

    def reader(self, for_body: bool = False) -> Reader:
        return GeminiReader(self.choices, self._upstream)

    def writer(self) -> Writer:
        return GeminiWriter(self._upstream)

    def whole(self, body: bytes) -> Whole:
        return GeminiWhole(body)

    def _possible_sampling(self, changes: Changes) -> Json:
        """Avoids penalties, which few models take, and temperatures under 1, where Gemini 3 loops more."""
        possible = {
            name: value
            for name, value in changes.sampling.items()
            if name in _SAMPLING and ("penalty" not in name or self.own_sampling(name) is not None)
        }
        if (
            isinstance(possible.get("temperature"), int | float)
            and self.own_sampling("temperature") is not None
        ):
            possible["temperature"] = max(1.0, possible["temperature"])
        return possible

    def _thinking_budget(self, changed: Json) -> int:
        thinking = as_object(changed.get(_CONFIG)).get("thinkingConfig") or get(
            self._config, "thinkingConfig"
        )
        return wire.count(get(as_object(thinking), "thinkingBudget"))

    def _object(self, name: str) -> Json:
        return as_object(self.field(spelled(self._fields, name)))

    def _edited(self, changes: Changes) -> list[list[Any]]:
        """Returns the contents of each group."""
        groups: list[list[Any]] = []
        for (by_model, raws), start, end in zip(self._groups, self._starts, self._starts[1:], strict=False):
            edits = {at - start: changes.edits[at] for at in range(start, end) if at in changes.edits}
            if any(edit.drop for edit in edits.values()):
                continue
            if not edits:
                groups.append(raws)
            elif by_model:
                groups.append([*edits[0].before, contents.edited_turn(contents.all_parts(raws), edits[0])])
            else:
                content = wire.load_object(raws[0])
                for position, edit in edits.items():
                    if edit.note:
                        contents.add_note(content, position, edit.note)
                groups.append([content])
        return groups

    def _continued(self, groups: list[list[Any]], changes: Changes) -> list[Any]:
        # A client's own prefill is the start of the reply, so it stays last.
        own = groups.pop() if self._groups and self._groups[-1][0] else []
        if changes.prefill:
            own = [*own, contents.model_turn([{"text": changes.prefill}])]
        # Once there are turns, each content needs a role, which a lone prompt may leave out.
        if len(groups) == 1:
            groups = [[{"role": "user"} | wire.load_object(wire.dumps(each)) for each in groups[0]]]
        return [*(content for group in groups for content in group), *changes.tail, *own]


def _number(value: Any) -> int | None:
    return value if isinstance(value, int) else None
