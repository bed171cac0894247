"""Legacy Completions. Its chunks are Chat's with `text` for `delta`, so they share a reader and a writer."""

from __future__ import annotations

from loopbreak.dialects import wire
from loopbreak.dialects.base import NO_RESULTS, Changes, Json, Reply, Request, Results, Unreadable
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.chat import Chat
from loopbreak.dialects.chat.request import ChoicesRequest
from loopbreak_detectors import Message


class CompletionsRequest(ChoicesRequest):
    """A prompt has no turns to hide or annotate: a retry continues one copy of the looped text."""

    legacy = can_prefill = only_prefill = True

    def __init__(self, body: bytes, address: str = "") -> None:
        super().__init__(body, address)
        if wire.field(self._fields, "echo", bool):
            raise Unreadable("the reply echoes the prompt, which is not the model's text")
        prompt = wire.field(self._fields, "prompt", object)
        prompts = (
            prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]
        )
        self.choices *= len(prompts)
        self.can_retry = isinstance(prompts[0], str)
        self._prompt = prompts[0] if self.can_retry else ""
        self.messages = [Message("user", self._prompt)]

    def render(self, changes: Changes) -> bytes:
        return self._with(changes, {"prompt": self._prompt + changes.prefill} if changes.prefill else {})

    def hidden_turn(
        self, reply: Reply, said: Message, note: str, results: Results = NO_RESULTS
    ) -> list[Json]:
        return []

    def rewrite(self, reply: Reply, said: Message, *, joined: bool = False) -> Json:
        return {}


class Completions(Chat):
    name = "completions"
    path = "/completions"

    def request(self, body: bytes, cache: MessageCache, address: str = "") -> Request:
        return CompletionsRequest(body, address)
