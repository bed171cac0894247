"""Every dialect, which one a path speaks, and the routes that generate in none of them."""

from __future__ import annotations

import functools
import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from loopbreak.dialects.base import Dialect
from loopbreak.dialects.chat import Chat
from loopbreak.dialects.completions import Completions
from loopbreak.dialects.gemini import Gemini
from loopbreak.dialects.messages import Messages
from loopbreak.dialects.ollama import OllamaChat, OllamaGenerate
from loopbreak.dialects.responses import Responses

# Chat comes before Completions, whose path is the end of Chat's.
DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect
    for dialect in (Chat(), Completions(), Responses(), Messages(), OllamaChat(), OllamaGenerate(), Gemini())
}
Work = Literal["reply", "compaction", "count"]
"""A route that takes a history does one of these with it. All get our edits, and only a count is free."""
_CLAUDE_ON_VERTEX = re.compile(r"/publishers/anthropic/models/([^/]+):(?:streamR|r)awPredict$")
_OTHER_GENERATING = {
    "Bedrock's own API": r"/model/.+/(converse(-stream)?|invoke(-with-response-stream)?)|/async-invoke",
    "a model server's own API": r"/(completion|infill|generate(_stream)?|invocations|v\d/chat)",
    "Vertex AI's predictions": r":((streamR|r)awPredict|(serverStreaming)?[pP]redict(LongRunning)?)",
    "Gemini's Interactions API": r"/interactions",
    "batches": r"/(batches|batchPredictionJobs|batch/jobs)|:batchGenerateContent",
    "agents that the provider runs": r"/threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?"
    r"|/(v1|agents)/sessions(/[^/]+/events)?|/deployments/[^/]+/run|/automations/[^/]+/invocations",
    "realtime sessions": r"/realtime/(calls|sessions|client_secrets)|/live/sessions",
    "image, speech or video generation": r"/images/(generations|edits|variations)|/audio/speech"
    r"|/videos(/edits|/extensions|/generations|/[^/]+/remix)?",
    "Anthropic's Text Completions API": r"/v1/complete",
}
_GENERATING = [(re.compile(f"(?:{pattern})$"), name) for name, pattern in _OTHER_GENERATING.items()]
_EMBEDDING_MODEL = re.compile(r"/models?/[^/]*(embed|rerank)", re.IGNORECASE)


class ModelRoute(NamedTuple):
    """A route that takes a history in one of our dialects."""

    dialect: Dialect
    work: Work


@functools.lru_cache(maxsize=64)
def route_of(path: str) -> ModelRoute | None:
    """Returns what a POST to this path is, if we can read it."""
    path = _as_servers_read(path)
    if "/threads/" in path:  # The Assistants API has a `/messages` of its own.
        return None
    for dialect in DIALECTS.values():
        if path.endswith((dialect.path, dialect.stream_path or dialect.path)):
            return ModelRoute(dialect, "reply")
        if path.endswith(dialect.counting_paths):
            return ModelRoute(dialect, "count")
        if path.endswith(dialect.compacting_paths):
            return ModelRoute(dialect, "compaction")
    if found := _CLAUDE_ON_VERTEX.search(path):
        return ModelRoute(DIALECTS["messages"], "count" if found[1] == "count-tokens" else "reply")
    return None


def other_generating_route(path: str) -> tuple[str, str] | None:
    """Returns the API and the path's last word, if a POST there generates and we cannot read it."""
    path = _as_servers_read(path)
    if _EMBEDDING_MODEL.search(path):
        return None
    api = next((name for pattern, name in _GENERATING if pattern.search(path)), "")
    return (api, path[max(map(path.rfind, "/:")) :]) if api else None


def _as_servers_read(path: str) -> str:
    return unquote(path).rstrip("/")
