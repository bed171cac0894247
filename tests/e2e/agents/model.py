"""The servers on both sides of the proxy: the scripted model, and a tap on what the agent sends and gets."""

import httpx

from rig.formats.responses import tools_of
from tests.support.upstream import Raw, Say, Upstream, format_for

_MOST_TURNS = 60
_ROUTING = '{"complexity_reasoning": "It takes several steps.", "complexity_score": 90}'


def is_turn(asked):
    """Whether a request is a step of the task. Agents also ask for titles, and count tokens."""
    counts = "count_tokens" in asked.path or "count-tokens" in asked.path
    return asked.method == "POST" and not counts and bool(tools_of(asked))


def history(asked):
    return format_for(asked.path.partition("?")[0]).history(asked)


class Model(Upstream):
    """Only steps of the task advance the script. Each Asked gets the bytes of its `reply`."""

    def __init__(self):
        super().__init__(self._step)
        self.steps = []

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    @property
    def turns(self):
        return list(filter(is_turn, self.asked))

    def _step(self, asked):
        if not is_turn(asked):
            # Gemini CLI first asks a small model which model the task needs.
            return Say(_ROUTING if b"complexity_score" in asked.body else "A title")
        assert len(self.turns) <= _MOST_TURNS, "the agent runs away"
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        return step(asked) if callable(step) else step

    def _answer(self, asked, format):
        raw = super()._answer(asked, format) if format and asked.method == "POST" else Raw([], 404, [])
        asked.reply = b"".join(chunk for chunk in raw.chunks if isinstance(chunk, bytes))
        return raw


class Tap(Model):
    """Passes each request to `target`."""

    def __init__(self, target):
        super().__init__()
        self._target = target

    def _answer(self, asked, format):
        own = ("host", "content-length", "transfer-encoding", "connection")
        headers = [(name, value) for name, value in asked.headers.items() if name.lower() not in own]
        request = httpx.Request(asked.method, self._target + asked.path, headers=headers, content=asked.body)
        with httpx.Client(trust_env=False, timeout=120) as client:
            got = client.send(request, stream=True)
            reads = list(got.iter_raw())
        asked.reply = b"".join(reads)
        # Gemini CLI sees an error only in a read of its own, as the proxy sends it.
        chunks = (
            [b"".join(reads[:-1]), 0.25, reads[-1]]
            if reads[1:] and b'{"error"' in reads[-1]
            else [asked.reply]
        )
        return Raw(chunks, got.status_code, [pair for pair in got.headers.items() if pair[0] not in own])
