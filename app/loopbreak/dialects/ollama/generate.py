"""A view of a request to `/api/generate`, which has a prompt and no turns."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import NO_RESULTS, Changes, Json, Reply, Results
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.ollama.request import OllamaRequest, with_images
from loopbreak.dialects.wire import string
from loopbreak_detectors import Message

_CONTEXT = ("context", "suffix", "template")


class GenerateRequest(OllamaRequest):
    """A raw prompt, or the start of a gap to fill, is continued as in legacy Completions.

    Any other prompt becomes a user's turn, so a retry quotes the cut reply inside it.
    """

    def __init__(self, body: bytes, cache: MessageCache) -> None:
        super().__init__(body, chat=False)
        self.can_prefill = self.only_prefill = bool(self.field("raw") or self.field("suffix"))
        self._prompt, system = string(self.field("prompt")), string(self.field("system"))
        lead = [Message("system", system)] if system else []
        self.messages = [*lead, with_images("user", self._prompt, self.field("images"))]
        self.context = {0: cache.digest(self._fields[name] for name in _CONTEXT if name in self._fields)}

    def render(self, changes: Changes) -> bytes:
        prompt = self._prompt + (changes.prefill or "")
        notes = [edit.note for edit in changes.edits.values()] + [turn["text"] for turn in changes.tail]
        for note in () if self.only_prefill else filter(None, notes):
            prompt = wire.with_note(prompt, note)
        return self._with(changes, {} if prompt == self._prompt else {"prompt": prompt})

    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        """Quotes the reply with no tags around it, since a model would write them too."""
        return [{"text": f"Your reply so far:\n\n{said.text}\n\n{note}"}]

    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        return {}
